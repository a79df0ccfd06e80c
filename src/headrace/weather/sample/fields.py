"""One field of a sample: frames on the channel axis, and whatever follows them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.ops.convert import unpack_into
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.extras import sun_vector
from headrace.weather.sample.frames import Job, Target, write_decoded
from headrace.weather.sample.raw_steps import RawSteps

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclasses.dataclass(frozen=True)
class ChannelStack:
    """The channels of `x` or `y`: each frame's, then static ones, then each frame's zenith angle.

    Attributes:
        frames: The frames of a time window that it takes.
        mean_std: float64 (channels of a frame, 2) for z-scores, or None for raw values.
        nan: The value that is delivered in place of NaN.
        log_floor: If given, `log1p(value / log_floor)` is delivered.
        static: float32 (n, rows, columns) on the stored grid: the channels that never change.
        upward: float32 (3, rows, columns) on the stored grid: the unit vector to each cell's
            zenith. None leaves the zenith channels out.
    """

    raw: RawSteps
    frames: slice
    mean_std: Array | None = None
    nan: float = math.nan
    log_floor: float | None = None
    static: Array | None = None
    upward: Array | None = None

    @property
    def channels(self) -> int:
        """The length of the channel axis."""
        frames = int(self.frames.stop - self.frames.start)
        per_frame = self.raw.channel_count + (self.upward is not None)
        return frames * per_frame + (0 if self.static is None else len(self.static))

    def names(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Its channels' `labels`, with every level spelt out so that none is taken for another."""
        own = self.raw.names if self.raw.names and self.log_floor is None else ()
        full = own * int(self.frames.stop - self.frames.start)
        return (*full, *labels[len(full) :])

    def write(self, steps: Sequence[int], time_axis: TimeAxis, target: Target) -> None:
        """Fill the target from its frames' `steps`. With `log_floor`, it must be float32."""
        out, width = target.out, self.raw.channel_count
        nan = math.nan if self.log_floor else self.nan
        jobs: list[Job] = []
        for frame, step in enumerate(steps):
            channels = out[frame * width : (frame + 1) * width]
            part = Target(channels, target.area, target.context, self.mean_std, nan, target.stream)
            jobs += self.raw.jobs(step, part)
        # Threads whose samples share chunks start at different ones, so none waits for another.
        first = int(steps[0] * _GOLDEN_RATIO % 1 * len(jobs))
        for job in jobs[first:] + jobs[:first]:
            job()
        written = len(steps) * width
        if self.log_floor is not None:
            np.divide(out[:written], np.float32(self.log_floor), out=out[:written])
            np.log1p(out[:written], out=out[:written])
            out[:written][np.isnan(out[:written])] = self.nan
        if self.static is not None:
            static = target._replace(out=out[written : written + len(self.static)], nan=self.nan)
            write_decoded(self.static, static)
            written += len(self.static)
        if self.upward is not None:
            with target.context.stage("zenith"):
                upward = target.area.cut(self.upward)
                for frame, step in enumerate(steps, written):
                    x, y, z = sun_vector(int(time_axis.times[step]), time_axis.calendar or "")
                    cosine = upward[:1] * x + upward[1:2] * y + upward[2:] * z
                    unpack_into(out[frame : frame + 1], cosine)
