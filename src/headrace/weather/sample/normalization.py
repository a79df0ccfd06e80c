"""Finds each channel's mean and standard deviation in a set of statistics."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from headrace.base.errors import MismatchError, listing
from headrace.base.types import Array
from headrace.grids.scaling import difference_figures, z_score_figures
from headrace.weather.formats.other_statistics import read_statistics
from headrace.weather.formats.variable import Channel
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.channels import Catalogue, full_label


class MatchedStatistics:
    """The option `stats`, matched with the channels of an archive.

    Args:
        inputs: The channels of `variables`, whose order statistics without names may have.
        others: The other channels that need figures.
    """

    def __init__(
        self,
        stats: Any,
        archive: WeatherArchive,
        inputs: Sequence[Channel],
        others: Sequence[Channel],
        stride: int,
        step_seconds: int | None,
    ) -> None:
        self._where = stats if isinstance(stats, str | os.PathLike) else None
        self._stats = None if stats is None else read_statistics(stats, stride, step_seconds)
        self._archive = archive
        self._inputs = inputs
        self._used = [*inputs, *others]
        self._stride = stride

    def of(self, channels: Sequence[Channel], *, differences: bool = False) -> Array | None:
        """float64 (channels, 2): their means and standard deviations, if there are statistics."""
        stats, archive, where = self._stats, self._archive, self._where
        if stats is None or not channels:
            return None
        if stats.names is None:
            order = _unnamed_order(len(stats.mean), archive, self._inputs, self._used, where)
            rows = [order.index(channel) for channel in channels]
        else:
            rows = [_named_row(stats.names, channel, archive, where) for channel in channels]
        names = list(map(full_label, channels))
        if differences:
            return difference_figures(stats, rows, names, self._stride, where)
        return z_score_figures(stats, rows, names, where)


def _named_row(
    names: Sequence[str], channel: Channel, archive: WeatherArchive, where: object
) -> int:
    labels = [full_label(channel), Catalogue(archive).label(channel)]
    # anemoi writes "t@850" as "t_850".
    labels += [labels[0].replace("@", "_"), re.sub(r"_(\d+)$", r"@\1", labels[0])]
    variable = archive.examples[channel]
    if variable.is_stack:  # Measured before its channels were given names.
        labels.append(str(variable.channels.index(channel)))
    for label in labels:
        if label in names:
            return names.index(label)
    raise MismatchError(
        f"There are no statistics for {labels[0]!r}, only for {listing(names)}. Compute them "
        "from a source with the same variables, targets, constants and forcings.",
        where,
    )


def _unnamed_order(
    count: int,
    archive: WeatherArchive,
    inputs: Sequence[Channel],
    used: Sequence[Channel],
    where: object,
) -> Sequence[Channel]:
    """The channels that `count` rows without names stand for."""
    catalogue = Catalogue(archive)
    stored = catalogue.over_time()
    if all(archive.examples[channel].is_stack for channel in used):
        # By position in the file; the rows may be more or fewer than its channels.
        orders: list[Sequence[Channel]] = [stored[:count]]
    else:
        orders = [o for o in (inputs, catalogue.cosmo_preset() or [], stored) if len(o) == count]
    for order in orders:
        if set(used) <= set(order):
            return order
    raise MismatchError(
        f"The statistics are for {count} channels, which does not fit the {len(stored)} in the "
        f"files or the {len(inputs)} chosen. Compute them with 'headrace stats weather'.",
        where,
    )
