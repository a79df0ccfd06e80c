"""How the positions of an epoch are divided into steps and among ranks."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple


class Cursor(NamedTuple):
    """The start of a global batch. It does not depend on batch size or rank count.

    Attributes:
        lanes: For an epoch of a block shuffle that was resumed, the global batch size that its
            order was laid out for. None is the loader's own. See `order_at`.
    """

    epoch: int
    position: int
    lanes: int | None = None


@dataclasses.dataclass(frozen=True)
class Schedule:
    """One rank's view of the epochs of a source of `length` samples."""

    length: int
    batch_size: int
    drop_last: bool
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"rank must be from 0 to {self.world_size - 1}; got {self.rank}.")
        if self.steps == 0:
            raise ValueError(
                f"With drop_last, {self.length} samples give no batch of {self.batch_size} on "
                f"{self.world_size} rank(s). Lower batch_size or turn drop_last off."
            )

    @property
    def global_size(self) -> int:
        """Samples in one full step, over all ranks."""
        return self.batch_size * self.world_size

    @property
    def steps(self) -> int:
        """Steps in a whole epoch, equal on every rank."""
        full, rest = divmod(self.length, self.global_size)
        return full + (rest > 0 and not self.drop_last)

    def global_positions(self, cursor: Cursor) -> range:
        """The positions that all ranks together deliver in this step, without repeats."""
        return range(cursor.position, min(cursor.position + self.global_size, self.length))

    def positions(self, cursor: Cursor) -> range:
        """This rank's positions. Any from `length` on are repeats that fill the last step."""
        rows = -(-len(self.global_positions(cursor)) // self.world_size)
        start = cursor.position + self.rank * rows
        return range(start, start + rows)

    def after(self, cursor: Cursor) -> Cursor:
        """The next step, which after the last is the first of the next epoch."""
        return self.settled(Cursor(cursor.epoch, cursor.position + self.global_size, cursor.lanes))

    def settled(self, cursor: Cursor) -> Cursor:
        """`cursor`, or the start of the next epoch if no step begins there."""
        needed = self.global_size if self.drop_last else 1
        return cursor if self.length - cursor.position >= needed else Cursor(cursor.epoch + 1, 0)
