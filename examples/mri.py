"""Segment volumes with a small network: python examples/mri.py [NNU-NET OR DECATHLON FOLDER]

It trains on augmented patches, predicts the held-out scans by sliding window, and writes each to
predictions/ on its input's grid. Without a path, it uses sample knees of mixed geometry.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import headrace as hr

PATCH, EPOCHS = (16, 24, 24), 8
OPTIONS = {
    "orientation": "RAS",
    "crop": "nonzero",
    "clip_percentiles": (0.5, 99.9),
    "normalize": "standard_score",
    "spacing": "median",
    "fold": (0, 5),
    "mask_dtype": "int64",
}


def main(path):
    train = hr.mri.open(
        path,
        patch=PATCH,
        patches_per_scan=12,
        foreground=0.8,
        foreground_by="class",
        augment="nnunet",
        **OPTIONS,
    )
    if train.classes is None:
        sys.exit(f"{path} needs a dataset.json that names its labels.")
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The other cores are the loader's.
    model = nn.Sequential(
        nn.Conv3d(train.spec["image"].shape[0], 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(16, 16, (3, 1, 3), padding=(2, 0, 2), dilation=2),
        nn.ReLU(),
        nn.Conv3d(16, len(train.classes), 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    with hr.Loader(train, 4, shuffle=True, fields=("image", "mask"), framework="torch") as loader:
        for epoch in range(EPOCHS):
            total = 0.0
            for images, masks in loader:
                loss = nn.functional.cross_entropy(model(images), masks)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
            print(f"epoch {epoch}: loss {total / len(loader):.4f}")
    predict(model, path)


def predict(model, path):
    """Write the labels of each held-out scan, and score them against the file's own."""
    grid = hr.mri.open(path, split="val", patch=(32, 32, 32), grid=True, overlap=8, **OPTIONS)
    stitcher = hr.mri.Stitcher(grid, weights="gaussian", original=True)
    with hr.Loader(grid, 4, framework="torch") as loader, torch.no_grad():
        for batch in loader:
            for scan_id, scores in stitcher.add(batch, model(batch["image"])).items():
                out = Path("predictions", f"{scan_id.removesuffix('_0000')}.nii.gz")
                hr.mri.write(out, scores.argmax(0).astype(np.uint8), stitcher.affine(scan_id))
                labels, affine = hr.mri.read(out)
                truth = hr.mri.open(path, scans=[scan_id], layout="CXYZ")[0]
                assert np.allclose(affine, truth["affine"], atol=1e-3)
                agreed = ((labels == truth["mask"]) & (labels > 0)).sum()
                dice = 2 * agreed / ((labels > 0).sum() + (truth["mask"] > 0).sum())
                print(f"{out}: Dice {dice:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else hr.sample_data("mri/nnunet"))
