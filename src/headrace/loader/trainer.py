"""`Loader.sampler`: how a trainer's count of epochs steers the loader's.

After a checkpoint, Lightning's count is no guide. It may spend an epoch's number on the rest of
the epoch before, on one batch, or on none. So there is one rule for a resumed fit: the loader
ignores the numbers, and moves to its next epoch once it has given as many batches as an epoch of
the trainer has. That is where an unbroken fit moves on.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from headrace.base.checks import check_int
from headrace.loader.cursor import Progress
from headrace.loader.schedule import Cursor, Schedule


class TrainerCount:
    """What a loader remembers of its trainer."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        # The epoch in which the trainer's began. A short loader beside a long one goes past it.
        self._first: int | None = None
        # A script's epoch minus the loader's, if it has resumed with a count of its own.
        self._ahead = 0
        self._resumed: Callable[[], Any] | None = None
        self._length = 0
        self._is_alone = True
        self._has_run_out = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resumed": None}

    def saved(self) -> dict[str, Any]:
        """The entries that it adds to the loader's state; usually none."""
        entries = {"trainer_ahead": self._ahead} if self._ahead else {}
        if self._first is not None and self._first != self._progress.cursor.epoch:
            entries["trainer_epoch"] = self._first
        return entries

    def restore(self, state: Mapping[str, Any]) -> None:
        """The inverse of `saved`, once the cursor has been loaded."""
        first = state.get("trainer_epoch")
        self._ahead = check_int("The state's trainer_ahead", state.get("trainer_ahead", 0))
        self._first = None if first is None else check_int("The state's trainer_epoch", first, 0)
        self._resumed, self._has_run_out = None, False

    def set_epoch(self, epoch: int, schedule: Schedule) -> None:
        """Act on the trainer's number for the epoch that it is about to run."""
        progress, trainer = self._progress, _calling_trainer()
        resuming, progress.just_loaded = progress.just_loaded, False
        if trainer is not None and (resuming or (self._resumed and self._resumed() is trainer)):
            self._resumed, self._ahead = weakref.ref(trainer), 0
            self._length = trainer.num_training_batches
            self._is_alone = not _has_several_loaders(trainer)
            if self._first is None or self._has_run_out:
                self._first = progress.cursor.epoch
            progress.requested = progress.cursor = self._settled(progress.cursor, schedule)
            return
        own = max(0, epoch - self._ahead)
        if not resuming or own > progress.cursor.epoch:
            progress.set_epoch(own)
        if resuming and progress.cursor.position == 0:
            self._ahead = epoch - progress.cursor.epoch
        self._resumed, self._first = None, None if trainer is None else progress.cursor.epoch

    def begin_pass(self) -> None:
        self._has_run_out = False
        if self._resumed is not None and _calling_trainer() is None:
            self._resumed = self._first = None

    def after(self, cursor: Cursor, schedule: Schedule) -> tuple[Cursor, bool]:
        """The batch after this one, and whether it belongs to the same pass."""
        following = schedule.after(cursor)
        if self._resumed is not None:
            first, following = self._first, self._settled(following, schedule)
            if self._first != first:
                # Ending the pass brings the trainer's epochs back in line with ours. But it would
                # drop the batch that it has just taken from any other loader.
                return following, not self._is_alone
        return following, following.epoch == cursor.epoch

    def end_pass(self) -> None:
        """Note that the trainer was told that there are no more batches."""
        self._has_run_out = True

    def _settled(self, cursor: Cursor, schedule: Schedule) -> Cursor:
        """`cursor`, or the start of the next epoch if the trainer's has all its batches."""
        assert self._first is not None
        steps = (cursor.epoch - self._first) * schedule.steps
        if steps + cursor.position // schedule.global_size < self._length:
            return cursor
        self._first += 1
        return Cursor(self._first, 0)


class Sampler:
    """Takes the place of PyTorch's `DistributedSampler`, for whoever calls `set_epoch` on it."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self._set_epoch = set_epoch

    def set_epoch(self, epoch: int) -> None:
        """As `Loader.set_epoch`, but a resumed run goes on exactly as if it had not stopped."""
        self._set_epoch(check_int("epoch", epoch, 0))


def _calling_trainer() -> Any:
    """The Lightning `Trainer` whose training loop has made this call, or None.

    Lightning tells a loader nothing but the epoch's number, and makes the same calls whether a fit
    ended within an epoch or `limit_train_batches` ended that epoch. Only the trainer knows which.
    """
    packages = (sys.modules.get(name) for name in ("lightning.pytorch", "pytorch_lightning"))
    kinds = tuple(package.Trainer for package in packages if package)
    frame: Any = sys._getframe() if kinds else None
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            caller: Any = frame.f_locals.get("self")
            if isinstance(caller, kinds):
                return caller if getattr(caller, "training", False) else None
        frame = frame.f_back
    return None


def _has_several_loaders(trainer: Any) -> bool:
    loaders = trainer.train_dataloader
    return isinstance(loaders, Mapping | list | tuple) and len(loaders) > 1
