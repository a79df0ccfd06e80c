"""What the samples should be, in plain NumPy, and small data sets to compare on."""

import json

import h5py
import numpy as np

SHAPE = (21, 35, 18)
AGGREGATED = np.array([1, 2, 3, 3, 4, 4])


def random_scan(shape=SHAPE, seed=0, share=0.02):
    """Echoes over all of int16, and flags that overlap now and then."""
    rng = np.random.default_rng(seed)
    echoes = rng.integers(-(2**15), 2**15, (2, *shape), dtype=np.int16)
    flags = rng.random((*shape, 6)) < share
    flags[: shape[0] // 3] = False
    return {"echo1": echoes[0], "echo2": echoes[1], "seg": flags}


def write_folder(root, scans, *, boxes=(), last_axis="LR", split="train", **storage):
    """An SKM-TEA folder with scans S0, S1, ... Every one has the `boxes`."""
    (root / "image_files").mkdir(parents=True, exist_ok=True)
    images, lesions = [], []
    for number, arrays in enumerate(scans):
        with h5py.File(root / "image_files" / f"S{number}.h5", "w") as file:
            for name, values in arrays.items():
                options = dict(storage)
                if "chunks" in options:
                    options["chunks"] = options["chunks"][: values.ndim]
                file.create_dataset(name, data=values, **options)
        image = {"id": number + 1, "file_name": f"S{number}.h5", "scan_id": f"S{number}"}
        image |= {"voxel_spacing": [0.25, 0.5, 2], "orientation": ["SI", "AP", last_axis]}
        images.insert(0, image)
        for box in boxes:
            details = {"category_id": 3, "tissue_id": -1, "confidence": 2.0, "bbox": list(box)}
            lesions.append({"id": len(lesions) + 1, "image_id": number + 1, **details})
    document = {"images": images, "annotations": lesions, "categories": [{"id": 3, "name": "Tear"}]}
    annotations(root, split).parent.mkdir(parents=True, exist_ok=True)
    annotations(root, split).write_text(json.dumps(document))
    return root


def annotations(root, split="train"):
    return root / "annotations" / "v1.0.0" / f"{split}.json"


def normalized(values, method):
    values = values.astype(np.float64)
    if method == "standard_score":
        return (values - np.nanmean(values)) / np.nanstd(values, ddof=1)
    if method == "min_max":
        return (values - values.min()) / np.ptp(values)
    return {None: values, "zero_one": values / 255, "zero_centered": values / 127.5 - 1}[method]


def image_of(arrays, echo="echo1", method=None):
    one, two = arrays["echo1"].astype(float), arrays["echo2"].astype(float)
    channels = {"echo1": [one], "echo2": [two], "echo1-echo2-mc": [one, two]}
    channels["rss"] = [np.hypot(one, two)]
    return np.stack([normalized(c, method) for c in channels[echo]]).transpose(0, 3, 1, 2)


def mask_of(arrays, labels=AGGREGATED):
    flags = arrays["seg"] != 0
    return np.where(flags.any(-1), labels[flags.argmax(-1)], 0).transpose(2, 0, 1)


def cut(volume, corner, size):
    """`size` voxels from `corner` on along the last three axes, padded with zeros."""
    padded = np.pad(volume, [(0, 0)] * (volume.ndim - 3) + [(0, n) for n in size])
    return padded[(..., *(slice(at, at + n) for at, n in zip(corner, size, strict=True)))]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-6)
    assert found.shape == expected.shape
