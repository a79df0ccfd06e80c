"""`Loader.sampler`: how a trainer's count of epochs steers the loader's.

Resumed at an epoch's end with `max_steps` set, Lightning spends the next epoch's number on one
batch or none. Following its count would lose the rest of that epoch's samples, so the loader goes
on where it is and notes that the trainer's count is now ahead.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from headrace.base.checks import check_int
from headrace.loader.cursor import Progress
from headrace.loader.schedule import Cursor, Schedule


@dataclasses.dataclass
class TrainerCount:
    """What a loader remembers of its trainer.

    Attributes:
        ahead: The trainer's epoch minus the loader's.
        false_ends: Where the loader would stand if the trainer ended the epoch that it has just
            resumed with too soon.
    """

    ahead: int = 0
    false_ends: tuple[Cursor, ...] = ()

    def saved(self, cursor: Cursor) -> dict[str, Any]:
        """The entries that it adds to the state of a loader at `cursor`; usually none."""
        just_resumed = cursor in self.false_ends
        if not self.ahead and not just_resumed:
            return {}
        return {"trainer_ahead": self.ahead, "trainer_just_resumed": just_resumed}

    def restore(self, state: Mapping[str, Any], cursor: Cursor) -> None:
        """The inverse of `saved`."""
        self.ahead = check_int("The state's trainer_ahead", state.get("trainer_ahead", 0))
        self.false_ends = (cursor,) if state.get("trainer_just_resumed") else ()


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Takes the place of PyTorch's `DistributedSampler`, for whoever calls `set_epoch` on it."""

    _progress: Progress
    _count: TrainerCount
    _schedule: Callable[[], Schedule]

    def set_epoch(self, epoch: int) -> None:
        """As `Loader.set_epoch`, but a resumed run goes on exactly as if it had not stopped."""
        progress, count = self._progress, self._count
        own_epoch = max(0, check_int("epoch", epoch, 0) - count.ahead)
        resuming, progress.just_loaded = progress.just_loaded, False
        moves_on = own_epoch > progress.cursor.epoch
        ended_falsely = progress.cursor in count.false_ends and (moves_on or not resuming)
        if ended_falsely:
            progress.requested = progress.cursor
        elif moves_on or not resuming:
            # On resuming, the trainer had cut the saved epoch short, as by `limit_train_batches`.
            progress.set_epoch(own_epoch)
        count.false_ends, cursor = (), progress.cursor
        if ended_falsely or (resuming and cursor.position == 0):
            count.ahead = epoch - cursor.epoch
            if resuming:
                count.false_ends = (cursor, self._schedule().after(cursor))
