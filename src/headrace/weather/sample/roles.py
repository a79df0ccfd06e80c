"""Which channels go into `x`, `y`, `constants` and `forcing`."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.base.checks import check_number
from headrace.base.errors import MismatchError, listing
from headrace.grids.forecast import state_channels
from headrace.weather.formats.variable import Channel
from headrace.weather.index.channels import Catalogue, full_label
from headrace.weather.sample.computed import COMPUTED, OF_PLACE


class Roles(NamedTuple):
    """The channels of one step of each field. Text stands for a computed one."""

    inputs: list[Channel]
    targets: list[Channel]
    constants: list[Channel | str]
    forcings: list[Channel | str]


@dataclasses.dataclass(frozen=True)
class ChannelChoice:
    """The options of `open` that name channels."""

    variables: Any = None
    targets: Any = None
    levels: Any = None
    constants: Any = None
    forcings: Any = None

    def __post_init__(self) -> None:
        refuse_dicts(**vars(self))
        for name in ("variables", "targets"):
            if isinstance(given := getattr(self, name), list | tuple) and not given:
                raise ValueError(f"{name} must name one or more channels; got {given!r}.")
        if self.levels is not None:
            levels = np.ravel(self.levels if np.isscalar(self.levels) else list(self.levels))
            vars(self)["levels"] = [check_number("levels", level) for level in levels.tolist()]
        for name in ("constants", "forcings"):
            given = getattr(self, name)
            if isinstance(given, bool):
                raise ValueError(f"{name} takes a list of names; got {given!r}.")
            is_one = isinstance(given, str | numbers.Integral)
            vars(self)[name] = [given] if is_one else [] if given is None else list(given)

    @property
    def series(self) -> tuple[str, ...]:
        """The names that may be those of series over time alone."""
        return tuple(n for n in self.forcings if isinstance(n, str) and n not in COMPUTED)

    def roles(self, catalogue: Catalogue, other: Catalogue | None = None) -> Roles:
        """What they stand for in an archive. The targets may come from an `other`."""
        constants = [c for item in self.constants for c in self._constant(item, catalogue)]
        forcings = [c for item in self.forcings for c in self._forcing(item, catalogue)]

        def taken(channels: Sequence[Channel | str]) -> set[Channel]:
            # anemoi stores some of those that are computed here.
            stored = (catalogue.named(c) if isinstance(c, str) else [c] for c in channels)
            return {channel for own in stored for channel in own}

        def state(wanted: Any) -> list[Channel]:
            is_named = wanted is not None and not (isinstance(wanted, str) and wanted == "all")
            for item in wanted if isinstance(wanted, list | tuple) else [wanted]:
                if _is_among(item, COMPUTED) and not catalogue.named(item):
                    raise MismatchError(
                        f"{item!r} is computed, not stored. Name it in forcings"
                        + (" or constants." if item in OF_PLACE else ".")
                    )
            chosen = catalogue.choose(wanted, self.levels)
            return state_channels(chosen, is_named, taken(constants), taken(forcings))

        inputs = state(self.variables)
        if other is None:
            targets = inputs if self.targets is None else state(self.targets)
        elif self.targets is not None:
            targets = other.choose(self.targets, self.levels)
        elif all(channel in other.named(channel.name) for channel in inputs):
            targets = inputs
        else:
            named = None if self.variables is None else list(map(full_label, inputs))
            targets = other.choose(named, self.levels)
        return Roles(inputs, targets, constants, forcings)

    def _constant(self, item: Any, catalogue: Catalogue) -> Sequence[Channel | str]:
        if _is_among(item, OF_PLACE):
            return [item]
        if _is_among(item, COMPUTED):
            raise ValueError(f"{item!r} changes with time. Name it in forcings, not in constants.")
        try:
            return catalogue.invariant(item)
        except MismatchError as error:
            raise _with_computed(error, OF_PLACE) from None

    def _forcing(self, item: Any, catalogue: Catalogue) -> Sequence[Channel | str]:
        if _is_among(item, COMPUTED):
            return [item]
        try:
            return catalogue.choose([item], self.levels)
        except MismatchError as error:
            raise _with_computed(error, COMPUTED) from None


def refuse_dicts(**options: object) -> None:
    """Refuse a dict in place of a list, because only its keys would be read."""
    for name, value in options.items():
        if isinstance(value, dict):
            raise ValueError(
                f"{name} takes a list, not a dict; got {value!r}. Levels of one variable are "
                "written as in variables=['t@850', ('u', [500, 850])]."
            )


def stored_among(channels: Sequence[Channel | str]) -> list[Channel]:
    """Those that are not computed."""
    return [channel for channel in channels if isinstance(channel, Channel)]


def _is_among(item: Any, names: Collection[str]) -> bool:
    return isinstance(item, str) and item in names


def _with_computed(error: MismatchError, names: Sequence[str]) -> MismatchError:
    return MismatchError(f"{error.cause} These are computed: {listing(names)}.", error.path)
