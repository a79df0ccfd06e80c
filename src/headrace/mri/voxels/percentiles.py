"""Exact percentiles in constant memory, by counting the halves of float32's bits in two passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit

_HALF = 16
_BINS = 1 << _HALF
_SIGN, _INFINITY = 1 << 31, 0x7F800000


def percentiles(parts: Callable[[], Iterable[Array]], wanted: Sequence[float]) -> list[float]:
    """`np.nanpercentile` of all the float32 arrays that `parts` gives; none if all are NaN."""

    def totals(uppers: list[int]) -> dict[int, Array]:
        counts = {upper: np.zeros(_BINS, np.int64) for upper in uppers}
        for part in parts():
            for upper, own in counts.items():
                _count(part.ravel("K").view(np.uint32), upper, own)
        return {upper: np.concatenate([[0], own.cumsum()]) for upper, own in counts.items()}

    coarse = totals([-1])[-1]
    if not coarse[-1]:
        return []
    places = [(int(coarse[-1]) - 1) * (percent / 100) for percent in wanted]
    ranks = [whole(place) for place in places for whole in (math.floor, math.ceil)]
    uppers = {rank: int(coarse.searchsorted(rank, "right")) - 1 for rank in ranks}
    fine = totals(list(uppers.values()))

    def value(rank: int) -> float:
        upper = uppers[rank]
        key = upper << _HALF | int(fine[upper].searchsorted(rank - coarse[upper], "right")) - 1
        return float(np.uint32(key ^ _SIGN if key & _SIGN else ~key & 0xFFFFFFFF).view(np.float32))

    pairs = [(value(math.floor(place)), value(math.ceil(place)), place % 1) for place in places]
    return [below + (above - below) * fraction for below, above, fraction in pairs]


@jit
def _count(bits: Array, upper: int, counts: Array) -> None:
    """Count the lower halves of the keys with this `upper` half; or, for -1, all upper halves."""
    for i in range(len(bits)):
        word = np.int64(bits[i])
        if word & (_SIGN - 1) <= _INFINITY:
            # Keys sort as their floats do.
            key = word ^ 0xFFFFFFFF if word & _SIGN else word | _SIGN
            if upper < 0:
                counts[key >> _HALF] += 1
            elif key >> _HALF == upper:
                counts[key & (_BINS - 1)] += 1
