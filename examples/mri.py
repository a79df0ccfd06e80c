"""Segment MRI patches with a small network: python examples/mri.py [SKM-TEA FOLDER]

Without a path, it trains on generated knees in SKM-TEA's layout.
"""

import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import headrace as hr
from headrace.mri import generate

PATCH, EPOCHS = (8, 32, 32), 8


def main(path):
    options = {"echo": "echo1-echo2-mc", "normalize": "standard_score", "mask_dtype": "int64"}
    train = hr.mri.open(path, patch=PATCH, patches_per_scan=16, foreground=0.8, **options)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The other cores are the loader's.
    model = nn.Sequential(
        nn.Conv3d(2, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(16, 16, (1, 3, 3), padding=(0, 2, 2), dilation=2),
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
    validate(model, path, options)


def validate(model, path, options):
    """Predict the first validation scan patch by patch, and score the stitched volume."""
    grid = hr.mri.open(path, split="val", patch=(16, 48, 48), grid=True, overlap=4, **options)
    stitcher = hr.mri.Stitcher(grid)
    with hr.Loader(grid, 4, framework="torch") as loader, torch.no_grad():
        for batch in loader:
            for scan_id, scores in stitcher.add(batch, model(batch["image"])).items():
                truth = hr.mri.open(path, split="val", scans=[scan_id])[0]["mask"]
                labels = scores.argmax(0)
                agreed = ((labels == truth) & (truth > 0)).sum()
                print(
                    f"{scan_id}: Dice {2 * agreed / ((labels > 0).sum() + (truth > 0).sum()):.2f}"
                )
                return


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if len(sys.argv) == 1:
            generate.write_skm(Path(folder), [(64, 64, 24)] * 4)
            generate.write_skm(Path(folder), [(64, 64, 24)], split="val", seed=1)
        main(sys.argv[1] if len(sys.argv) > 1 else folder)
