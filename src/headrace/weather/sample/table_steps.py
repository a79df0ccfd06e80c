"""Raw steps that are read from prepared data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from headrace.base.types import Array, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.recipe import Table
from headrace.core.request import Context
from headrace.formats.shards.table import StoredTable
from headrace.weather.sample.area import Area
from headrace.weather.sample.frames import Job, Target, write_decoded


class TableSteps:
    """`RawSteps` in a table that `FileSteps` was stored as.

    Args:
        steps: int64 (rows,), rising: the step that each row of the table holds.
        is_held: Whether a row also serves the steps up to the next row's, as constants do.
    """

    def __init__(
        self, table: StoredTable, steps: Array, names: tuple[str, ...] | None, is_held: bool
    ) -> None:
        self._is_held = is_held
        self.channel_count = table.spec["values"].shape[0] or 0
        self.names = names
        self.fill_levels = False
        self._table = table
        self._steps = steps

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        yield lambda: write_decoded(self._row("values", step, target.context), target)

    def fetches(self, step: int, area: Area, context: Context) -> Iterable[Fetch]:
        return self._table.fetches(np.array([self._row_of(step)]), ["values"], context)

    def planes(self, step: int, spare: Target) -> list[Array]:
        values, area = self._row("values", step, spare.context), spare.area
        if area.is_scattered or len(area.column_runs) > 1:
            write_decoded(values, spare)
            return [spare.out]
        return [values[:, area.row_span, area.column_runs[0][0]][:, :: area.rows.step]]

    def packed_mean_std(self, step: int, context: Context) -> Array:
        return self._row("scores", step, context)

    def read_raw(self, step: int, channels: Sequence[int], out: Array, context: Context) -> None:
        is_stored = self._is_held or step in self._steps
        values = self._row("values", step, context) if is_stored else None
        for plane, channel in zip(out, channels, strict=True):
            plane[...] = np.nan if values is None else values[channel]

    def paths(self, step: int) -> list[str]:
        return []

    def origin(self) -> Fingerprint:
        return self._table.fingerprint()

    def selection(self) -> Fingerprint:
        return self._table.fingerprint()

    def table(self, steps: Array) -> Table:
        raise ValueError("This source is prepared already. Prepare the one that it was made from.")

    def _row(self, name: str, step: int, context: Context) -> Array:
        return self._table.row(name, self._row_of(step), context)

    def _row_of(self, step: int) -> int:
        return int(self._steps.searchsorted(step, "right")) - 1
