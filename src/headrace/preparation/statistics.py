"""The pass over a source that computes its statistics."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from headrace.core.errors import listing
from headrace.core.field import Field, Spec
from headrace.core.jit import jit
from headrace.core.loader import Loader
from headrace.core.options import check_choice, check_int
from headrace.core.progress import progress_bar
from headrace.core.source import Measured, Source
from headrace.core.transform import Transform
from headrace.core.types import Array, Arrays
from headrace.io.statistics import Statistics
from headrace.ops import moments

_BATCH_BYTES = 1 << 24
_MOST_ROWS = 4096


def statistics(
    source: Source,
    field: str | None = None,
    *,
    axis: int | str | None = "channel",
    threads: int | None = None,
    progress: bool = True,
) -> Statistics:
    """The mean, deviation and range of each channel, in one pass. NaN is left out.

    For weather and simulation sources these are the figures of the raw frames in the source's
    time range, each counted once, so they can be used to normalise it.

    Args:
        field: Measure this field of the samples as they are delivered. By default, the first.
        axis: The channel axis of a sample, by position or name; None pools all values. A field
            without axis names has its channels first.
        threads: As for the loader. The result does not depend on it.
        progress: Draw a bar if stderr is a terminal.
    """
    if field is None:
        measured = source._measured()
    else:
        measured = Measured(source, check_choice("field", field, source.spec))
    described = measured.source.spec[measured.field]
    if described.dtype.kind in "USMc" or described.dtype.names:
        raise ValueError(f"Statistics need real numbers, but {measured.field!r} is {described}.")
    fields = {"values": measured.field} | ({"change": measured.change} if measured.change else {})
    reduced = measured.source.transform(_Moments(fields, _channel_axis(described, axis)))
    names = [f"moments of {role}" for role in fields] + [measured.field] * measured.per_cell
    rows = min(_MOST_ROWS, max(1, _BATCH_BYTES // max(described.nbytes, 1)))
    totals: list[Array] = []
    cells = _CellMeans(described) if measured.per_cell else None
    with (
        Loader(reduced, rows, fields=names, threads=threads, rank=0, world_size=1) as loader,
        progress_bar("Measuring", len(reduced), show=progress) as advance,
    ):
        for batch in loader:
            so_far = np.stack([moments.merged(part) for part in batch[: len(fields)]])
            totals = [moments.merged(np.stack([*totals, so_far]))]
            if cells is not None:
                cells.add(batch[-1])
            advance(len(batch[0]))
    values, *change = totals[0]
    present = np.where(values[:, moments.COUNT] > 0, 1.0, np.nan)
    return Statistics(
        mean=values[:, moments.MEAN] * present,
        std=moments.deviation(values),
        names=measured.names,
        count=values[:, moments.COUNT].astype(np.int64),
        minimum=values[:, moments.LOWEST] * present,
        maximum=values[:, moments.HIGHEST] * present,
        diff_std=moments.deviation(change[0]) if change else None,
        time_mean=None if cells is None else cells.means(),
    )


@dataclasses.dataclass(frozen=True)
class _Moments(Transform):
    """Adds each sample's moments, so that the loader's threads do the summing."""

    fields: dict[str, str]
    axis: int | None

    def inputs(self, spec: Spec) -> list[str]:
        return list(self.fields.values())

    def outputs(self, spec: Spec) -> Spec:
        channels = 1 if self.axis is None else spec[self.fields["values"]].shape[self.axis]
        return {f"moments of {role}": Field((channels, 5), np.float64) for role in self.fields}

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        for role, name in self.fields.items():
            result = out[f"moments of {role}"]
            if spec[name].variable_axis is None:
                result[...] = self._measure(batch[name])
            else:
                result[...] = [self._measure(row[None])[0] for row in batch[name]]

    def _measure(self, rows: Array) -> Array:
        rows = rows[:, None] if self.axis is None else np.moveaxis(rows, self.axis + 1, 1)
        return moments.moments(rows.reshape(*rows.shape[:2], math.prod(rows.shape[2:])))


class _CellMeans:
    """The running mean over samples at each cell of a float32 field."""

    def __init__(self, field: Field) -> None:
        self._sums = np.zeros([size or 0 for size in field.shape])
        self._counts = np.zeros(self._sums.shape, np.int32)

    def add(self, rows: Array) -> None:
        _add_cells(rows.reshape(len(rows), -1), self._sums.reshape(-1), self._counts.reshape(-1))

    def means(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self._sums / self._counts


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
