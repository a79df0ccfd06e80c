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
from headrace.weather.sample.area import Area
from headrace.weather.sample.augmentation import WeatherAugmentation
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.frames import Job, Target, write_decoded
from headrace.weather.source import WeatherSource


class TableSteps:
    """`RawSteps` in a table that `FileSteps` was stored as.

    Args:
        steps: int64 (rows,), rising: the step that each row of the table holds.
    """

    def __init__(self, table: StoredTable, steps: Array, names: tuple[str, ...] | None) -> None:
        self.channel_count = table.spec["values"].shape[0] or 0
        self.names = names
        self.fill_levels = False
        self._table = table
        self._steps = steps

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        yield lambda: write_decoded(self._row("values", step, target.context), target)

    def fetches(self, step: int, area: Area, context: Context) -> Iterable[Fetch]:
        return self._table.fetches(self._steps.searchsorted([step]), ["values"], context)

    def packed_mean_std(self, step: int, context: Context) -> Array:
        return self._row("scores", step, context)

    def read_raw(self, step: int, channels: Sequence[int], out: Array, context: Context) -> None:
        values = self._row("values", step, context) if step in self._steps else None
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
        return self._table.row(name, int(self._steps.searchsorted(step)), context)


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
    **unchanged: Any,
) -> WeatherSource:
    """The source that `WeatherSource._recipe` describes. Its grid is the area that was chosen."""
    names, is_anchor = raw_channels or {}, np.isin(np.arange(len(ticks)), anchors)
    return WeatherSource(
        stacks={name: _stack(names.get(name), **parts) for name, parts in stacks.items()},
        time_axis=TimeAxis(times, ticks, calendar),
        windows=Windows(ticks, offsets.tolist(), anchors=is_anchor),
        grid=_grid(augmentation.shape, is_flat, *positions),
        area=Area.whole(augmentation.shape),
        augmentation=augmentation,
        **unchanged,
    )


def _stack(
    names: tuple[str, ...] | None,
    table: StoredTable,
    steps: Array,
    columns: Sequence[int],
    scores: Array | None,
    **unchanged: Any,
) -> ChannelStack:
    return ChannelStack(TableSteps(table, steps, names), slice(*columns), scores, **unchanged)


def _grid(
    shape: tuple[int, int], is_flat: bool, latitude: Array | None, longitude: Array | None
) -> HorizontalGrid:
    if latitude is None or longitude is None:
        return HorizontalGrid(shape, is_flat=is_flat)
    if latitude.ndim == 1 and not is_flat:
        return HorizontalGrid(shape, latitude, longitude, is_regular=True)
    cells = MemoryArray.of(latitude, "", "latitude"), MemoryArray.of(longitude, "", "longitude")
    return HorizontalGrid(shape, is_flat=is_flat, cells=cells)
