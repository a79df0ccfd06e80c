"""The members of an ensemble, as trajectories that follow one another."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from headrace.base.types import Array, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.recipe import Table
from headrace.core.request import Context
from headrace.core.views import Concat
from headrace.weather.sample.area import Area
from headrace.weather.sample.frames import Job, Target
from headrace.weather.sample.raw_steps import FileSteps


class MemberSteps:
    """`RawSteps` that count on from each member's steps to the next one's."""

    def __init__(self, members: Sequence[FileSteps]) -> None:
        first = members[0]
        self.channel_count = first.channel_count
        self.names = first.names
        self.fill_levels = first.fill_levels
        self._members = list(members)
        self._starts = [0, *itertools.accumulate(map(len, members))]

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        member, step = self._locate(step)
        return member.jobs(step, target)

    def planes(self, step: int, spare: Target) -> list[Array]:
        member, step = self._locate(step)
        return member.planes(step, spare)

    def fetches(self, step: int, area: Area, context: Context) -> Iterable[Fetch]:
        member, step = self._locate(step)
        return member.fetches(step, area, context)

    def packed_mean_std(self, step: int, context: Context) -> Array:
        member, step = self._locate(step)
        return member.packed_mean_std(step, context)

    def read_raw(self, step: int, channels: Sequence[int], out: Array, context: Context) -> None:
        member, step = self._locate(step)
        member.read_raw(step, channels, out, context)

    def paths(self, step: int) -> list[str]:
        member, step = self._locate(step)
        return member.paths(step)

    def origin(self) -> Fingerprint:
        return self._members[0].origin()

    def selection(self) -> Fingerprint:
        return {"members": [member.selection() for member in self._members]}

    def table(self, steps: Array) -> Table:
        shares = np.split(steps, steps.searchsorted(self._starts[1:-1]))
        tables = [
            member.table(own - start)
            for member, own, start in zip(self._members, shares, self._starts, strict=False)
        ]

        def inputs() -> Iterator[object]:
            for table in tables:
                assert table.inputs is not None
                yield from table.inputs()

        return Table(Concat(table.source for table in tables), inputs)

    def _locate(self, step: int) -> tuple[FileSteps, int]:
        number = bisect.bisect_right(self._starts, step) - 1
        return self._members[number], step - self._starts[number]
