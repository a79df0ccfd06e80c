"""Frames joined on their channel axis, as NumPy arrays or a framework's tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array


def stack_shape(frames: Any, channels: int, rank: int, layout: str) -> tuple[int, tuple[int, ...]]:
    """How many frames are joined, and the grid's shape. Any leading axes are a batch's."""
    shape = tuple(frames.shape)[-rank - 1 :]
    if len(shape) > rank:
        joined, grid = (shape[0], shape[1:]) if layout == "CHW" else (shape[-1], shape[:-1])
        if joined and joined % channels == 0:
            return joined // channels, grid
    raise ValueError(
        f"Expected frames of {channels} channel(s) on a grid of {rank} axes, laid out as {layout}; "
        f"got the shape {tuple(frames.shape)}."
    )


def along_channels(values: Array, rank: int, layout: str) -> Array:
    """(..., joined channels) values, with an axis of one for each of the grid's."""
    *leading, joined = values.shape
    ones = [1] * rank
    return values.reshape(*leading, *([joined, *ones] if layout == "CHW" else [*ones, joined]))


def like(frames: Any, values: Array) -> Any:
    """`values` on the device of `frames`, and in its type, or in floats if it holds integers."""
    template = frames[..., :0] * 1.0
    if hasattr(template, "new_tensor"):
        return template.new_tensor(np.array(values))
    return values.astype(template.dtype)
