"""The figures that normalise a forecast's channels, and the way back to physical units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.errors import MismatchError
from headrace.base.types import Array
from headrace.core.field import Field
from headrace.formats.statistics import Statistics


def z_score_figures(
    stats: Statistics, rows: Sequence[int], names: Sequence[str], where: object = None
) -> Array:
    """float64 (channels, 2): the mean and standard deviation in some rows of `stats`.

    Errors name the channel from `names`, and the file `where`.
    """
    mean_std = np.stack([stats.mean[list(rows)], stats.std[list(rows)]], axis=1)
    for name, (mean, std) in zip(names, mean_std.tolist(), strict=True):
        if not (np.isfinite([mean, std]).all() and std > 0):
            raise MismatchError(
                f"Channel {name!r} has the mean {mean:g} and the std {std:g}, which cannot "
                "normalise it. Leave it out, or compute the statistics again.",
                where,
            )
    return mean_std


def difference_figures(
    stats: Statistics, rows: Sequence[int], names: Sequence[str], stride: int, where: object = None
) -> Array:
    """As `z_score_figures`, for changes over `stride` steps. No mean is taken off, so it is 0."""
    # Statistics that state no stride know only the changes over one step.
    own, stds = stats.stride or 1, stats.stride_diff_std if stats.stride else stats.diff_std
    if stds is None or own != stride:
        found = "have none" if stds is None else f"are for stride {own}"
        raise MismatchError(
            f"differences needs the standard deviation of changes at stride {stride}, and these "
            f"statistics {found}. Compute them with hr.statistics of a source with "
            f"stride={stride}.",
            where,
        )
    chosen = np.ravel(stds).astype(np.float64)[list(rows)]
    for name, std in zip(names, chosen.tolist(), strict=True):
        if not np.finfo(np.float32).tiny <= std < np.inf:
            raise MismatchError(
                f"The changes of {name!r} have the standard deviation {std:g}, which cannot "
                "normalise them. Leave it out of targets; if it never changes, name it in "
                "constants.",
                where,
            )
    return np.stack([np.zeros(len(chosen)), chosen], axis=1)


def denormalized(values: Any, field: Field, mean_std: Array, per_step: int) -> Any:
    """`values * std + mean` as a new array or tensor, of at least 32 bits a value.

    Args:
        values: Laid out as `field`, with any leading axes. They may hold any number of steps.
        mean_std: float64 (channels, 2), for each place along the field's channel axis.
        per_step: How many channels one step has.
    """
    values = values if hasattr(values, "shape") else np.asarray(values)
    axes = [axis for axis in field.axes if axis != "time"]
    after = len(axes) - 1 - axes.index("channel")
    count = values.shape[-1 - after] if len(values.shape) > after else 0
    if count != len(mean_std):
        if not count or count % per_step:
            raise ValueError(
                f"Expected values laid out as {field}, with any leading axes; got the shape "
                f"{tuple(values.shape)}."
            )
        mean_std = np.tile(mean_std[:per_step], (count // per_step, 1))
    figures = mean_std.T.reshape(2, count, *[1] * after)
    # Physical values, such as pressures, overflow 16-bit floats.
    if hasattr(values, "new_tensor"):
        values = values.double() if values.element_size() == 8 else values.float()
        mean, std = values.new_tensor(figures)
    else:
        mean, std = figures.astype(np.float64 if values.dtype.itemsize == 8 else np.float32)
    return values * std + mean
