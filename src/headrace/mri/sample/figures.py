"""The figures that clip, normalise and pad a channel."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.request import Context
from headrace.formats.arrays.base import Box
from headrace.mri.options import MriOptions
from headrace.mri.sample.survey import Survey, scaled, tile_values
from headrace.mri.voxels import kernels
from headrace.mri.voxels.percentiles import percentiles
from headrace.mri.voxels.volume import Volume
from headrace.ops.moments import COUNT, HIGHEST, LOWEST, MEAN, SQUARES, merged, moments

# The shift and divisor of the methods that measure nothing, since they assume 8-bit values.
_FIXED = {None: (0.0, 1.0), "zero_centered": (127.5, 127.5), "zero_one": (0.0, 255.0)}
_NO_WINDOW = (-math.inf, math.inf)


class ChannelFigures(NamedTuple):
    """A value is clipped from `low` to `high`, and becomes (value - shift) / divisor.

    Attributes:
        lowest: The lowest of the clipped values, if `pad_value` needs it.
    """

    shift: float
    divisor: float
    low: float = -math.inf
    high: float = math.inf
    lowest: float = 0.0


@dataclasses.dataclass(frozen=True)
class Gauge:
    """Finds a volume's `ChannelFigures`, under the options that decide them."""

    normalize: str | None = None
    clip: tuple[float, ...] | None = None
    clip_percentiles: tuple[float, ...] | None = None
    needs_lowest: bool = False

    @classmethod
    def of(cls, options: MriOptions) -> Gauge:
        """A fixed mean and deviation are left to `levels`, since they may differ by channel."""
        method = options.normalize if isinstance(options.normalize, str) else None
        return cls(method, options.clip, options.clip_percentiles, options.pad_value == "min")

    @property
    def is_plain(self) -> bool:
        """Whether the shift and the divisor are all that there is to find."""
        return self == Gauge(self.normalize)

    def figures(self, survey: Survey, volume: Volume, context: Context) -> ChannelFigures:
        """Measure what the options need. A constant volume is normalised to zeros."""
        method, (low, high) = self.normalize, self._window(survey, volume, context)
        figures = ChannelFigures(*_FIXED.get(method, _FIXED[None]), low, high)
        if method == "min_max" and (low, high) != _NO_WINDOW:
            figures, method = ChannelFigures(low, high - low or 1.0, low, high), None
        if method in _FIXED and not self.needs_lowest:
            return figures
        nonzero = method == "nonzero_score"
        is_raw = (low, high) == _NO_WINDOW and not nonzero
        measure = functools.partial(_measure, None if is_raw else (low, high), nonzero)
        detail = "" if is_raw else f" from {low} to {high}, nonzero {nonzero}"
        found = survey.find("mri-moments-1", volume, measure, context, detail)["moments"]
        if not found[COUNT]:
            return figures
        if np.isinf(found[[LOWEST] if method in _FIXED else [LOWEST, HIGHEST]]).any():
            undefined = 'pad_value="min"' if method in _FIXED else method
            raise volume.array.error(
                f"holds infinite values, so {undefined} is undefined. Mend it, or use clip= or "
                "normalize=None."
            )
        lowest, highest = found[[LOWEST, HIGHEST]].tolist()
        if method in _FIXED:
            return figures._replace(lowest=lowest)
        if lowest == highest or method == "min_max":
            return ChannelFigures(lowest, highest - lowest or 1.0, low, high, lowest)
        return ChannelFigures(
            found[MEAN], np.sqrt(found[SQUARES] / (found[COUNT] - 1)), low, high, lowest
        )

    def _window(self, survey: Survey, volume: Volume, context: Context) -> tuple[float, ...]:
        if not (wanted := self.clip_percentiles):
            return self.clip or _NO_WINDOW

        def measure(volume: Volume, context: Context) -> Arrays:
            tiles = volume.tiles(volume.box())
            found = percentiles(lambda: (tile_values(volume, t, context) for t in tiles), wanted)
            return {"ends": np.array(found)}

        ends = survey.find("mri-percentiles-1", volume, measure, context, f" at {wanted}")["ends"]
        if not np.isfinite(ends).all():
            raise volume.array.error(
                f"has so many infinite values that the percentiles {wanted} are undefined. Mend "
                "it, or use clip=."
            )
        return tuple(ends.tolist()) or _NO_WINDOW


def levels(
    figures: ChannelFigures, options: MriOptions, channel: int
) -> tuple[dict[str, float], float]:
    """A channel's keywords for `Volume.copy`, and what lies outside the scan."""
    shift, divisor, low, high, lowest = figures
    if isinstance(options.normalize, tuple):
        shift, divisor = (own[channel % len(own)] for own in options.normalize)
    fill = options.pad_value
    if isinstance(fill, str):
        # Rounded as the voxels are.
        fill = float((np.float32(lowest) - np.float32(shift)) / np.float32(divisor))
    keywords = {"shift": shift, "divisor": divisor, "low": low, "high": high}
    return {**keywords, "keeps_zeros": options.normalize == "nonzero_score"}, fill


def _measure(
    window: tuple[float, float] | None, nonzero: bool, volume: Volume, context: Context
) -> Arrays:
    def measure_tile(tile: Box) -> Array:
        stored = volume.stored(tile, context, keep=False)
        if window or stored.dtype != np.int16 or (volume.slope, volume.intercept) != (1, 0):
            values = scaled(volume, tile, stored, context, *(window or ())).ravel("K")
            if nonzero:
                np.putmask(values, values == 0, np.nan)
            return moments(values)
        # Most scans are plain int16, whose sums are exact and several times faster.
        count, (total, squares, lowest, highest) = stored.size, kernels.sums(stored)
        spread = (count * squares - total * total) / count
        return np.array([count, total / count, spread, lowest, highest])

    parts = context.parallel(measure_tile, volume.tiles(volume.box()))
    with np.errstate(invalid="ignore"):  # Infinite values are refused afterwards.
        return {"moments": merged(np.array(parts))}
