"""Ray Data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_choice, check_int
from headrace.base.dtypes import is_bfloat16
from headrace.base.errors import import_extra
from headrace.base.types import Array, Arrays
from headrace.core.field import Field, expanded_rows
from headrace.core.source import Source, read_rows

_BLOCK_BYTES = 1 << 25
_MOST_BLOCK_ROWS = 4096
# How long a variable axis is would only be known after reading.
_MOST_VARIABLE_ROWS = 64


def to_ray_data(
    source: Source, *, fields: Sequence[str] | None = None, seed: int = 0, epoch: int = 0
) -> Any:
    """A lazy `ray.data.Dataset` whose rows are `source.sample(index, seed=seed, epoch=epoch)`.

    Rows also have their `index`, because Ray Data delivers blocks in any order. bfloat16, which
    Arrow lacks, becomes float32. Every node must see the source's files at the same paths.

    Args:
        fields: Read only these.

    Examples:
        This needs a Ray cluster.

        >>> source = hr.from_arrays({"x": np.arange(6)})
        >>> hr.adapters.to_ray_data(source).sum("x")  # doctest: +SKIP
        15
    """
    if not isinstance(source, Source):
        raise ValueError(f"to_ray_data takes a Source, not {type(source).__name__}.")
    names = [check_choice("A field", name, source.spec) for name in fields or source.spec]
    seed, epoch = check_int("seed", seed, -(2**63), 2**64 - 1), check_int("epoch", epoch, 0)
    chosen = [source.spec[name] for name in names]
    is_variable = any(field.variable_axis is not None for field in chosen)
    most_rows = _MOST_VARIABLE_ROWS if is_variable else _MOST_BLOCK_ROWS
    rows = min(most_rows, max(1, _BLOCK_BYTES // max(1, sum(field.nbytes for field in chosen))))
    data, ray = import_extra("ray.data", "ray"), import_extra("ray", "ray")
    stored = ray.put(source)

    def read(block: Arrays) -> Arrays:
        own, indices = ray.get(stored), block["id"]
        found = read_rows(own, indices, names, seed=seed, epoch=epoch)
        return {**{name: _column(own.spec[name], found[name]) for name in names}, "index": indices}

    indices = data.range(len(source), override_num_blocks=max(1, -(-len(source) // rows)))
    return indices.map_batches(read, batch_size=None, batch_format="numpy")


def _column(field: Field, rows: Array) -> Array:
    dtype = np.dtype(np.float32) if is_bfloat16(field.dtype) else field.dtype
    if field.variable_axis is None:
        return np.ascontiguousarray(expanded_rows(field, rows), dtype)
    for position, row in enumerate(rows):
        rows[position] = np.ascontiguousarray(row, dtype)
    return rows
