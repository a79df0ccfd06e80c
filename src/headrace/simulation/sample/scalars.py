"""The parameters of a simulation, such as its Reynolds number."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.errors import MismatchError, no_such
from headrace.base.types import Array
from headrace.simulation.formats.runs import Run
from headrace.simulation.formats.splits import Span


def scalar_names(run: Run, wanted: bool | Sequence[str]) -> tuple[str, ...]:
    """The names that the option `scalars` stands for."""
    return tuple(each.name for each in run.scalars) if isinstance(wanted, bool) else tuple(wanted)


def scalar_table(spans: Sequence[Span], names: Sequence[str]) -> Array:
    """float32 (frames, names): their values at each frame of the spans, in order."""
    tables = []
    for span in spans:
        run, known = span.run, {each.name: each for each in span.run.scalars}
        table = np.empty((len(span.trajectories), len(span.frames), len(names)), np.float32)
        for column, name in enumerate(names):
            if name not in known:
                raise MismatchError(no_such("scalar", name, known), run.path)
            values = run.series(known[name])
            table[..., column] = values[np.ix_(span.trajectories, span.frames)]
        tables.append(table.reshape(table.shape[0] * table.shape[1], len(names)))
    return np.concatenate(tables)
