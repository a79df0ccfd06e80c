"""The rows of a table of prepared data, read from its shards."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core.cache import Cache
from headrace.core.errors import DataError
from headrace.core.field import empty_rows
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.core.types import Array, Arrays, Fingerprint
from headrace.io import paths
from headrace.io.files import File, MissingFileError
from headrace.io.shards import Layout, Shard

_INDEX_CACHE_BYTES = 1 << 28
# Rows this large are worth a call each; smaller ones are read together and then moved.
_IN_PLACE_BYTES = 1 << 17


class StoredTable(Source):
    """What a `Table` comes back as.

    Attributes:
        path: The folder of its shards.
        lease: Kept for as long as this is in use; it stops `prepare` from deleting the shards.
    """

    def __init__(
        self,
        folder: str,
        layout: Layout,
        *,
        labels: Array | None = None,
        classes: Sequence[str] | None = None,
        random_stages: int = 0,
    ) -> None:
        self.spec = layout.spec
        self.path = paths.join(folder, layout.key)
        self.lease: object = None
        if classes is not None:
            self.classes = list(classes)
        self._folder = folder
        self._layout = layout
        self._labels = labels
        self._random_stages = random_stages
        self._shards = Cache(_INDEX_CACHE_BYTES)
        # A shard may have been rebuilt since another opening saw it.
        self._identity = uuid.uuid4().int
        # Other fields are taken from whole blocks, which the reader's cache keeps.
        self._read_in_place = {
            name
            for name, field in self.spec.items()
            if not layout.compressed and (None in field.shape or not self._is_one_block(name))
        }

    def __len__(self) -> int:
        return self._layout.rows

    def read(self, request: Request, out: Arrays) -> None:
        if not len(request):
            return
        context = request.context
        numbers, rows = np.divmod(request.indices, self._layout.shard_rows)
        large = sum(self.spec[name].nbytes for name in out) >= _IN_PLACE_BYTES
        for number, chosen in _grouped(numbers, in_runs=large):
            shard = self._shard(number, context)
            for name, target in out.items():
                self._read_field(shard, name, rows[chosen], target, chosen, context)

    def row(self, name: str, index: int, context: Context, *, mapped: bool = False) -> Array:
        """One field of one row, read-only. With `mapped`, use it at once; see `File.view`."""
        number, row = divmod(index, self._layout.shard_rows)
        block, within = divmod(row, self._layout.block_rows[name])
        shard = self._shard(number, context)
        if name not in self._read_in_place or self._layout.block_rows[name] == 1:
            return self._block(shard, name, block, context, mapped)[within, ...]
        out = empty_rows(self.spec[name], 1, context.scratch)
        shard.read_rows(name, np.array([row]), out)
        return out[0, ...]

    def fingerprint(self) -> Fingerprint:
        return {"table": self._layout.key}

    def describe(self, index: int) -> str:
        number, row = divmod(index, self._layout.shard_rows)
        return f"row {row} of {self._layout.name(number)}"

    def labels(self) -> Array:
        return super().labels() if self._labels is None else self._labels

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lease": None, "_shards": Cache(_INDEX_CACHE_BYTES)}

    def _is_one_block(self, name: str) -> bool:
        return self._layout.block_rows[name] == self._layout.shard_rows > 1

    def _shard(self, number: int, context: Context) -> Shard:
        # Each loader looks at the file anew, and checks its blocks again if it has changed.
        file = context.cache.get((self._identity, number), lambda: self._find(number))
        return self._shards.get(file.stamp, lambda: Shard(file, self._layout, number))

    def _find(self, number: int) -> File:
        try:
            return File(paths.join(self._folder, self._layout.name(number)))
        except MissingFileError as error:
            cause = "This shard is missing. Run prepare again to rebuild it."
            raise DataError(cause, error.path) from None

    def _block(
        self, shard: Shard, name: str, number: int, context: Context, mapped: bool = False
    ) -> Array:
        if name in self._read_in_place:
            return shard.block(name, number, mapped=mapped)
        key = (shard.file.stamp, name, number)
        return context.cache.get(key, lambda: shard.block(name, number, mapped=False))

    def _read_field(
        self, shard: Shard, name: str, rows: Array, out: Array, chosen: Any, context: Context
    ) -> None:
        """Write a shard's `rows` to `out[chosen]`, where `chosen` is a slice or positions."""
        field = self.spec[name]
        if field.variable_axis is not None:
            for position, row in zip(np.arange(len(out))[chosen], rows.tolist(), strict=True):
                out[position] = self._block(shard, name, row, context)[0].copy()
        elif name not in self._read_in_place:
            blocks, within = np.divmod(rows, self._layout.block_rows[name])
            positions = np.arange(len(out))[chosen]
            for number, same in _grouped(blocks, in_runs=False):
                out[positions[same]] = self._block(shard, name, number, context)[within[same]]
        elif isinstance(chosen, slice) and out.flags.c_contiguous:
            shard.read_rows(name, rows, out[chosen])
        else:
            values = context.scratch((len(rows), *out.shape[1:]), out.dtype)
            shard.read_rows(name, rows, values)
            out[chosen] = values


def _grouped(numbers: Array, *, in_runs: bool) -> Iterator[tuple[int, slice | Array]]:
    """Each number with its positions: as slices of neighbours, or else all of them at once."""
    breaks = (numbers[1:] != numbers[:-1]).nonzero()[0]
    order = None
    if len(breaks) and not in_runs:
        order = numbers.argsort(kind="stable")
        numbers = numbers[order]
        breaks = (numbers[1:] != numbers[:-1]).nonzero()[0]
    for start, stop in itertools.pairwise([0, *(breaks + 1).tolist(), len(numbers)]):
        yield int(numbers[start]), slice(start, stop) if order is None else order[start:stop]
