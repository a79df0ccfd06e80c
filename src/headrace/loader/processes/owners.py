"""Which process reads which rows of a batch. It changes the speed, and never a byte."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.core.source import caches_samples
from headrace.loader.batches import BatchMaker, Draft


class Owners:
    """Keeps samples that share a read in one process, whose cache then serves them all."""

    def __init__(self, maker: BatchMaker, count: int) -> None:
        self._count = count
        self._together = maker.rows_together
        self._global_size = maker.schedule.global_size
        self._has_lanes = maker.order_has_groups
        groups = maker.source.groups() if count > 1 else None
        # With too few groups, some processes would have nothing to do.
        is_shared = groups is not None and count <= len(groups.edges) - 1 < len(maker.source)
        self._edges = groups.edges if groups is not None and is_shared else None
        self._by_index = count > 1 and caches_samples(maker.source)

    def shares(self, draft: Draft, idlest: Sequence[int], least: int) -> dict[int, Sequence[int]]:
        """The rows of each process that has any.

        Args:
            idlest: The processes, those with the least to do first.
            least: Among how many to divide a batch whose rows may go anywhere.
        """
        indices = draft.request.indices
        in_lanes = self._has_lanes and draft.cursor.lanes in (None, self._global_size)
        if self._edges is not None and in_lanes and len(indices) >= self._count:
            # Each row of a block shuffle works through whole groups.
            return self._runs(len(indices), range(self._count))
        if self._edges is not None:
            return self._by_number(self._edges.searchsorted(indices, "right"))
        if self._by_index:
            return self._by_number(indices)
        return self._runs(len(indices), idlest[:least])

    def _by_number(self, numbers: Array) -> dict[int, Sequence[int]]:
        shares: dict[int, list[int]] = {}
        numbers = numbers[:: self._together].repeat(self._together)[: len(numbers)]
        for row, owner in enumerate(np.remainder(numbers, self._count).tolist()):
            shares.setdefault(owner, []).append(row)
        return dict(shares)

    def _runs(self, rows: int, owners: Sequence[int]) -> dict[int, Sequence[int]]:
        starts = [rows * share // len(owners) for share in range(len(owners))]
        edges = [*(start - start % self._together for start in starts), rows]
        runs = zip(owners, map(range, edges, edges[1:]), strict=True)
        return {owner: run for owner, run in runs if run}
