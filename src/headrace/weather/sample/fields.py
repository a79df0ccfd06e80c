"""One field of a sample: frames on the channel axis, and whatever follows them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.core.request import Context
from headrace.ops.convert import unpack_into
from headrace.weather.sample.area import Area
from headrace.weather.sample.extras import sun_vector
from headrace.weather.sample.frames import Frames, Job, Target, write_decoded

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclasses.dataclass(frozen=True)
class Stack:
    """What `x` or `y` is made of, in this order.

    Attributes:
        columns: Which of a window's frames.
        scores: float64 (channels, 2), or None for raw values.
        log_floor: Deliver `log1p(value / log_floor)`.
        static: float32 (n, rows, columns) on the stored grid.
        upward: float32 (3, rows, columns) on the stored grid, for a zenith channel for each frame.
    """

    frames: Frames
    columns: slice
    scores: Array | None = None
    nan: float = math.nan
    log_floor: float | None = None
    static: Array | None = None
    upward: Array | None = None

    @property
    def steps(self) -> int:
        """How many frames."""
        return int(self.columns.stop - self.columns.start)

    @property
    def channels(self) -> int:
        """The length of the channel axis."""
        per_frame = len(self.frames.channels) + (self.upward is not None)
        return self.steps * per_frame + (0 if self.static is None else len(self.static))

    def write(
        self,
        out: Array,
        moments: Sequence[int],
        dates: Sequence[tuple[int, str]],
        area: Area,
        context: Context,
        stream: bool,
    ) -> None:
        """Fill (channels, rows, columns) from the frames at `moments`, whose times are `dates`.

        With `log_floor`, `out` must be float32.
        """
        width = len(self.frames.channels)
        target = Target(out, area, context, None, self.nan, stream)
        values = target._replace(scores=self.scores, nan=math.nan if self.log_floor else self.nan)
        jobs: list[Job] = []
        for frame, moment in enumerate(moments):
            part = values._replace(out=out[frame * width : (frame + 1) * width])
            jobs += self.frames.jobs(moment, part)
        # Threads whose samples share chunks start at different ones, so none waits for another.
        first = int(moments[0] * _GOLDEN_RATIO % 1 * len(jobs))
        for job in jobs[first:] + jobs[:first]:
            job()
        written = len(moments) * width
        if self.log_floor is not None:
            np.divide(out[:written], np.float32(self.log_floor), out=out[:written])
            np.log1p(out[:written], out=out[:written])
            out[:written][np.isnan(out[:written])] = self.nan
        if self.static is not None:
            write_decoded(self.static, target.channels(slice(written, written + len(self.static))))
            written += len(self.static)
        if self.upward is not None:
            with context.stage("zenith"):
                upward = area.cut(self.upward)
                for frame, date in enumerate(dates, written):
                    x, y, z = sun_vector(*date)
                    cosine = upward[:1] * x + upward[1:2] * y + upward[2:] * z
                    unpack_into(out[frame : frame + 1], cosine)
