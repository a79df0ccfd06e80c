"""Time windows over stored steps: which samples exist, and which steps each one reads.

Steps are numbered from 0 across all files or trajectories. Each has a *tick*, its place in time;
steps that follow one another are one tick apart, and a larger difference is a gap.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from headrace.base.types import Array
from headrace.core.order import Groups

# Over 150 years of steps five minutes apart, whose index takes a gigabyte.
MOST_STEPS = 1 << 24

# No window reaches this far, so runs whose ticks are this far apart never share one.
RUN_GAP = 1 << 32
# A block shuffle keeps about this much decoded data in use.
_MIXED_BYTES = 1 << 28
_MOST_MIXED_GROUPS = 64
# A group of this many windows' lengths reads a quarter more steps than it has samples.
_WINDOWS_IN_GROUP = 4


def run_ticks(lengths: npt.ArrayLike) -> Array:
    """int64 ticks for runs of these lengths, such as trajectories, that no window may cross."""
    counts = np.asarray(lengths, np.int64)
    return np.arange(counts.sum()) + np.repeat(np.arange(len(counts)) * RUN_GAP, counts)


class Windows:
    """The samples whose steps all exist, in time order. Nothing is clamped or repeated.

    Args:
        ticks: int64 (steps,), rising.
        offsets: The ticks of a sample's frames, counted from its *anchor* step, in any order.
        usable: For each offset, bool (steps,): the steps that can be that frame. None is all.
        anchors: bool (steps,): the steps that may be anchors. None is all.

    Attributes:
        anchors: int64 (samples,): each sample's anchor step.
    """

    def __init__(
        self,
        ticks: Array,
        offsets: Sequence[int],
        *,
        usable: Sequence[Array] | None = None,
        anchors: Array | None = None,
    ) -> None:
        self._ticks = ticks
        self._offsets = np.array(offsets, np.int64)
        found = np.arange(len(ticks)) if anchors is None else np.flatnonzero(anchors)
        for frame, offset in enumerate(offsets):
            wanted = ticks[found] + offset
            steps = np.minimum(np.searchsorted(ticks, wanted), len(ticks) - 1)
            exists = (ticks[steps] == wanted) & (abs(offset) < RUN_GAP)
            found = found[exists if usable is None else exists & usable[frame][steps]]
        self.anchors: Array = found

    def __len__(self) -> int:
        return len(self.anchors)

    def steps(self, indices: Array) -> Array:
        """int64 (n, frames): the step of each frame of the samples `indices`."""
        return np.searchsorted(
            self._ticks, self._ticks[self.anchors[indices], None] + self._offsets
        )

    def groups(self, step_bytes: int, chunk_steps: int = 1) -> Groups:
        """Runs of samples that share steps or chunks, for a block shuffle.

        Args:
            step_bytes: The size of one decoded step.
            chunk_steps: How many steps are decoded together.
        """
        span = int(np.ptp(self._offsets))
        chunks = max(1, -(-_WINDOWS_IN_GROUP * span // chunk_steps))
        size = chunks * chunk_steps
        starts = np.flatnonzero(np.diff(self.anchors // size, prepend=-1))
        together = _MIXED_BYTES // max(1, (size + span) * step_bytes)
        return Groups(np.append(starts, len(self)), min(max(together, 1), _MOST_MIXED_GROUPS))
