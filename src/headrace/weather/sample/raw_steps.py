"""Each stored step once, with raw values: what statistics are computed over."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.request import Context, Request
from headrace.core.source import Measured, Source
from headrace.weather.index.channels import full_label
from headrace.weather.index.timeline import Timeline
from headrace.weather.sample.area import Area
from headrace.weather.sample.frames import Frames, Target


class RawSteps(Source):
    """`frame`, and `change` since the step before. Both are NaN where a step is not stored.

    Missing levels are never filled here, so that statistics leave them out.

    Attributes:
        names: The channels' labels.
    """

    def __init__(self, groups: Sequence[Frames], timeline: Timeline, area: Area) -> None:
        self._groups: list[Frames] = []
        channels = []
        for frames in groups:
            if new := [c for c in dict.fromkeys(frames.channels) if c not in channels]:
                self._groups.append(dataclasses.replace(frames, channels=new, fill_levels=False))
                channels += new
        self._lay_out(tuple(map(full_label, channels)), timeline, area)

    def __len__(self) -> int:
        return len(self._timeline.moments)

    def read(self, request: Request, out: Arrays) -> None:
        ticks, context = self._timeline.ticks, request.context
        for row, step in enumerate(request.indices.tolist()):
            shape = (len(self.names), *self._area.shape)
            frame = out["frame"][row] if "frame" in out else context.scratch(shape, np.float32)
            self._read_step(step, frame, context)
            if "change" in out:
                change = out["change"][row]
                if step > 0 and ticks[step] - ticks[step - 1] == 1:
                    self._read_step(step - 1, change, context)
                    with np.errstate(invalid="ignore", over="ignore"):
                        np.subtract(frame, change, out=change)
                else:
                    change[...] = np.nan

    def fingerprint(self) -> Fingerprint:
        archive = self._groups[0].tracks[0].archive
        times = [self._timeline.label(0), self._timeline.label(-1)]
        return {"inputs": archive.fingerprint(), "channels": list(self.names), "times": times}

    def describe(self, index: int) -> str:
        return self._timeline.label(index)

    def measured(self) -> Measured:
        """What `headrace.statistics` reduces."""
        return Measured(self, "frame", self.names, "change", per_cell=True)

    def _lay_out(self, names: tuple[str, ...], timeline: Timeline, area: Area) -> None:
        self.names = names
        self._timeline = timeline
        self._area = area
        field = Field((len(names), *area.shape), np.float32, ("channel", "y", "x"))
        self.spec = {"frame": field, "change": field}

    def _read_step(self, step: int, out: Array, context: Context) -> None:
        moment = int(self._timeline.moments[step])
        start = 0
        for frames in self._groups:
            part = out[start : start + len(frames.channels)]
            if all(track.has(moment) for track in frames.tracks):
                frames.read(moment, Target(part, self._area, context))
            else:
                part[...] = np.nan
            start += len(part)
