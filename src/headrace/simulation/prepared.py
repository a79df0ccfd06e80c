"""Prepared simulations: each raw frame once. Examples are arranged on top."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.shards.table import StoredTable
from headrace.formats.statistics import Statistics
from headrace.simulation.sample.frames import Frames
from headrace.simulation.sample.training_statistics import Training
from headrace.simulation.source import SimulationSource


def recipe(source: SimulationSource) -> Recipe:
    """The frames of the split, in the dtype in which examples are computed."""
    frames = source._frames
    return Recipe(
        "simulation.source",
        table=Table(_Values(frames), lambda: frames.files),
        names=frames.names,
        spans=[(span.trajectories, span.frames, span.run.drops) for span in frames.spans],
        frame=source._frame,
        options=source._options,
        padding=source.padding,
        normalizer=source.normalizer,
        statistics=source._training._found,
    )


class _Values(Source):
    """Frames without their `change`."""

    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self.spec = {"values": frames.spec["values"]}

    def __len__(self) -> int:
        return len(self._frames)

    def read(self, request: Request, out: Arrays) -> None:
        self._frames.read(request, out)

    def fingerprint(self) -> Fingerprint:
        return self._frames.fingerprint()

    def describe(self, index: int) -> str:
        return self._frames.describe(index)


@dataclasses.dataclass(frozen=True)
class _StoredSpan:
    """What is left of a `Span`. It stands for its own run."""

    trajectories: range
    frames: range
    drops: Array

    @property
    def run(self) -> _StoredSpan:
        return self


class _StoredFrames(Frames):
    def __init__(self, table: StoredTable, names: tuple[str, ...], spans: Sequence[Any]) -> None:
        self.names = names
        self.channels = tuple(range(len(names)))
        self._table = table
        self._lay_out(spans, table.spec["values"])

    def read_steps(self, steps: Array, out: Array, context: Context) -> None:
        self._table.read(Request(steps, np.zeros(len(steps), np.uint64), context), {"values": out})

    def describe(self, index: int) -> str:
        span, trajectory, frame = (int(found[0]) for found in self.locate(np.array([index])))
        return f"frame {frame} of trajectory {trajectory} of run {span}"

    def fingerprint(self) -> Fingerprint:
        return self._table.fingerprint()


class _StoredTraining(Training):
    def __init__(self, statistics: Statistics | None) -> None:
        self._found = statistics

    def _measure(self) -> Statistics:
        raise ValueError(
            "The training split's statistics were not known when this was prepared. Read "
            "source.statistics before calling prepare, or open the data with stats."
        )


@stored_as("simulation.source")
def _source(
    table: StoredTable,
    names: tuple[str, ...],
    spans: Sequence[Any],
    frame: Field,
    statistics: Statistics | None,
    **unchanged: Any,
) -> SimulationSource:
    frames = _StoredFrames(table, names, [_StoredSpan(*span) for span in spans])
    return SimulationSource(frames, frame, training=_StoredTraining(statistics), **unchanged)
