"""What statistics are computed over: each step once, with raw values."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.raw_steps import RawSteps


class MeasuredSteps(Source):
    """Delivers `frame`, and `change` since the step before if that is among `steps` too.

    Both are float32 (channel, y, x), and NaN where a step is not stored. Each channel comes from
    the first of `raws` that has it.

    Attributes:
        names: The channels' full labels.
    """

    def __init__(
        self, raws: Iterable[RawSteps], steps: Array, time_axis: TimeAxis, shape: tuple[int, int]
    ) -> None:
        self.names: tuple[str, ...] = ()
        self._parts: list[tuple[RawSteps, list[int]]] = []
        for raw in raws:
            if raw.names is None:
                raise ValueError(
                    "This was prepared with its values packed or its levels filled. Compute "
                    "statistics from the original files, or name a field to measure it as it is "
                    "delivered."
                )
            if new := [name for name in dict.fromkeys(raw.names) if name not in self.names]:
                self._parts.append((raw, [raw.names.index(name) for name in new]))
                self.names += tuple(new)
        self._steps = steps
        self._time_axis = time_axis
        self._shape = (len(self.names), *shape)
        field = Field(self._shape, np.float32, ("channel", "y", "x"))
        self.spec = {"frame": field, "change": field}

    def __len__(self) -> int:
        return len(self._steps)

    def read(self, request: Request, out: Arrays) -> None:
        steps, ticks, context = self._steps, self._time_axis.ticks, request.context
        for row, index in enumerate(request.indices.tolist()):
            frame = out["frame"][row] if "frame" in out else context.scratch(self._shape, "f4")
            self._read_step(steps[index], frame, context)
            if "change" in out:
                change = out["change"][row]
                if index > 0 and ticks[steps[index]] - ticks[steps[index - 1]] == 1:
                    self._read_step(steps[index - 1], change, context)
                    with np.errstate(invalid="ignore", over="ignore"):
                        np.subtract(frame, change, out=change)
                else:
                    change[...] = np.nan

    def fingerprint(self) -> Fingerprint:
        return {
            "inputs": self._parts[0][0].origin(),
            "channels": list(self.names),
            "times": digest_arrays([self._time_axis.times[self._steps]]),
        }

    def describe(self, index: int) -> str:
        return self._time_axis.label(self._steps[index])

    def _read_step(self, step: int, out: Array, context: Context) -> None:
        for raw, channels in self._parts:
            raw.read_raw(step, channels, out[: len(channels)], context)
            out = out[len(channels) :]
