"""Resizing and blurring one axis at a time: the fast case of maps that turn nothing.

An axis that is resized keeps its outer faces, as with PyTorch's `align_corners=False`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.core.field import Allocate
from headrace.jit.decorators import lean_jit


class Taps(NamedTuple):
    """Output i along an axis is the sum of `weights[i] * input[indices[i]]`. Both are (n, taps)."""

    indices: Array
    weights: Array


def nearest_indices(length: int, count: int, wanted: slice = slice(None)) -> Array:
    """The input in which the centre of each of the `wanted` outputs lies, of `count` in all."""
    return (2 * np.arange(*wanted.indices(count)) + 1) * length // (2 * count)


def linear_taps(length: int, count: int, wanted: slice = slice(None)) -> Taps:
    """The two inputs around each of the `wanted` outputs, of `count` in all."""
    centres = (2 * np.arange(*wanted.indices(count)) + 1) * length - count
    lower, rest = np.divmod(np.clip(centres, 0, 2 * count * (length - 1)), 2 * count)
    weight = rest / (2 * count)
    return Taps(np.stack([lower, lower + (rest > 0)], 1), np.stack([1 - weight, weight], 1))


def filtered(values: Array, taps: Sequence[Taps | None], allocate: Allocate = np.empty) -> Array:
    """float32 or float64 `values` with `taps` applied to each axis. None leaves an axis as it is.

    The axes are always taken from the last, so a part of the output has the bits of the whole.
    """
    values = np.require(values, None, ["C", "A", "W"])
    for axis, own in reversed(list(enumerate(taps))):
        if own is None:
            continue
        before, length, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
        if not 0 <= own.indices.min() <= own.indices.max() < length:
            raise IndexError(f"Taps reach beyond axis {axis} of {values.shape}.")
        out = allocate((*before, len(own.indices), *after), values.dtype)
        outer, inner = math.prod(before), math.prod(after)
        _filter(
            values.reshape(outer, length, inner),
            np.ascontiguousarray(own.indices, np.uintp),
            np.ascontiguousarray(own.weights, values.dtype),
            out.reshape(outer, -1, inner),
        )
        values = out
    return values


def resized(values: Array, shape: Sequence[int], *, nearest: bool = False) -> Array:
    """`values` in a new shape: as PyTorch's "trilinear" for floats, or its "nearest-exact"."""
    sizes = list(zip(values.shape, shape, strict=True))
    if not nearest:
        return filtered(
            values, [None if n == count else linear_taps(n, count) for n, count in sizes]
        )
    for axis, (length, count) in enumerate(sizes):
        if length != count:
            values = values.take(nearest_indices(length, count), axis)
    return values


@lean_jit
def _filter(values: Array, indices: Array, weights: Array, out: Array) -> None:
    count, taps = indices.shape
    inner = values.shape[2]
    for outer in range(values.shape[0]):
        if inner == 1 and taps == 2:
            for i in range(count):
                first, second = values[outer, indices[i, 0], 0], values[outer, indices[i, 1], 0]
                out[outer, i, 0] = weights[i, 0] * first + weights[i, 1] * second
        elif inner == 1:
            for i in range(count):
                total = weights[i, 0] * values[outer, indices[i, 0], 0]
                for tap in range(1, taps):
                    total += weights[i, tap] * values[outer, indices[i, tap], 0]
                out[outer, i, 0] = total
        else:
            for i in range(count):
                weight, at = weights[i, 0], indices[i, 0]
                for k in range(inner):
                    out[outer, i, k] = weight * values[outer, at, k]
                for tap in range(1, taps):
                    weight, at = weights[i, tap], indices[i, tap]
                    for k in range(inner):
                        out[outer, i, k] += weight * values[outer, at, k]
