"""Prepared weather data: the same source, with tables of decoded steps in place of the files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.recipe import Table
from headrace.core.request import Context
from headrace.formats.arrays.base import MemoryArray
from headrace.formats.shards.table import StoredTable
from headrace.grids.windows import Windows
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.area import Area, Placement
from headrace.weather.sample.augmentation import WeatherAugmentation
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.frames import Job, Target, write_decoded
from headrace.weather.source import WeatherSource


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


@stored_as("weather.source")
def _source(
    *,
    stacks: Mapping[str, Mapping[str, Any]],
    times: Array,
    ticks: Array,
    calendar: str | None,
    offsets: Array,
    anchors: Array,
    positions: Sequence[Array | None],
    is_flat: bool,
    augmentation: WeatherAugmentation,
    raw_channels: Mapping[str, tuple[str, ...]] | None = None,
    notes: Mapping[str, Any] | None = None,
    target_grid: Mapping[str, Any] | None = None,
    **unchanged: Any,
) -> WeatherSource:
    """The source that `WeatherSource._recipe` describes. Its grid is the area that was chosen."""
    names, is_anchor = raw_channels or {}, np.isin(np.arange(len(ticks)), anchors)
    notes = notes or {}
    return WeatherSource(
        stacks={name: _stack(name, names.get(name), **parts) for name, parts in stacks.items()},
        time_axis=TimeAxis(times, ticks, calendar),
        windows=Windows(ticks, offsets.tolist(), anchors=is_anchor),
        place=_place(augmentation.shape, is_flat, positions, notes.get("dims", ())),
        target_place=None if target_grid is None else _place(**target_grid),
        augmentation=augmentation,
        stride=notes.get("stride") or int(np.gcd.reduce(offsets)) or 1,
        descriptions=notes.get("descriptions", ()),
        **unchanged,
    )


def _stack(
    field: str,
    names: tuple[str, ...] | None,
    table: StoredTable | None,
    steps: Array,
    columns: Sequence[int],
    scores: Array | None,
    **unchanged: Any,
) -> ChannelStack:
    raw = None if table is None else TableSteps(table, steps, names, field == "constants")
    return ChannelStack(raw, slice(*columns), scores, **unchanged)


def _place(
    shape: tuple[int, int], is_flat: bool, positions: Sequence[Array | None], dims: tuple[str, ...]
) -> Placement:
    latitude, longitude = positions
    grid = HorizontalGrid(shape, is_flat=is_flat, dims=dims)
    if latitude is not None and longitude is not None:
        if latitude.ndim == 1 and not is_flat:
            grid = HorizontalGrid(shape, latitude, longitude, is_regular=True, dims=dims)
        else:
            north = MemoryArray.of(latitude, "", "latitude")
            cells = north, MemoryArray.of(longitude, "", "longitude")
            grid = HorizontalGrid(shape, is_flat=is_flat, cells=cells, dims=dims)
    return Placement(grid, Area.whole(shape))
