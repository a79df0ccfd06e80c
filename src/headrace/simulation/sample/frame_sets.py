"""The raw frames behind each field of an example."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np

from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field, stored_shape
from headrace.core.request import Request
from headrace.core.source import Source
from headrace.simulation.sample.frames import gather
from headrace.simulation.sample.normalizer import Normalizer


@dataclasses.dataclass(frozen=True, eq=False)
class FrameSet:
    """Some channels of every frame, and how they are normalised.

    Attributes:
        frames: Has one raw frame in each row, as `values`. It reads files or a prepared table.
        frame: That field, with its vectors.
        rows: int64 (steps,): the row of each step, or -1 if it has none. None if they are equal.
    """

    frames: Source
    names: tuple[str, ...]
    frame: Field
    normalizer: Normalizer
    rows: Array | None = None

    def rows_of(self, steps: Array) -> Array:
        """The rows of `frames` that hold these steps."""
        return steps if self.rows is None else self.rows[steps]


class JoinedSets(Source):
    """The channels of several sets on one grid as `values`, each from the first that has it.

    Attributes:
        names: Those of the channels.
    """

    def __init__(self, sets: Iterable[FrameSet]) -> None:
        self.names: tuple[str, ...] = ()
        self._parts: list[tuple[FrameSet, list[int]]] = []
        for each in sets:
            if new := [name for name in each.names if name not in self.names]:
                self._parts.append((each, [each.names.index(name) for name in new]))
                self.names += tuple(new)
        field = self._parts[0][0].frames.spec["values"]
        self.spec = {"values": field.replace(shape=(len(self.names), *stored_shape(field)[1:]))}

    def __len__(self) -> int:
        return len(self._parts[0][0].frames)

    def read(self, request: Request, out: Arrays) -> None:
        if len(self._parts) == 1:
            self._parts[0][0].frames.read(request, out)
            return
        values, first = out["values"].reshape(len(request), len(self.names), -1), 0
        for each, channels in self._parts:
            own = gather(each.frames, each.rows_of(request.indices), request.context)
            values[:, first : first + len(channels)] = np.take(own, channels, axis=1)
            first += len(channels)

    def describe(self, index: int) -> str:
        return self._parts[0][0].frames.describe(index)

    def fingerprint(self) -> Fingerprint:
        return {"sets": [each.frames.fingerprint() for each, _ in self._parts]}
