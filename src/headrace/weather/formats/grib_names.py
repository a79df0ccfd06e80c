"""Names for GRIB fields. A quantity's name gains a suffix for whatever tells its fields apart."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import NamedTuple

from headrace.weather.formats.times import HOUR, format_duration

PRESSURE = "pressure"


class GribField(NamedTuple):
    """What a message holds, whichever run and member it belongs to.

    Attributes:
        layer: The top and the bottom, if the level is a layer.
        variant: Such as a percentile or a satellite's band, or "".
        start, lead: Seconds from the run's start to those of the window and to the valid time.
    """

    name: str
    level_type: str
    level: float
    layer: tuple[float, float] | None
    variant: str
    step_type: str
    start: int
    lead: int


class GribOrigin(NamedTuple):
    """The fields of a GRIB file, and the `select` by which it was read, as text."""

    fields: frozenset[GribField]
    selected: str


class GribNames:
    """Names that tell all of `fields` apart."""

    def __init__(self, fields: Iterable[GribField]) -> None:
        by_name = collections.defaultdict(list)
        for field in fields:
            by_name[field.name].append(field)
        self._names: dict[GribField, list[str]] = {}
        for alike in by_name.values():
            by_stem = collections.defaultdict(list)
            for field, stem in _stems(alike):
                by_stem[stem].append(field)
            for stem, series in by_stem.items():
                self._names |= _by_window(stem, series)

    def __getitem__(self, field: GribField) -> list[str]:
        """A first window, such as hours 0 to 3, may begin two series."""
        return self._names[field]


def _stems(fields: list[GribField]) -> Iterable[tuple[GribField, str]]:
    """The names of one quantity's fields by level type, layer, variant and step type."""
    level_types = {field.level_type for field in fields}
    for level_type in level_types:
        alike = [field for field in fields if field.level_type == level_type]
        has_layers = len({(f.level, f.layer) for f in alike}) > len({f.level for f in alike})
        has_variants = len({field.variant for field in alike}) > 1
        step_types = {field.step_type for field in alike}
        # Edition 1 calls the empty start of an accumulation an instant.
        if "accum" in step_types and all(
            (f.step_type == "instant") == (f.lead == 0) for f in alike
        ):
            step_types.discard("instant")
        for field in alike:
            parts = [field.name]
            if len(level_types) > 1 and level_type != PRESSURE:
                parts.append(level_type)
            if has_layers and field.layer:
                parts.append("{:g}-{:g}".format(*field.layer))
            if has_variants and field.variant:
                parts.append(field.variant)
            if len(step_types) > 1 and field.step_type != "instant":
                parts.append(field.step_type)
            yield field, "_".join(parts)


def _by_window(stem: str, fields: list[GribField]) -> dict[GribField, list[str]]:
    """Where windows end together, each length is a series, and so is the total since the start."""
    if len({(f.level, f.lead, f.start) for f in fields}) == len(
        {(f.level, f.lead) for f in fields}
    ):
        return {field: [stem] for field in fields}
    lengths = {field.lead - field.start for field in fields if field.start}
    has_total = any(not field.start and field.lead not in lengths for field in fields)
    names = {}
    for field in fields:
        length = field.lead - field.start
        text = format_duration(length) if length % HOUR else f"{length // HOUR}h"
        names[field] = [f"{stem}_{text}"] * (length in lengths)
        names[field] += [f"{stem}_total"] * (has_total and not field.start)
    return names
