"""Where a loader's consumer stands, and how epochs and loaded states move that."""

from __future__ import annotations

from headrace.loader.schedule import Cursor, Schedule


class Progress:
    """The only state of a loader.

    Attributes:
        cursor: The batch that would be handed over next.
        requested: Where the next pass begins, if `set_epoch` or a loaded state has said so.
        just_loaded: Whether a loaded state is still to outrank one call of `set_epoch`.
    """

    def __init__(self) -> None:
        self.cursor = Cursor(0, 0)
        self.requested: Cursor | None = None
        self.just_loaded = False

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, unless a state was just loaded."""
        if self.just_loaded:
            self.just_loaded = False
        elif self.requested is None or self.requested.epoch != epoch:
            self.requested = self.cursor = Cursor(epoch, 0)

    def load(self, cursor: Cursor) -> None:
        """Make the next pass go on from a saved cursor."""
        self.requested = self.cursor = cursor
        self.just_loaded = True

    def begin_pass(self, schedule: Schedule) -> Cursor:
        """The first batch of a new pass. The rest of an epoch that was broken off is skipped."""
        cursor = self.requested or self.cursor
        if self.requested is None and cursor.position > 0:
            cursor = Cursor(cursor.epoch + 1, 0)
        self.requested, self.just_loaded = None, False
        self.cursor = schedule.settled(cursor)
        return self.cursor
