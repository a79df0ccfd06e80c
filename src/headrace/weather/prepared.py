"""Prepared weather data: the same source, with tables of decoded steps in place of the files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.grids.windows import Windows
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.recipes import to_place, to_stack
from headrace.weather.sample.augmentation import WeatherAugmentation
from headrace.weather.source import WeatherSource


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
    """The source that `WeatherSource._recipe` describes."""
    names, is_anchor = raw_channels or {}, np.isin(np.arange(len(ticks)), anchors)
    notes = notes or {}
    return WeatherSource(
        stacks={name: to_stack(name, names.get(name), **parts) for name, parts in stacks.items()},
        time_axis=TimeAxis(times, ticks, calendar),
        windows=Windows(ticks, offsets.tolist(), anchors=is_anchor),
        place=to_place(augmentation.shape, is_flat, positions, notes.get("dims", ())),
        target_place=None if target_grid is None else to_place(**target_grid),
        augmentation=augmentation,
        stride=notes.get("stride") or int(np.gcd.reduce(offsets)) or 1,
        descriptions=notes.get("descriptions", ()),
        **unchanged,
    )
