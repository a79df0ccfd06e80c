"""Lesion boxes: half-open, as three starts and then three stops, in voxels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.core.field import Field

FIELDS = {
    "boxes": Field((None, 6), np.int32, ("box", "bound")),
    "box_id": Field((None,), np.int32, ("box",)),
    "box_category": Field((None,), np.int32, ("box",)),
    "box_tissue": Field((None,), np.int32, ("box",)),
    "box_confidence": Field((None,), np.float32, ("box",)),
    "box_repaired": Field((None,), np.bool_, ("box",)),
}

AXES = np.array([0, 1, 2, 0, 1, 2])
"""The axis of each column."""

# A face this near to a voxel's is taken to lie on it.
_ROUNDING = 1e-6


def repaired(starts_and_sizes: Array, shape: Sequence[int]) -> tuple[Array, Array]:
    """Boxes that lie in a volume, from (n, 6) starts and sizes; and which had to be changed."""
    starts = starts_and_sizes[:, :3]
    stops = starts + starts_and_sizes[:, 3:]
    bounds = np.hstack([np.floor(np.minimum(starts, stops)), np.ceil(np.maximum(starts, stops))])
    bounds = clipped(bounds, shape)
    return bounds.astype(np.int32), (bounds != np.hstack([starts, stops])).any(axis=1)


def clipped(boxes: Array, shape: Sequence[int] | Array) -> Array:
    """(n, 6) boxes cut to a volume."""
    inside: Array = np.minimum(np.maximum(boxes, 0), [*shape, *shape])
    return inside


def mirrored(boxes: Array, shape: Array, axes: Array) -> Array:
    """(n, 6) boxes in a volume that is turned round along the bool (3,) `axes`."""
    other_ends = np.concatenate([boxes[:, 3:], boxes[:, :3]], axis=1)
    return np.where(axes[AXES], shape[AXES] - other_ends, boxes)


def moved(boxes: Array, matrix: Array, margin: Array) -> Array:
    """The smallest (n, 6) boxes that hold these under a (4, 4) matrix of voxel indices.

    Each box is first widened by the (3,) `margin`. An empty one stays empty.
    """
    starts, stops, linear = boxes[:, :3], boxes[:, 3:], matrix[:3, :3]
    centres = ((starts + stops - 1) / 2) @ linear.T + matrix[:3, 3] + 0.5
    halves = ((stops - starts) / 2 + margin) @ np.abs(linear).T
    firsts, ends = np.floor(centres - halves + _ROUNDING), np.ceil(centres + halves - _ROUNDING)
    is_empty = (stops <= starts) @ (linear != 0).T
    return np.hstack([firsts, np.where(is_empty, firsts, ends)]).astype(np.int64)


def have_voxels(boxes: Array) -> Array:
    """bool (n,): which boxes are not empty."""
    return np.asarray((boxes[:, 3:] > boxes[:, :3]).all(axis=1))
