"""NIfTI scans for the tests of geometry."""

import numpy as np
from scipy.spatial.transform import Rotation

from headrace.mri import generate

SHAPE = (20, 17, 12)
# Oblique, with the axes S, L and A.
AFFINE = np.eye(4)
AFFINE[:3, :3] = Rotation.from_euler("xyz", (9, -6, 12), degrees=True).as_matrix() @ np.array(
    [[0, -1.25, 0], [0, 0, 2.5], [0.75, 0, 0]]
)
AFFINE[:3, 3] = (10, -20, 5)
AFFINE = AFFINE.astype(np.float32).astype(float)


def world(affine, shape):
    """(3, *shape): where each voxel is, in millimetres."""
    return np.tensordot(affine[:3], [*np.indices(shape), np.ones(shape)], 1)


def write_pair(root, name="a", *, shape=SHAPE, affine=AFFINE, seed=0, suffix=".nii"):
    """Two int16 channels inside a border of zeros, and labels. Returns both as stored."""
    rng = np.random.default_rng(seed)
    image = np.zeros((*shape, 2), np.int16)
    for channel, inside in enumerate((np.s_[2:-4, 1:-3, 3:], np.s_[4:-3, 2:-5, 2:-1])):
        image[(*inside, channel)] = rng.integers(-300, 900, image[inside].shape[:3])
    labels = rng.integers(0, 4, shape).astype(np.uint8)
    generate.write_nifti(root / "images" / f"{name}{suffix}", image, affine)
    generate.write_nifti(root / "labels" / f"{name}{suffix}", labels, affine)
    return image, labels


def write_positions(root, affine=AFFINE, shape=SHAPE):
    """A scan whose three channels are its voxels' places. Its labels number its voxels from 1."""
    places = np.moveaxis(world(affine, shape), 0, -1).astype(np.float32)
    numbers = np.arange(1, np.prod(shape) + 1, dtype=np.int16).reshape(shape)
    generate.write_nifti(root / "images" / "a.nii", places, affine)
    generate.write_nifti(root / "labels" / "a.nii", numbers, affine)
    return numbers
