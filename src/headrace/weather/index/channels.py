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


class Catalogue:
    """An archive's channels by name."""

    def __init__(self, archive: WeatherArchive) -> None:
        self._archive = archive
        self._by_name: dict[str, list[Channel]] = collections.defaultdict(list)
        for channel in archive.channels:
            self._by_name[channel.name].append(channel)
        self._by_name = dict(self._by_name)

    @property
    def is_fourcastnet(self) -> bool:
        """Whether the files have FourCastNet's layout."""
        return any(v.array.name == FOURCASTNET_ARRAY for v in self._archive.examples.values())

    def over_time(self) -> list[Channel]:
        """The channels that change with time, in stored order. Positions count these."""
        examples = self._archive.examples
        return [channel for channel in examples if not examples[channel].is_constant]

    def cosmo_preset(self) -> list[Channel] | None:
        """The 42 channels of the COSMO loader, in its order, if the files have them."""
        if not all(name in self._by_name for name in COSMO_VARIABLES):
            return None
        return [channel for name in COSMO_VARIABLES for channel in self._by_name[name]]

    def label(self, channel: Channel) -> str:
        """The shortest text that `choose` takes for exactly this channel."""
        if channel.level is None or len(self._by_name[channel.name]) == 1:
            return channel.name
        return full_label(channel)

    def choose(self, wanted: Any, levels: Sequence[float] | None) -> list[Channel]:
        """The channels for `variables` or `targets`, in the order asked. None is the default."""
        if wanted is None:
            wanted = self._default_names()
        elif isinstance(wanted, str):
            wanted = (
                self.over_time() if wanted == "all" and "all" not in self._by_name else [wanted]
            )
        elif isinstance(wanted, numbers.Integral):
            wanted = [wanted]
        chosen = [channel for item in wanted for channel in self._resolve(item, levels)]
        if not chosen:
            raise self._unknown("No channel that changes with time was chosen.")
        return chosen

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
            return [self._spelt_out(item)]
        if levels is None or len(self._by_name[item]) == 1:
            return self._by_name[item]
        return [self._at_level(item, level) for level in levels]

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
        for in_file_units in (True, False):
            for channel in self._by_name[name]:
                unit = self._archive.examples[channel].level_unit if in_file_units else 1.0
                if channel.level is not None and math.isclose(
                    channel.level, level * unit, rel_tol=1e-6
                ):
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


def full_label(channel: Channel) -> str:
    """A label that does not depend on what else the files hold."""
    return channel.name if channel.level is None else f"{channel.name}@{channel.level:.7g}"
