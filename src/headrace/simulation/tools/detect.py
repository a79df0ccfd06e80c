"""Tells simulation runs from other data."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

from headrace.base.errors import DataError, DataWarning
from headrace.io import paths
from headrace.simulation.formats import layouts
from headrace.simulation.formats.splits import SUFFIXES

_FILES_SEEN = 100
# Fewer axes, or a single step, are more likely labels or statistics than frames.
_FEWEST_GRID_AXES, _FEWEST_STEPS = 2, 3


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it holds no simulation."""
    files = itertools.islice(paths.walk(path), _FILES_SEEN) if paths.is_folder(path) else [path]
    candidates = [file for file in files if file.lower().endswith(SUFFIXES)]
    if any(f"/{layouts.FRAMES_PREFIX}" in file for file in candidates):
        return {}
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            run = layouts.read_runs(candidates[0])[0] if candidates else None
    except DataError:
        return None
    if run is None or run.steps < _FEWEST_STEPS:
        return None
    if run.format == layouts.NPY:
        is_float = run.variables[0].array.dtype.kind == "f"
        return {} if is_float and len(run.grid.axes) >= _FEWEST_GRID_AXES else None
    return {}
