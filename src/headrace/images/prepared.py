"""Prepared pictures: decoded, and through every step that comes before the first random one."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.shards.table import StoredTable
from headrace.images.formats.decode import Picture
from headrace.images.formats.folders import PictureFiles
from headrace.images.sample.per_image import Pictures, Singly, _Callables, _Stage
from headrace.io.paths import listed_file


def recipe(source: Singly) -> Recipe | Table:
    """The whole of it if no step is random, or else pictures of any size with the rest on top."""
    count = len(list(itertools.takewhile(_is_fixed, source._stages)))
    if count == len(source._stages):
        return Table(source, lambda: _inputs(source))
    leading = copy.copy(source)
    leading._stages = source._stages[:count]
    steps: list[Any] = []
    for stage in source._stages[count:]:
        steps += stage.functions if isinstance(stage, _Callables) else [stage.step]
    return Recipe(
        "images.singly",
        table=Table(_Decoded(leading), lambda: _inputs(leading)),
        channels=source.pictures.channels,
        steps=steps,
        dtype=source.spec["image"].dtype,
        first_stream=count,
    )


def _is_fixed(stage: _Stage | _Callables) -> bool:
    if isinstance(stage, _Callables):
        return False
    return not stage.action._draw_for(np.zeros(1, np.uint64), stage.action._fixed_size() or (1, 1))


def _inputs(source: Singly) -> Iterator[object]:
    yield source._stages
    pictures = source.pictures
    if isinstance(pictures, PictureFiles):
        yield from (listed_file(pictures.describe(index)) for index in range(len(pictures)))
    else:
        yield pictures


class _Decoded(Source):
    """Pictures of any size: `pixels` is flat uint8, and `shape` its (height, width, channels)."""

    def __init__(self, source: Singly) -> None:
        self.classes = source.classes
        self.spec = {"pixels": Field((None,), np.uint8), "shape": Field((3,), np.int64)}
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def read(self, request: Request, out: Arrays) -> None:
        keys = [np.zeros(1, np.uint64)] * len(self._source._stages)
        indices, context = request.indices.tolist(), request.context
        pictures = self._source.pictures.each(indices, context)
        for row, index in enumerate(indices):
            pixels = self._source._make(index, pictures, keys, context, None).transpose(1, 2, 0)
            if "pixels" in out:
                out["pixels"][row] = pixels.ravel()
            if "shape" in out:
                out["shape"][row] = pixels.shape

    def fingerprint(self) -> Fingerprint:
        return self._source.pictures.fingerprint()

    def describe(self, index: int) -> str:
        return self._source.describe(index)

    def labels(self) -> Array:
        return self._source.labels()


class _StoredFiles(PictureFiles):
    def __init__(self, table: StoredTable, channels: int) -> None:
        self.classes = table.classes
        self.channels = channels
        self._labels = table.labels()
        self._table = table

    def each(self, indices: Sequence[int], context: Context) -> Iterator[Picture]:
        for index in indices:
            pixels, shape = (self._table.row(name, index, context) for name in ("pixels", "shape"))
            yield Picture(pixels.reshape(shape.tolist()))

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def fingerprint(self) -> Fingerprint:
        return self._table.fingerprint()


@stored_as("images.singly")
def _singly(table: StoredTable, channels: int, steps: Sequence[Any], **unchanged: Any) -> Singly:
    pictures: Pictures = _StoredFiles(table, channels)
    return Singly(pictures, steps, **unchanged)
