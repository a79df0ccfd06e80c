"""MRI and CT volumes for segmentation: SKM-TEA, NIfTI, DICOM and more, whole or as patches."""

import headrace.mri.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.mri.opening import open, read
from headrace.mri.stitch import Stitcher
from headrace.mri.transforms.intensity import (
    RandomBlur,
    RandomBrightness,
    RandomContrast,
    RandomGamma,
    RandomLowResolution,
    RandomNoise,
)
from headrace.mri.transforms.spatial import RandomAffine, RandomElastic
from headrace.mri.writing import write

__all__ = [
    "RandomAffine",
    "RandomBlur",
    "RandomBrightness",
    "RandomContrast",
    "RandomElastic",
    "RandomGamma",
    "RandomLowResolution",
    "RandomNoise",
    "Stitcher",
    "open",
    "read",
    "write",
]
