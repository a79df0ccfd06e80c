"""Prepared scans: volumes in their stored type, cut into bricks of which a patch reads a few."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.arrays.base import Box, StoredArray, box_shape, relative
from headrace.formats.shards.table import StoredTable
from headrace.mri.formats.scan import Scan
from headrace.mri.options import Options
from headrace.mri.sample.survey import Survey
from headrace.mri.source import MriSource
from headrace.mri.voxels.volume import Flags, RootSumOfSquares, Volume

_BRICK_SIDE = 32


def recipe(source: MriSource) -> Recipe:
    """One table for the images and one for the labels, or more if their types differ."""
    scans, axes = [frame.scan for frame in source._frames], source._frames[0].axes.tolist()
    kinds: dict[tuple[bool, DType], list[Volume]] = {}
    for scan in scans:
        for volume in _volumes(scan):
            kinds.setdefault((volume is scan.labels, _dtype(volume)), []).append(volume)
    tables: list[Table] = []
    places = {}
    for (is_labels, _), volumes in kinds.items():
        bricks = _Bricks(volumes, axes, None if is_labels else source._options.normalize)
        for volume, first in zip(volumes, bricks.starts.tolist(), strict=False):
            place = {"table": len(tables), "first": first, "shape": volume.shape}
            places[volume] = {**place, "slope": volume.slope, "intercept": volume.intercept}
        tables.append(Table(bricks, bricks.inputs))
    return Recipe(
        "mri.source",
        tables=tables,
        axes=axes,
        scans=[
            {
                **vars(scan),
                "channels": [places[volume] for volume in scan.channels],
                "labels": scan.labels and places[scan.labels],
            }
            for scan in scans
        ],
        options=source._options,
        classes=source.classes,
        categories=source.categories,
    )


def _volumes(scan: Scan) -> list[Volume]:
    return [*scan.channels, *([scan.labels] if scan.labels else [])]


def _dtype(volume: Volume) -> DType:
    """Of what `Volume.stored` gives."""
    if isinstance(volume, RootSumOfSquares | Flags):
        return np.dtype(np.uint8 if isinstance(volume, Flags) else np.float32)
    return volume.array.dtype.newbyteorder("=")


def _counts(shape: Sequence[int], brick: Sequence[int]) -> list[int]:
    """Bricks along each axis."""
    return [-(-length // side) for length, side in zip(shape, brick, strict=True)]


class _Bricks(Source):
    """The bricks of each volume in C order, on the mask's axes and padded with zeros.

    `normalization` is the shift and the divisor of the brick's whole volume.
    """

    def __init__(self, volumes: list[Volume], axes: list[int], normalize: str | None) -> None:
        self._volumes = volumes
        self._axes = axes
        self._normalize = normalize
        self._survey = Survey()
        shapes = np.array([volume.shape for volume in volumes])[:, axes]
        self._brick = np.minimum(shapes.max(axis=0), _BRICK_SIDE).tolist()
        self._counts = [_counts(shape, self._brick) for shape in shapes.tolist()]
        self.starts = np.cumsum([0, *map(math.prod, self._counts)])
        self.spec = {
            "values": Field(self._brick, _dtype(volumes[0])),
            "normalization": Field((2,), np.float64),
        }

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, request: Request, out: Arrays) -> None:
        context = request.context
        for row, index in enumerate(request.indices.tolist()):
            number = self._number(index)
            volume = self._volumes[number]
            if "normalization" in out:
                figures = self._survey.normalization(volume, self._normalize, context)
                out["normalization"][row] = figures
            if "values" in out:
                place = np.unravel_index(index - self.starts[number], self._counts[number])
                spans = [slice(n * s, (n + 1) * s) for n, s in zip(place, self._brick, strict=True)]
                tile = volume.array.box(*(spans[axis] for axis in np.argsort(self._axes)))[:3]
                values = volume.decoded(context).stored(tile, context, True).transpose(self._axes)
                out["values"][row] = 0
                out["values"][row][tuple(map(slice, values.shape))] = values

    def fingerprint(self) -> Fingerprint:
        return {"axes": self._axes, "normalize": self._normalize}

    def describe(self, index: int) -> str:
        return self._volumes[self._number(index)].name

    def inputs(self) -> Iterator[object]:
        """Each volume's files, and which of their values it is."""
        for volume in self._volumes:
            yield volume.files
            yield volume.labels if isinstance(volume, Flags) else None
            name = volume.name.replace(volume.array.path, "")
            yield f"{type(volume).__name__} {name} {volume.shape}".encode()

    def _number(self, index: int) -> int:
        return int(self.starts.searchsorted(index, side="right")) - 1


@dataclasses.dataclass(eq=False, kw_only=True)
class _StoredBricks(StoredArray):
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


class _StoredSurvey(Survey):
    """Figures summed over other tiles than the original's would differ in their last bits."""

    def normalization(
        self, volume: Volume, method: str | None, context: Context
    ) -> tuple[float, float]:
        array = volume.array
        assert isinstance(array, _StoredBricks)
        shift, divisor = array.table.row("normalization", array.first, context).tolist()
        return shift, divisor


@stored_as("mri.source")
def _source(
    tables: Sequence[StoredTable],
    axes: tuple[int, ...],
    scans: Sequence[Mapping[str, Any]],
    options: Options,
    classes: Sequence[str] | None,
    categories: dict[int, str],
) -> MriSource:
    def volume(table: int, first: int, shape: tuple[int, ...], **scaling: Any) -> Volume:
        stored = tables[table]
        array = _StoredBricks(
            path=stored.path,
            name=f"the volume from row {first}",
            shape=shape,
            dtype=stored.spec["values"].dtype,
            table=stored,
            first=first,
            axes=axes,
        )
        return Volume(array=array, files=(), **scaling)

    def scan(channels: Sequence[Any], labels: Any, **details: Any) -> Scan:
        volumes = tuple(volume(**channel) for channel in channels)
        return Scan(channels=volumes, labels=labels and volume(**labels), **details)

    names = None if classes is None else list(classes)
    source = MriSource(
        [scan(**one) for one in scans], options, classes=names, categories=categories
    )
    source._survey = _StoredSurvey()
    return source
