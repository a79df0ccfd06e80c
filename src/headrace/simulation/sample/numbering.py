"""How the frames of a split are numbered. A frame's number among all of them is its *step*."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.grids.forecast import Horizon
from headrace.grids.windows import Windows, run_ticks


class Segment(NamedTuple):
    """The trajectories and frames that a split takes from one run, and that run's drops."""

    trajectories: range
    frames: range
    drops: Array


class FramePlaces(NamedTuple):
    """For each of some steps, its segment, and its trajectory and frame in that segment's run."""

    segments: Array
    trajectories: Array
    frames: Array


class Numbering:
    """Counts frames from 0: segment by segment, and in each one trajectory by trajectory.

    Attributes:
        corners: int64 (segments, 2), the first trajectory and the first frame of each segment.
        counts: int64 (segments,), how many trajectories each has.
        lengths: int64 (segments,), how many frames each of its trajectories has.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.corners = np.array([(s.trajectories.start, s.frames.start) for s in segments])
        self.counts = np.array([len(s.trajectories) for s in segments], np.int64)
        self.lengths = np.array([len(s.frames) for s in segments], np.int64)
        self._starts = np.concatenate([[0], np.cumsum(self.lengths * self.counts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def locate(self, steps: Array) -> FramePlaces:
        """Where the frames `steps` lie. Each array has the shape of `steps`."""
        own = np.searchsorted(self._starts, steps, side="right") - 1
        trajectories, frames = np.divmod(steps - self._starts[own], self.lengths[own])
        return FramePlaces(own, trajectories + self.corners[own, 0], frames + self.corners[own, 1])

    def ticks(self) -> Array:
        """int64 (steps,) places in time, which differ by one only within a trajectory."""
        return run_ticks(np.repeat(self.lengths, self.counts))

    def trajectories(self) -> Array:
        """int64 (steps,): which of these trajectories each step lies in, counted from 0."""
        return np.repeat(np.arange(self.counts.sum()), np.repeat(self.lengths, self.counts))

    def windows(self, horizon: Horizon, every: int = 1, targets: Array | None = None) -> Windows:
        """The examples that lie in one trajectory, with no drop after their newest input.

        Each is anchored at its first label.

        Args:
            every: The newest input's frame number is a multiple of this.
            targets: bool (steps,): the steps that can be labels. None is all.
        """
        lead, wanted = horizon.lead * horizon.stride, []
        offsets = [offset - lead for offset in horizon.offsets]
        for trajectories, frames, drops in self.segments:
            labels = np.arange(frames.start, frames.stop)
            known = np.searchsorted(drops, labels - lead, side="right")
            needed = np.searchsorted(drops, labels + offsets[-1], side="right")
            is_wanted = (known == needed) & ((labels - lead) % every == 0)
            wanted.append(np.tile(is_wanted, len(trajectories)))
        usable = None
        if targets is not None:
            usable = [np.ones_like(targets)] * horizon.input_steps
            usable += [targets] * horizon.target_steps
        return Windows(self.ticks(), offsets, usable=usable, anchors=np.concatenate(wanted))
