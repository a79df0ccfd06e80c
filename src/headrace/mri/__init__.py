"""MRI volumes for segmentation: SKM-TEA, NIfTI, DICOM and more, whole or as patches."""

import headrace.mri.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.mri.opening import open, read
from headrace.mri.stitch import Stitcher

__all__ = ["Stitcher", "open", "read"]
