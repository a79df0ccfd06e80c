"""The pass over a source that computes its statistics.

Samples are summed in fixed batches, batches in fixed pieces, and pieces in order. So the result
has the same bits wherever each piece was computed.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from headrace.base.checks import check_choice, check_int
from headrace.base.errors import DataError, listing
from headrace.base.fingerprint import spread
from headrace.base.progress import progress_bar
from headrace.base.types import Array, Arrays, PathLike
from headrace.core.field import Field, expanded_rows
from headrace.core.measuring import what_to_measure
from headrace.core.request import Context
from headrace.core.source import Measured, Source
from headrace.formats.statistics import Statistics, statistics_of
from headrace.jit.decorators import jit
from headrace.ops import moments
from headrace.preparation import executors, identity
from headrace.preparation import folder as folders
from headrace.preparation.executors import Part
from headrace.preparation.reading import affordable_threads, digest_rows, pass_context, read_range

_BATCH_BYTES = 1 << 24
_MOST_ROWS = 4096
_MOST_PIECES = 256
_ROWS_OF_EVIDENCE = 32
# A piece's sums at each cell are three times a sample's size, and have to be stored or sent.
_LEAST_ROWS_WITH_CELLS = 256


@overload
def statistics(
    source: Source,
    field: str | None = ...,
    *,
    axis: int | str | None = ...,
    executor: str = ...,
    part: None = ...,
    directory: PathLike | None = ...,
    threads: int | None = ...,
    progress: bool = ...,
) -> Statistics: ...


@overload
def statistics(
    source: Source,
    field: str | None = ...,
    *,
    axis: int | str | None = ...,
    executor: str = ...,
    part: Part | None,
    directory: PathLike | None = ...,
    threads: int | None = ...,
    progress: bool = ...,
) -> Statistics | None: ...


def statistics(
    source: Source,
    field: str | None = None,
    *,
    axis: int | str | None = "channel",
    executor: str = "threads",
    part: Part | None = None,
    directory: PathLike | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Statistics | None:
    """The mean, standard deviation and range of each channel, in one pass. NaN is left out.

    For weather and simulation sources these are the figures of the raw frames in the source's
    time range, each counted once, so they can be used to normalise it. That also holds through
    subsets, joins and wrappers that leave the values as they are. The result does not depend on
    `executor`, `part` or `threads`.

    Args:
        field: Measure this field of the samples as they are delivered. By default, the first.
        axis: The channel axis of a sample, by position or name; None pools all values. A field
            without axis names has its channels first.
        executor: "threads", or "ray" for a running Ray cluster whose nodes all see the files.
        part: "i/n" or (i, n), from 0: do that share of the work, and leave its sums in
            `directory`. The part that ends last returns the result, and the others None.
        directory: Keeps finished sums, which are not computed again. Parts must share it.
        threads: By default, this process's share of the cores.
        progress: Draw a bar if stderr is a terminal.

    Examples:
        >>> source = hr.from_arrays({"x": [[1.0, 10.0], [3.0, np.nan]]})
        >>> figures = hr.statistics(source, "x")
        >>> figures.mean, figures.std, figures.count
        (array([ 2., 10.]), array([1., 0.]), array([2, 1]))
    """
    threads, share = executors.check_executor(executor, threads), executors.check_part(part)
    if part is not None and directory is None:
        raise ValueError("With part, give a directory in which the parts can leave their sums.")
    if not len(source):
        raise ValueError("The source has no samples.")
    check_choice("field", field, (None, *source.spec))
    measured = what_to_measure(source, field)
    described = measured.source.spec[measured.field]
    if described.dtype.kind in "USMc" or described.dtype.names:
        raise ValueError(f"Statistics need real numbers, but {measured.field!r} is {described}.")
    summation = _Summation(measured, _channel_axis(described, axis))
    pieces = summation.pieces()

    def compute(wanted: Sequence[range]) -> Iterator[Arrays]:
        with progress_bar("Measuring", sum(map(len, wanted)), show=progress) as advance:
            if executor == "threads":
                yield from summation.sum_pieces(wanted, threads, advance)
                return
            sums = executors.on_ray(_Summation.sum_piece, wanted, summation)
            for found, piece in zip(sums, wanted, strict=True):
                advance(len(piece))
                yield found

    if directory is None:
        return summation.result(compute(pieces))
    key = identity.Digest()
    key.add([source, repr((measured.field, summation.axis, pieces)).encode()])
    if measured.stride is not None:
        key.add(f"stride {measured.stride}".encode())
    if key.met_user_code:
        key.add(_evidence(measured, threads))
    saved = _SavedSums(folders.local_folder(directory), key.hexdigest())
    missing = [piece for piece in pieces[share] if saved.load(piece) is None]
    for found, piece in zip(compute(missing), missing, strict=True):
        saved.save(piece, found)
    if not all(saved.path(piece).exists() for piece in pieces):
        return None
    return summation.result(map(saved.require, pieces))


@dataclasses.dataclass(frozen=True)
class _Summation:
    """What is summed. *Sums* are `moments`, (fields, channels, 5), and `cells` with `counts`."""

    measured: Measured
    axis: int | None

    @property
    def _field(self) -> Field:
        return self.measured.source.spec[self.measured.field]

    @property
    def _batch_rows(self) -> int:
        return min(_MOST_ROWS, max(1, _BATCH_BYTES // max(self._field.nbytes, 1)))

    def pieces(self) -> list[range]:
        """The shares of the work, each a whole number of batches."""
        length = len(self.measured.source)
        least = max(-(-length // _MOST_PIECES), _LEAST_ROWS_WITH_CELLS * self.measured.per_cell)
        return _cut(range(length), -(-least // self._batch_rows) * self._batch_rows)

    def sum_piece(self, piece: range) -> Arrays:
        """The sums of one piece, on the calling thread."""
        (sums,) = self.sum_pieces([piece], 0, lambda count: None)
        return sums

    def sum_pieces(
        self, pieces: Sequence[range], threads: int, advance: Callable[[int], None]
    ) -> Iterator[Arrays]:
        """The sums of each piece in turn."""
        batches = [_cut(piece, self._batch_rows) for piece in pieces]
        threads = affordable_threads(threads, 2 * self._batch_rows * self._field.nbytes)
        measure = functools.partial(self._measure_batch, pass_context(threads))
        results = executors.on_threads(measure, itertools.chain(*batches), threads)
        for own in batches:
            sums: Arrays = {}
            for rows, (found, values) in zip(own, results, strict=False):
                _merge(sums, {"moments": found})
                if values is not None:
                    if "cells" not in sums:
                        sums["cells"] = np.zeros(values.shape[1:])
                        sums["counts"] = np.zeros(values.shape[1:], np.int32)
                    flat = values.reshape(len(values), -1)
                    _add_cells(flat, sums["cells"].reshape(-1), sums["counts"].reshape(-1))
                advance(len(rows))
            yield sums

    def result(self, pieces: Iterator[Arrays]) -> Statistics:
        """The statistics from the sums of every piece."""
        sums: Arrays = {}
        for piece in pieces:
            _merge(sums, piece)
        values, *change = sums["moments"]
        with np.errstate(invalid="ignore"):
            time_mean = sums["cells"] / sums["counts"] if "cells" in sums else None
        diff_std = moments.deviation(change[0]) if change else None
        names = self.measured.names
        if names == ():
            names = tuple(f"{self.measured.field}[{channel}]" for channel in range(len(values)))
        elif self.axis != _channel_axis(self._field, "channel"):
            names = None
        stride = self.measured.stride
        return statistics_of(
            values,
            names,
            diff_std=diff_std,
            time_mean=time_mean,
            stride=stride,
            stride_diff_std=moments.deviation(change[-1]) if stride else None,
        )

    def _measure_batch(self, context: Context, rows: range) -> tuple[Array, Array | None]:
        """The moments of some samples, and their values if those are summed at each cell."""
        measured = self.measured
        names = [measured.field, *([measured.change] if measured.change else [])]
        names += ["stride_change"] * ((measured.stride or 1) > 1)
        batch, found = read_range(measured.source, rows, names, context), []
        for values in batch.values():
            if self._field.variable_axis is None:
                each = self._moments(expanded_rows(self._field, values))
            else:
                each = np.concatenate([self._moments(row[None]) for row in values])
            found.append(moments.merged(each))
        return np.stack(found), batch[measured.field] if measured.per_cell else None

    def _moments(self, rows: Array) -> Array:
        rows = rows[:, None] if self.axis is None else np.moveaxis(rows, self.axis + 1, 1)
        return moments.moments(rows.reshape(*rows.shape[:2], math.prod(rows.shape[2:])))


class _SavedSums:
    """The sums of finished pieces, under a key that changes with the data and the options."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder = folder / f"sums-1-{key}"

    def path(self, piece: range) -> Path:
        return self._folder / f"{piece.start}.npz"

    def save(self, piece: range, sums: Arrays) -> None:
        with folders.writing(self.path(piece)) as file:
            np.savez(file, allow_pickle=False, **sums)

    def load(self, piece: range) -> Arrays | None:
        try:
            with self.path(piece).open("rb") as file, np.load(file) as saved:
                return dict(saved)
        except Exception:  # A zip archive checksums its members, and damage can be any error.
            return None

    def require(self, piece: range) -> Arrays:
        if (sums := self.load(piece)) is None:
            raise DataError(
                "These sums are damaged. Run this again with no part.", self.path(piece)
            )
        return sums


def _evidence(measured: Measured, threads: int) -> bytes | None:
    """A digest of some rows, unless they are random: no two parts would then agree on it."""
    rows = measured.source, spread(len(measured.source), _ROWS_OF_EVIDENCE), [measured.field]
    first = digest_rows(*rows, threads)
    return first if first == digest_rows(*rows, threads) else None


def _cut(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _merge(total: Arrays, sums: Arrays) -> None:
    for name, values in sums.items():
        if name not in total:
            total[name] = values.copy()
        elif name == "moments":
            total[name] = moments.merged(np.stack([total[name], values]))
        else:
            total[name] += values


@jit
def _add_cells(rows: Array, sums: Array, counts: Array) -> None:
    for row in range(rows.shape[0]):
        for cell in range(rows.shape[1]):
            value = rows[row, cell]
            sums[cell] += value if value == value else 0.0
            counts[cell] += value == value


def _channel_axis(field: Field, axis: int | str | None) -> int | None:
    if axis is None or not field.shape:
        return None
    if isinstance(axis, str):
        if axis in field.axes:
            return _channel_axis(field, field.axes.index(axis))
        if axis != "channel":
            raise ValueError(f"There is no axis {axis!r}; there are {listing(field.axes)}.")
        return None if field.axes or field.shape[0] is None else 0
    position = check_int("axis", axis, -len(field.shape), len(field.shape) - 1) % len(field.shape)
    if field.shape[position] is None:
        raise ValueError("The channel axis must have a fixed length.")
    return position
