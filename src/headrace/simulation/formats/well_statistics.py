"""The `stats.yaml` beside each of The Well's data sets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.base.errors import DataError, import_extra
from headrace.base.types import PathLike
from headrace.formats.statistics import Statistics, given_statistics
from headrace.io import paths
from headrace.io.files import read_file
from headrace.simulation.formats.runs import Run

_MOST_BYTES = 1 << 20


def read_statistics(stats: Statistics | PathLike, run: Run) -> Statistics:
    """What the option `stats` stands for. `run` names the components of The Well's fields."""
    if isinstance(stats, Statistics) or not str(stats).lower().endswith((".yaml", ".yml")):
        return given_statistics(stats)
    yaml, path = import_extra("yaml", "simulation"), paths.resolve(stats)
    names: list[str] = []
    rows: list[tuple[float, ...]] = []
    try:
        stored = yaml.safe_load(bytes(read_file(path, _MOST_BYTES)))
        tables = stored["mean"], stored["std"], stored.get("std_delta") or {}
        for variable in run.variables:
            if variable.name in tables[0] and variable.name in tables[1]:
                count = len(variable.names)
                figures = (_figures(table.get(variable.name), count) for table in tables)
                rows += zip(*figures, strict=True)
                names += variable.names
    except (
        yaml.YAMLError,
        RecursionError,
        OverflowError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise DataError(
            "Expected The Well's statistics: 'mean', 'std' and 'std_delta', with a figure for each "
            f"component of each field ({error!r}).",
            path,
        ) from error
    mean, std, changes = np.array(rows).reshape(-1, 3).T
    if not tables[2]:
        return Statistics(mean, std, tuple(names))
    return Statistics(mean, std, tuple(names), diff_std=changes, stride=1, stride_diff_std=changes)


def _figures(value: Any, count: int) -> Iterator[float]:
    """Those of a scalar, a vector or a tensor. A field that never changes has no changes."""
    if value is None:
        return iter([math.nan] * count)
    rows = value if isinstance(value, list) else [value]
    items = [
        item for row in rows[: count + 1] for item in (row if isinstance(row, list) else [row])
    ]
    if len(items) != count:
        raise ValueError(f"a field of {count} component(s) has {len(items)}")
    return map(float, items)  # YAML takes "1E-3" for text.
