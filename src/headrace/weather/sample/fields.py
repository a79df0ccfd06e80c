"""One field of a sample: steps on the channel axis, and whatever follows them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.grids.differences import write_differences
from headrace.ops.convert import unpack_into
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.computed import ComputedChannels
from headrace.weather.sample.extras import sun_vector
from headrace.weather.sample.frames import Job, Target, write_decoded
from headrace.weather.sample.raw_steps import RawSteps

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclasses.dataclass(frozen=True)
class ChannelStack:
    """The channels of a field: each step's, then static ones, then each step's zenith angle.

    Attributes:
        raw: The stored channels of a step, or None if all are computed.
        frames: The steps of a time window that it reads.
        mean_std: float64 (stored channels, 2) for z-scores, or None for raw values.
        nan: The value that is delivered in place of NaN.
        log_floor: If given, `log1p(value / log_floor)` is delivered.
        static: float32 (n, rows, columns) on the stored grid: the channels that never change.
        upward: float32 (3, rows, columns) on the stored grid: the unit vector to each cell's
            zenith. None leaves the zenith channels out.
        differences: Whether it delivers the changes between its steps, which are one fewer.
        computed: For each channel of a step, its name if it is computed, and else None. Empty if
            all are stored.
    """

    raw: RawSteps | None
    frames: slice
    mean_std: Array | None = None
    nan: float = math.nan
    log_floor: float | None = None
    static: Array | None = None
    upward: Array | None = None
    differences: bool = False
    computed: tuple[str | None, ...] = ()

    @property
    def steps(self) -> int:
        """How many steps it delivers."""
        return int(self.frames.stop - self.frames.start) - self.differences

    @property
    def width(self) -> int:
        """How many channels one step has."""
        return len(self.computed) if self.computed or self.raw is None else self.raw.channel_count

    @property
    def channels(self) -> int:
        """How many channels all its steps have, with those that follow them."""
        per_step = self.width + (self.upward is not None)
        return self.steps * per_step + (0 if self.static is None else len(self.static))

    def names(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Its channels' `labels`, with every level spelt out so that none is taken for another.

        Statistics are matched by name, so changes do not bear that of their variable.
        """
        if self.raw is None or not self.raw.names or self.log_floor is not None:
            return tuple(labels)
        stored = (f"change of {name}" if self.differences else name for name in self.raw.names)
        own = [name or next(stored) for name in self.computed] or list(stored)
        full = (own * self.steps)[: len(labels)]
        return (*full, *labels[len(full) :])

    def figures(self) -> Array:
        """float64 (channels, 2): the mean and standard deviation that each channel was given."""
        figures = np.full((self.channels, 2), (0.0, 1.0))
        if self.mean_std is not None:
            by_step = figures[: self.steps * self.width].reshape(self.steps, self.width, 2)
            by_step[:, self._stored_places()] = self.mean_std
        return figures

    def write(
        self, steps: Sequence[int], time_axis: TimeAxis, target: Target, computed: ComputedChannels
    ) -> None:
        """Fill the target from the `steps` that it reads, with the target's value for NaN.

        With `log_floor` or `differences`, it must be float32.
        """
        out, written = target.out, self.steps * self.width
        by_step = out[:written].reshape(self.steps, self.width, *out.shape[1:])
        if self.differences:
            self._write_differences(steps, by_step, target)
        elif self.raw is not None:
            self._write_stored(steps, by_step, target)
        for channel, name in enumerate(self.computed):
            if name is not None:
                with target.context.stage("computed channels"):
                    for planes, step in zip(by_step[:, channel, None], steps, strict=True):
                        part = target._replace(out=planes)
                        computed.write(name, int(time_axis.times[step]), part)
        if self.log_floor is not None:
            np.divide(by_step, np.float32(self.log_floor), out=by_step)
            np.log1p(by_step, out=by_step)
            by_step[np.isnan(by_step)] = target.nan
        if self.static is not None:
            static = target._replace(out=out[written : written + len(self.static)])
            write_decoded(self.static, static)
            written += len(self.static)
        if self.upward is not None:
            with target.context.stage("zenith"):
                upward = target.area.cut(self.upward)
                for frame, step in enumerate(steps, written):
                    x, y, z = sun_vector(int(time_axis.times[step]), time_axis.calendar or "")
                    cosine = upward[:1] * x + upward[1:2] * y + upward[2:] * z
                    unpack_into(out[frame : frame + 1], cosine)

    def _stored_places(self) -> list[int]:
        return [at for at, name in enumerate(self.computed or [None] * self.width) if name is None]

    def _write_stored(self, steps: Sequence[int], by_step: Array, target: Target) -> None:
        assert self.raw is not None
        area, context, count = target.area, target.context, self.raw.channel_count
        places = self._stored_places() if self.computed else range(count)
        outs = by_step[:, places[0] : places[-1] + 1]
        is_apart = outs.shape[1] > count
        if is_apart:
            outs = context.scratch((len(steps), count, *area.shape), outs.dtype)
        nan, stream = math.nan if self.log_floor else target.nan, target.stream and not is_apart
        jobs: list[Job] = []
        for out, step in zip(outs, steps, strict=True):
            jobs += self.raw.jobs(step, Target(out, area, context, self.mean_std, nan, stream))
        # Threads whose samples share chunks start at different ones, so none waits for another.
        first = int(steps[0] * _GOLDEN_RATIO % 1 * len(jobs))
        for job in jobs[first:] + jobs[:first]:
            job()
        if is_apart:
            by_step[:, places] = outs

    def _write_differences(self, steps: Sequence[int], by_step: Array, target: Target) -> None:
        assert self.raw is not None
        area, context = target.area, target.context
        spares = [context.scratch(by_step.shape[1:], np.float32), *by_step]
        planes = [
            self.raw.planes(step, Target(spare, area, context))
            for step, spare in zip(steps, spares, strict=True)
        ]
        std = np.ones(self.width) if self.mean_std is None else self.mean_std[:, 1]
        with context.stage("differences"):
            write_differences(by_step, planes, std, target.nan, target.stream)
