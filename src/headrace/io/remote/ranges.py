"""Turns the byte ranges that are wanted into the requests that are made."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from headrace.base.types import Array

Span = tuple[int, int]
"""A start and a stop, in bytes."""

# One connection to an object store is slower than the link, so long ranges are split.
REQUEST_BYTES = 4 << 20

_WIDEST_GAP_BYTES = 1 << 18


def joined(spans: Sequence[Span]) -> list[Span]:
    """Sorted spans that cover `spans` and are at most one and a half times as long in all."""
    runs: list[Span] = []
    for start, stop in sorted(spans):
        if runs and start - runs[-1][1] <= min((stop - start) // 2, _WIDEST_GAP_BYTES):
            runs[-1] = (runs[-1][0], max(stop, runs[-1][1]))
        elif stop > start:
            runs.append((start, stop))
    return runs


def split(runs: Sequence[Span], size: int = REQUEST_BYTES) -> list[Span]:
    """The same bytes, in spans of at most `size`."""
    return [(at, min(at + size, stop)) for start, stop in runs for at in range(start, stop, size)]


def gather(
    spans: Sequence[Span], pieces: Sequence[Span], read: Callable[[Sequence[Span]], Sequence[bytes]]
) -> list[Array]:
    """A new uint8 array for each of `spans`, cut from the sorted `pieces` that cover them."""
    contents = read(pieces)
    starts = [start for start, _ in pieces]
    found = []
    for start, stop in spans:
        out = np.empty(stop - start, np.uint8)
        at, piece = start, bisect.bisect_right(starts, start) - 1
        while at < stop:
            count = min(stop, pieces[piece][1]) - at
            values = np.frombuffer(contents[piece], np.uint8, count, at - starts[piece])
            out[at - start : at - start + count] = values
            at, piece = at + count, piece + 1
        found.append(out)
    return found


def blocks_of(spans: Sequence[Span], block: int, size: int) -> list[Span]:
    """The aligned blocks of a file of `size` bytes that `spans` touch, sorted."""
    starts = {at for start, stop in spans for at in range(start - start % block, stop, block)}
    return [(start, min(start + block, size)) for start in sorted(starts)]
