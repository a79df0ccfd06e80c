"""From the names, levels and positions that users give to channels, and back to labels."""

from __future__ import annotations

import collections
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

from headrace.base.errors import MismatchError, listing, suggestion, warn
from headrace.weather.formats.single_array import (
    FOURCASTNET_ARRAY,
    FOURCASTNET_CHANNELS,
    FOURCASTNET_TRAINED,
)
from headrace.weather.formats.variable import Channel
from headrace.weather.index.archive import WeatherArchive

COSMO_VARIABLES = (
    *("U_10M", "V_10M", "PMSL", "PS", "T_2M", "FI"),
    *("T", "U", "u_100", "V", "v_100", "RELHUM"),
)
_STATIC = "@static"


class Catalogue:
    """An archive's channels by name."""

    def __init__(self, archive: WeatherArchive) -> None:
        self._archive = archive
        self._by_name: dict[str, list[Channel]] = collections.defaultdict(list)
        for channel in archive.channels:
            self._by_name[channel.name].append(channel)
        self._by_name = dict(self._by_name)
        # The geopotential of the ground is no level of the `z` that changes with time.
        for name, channels in list(self._by_name.items()):
            ground = Channel(name)
            is_beside = ground in channels and not all(map(archive.is_constant, channels))
            if is_beside and archive.is_constant(ground):
                self._by_name[name + _STATIC] = [channels.pop(channels.index(ground))]

    @property
    def is_fourcastnet(self) -> bool:
        """Whether the files have FourCastNet's layout."""
        return any(v.array.name == FOURCASTNET_ARRAY for v in self._archive.examples.values())

    def over_time(self) -> list[Channel]:
        """The channels that change with time, in stored order. Positions count these."""
        examples = self._archive.examples
        on_grid = (channel for channel in examples if not examples[channel].is_series)
        changing = [channel for channel in on_grid if not self._archive.is_constant(channel)]
        return [channel for channel in changing if not examples[channel].is_climatology] or changing

    def cosmo_preset(self) -> list[Channel] | None:
        """The 42 channels of the COSMO loader, in its order, if the files have them."""
        if not all(name in self._by_name for name in COSMO_VARIABLES):
            return None
        return [channel for name in COSMO_VARIABLES for channel in self._by_name[name]]

    def label(self, channel: Channel) -> str:
        """The shortest text that `choose` takes for exactly this channel."""
        if channel.level is None and channel.name + _STATIC in self._by_name:
            return channel.name + _STATIC
        if channel.level is None or len(self._by_name[channel.name]) == 1:
            return channel.name
        return full_label(channel)

    def choose(self, wanted: Any, levels: Sequence[float] | None) -> list[Channel]:
        """The channels for `variables` or `targets`, in the order asked. None is the default."""
        is_all = isinstance(wanted, str) and wanted == "all" and "all" not in self._by_name
        has_stack = any(variable.is_stack for variable in self._archive.examples.values())
        if levels is not None and has_stack and (wanted is None or is_all):
            raise self._unknown("These channels state no levels, so name them in variables.")
        if wanted is None:
            wanted = self._default_names()
        elif is_all:
            changing = self.over_time()
            wanted = changing if levels is None else dict.fromkeys(c.name for c in changing)
        elif isinstance(wanted, str | numbers.Integral):
            wanted = [wanted]
        chosen = [channel for item in wanted for channel in self._resolve(item, levels)]
        if not chosen:
            raise self._unknown(
                "No channel that changes with time was chosen. If an axis holds the steps, name "
                "it with time_axis."
            )
        return chosen

    def invariant(self, item: Any) -> list[Channel]:
        """The channels for one of `constants`. Where "z" has levels too, it is the ground's."""
        # GRIB tells the ground from the levels by a suffix.
        names = [item + ending for ending in (_STATIC, "_surface")] if isinstance(item, str) else []
        beside = [channel for name in names for channel in self._by_name.get(name, ())]
        found = [*filter(self._archive.is_invariant, beside)] or self._resolve(item, None)
        if not (kept := list(filter(self._archive.is_invariant, found))):
            raise self._unknown(
                f"{item!r} changes with time, so it cannot be among constants, which have no time "
                "axis or one step. Name it in forcings."
            )
        return kept

    def named(self, name: str) -> list[Channel]:
        """The channels of the variable with exactly this name, if there is one."""
        return self._by_name.get(name, [])

    def _default_names(self) -> Sequence[str]:
        names = tuple(dict.fromkeys(channel.name for channel in self.over_time()))
        if names == FOURCASTNET_CHANNELS:
            return names[:FOURCASTNET_TRAINED]
        return COSMO_VARIABLES if self.cosmo_preset() else names

    def _resolve(self, item: Any, levels: Sequence[float] | None) -> list[Channel]:
        if isinstance(item, Channel):
            return [item]
        if isinstance(item, numbers.Integral) and not isinstance(item, bool):
            channels = self.over_time()
            if not -len(channels) <= int(item) < len(channels):
                raise self._unknown(f"There is no channel {item}; there are {len(channels)}.")
            return [channels[int(item)]]
        if isinstance(item, tuple | list) and len(item) == 2 and item[0] in self._by_name:
            asked = item[1] if isinstance(item[1], tuple | list) else [item[1]]
            return [self._at_level(item[0], level) for level in asked]
        if not isinstance(item, str):
            raise self._unknown(f"{item!r} is not a name, a (name, level) or a position here.")
        if item not in self._by_name:
            in_groups = [name for name in self._by_name if name.endswith(f"/{item}")]
            if len(in_groups) != 1:
                return [self._spelt_out(item)]
            (item,) = in_groups
        channels = self._by_name[item]
        if levels is None:
            return channels
        if len(channels) > 1:
            return [self._at_level(item, level) for level in levels]
        example = self._archive.examples[channels[0]]
        if (own := example.lone_level) is not None:
            for level in levels:
                if not any(_is_level(own, level * unit) for unit in (1, example.level_unit)):
                    raise self._unknown(
                        f"{item!r} has no level {level:g}, only {own:g}. Leave levels out, and "
                        "name each level in variables, as in 't@850'."
                    )
        return channels

    def _spelt_out(self, text: str) -> Channel:
        """Reads "t@850", "t_850" and "t850"."""
        for name in sorted(self._by_name, key=len, reverse=True):
            match = re.fullmatch(re.escape(name) + r"[@_]?(-?\d+\.?\d*(?:e[-+]?\d+)?)", text)
            if match and any(channel.level is not None for channel in self._by_name[name]):
                return self._at_level(name, float(match[1]))
        channels = self.over_time()
        is_unnamed = [c.name for c in channels] == [str(n) for n in range(len(channels))]
        is_shortened = self.is_fourcastnet and is_unnamed and len(channels) < FOURCASTNET_TRAINED
        if is_shortened and text in FOURCASTNET_CHANNELS[: len(channels)]:
            warn(
                f"The files name none of their {len(channels)} channels, so they are taken to be "
                "the first of FourCastNet's. Pass channel_names to say what they are."
            )
            return channels[FOURCASTNET_CHANNELS.index(text)]
        hint = " Name the channels with channel_names." if is_unnamed else ""
        raise self._unknown(
            f"There is no variable {text!r}.{suggestion(text, self._by_name)}{hint}"
        )

    def _at_level(self, name: str, level: float) -> Channel:
        """The channel at a level in hPa, or else in the file's own unit."""
        examples = self._archive.examples
        in_hectopascals = [c for c in self._by_name[name] if _is_level(c.level, level)]
        in_file_units = [
            c for c in self._by_name[name] if _is_level(c.level, level * examples[c].level_unit)
        ]
        if in_hectopascals and in_file_units and in_hectopascals[0] not in in_file_units:
            warn(
                f"{name!r} has levels at both {level:g} hPa and {level:g} Pa; the first is taken. "
                f"For the second, ask for {in_file_units[0].level:g}."
            )
        for channel in in_hectopascals + in_file_units:
            return channel
        raise self._unknown(f"{name!r} has no level {level:g}.")

    def _unknown(self, fault: str) -> MismatchError:
        return MismatchError(
            f"{fault} The data holds: {self.contents()}.", self._archive.inputs[0].path
        )

    def contents(self) -> str:
        """Every variable with its levels."""
        entries = []
        for name, channels in self._by_name.items():
            levels = [f"{c.level:g}" for c in channels if c.level is not None]
            entries.append(f"{name} (levels {listing(levels)})" if len(levels) > 1 else name)
        return listing(entries, 100)


def _is_level(own: float | None, wanted: float) -> bool:
    return own is not None and math.isclose(own, wanted, rel_tol=1e-6)


def full_label(channel: Channel) -> str:
    """A label that does not depend on what else the files hold."""
    return channel.name if channel.level is None else f"{channel.name}@{channel.level:.7g}"
