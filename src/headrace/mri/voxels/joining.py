"""A tile made from its parts, of which there can be hundreds, in one kernel call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import inline_helper, lean_jit
from headrace.jit.strided import fetch_ahead, flat_at, layout, spanned
from headrace.ops.gather import memcpy

TISSUES = 6

Corner = Sequence[int]

# Testing rows shorter than this one by one costs more than testing their whole plane first.
_SHORT_ROW_BYTES = 128


def paste(parts: Sequence[Array], corners: Sequence[Corner], out: Array) -> None:
    """Copy (x, y, z) arrays into `out`, each from its corner on. No stride may be negative."""
    table = []
    for part, corner in zip(parts, corners, strict=True):
        if part.dtype == out.dtype and part.strides[2] == out.strides[2] == out.itemsize:
            table.append((part.ctypes.data, *part.strides[:2], *part.shape, *corner))
        else:
            out[tuple(slice(at, at + n) for at, n in zip(corner, part.shape, strict=True))] = part
    if table:
        _paste(np.array(table), out.ctypes.data, out.strides)


def write_labels(
    parts: Sequence[Array], corners: Sequence[Corner], labels: Array, out: Array
) -> Array:
    """Give each voxel of `out` the label of its first flag that is set in any part, or else 0.

    Args:
        parts: (x, y, z, flags) of a 1-byte type, with no negative stride, in rising order of flags.
        corners: Where each starts in `out`, and its first flag.
        labels: uint8, one for each flag.
        out: uint8 (X, Y, Z), with its axes in any order but no gaps.

    Returns:
        bool (parts,), False only for those in which no flag is set.
    """
    found = np.zeros(len(parts), bool)
    rows = [(*layout(p), *p.shape, *corner) for p, corner in zip(parts, corners, strict=True)]
    _write_labels(np.array(rows, np.int64, ndmin=2), labels, layout(out), out.shape, found)
    return found


@lean_jit
def _paste(table: Array, address: int, strides: tuple[int, ...]) -> None:
    for part in range(len(table)):
        source, x_stride, y_stride, planes, rows, count, left, top, front = table[part]
        for x in range(planes):
            target = address + (left + x) * strides[0] + top * strides[1] + front * strides[2]
            for y in range(rows):
                start = source + x * x_stride + y * y_stride
                memcpy(target + y * strides[1], start, count * strides[2])


@lean_jit
def _write_labels(
    table: Array, labels: Array, place: tuple[int, ...], shape: tuple[int, ...], found: Array
) -> None:
    origin, length = spanned(place, shape)
    out = flat_at(place[0], origin, length, labels)
    for voxel in range(length):
        out[voxel] = 0
    for part in range(len(found)):
        address, x_step, y_step, z_step, flag_step, nx, ny, nz, count, x, y, z, first = table[part]
        steps, size = (x_step, y_step, z_step, flag_step), (nx, ny, nz, count)
        flags = flat_at(address, 0, spanned(table[part], size)[1], labels)
        corner = origin + x * place[1] + y * place[2] + z * place[3]
        own = labels[first : first + count]
        found[part] = _label_part(flags, steps, size, own, out, corner, place[1:])


@inline_helper
def _label_part(
    flags: Array,
    steps: tuple[int, ...],
    shape: tuple[int, ...],
    labels: Array,
    out: Array,
    corner: int,
    out_steps: tuple[int, ...],
) -> bool:
    count, found = shape[3], False
    row_span = (shape[2] - 1) * steps[2] + (count - 1) * steps[3] + 1
    plane_span = (shape[1] - 1) * steps[1] + row_span
    packed = count == TISSUES and steps[2] == TISSUES and steps[3] == 1 and out_steps[2] == 1
    for x in range(shape[0]):
        if steps[1] < _SHORT_ROW_BYTES and not _any(flags, x * steps[0], plane_span):
            continue
        for y in range(shape[1]):
            start = x * steps[0] + y * steps[1]
            if row_span < steps[1]:  # The hardware prefetcher does not cross the gaps.
                fetch_ahead(flags, start + steps[0], row_span)
            if not _any(flags, start, row_span):
                continue
            found, out_start = True, corner + x * out_steps[0] + y * out_steps[1]
            if packed:
                _label_packed_row(flags, start, labels, out, out_start, shape[2])
                continue
            for flag in range(count):
                for z in range(shape[2]):
                    voxel = np.uintp(out_start + z * out_steps[2])
                    if flags[np.uintp(start + z * steps[2] + flag * steps[3])] and not out[voxel]:
                        out[voxel] = labels[flag]
    return found


@inline_helper
def _any(flags: Array, start: int, count: int) -> Any:
    found = np.uint8(0)
    for i in range(count):
        found = np.uint8(found | flags[np.uintp(start + i)])
    return found != 0


@inline_helper
def _label_packed_row(
    flags: Array, start: int, labels: Array, out: Array, out_start: int, count: int
) -> None:
    """Label voxels whose six flags lie side by side. With no branches, it uses SIMD vectors."""
    table = (labels[0], labels[1], labels[2], labels[3], labels[4], labels[5])
    for z in range(count):
        label = np.uint8(0)
        for flag in range(TISSUES - 1, -1, -1):
            label = table[flag] if flags[np.uintp(start + TISSUES * z + flag)] else label
        earlier = out[np.uintp(out_start + z)]
        out[np.uintp(out_start + z)] = earlier if earlier else label
