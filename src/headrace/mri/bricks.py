"""Volumes as `prepare` stores them: in their own type, in bricks of which a patch reads a few."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.fingerprint import plain
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.arrays.base import Box, StoredArray, box_shape, relative
from headrace.formats.shards.table import StoredTable
from headrace.mri.formats.scan import MriScan
from headrace.mri.sample.figures import ChannelFigures, Gauge
from headrace.mri.sample.survey import Survey
from headrace.mri.voxels.volume import Volume

_BRICK_SIDE = 32
# The attributes of a scan that are stored only if they are set.
_NEWER = ("margins", "label")


def store_scans(
    scans: Sequence[MriScan], axes: list[int], gauge: Gauge
) -> tuple[list[Table], list[dict[str, Any]]]:
    """Tables of bricks, and each scan's attributes with its volumes replaced by their places.

    There is one table for the images and one for the labels, or more if their types differ.
    """
    kinds: dict[tuple[bool, DType], list[Volume]] = {}
    for scan in scans:
        for volume in scan.volumes:
            kinds.setdefault((volume is scan.labels, volume.dtype), []).append(volume)
    tables: list[Table] = []
    places = {}
    for (is_labels, _), volumes in kinds.items():
        bricks = Bricks(volumes, axes, Gauge() if is_labels else gauge)
        for volume, first in zip(volumes, bricks.starts.tolist(), strict=False):
            place = {"table": len(tables), "first": first, "shape": volume.shape}
            places[volume] = {**place, "slope": volume.slope, "intercept": volume.intercept}
        tables.append(Table(bricks, bricks.inputs))
    return tables, [
        {
            **{n: v for n, v in vars(scan).items() if v is not None or n not in _NEWER},
            "channels": [places[volume] for volume in scan.channels],
            "labels": scan.labels and places[scan.labels],
        }
        for scan in scans
    ]


def _counts(shape: Sequence[int], brick: Sequence[int]) -> list[int]:
    """How many bricks lie along each axis."""
    return [-(-length // side) for length, side in zip(shape, brick, strict=True)]


class Bricks(Source):
    """The bricks of each volume in C order, on the mask's axes and padded with zeros.

    The field `normalization` holds the `ChannelFigures` of the brick's whole volume, or only the
    shift and the divisor. Summed again over bricks, not over the file's tiles, they would differ in
    their last bits.

    Attributes:
        starts: int64 (volumes + 1,), the first row of each volume and then the number of rows.
    """

    def __init__(self, volumes: list[Volume], axes: list[int], gauge: Gauge) -> None:
        self._volumes = volumes
        self._axes = axes
        self._gauge = gauge
        self._survey = Survey()
        self._figure_count = 2 if gauge.is_plain else len(ChannelFigures._fields)
        shapes = np.array([volume.shape for volume in volumes])[:, axes]
        self._brick = np.minimum(shapes.max(axis=0), _BRICK_SIDE).tolist()
        self._counts = [_counts(shape, self._brick) for shape in shapes.tolist()]
        self.starts = np.cumsum([0, *map(math.prod, self._counts)])
        self.spec = {
            "values": Field(self._brick, volumes[0].dtype),
            "normalization": Field((self._figure_count,), np.float64),
        }

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, request: Request, out: Arrays) -> None:
        context = request.context
        for row, index in enumerate(request.indices.tolist()):
            number = self._number(index)
            volume = self._volumes[number]
            if "normalization" in out:
                figures = self._gauge.figures(self._survey, volume, context)
                out["normalization"][row] = figures[: self._figure_count]
            if "values" in out:
                place = np.unravel_index(index - self.starts[number], self._counts[number])
                spans = [slice(n * s, (n + 1) * s) for n, s in zip(place, self._brick, strict=True)]
                tile = volume.box(*(spans[axis] for axis in np.argsort(self._axes)))
                values = volume.decoded(context).stored(tile, context, True).transpose(self._axes)
                out["values"][row] = 0
                out["values"][row][tuple(map(slice, values.shape))] = values

    def fingerprint(self) -> Fingerprint:
        gauge = self._gauge
        options = {"normalize": gauge.normalize} if gauge.is_plain else plain(vars(gauge))
        return {"axes": self._axes, **options}

    def describe(self, index: int) -> str:
        return self._volumes[self._number(index)].name

    def inputs(self) -> Iterator[object]:
        """Each volume's files, and which of their values it is."""
        for volume in self._volumes:
            yield volume.files
            yield volume.flag_labels
            name = volume.name.replace(volume.array.path, "")
            yield f"{type(volume).__name__} {name} {volume.shape}".encode()

    def _number(self, index: int) -> int:
        return int(self.starts.searchsorted(index, side="right")) - 1


@dataclasses.dataclass(eq=False, kw_only=True)
class BrickArray(StoredArray):
    """A volume on its stored axes, whose bricks are the rows of `table` from `first` on."""

    table: StoredTable
    first: int
    axes: tuple[int, ...]

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        brick = self.table.spec["values"].shape
        return tuple(brick[self.axes.index(axis)] or 0 for axis in range(3))

    def parts(self, box: Box) -> list[Box]:
        return [] if 0 in box_shape(box) else [box]

    def view(self, part: Box, context: Context) -> Array:
        chunks = self.chunk_shape
        brick, spans = [chunks[a] for a in self.axes], tuple(part[a] for a in self.axes)
        total = _counts([self.shape[a] for a in self.axes], brick)
        needed = [
            range(span.start // side, -(-span.stop // side))
            for span, side in zip(spans, brick, strict=True)
        ]
        rows = self.first + np.ravel_multi_index(np.ix_(*needed), total).ravel()
        bricks = context.scratch((len(rows), *brick), self.dtype)
        self.table.read(Request(rows, np.zeros(len(rows), np.uint64), context), {"values": bricks})
        covered = tuple(
            slice(own.start * side, own.stop * side)
            for own, side in zip(needed, brick, strict=True)
        )
        joined = context.scratch(box_shape(covered), self.dtype)
        # A brick's lines are moved as single items, which NumPy does several times as fast.
        line, counts = f"V{brick[2] * self.dtype.itemsize}", [len(own) for own in needed]
        lines = joined.view(line).reshape(counts[0], brick[0], counts[1], brick[1], counts[2])
        lines[...] = bricks.view(line).reshape(*counts, *brick[:2]).transpose(0, 3, 1, 4, 2)
        return joined[relative(spans, covered)].transpose(np.argsort(self.axes))
