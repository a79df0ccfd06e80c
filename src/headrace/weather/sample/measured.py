"""The raw values of every stored channel that a source uses, for its statistics."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.request import Request
from headrace.core.source import Source
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.raw_steps import RawSteps


class MeasuredSteps(Source):
    """Delivers each step as `values`: float32 (channel, y, x), and NaN where it is not stored.

    Each channel comes from the first of `raws` that has it.

    Attributes:
        names: The channels' full labels.
    """

    def __init__(
        self, raws: Iterable[RawSteps], time_axis: TimeAxis, shape: tuple[int, int]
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
        self._time_axis = time_axis
        self.spec = {"values": Field((len(self.names), *shape), np.float32, ("channel", "y", "x"))}

    def __len__(self) -> int:
        return len(self._time_axis.times)

    def read(self, request: Request, out: Arrays) -> None:
        for step, planes in zip(request.indices.tolist(), out["values"], strict=True):
            for raw, channels in self._parts:
                raw.read_raw(step, channels, planes[: len(channels)], request.context)
                planes = planes[len(channels) :]

    def fingerprint(self) -> Fingerprint:
        return {
            "inputs": self._parts[0][0].origin(),
            "channels": list(self.names),
            "times": digest_arrays([self._time_axis.times]),
        }

    def describe(self, index: int) -> str:
        return self._time_axis.label(index)
