"""A stable sort of about a thousand squared distances, for kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned

_MOST_INSERTED = 32


@lean_jit
def sort_by_keys(count: int, keys: Array, order: Array) -> None:
    """Sort the first `count` entries of `order[0]` by their `keys`. Ties keep their order.

    The entries are dealt into as many buckets by distance, which leaves few to compare.

    Args:
        keys: float64 (n,), with no NaN.
        order: int64 (3, n). The other two rows are working memory.
    """
    entries, dealt, starts = order[0], order[1], order[2]
    largest = 1.0
    for position in range(count):
        key = keys[unsigned(entries[position])]
        largest = max(largest, key if key < math.inf else 0.0)
        starts[position] = 0
    scale = count / math.sqrt(largest)
    for position in range(count):
        starts[_bucket(keys[unsigned(entries[position])], scale, count)] += 1
    total = fullest = 0
    for bucket in range(count):
        size = starts[bucket]
        starts[bucket], total, fullest = total, total + size, max(fullest, size)
    if fullest > _MOST_INSERTED:
        _merge_sort(count, keys, entries, dealt)
        return
    for position in range(count):
        own = _bucket(keys[unsigned(entries[position])], scale, count)
        dealt[unsigned(starts[own])] = entries[position]
        starts[own] += 1
    for position in range(count):
        entry, place = dealt[position], position
        while place > 0 and keys[unsigned(entries[unsigned(place - 1)])] > keys[unsigned(entry)]:
            entries[unsigned(place)] = entries[unsigned(place - 1)]
            place -= 1
        entries[unsigned(place)] = entry


@lean_jit(inline=True)
def _bucket(key: float, scale: float, count: int) -> Any:
    return unsigned(np.int64(min(math.sqrt(max(key, 0.0)) * scale, count - 1.0)))


@lean_jit
def _merge_sort(count: int, keys: Array, entries: Array, spare: Array) -> None:
    source, merged, width = entries, spare, 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for done in range(start, stop):
                if right == stop or (left < middle and keys[source[left]] <= keys[source[right]]):
                    merged[done], left = source[left], left + 1
                else:
                    merged[done], right = source[right], right + 1
        source, merged, width = merged, source, 2 * width
    for position in range(count):
        entries[position] = source[position]
