"""Finds each channel's mean and standard deviation in a set of statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.errors import MismatchError, listing
from headrace.base.types import Array, PathLike
from headrace.formats.statistics import Statistics, given_statistics
from headrace.weather.formats.variable import Channel
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.channels import Catalogue, full_label


def channel_mean_std(
    stats: PathLike | Statistics,
    archive: WeatherArchive,
    inputs: Sequence[Channel],
    used: Sequence[Channel],
) -> Array:
    """float64 (len(used), 2): the mean and standard deviation of each channel in `used`.

    Args:
        inputs: The channels of `variables`, whose order statistics without names may have.
    """
    where = None if isinstance(stats, Statistics) else stats
    stats = given_statistics(stats)
    if stats.names is None:
        order = _unnamed_order(len(stats.mean), archive, inputs, used, where)
        rows = [order.index(channel) for channel in used]
    else:
        rows = [_named_row(stats.names, channel, archive, where) for channel in used]
    mean_std = np.stack([stats.mean[rows], stats.std[rows]], axis=1)
    for channel, (mean, std) in zip(used, mean_std.tolist(), strict=True):
        if not (np.isfinite([mean, std]).all() and std > 0):
            raise MismatchError(
                f"Channel {full_label(channel)!r} has the mean {mean:g} and the std {std:g}, which "
                "cannot normalise it. Leave it out, or compute the statistics again.",
                where,
            )
    return mean_std


def _named_row(
    names: Sequence[str], channel: Channel, archive: WeatherArchive, where: object
) -> int:
    labels = [full_label(channel), Catalogue(archive).label(channel)]
    variable = archive.examples[channel]
    if variable.is_stack:  # Measured before its channels were given names.
        labels.append(str(variable.channels.index(channel)))
    for label in labels:
        if label in names:
            return names.index(label)
    raise MismatchError(
        f"There are no statistics for {labels[0]!r}, only for {listing(names)}. Compute them.",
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
