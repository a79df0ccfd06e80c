"""MRI volumes for segmentation: SKM-TEA, NIfTI and DICOM, whole or as patches."""

from headrace.mri.opening import open, read
from headrace.mri.stitch import Stitcher

__all__ = ["Stitcher", "open", "read"]
