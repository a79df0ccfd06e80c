"""What the statistics of time windows are computed over: each step once, and its changes."""

from __future__ import annotations

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.request import Request
from headrace.core.source import Measured, Source


class StepChanges(Source):
    """Some rows of a source's `values`, with their `change` and their `stride_change`.

    Those are the differences from one step and from `stride` steps before. They are NaN where
    that step is not among the rows.

    Args:
        steps: int64, the rising rows of `frames` to take.
        ticks: int64, the place in time of each of those.
    """

    def __init__(self, frames: Source, steps: Array, ticks: Array, stride: int) -> None:
        self.spec = dict.fromkeys(("values", "change", "stride_change"), frames.spec["values"])
        self._frames = frames
        self._steps = steps
        self._ticks = ticks
        self._stride = stride

    def __len__(self) -> int:
        return len(self._steps)

    def measured(self, names: tuple[str, ...], *, per_cell: bool = False) -> Measured:
        """How `statistics` sums it up, for channels with these names."""
        return Measured(self, "values", names, "change", per_cell, self._stride)

    def read(self, request: Request, out: Arrays) -> None:
        values = out.get("values")
        if values is None:
            values = np.empty_like(next(iter(out.values())))
        self._read(request.indices, request, values)
        for name, distance in (("change", 1), ("stride_change", self._stride)):
            if name in out:
                wanted = self._ticks[request.indices] - distance
                earlier, change = np.searchsorted(self._ticks, wanted), out[name]
                self._read(earlier, request, change)
                with np.errstate(invalid="ignore", over="ignore"):
                    np.subtract(values, change, out=change)
                change[self._ticks[earlier] != wanted] = np.nan

    def describe(self, index: int) -> str:
        return self._frames.describe(int(self._steps[index]))

    def fingerprint(self) -> Fingerprint:
        return {
            "frames": self._frames.fingerprint(),
            "steps": digest_arrays([self._steps, self._ticks]),
            "stride": self._stride,
        }

    def _read(self, indices: Array, request: Request, out: Array) -> None:
        rows = Request(self._steps[indices], request.keys, request.context)
        self._frames.read(rows, {"values": out})
