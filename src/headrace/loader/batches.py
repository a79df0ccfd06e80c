"""The pure function from a cursor to a batch, in steps that threads can share."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import DataError, is_passing, listing, no_such
from headrace.base.types import Array, Arrays
from headrace.core.buffers import Pool
from headrace.core.field import empty_rows, expanded_rows, padded_rows
from headrace.core.order import Order
from headrace.core.random import make_key
from headrace.core.request import Context, Request
from headrace.core.source import Source, name_sample
from headrace.loader.schedule import Cursor, Schedule

_SUBSTITUTES_TRIED = 64


@dataclasses.dataclass(slots=True)
class Draft:
    """A batch that is being made.

    Attributes:
        rows: The source's fields, in the form that `Source.read` fills.
        skipped: The error of each row that now holds a substitute.
    """

    request: Request
    cursor: Cursor
    valid: Array
    rows: Arrays
    skipped: dict[int, DataError]


class BatchMaker:
    """Makes one rank's batches: `start`, then `fill` for every row in any order, then `finish`.

    Attributes:
        row_seconds: How long a sample took to read lately, or None before the first.
        batch_bytes: The memory that a batch takes; with a variable axis, the most seen so far.
    """

    def __init__(
        self,
        source: Source,
        order: Order,
        schedule: Schedule,
        names: Sequence[str],
        pool: Pool,
        context: Context,
        skip_errors: bool,
    ) -> None:
        self.source = source
        self.order = order
        self.schedule = schedule
        self.pool = pool
        self.context = context
        self.row_seconds: float | None = None
        self._skip_errors = skip_errors
        self._spec = {
            name: field
            for name, field in source.spec.items()
            if name in names or (field.variable_axis is not None and f"{name}_length" in names)
        }
        self._reshaped = {
            name: field
            for name, field in self._spec.items()
            if field.variable_axis is not None
            or field.repeated_axis is not None
            or field.batch_axis
        }
        row_bytes = sum(field.nbytes for field in self._spec.values())
        self.batch_bytes = max(1, min(schedule.batch_size, len(source)) * row_bytes)

    def block_sizes(self) -> list[int]:
        """The bytes that each field of a fixed shape takes in a full batch."""
        rows = len(self.schedule.positions(Cursor(0, 0)))
        return [rows * f.nbytes for f in self._spec.values() if f.variable_axis is None]

    def start(self, cursor: Cursor) -> Draft:
        """Choose the samples and take memory for them."""
        positions = self.schedule.positions(cursor)
        indices, keys = self.order.at(cursor.epoch, positions.start, positions.stop)
        valid = np.zeros(len(positions), bool)
        valid[: max(0, self.schedule.length - positions.start)] = True
        allocate = self.pool.empty
        rows = {name: empty_rows(field, len(valid), allocate) for name, field in self._spec.items()}
        request = Request(indices, keys, self.context, lambda: self._global_batch(cursor))
        return Draft(request, cursor, valid, rows, {})

    def fill(self, draft: Draft, start: int, stop: int) -> None:
        """Read the rows from `start` up to `stop`."""
        began = time.perf_counter()
        if self._spec:
            with self.context.stage("read"):
                self._fill(draft, start, stop)
        self.row_seconds = (time.perf_counter() - began) / (stop - start)

    def finish(self, draft: Draft) -> Arrays:
        """The batch as users get it, with variable axes padded."""
        batch = dict(draft.rows)
        if self._reshaped:
            with self.context.stage("pad"):
                self._reshape(batch)
        batch["index"] = draft.request.indices
        batch["valid"] = draft.valid
        return batch

    def _reshape(self, batch: Arrays) -> None:
        for name, field in self._reshaped.items():
            if field.variable_axis is not None:
                batch[name], batch[f"{name}_length"] = padded_rows(
                    field, batch[name], self.pool.empty
                )
        self.batch_bytes = max(self.batch_bytes, sum(rows.nbytes for rows in batch.values()))
        for name, field in self._reshaped.items():
            batch[name] = expanded_rows(field, batch[name]).swapaxes(0, field.batch_axis)

    def _fill(self, draft: Draft, start: int, stop: int) -> None:
        try:
            self._read(draft, start, stop)
            return
        except Exception as error:
            if stop - start == 1:
                name_sample(error, self.source, int(draft.request.indices[start]))
                if not (self._skip_errors and isinstance(error, DataError)) or is_passing(error):
                    raise
                self._substitute(draft, start, error)
                return
            # A name for it here would form a cycle that keeps the batch's memory from reuse.
            unexplained = [] if isinstance(error, DataError) else [error]
        # Only reading the rows singly shows which sample is at fault.
        for row in range(start, stop):
            self._fill(draft, row, row + 1)
        if unexplained:
            raise unexplained.pop()

    def _read(self, draft: Draft, start: int, stop: int) -> None:
        if stop - start == len(draft.valid):
            self.source.read(draft.request, draft.rows)
        else:
            out = {name: rows[start:stop] for name, rows in draft.rows.items()}
            self.source.read(draft.request.rows(slice(start, stop)), out)

    def _substitute(self, draft: Draft, row: int, failure: DataError) -> None:
        """Fill a row with another sample, chosen by its key so that every run picks the same."""
        request = draft.request
        for attempt in range(_SUBSTITUTES_TRIED):
            position = int(make_key(int(request.keys[row]), attempt)) % self.order.length
            request.indices[row] = self.order.at(draft.cursor.epoch, position, position + 1)[0][0]
            try:
                self._read(draft, row, row + 1)
            except DataError as error:
                if is_passing(error):
                    raise
                continue
            draft.valid[row] = False
            # Its traceback would keep this batch's memory from being reused.
            draft.skipped[row] = DataError(failure.cause, failure.path, failure.sample)
            return
        failure.cause += f" Nor could any of {_SUBSTITUTES_TRIED} other samples be read."
        raise failure

    def _global_batch(self, cursor: Cursor) -> Request:
        positions = self.schedule.global_positions(cursor)
        return Request(*self.order.at(cursor.epoch, positions.start, positions.stop), self.context)


def batch_names(source: Source, wanted: Sequence[str] | None) -> list[str]:
    """The entries of a batch: all of them, or `wanted` once it is checked."""
    lengths = [f"{name}_length" for name, f in source.spec.items() if f.variable_axis is not None]
    added = [*lengths, "index", "valid"]
    if clashes := [name for name in added if name in source.spec]:
        raise ValueError(f"The loader adds {listing(clashes)} to each batch. Rename that field.")
    names = [*source.spec, *added]
    if wanted is None:
        return names
    if isinstance(wanted, str) or not wanted:
        raise ValueError(f"fields takes one or more names, as in ({names[0]!r},); got {wanted!r}.")
    for name in wanted:
        if name not in names:
            raise ValueError(no_such("field", name, names))
    return list(wanted)
