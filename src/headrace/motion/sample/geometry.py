"""Converts between the world's frame and a target's, in which x is ahead and y is left."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.tensors import as_numpy
from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import fused_multiply_add


def to_world(points: npt.ArrayLike, shift: npt.ArrayLike, yaw: npt.ArrayLike) -> Array:
    """Turn positions in a target's frame, such as predictions, into float64 world positions.

    Each argument may be an array or a tensor, of any float dtype and on any device.

    Args:
        points: (..., 2) in metres for one sample, or (n, ..., 2) for a batch.
        shift: The sample's `shift`, (1, 2), or the batch's, (n, 1, 2).
        yaw: The sample's `yaw`, (), or the batch's, (n,).

    Examples:
        A target at (100, 50) heads along the world's y axis. This is the point 10 m ahead of it:

        >>> hr.motion.to_world([10, 0], shift=[[100, 50]], yaw=np.pi / 2).round(3).tolist()
        [100.0, 60.0]
    """
    local, origin, angle = (as_numpy(given).astype(np.float64) for given in (points, shift, yaw))
    between = local.ndim - angle.ndim - 1
    if (
        between < 0
        or local.shape[-1] != 2
        or local.shape[: angle.ndim] != angle.shape
        or origin.size != 2 * angle.size
    ):
        raise ValueError(
            "Expected points (n, ..., 2), shift (n, 1, 2) and yaw (n,), or all without n; got "
            f"{local.shape}, {origin.shape} and {angle.shape}."
        )
    angle = angle.reshape(angle.shape + (1,) * between)
    x, y, cos, sin = local[..., 0], local[..., 1], np.cos(angle), np.sin(angle)
    turned = np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
    return turned + origin.reshape(*angle.shape, 2)


def to_target_frame(points: Array, shift: Array, yaw: Array) -> Array:
    """Move float32 (n, points, 2) world positions to the frames at `shift` (n, 2) and `yaw`."""
    out = np.empty(points.shape, np.float32)
    points, shift = np.ascontiguousarray(points), np.ascontiguousarray(shift)
    _turn_each(points, shift, np.cos(yaw), np.sin(yaw), out)
    return out


@lean_jit(inline=True)
def turned(dx: Any, dy: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """A float32 offset along and across a heading, rounded as in a BLAS matrix product."""
    return fused_multiply_add(dy, sin, dx * cos), fused_multiply_add(dy, cos, -dx * sin)


@lean_jit(hold_gil=True)
def _turn_each(points: Array, shift: Array, cos: Array, sin: Array, out: Array) -> None:
    for row in range(points.shape[0]):
        for point in range(points.shape[1]):
            dx, dy = points[row, point, 0] - shift[row, 0], points[row, point, 1] - shift[row, 1]
            out[row, point, 0], out[row, point, 1] = turned(dx, dy, cos[row], sin[row])
