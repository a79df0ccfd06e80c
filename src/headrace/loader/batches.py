"""The pure function from a cursor to a batch, in steps that threads can share."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Mapping, Sequence

import numpy as np

from headrace.base.errors import DataError, is_passing, listing, no_such
from headrace.base.types import Array, Arrays
from headrace.core.buffers import Pool
from headrace.core.field import Allocate, empty_rows, expanded_rows, padded_rows
from headrace.core.order import Order, has_groups, order_at
from headrace.core.random import make_key
from headrace.core.request import Context, Request
from headrace.core.source import Source, name_sample, read_into, reads_pairs
from headrace.loader.schedule import Cursor, Schedule

_SUBSTITUTES_TRIED = 64
# Rows this large are worth a call each; smaller ones are read together and then moved.
_IN_PLACE_BYTES = 1 << 19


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


@dataclasses.dataclass(slots=True)
class Made:
    """A finished batch, and the errors of the samples that were replaced in it."""

    arrays: Arrays
    skipped: list[DataError]


class BatchMaker:
    """Makes one rank's batches: `start`, then `fill` for every row in any order, then `finish`.

    Attributes:
        row_seconds: How long a sample took to read lately, or None before the first.
        rows_together: A range of rows is best a multiple of this, or samples are read twice.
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
        self.names = names
        self.skip_errors = skip_errors
        self.rows_together = 2 if reads_pairs(source) else 1
        self.order_has_groups = has_groups(order)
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
        self.variable_fields = {n: f for n, f in self._spec.items() if f.variable_axis is not None}
        self._row_bytes = row_bytes = sum(field.nbytes for field in self._spec.values())
        self.batch_bytes = max(1, min(schedule.batch_size, len(source)) * row_bytes)

    def block_sizes(self) -> list[int]:
        """The bytes that each field of a fixed shape takes in a full batch."""
        rows = len(self.schedule.positions(Cursor(0, 0)))
        return [rows * f.nbytes for f in self._spec.values() if f.variable_axis is None]

    def start(self, cursor: Cursor, allocate: Allocate | None = None) -> Draft:
        """Choose the samples and take memory for them, by default from the pool."""
        positions = self.schedule.positions(cursor)
        indices, keys = self._at(cursor, positions)
        request = Request(indices, keys, self.context, lambda: self._global_batch(cursor))
        valid = np.zeros(len(positions), bool)
        valid[: max(0, self.schedule.length - positions.start)] = True
        allocate = allocate or self.pool.empty
        rows, count = {}, len(valid)
        for name, field in self._spec.items():
            if name in self._reshaped:
                rows[name] = empty_rows(field, count, allocate)
            else:  # The same in less time, which batches of tiny samples feel.
                rows[name] = allocate((count, *field.shape), field.dtype)  # type: ignore[arg-type]
        return Draft(request, cursor, valid, rows, {})

    def request_at(self, cursor: Cursor) -> Request:
        """This rank's samples of a batch, with no memory taken for them."""
        indices, keys = self._at(cursor, self.schedule.positions(cursor))
        return Request(indices, keys, self.context, lambda: self._global_batch(cursor))

    def fill(self, draft: Draft, start: int, stop: int) -> None:
        """Read the rows from `start` up to `stop`."""
        began = time.perf_counter()
        if self._spec:
            with self.context.stage("read"):
                self._fill(draft, start, stop)
        self.row_seconds = (time.perf_counter() - began) / (stop - start)

    def fill_rows(self, draft: Draft, rows: Array) -> None:
        """Read any rows, given as rising int64 positions."""
        breaks = [0, *(np.flatnonzero(np.diff(rows) > 1) + 1).tolist(), len(rows)]
        if len(breaks) == 2 or self._row_bytes >= _IN_PLACE_BYTES:
            for first, stop in itertools.pairwise(breaks):
                self.fill(draft, int(rows[first]), int(rows[stop - 1]) + 1)
            return
        out = {n: empty_rows(f, len(rows), self.context.scratch) for n, f in self._spec.items()}
        own = Draft(draft.request.rows(rows), draft.cursor, draft.valid[rows], out, {})
        self.fill(own, 0, len(rows))
        for name, values in out.items():
            draft.rows[name][rows] = values
        draft.request.indices[rows], draft.valid[rows] = own.request.indices, own.valid
        draft.skipped.update({int(rows[row]): error for row, error in own.skipped.items()})

    def finish(self, draft: Draft, padded: Mapping[str, tuple[Array, Array]] | None = None) -> Made:
        """The batch as users get it. Variable fields are padded now, unless they are `padded`."""
        batch = dict(draft.rows)
        if self._reshaped:
            with self.context.stage("pad"):
                self._reshape(batch, padded)
        batch["index"] = draft.request.indices
        batch["valid"] = draft.valid
        return Made(batch, [draft.skipped[row] for row in sorted(draft.skipped)])

    def _reshape(self, batch: Arrays, padded: Mapping[str, tuple[Array, Array]] | None) -> None:
        for name, field in self.variable_fields.items():
            batch[name], batch[f"{name}_length"] = (
                padded[name] if padded else padded_rows(field, batch[name], self.pool.empty)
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
                if not (self.skip_errors and isinstance(error, DataError)) or is_passing(error):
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
            read_into(self.source, draft.request, draft.rows)
        else:
            out = {name: rows[start:stop] for name, rows in draft.rows.items()}
            read_into(self.source, draft.request.rows(slice(start, stop)), out)

    def _substitute(self, draft: Draft, row: int, failure: DataError) -> None:
        """Fill a row with another sample, chosen by its key so that every run picks the same."""
        request = draft.request
        for attempt in range(_SUBSTITUTES_TRIED):
            position = int(make_key(int(request.keys[row]), attempt)) % self.order.length
            request.indices[row] = self._at(draft.cursor, range(position, position + 1))[0][0]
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
        return Request(*self._at(cursor, self.schedule.global_positions(cursor)), self.context)

    def _at(self, cursor: Cursor, positions: range) -> tuple[Array, Array]:
        lanes = self.schedule.global_size if cursor.lanes is None else cursor.lanes
        return order_at(self.order, cursor.epoch, positions.start, positions.stop, lanes)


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
