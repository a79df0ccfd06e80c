"""The rows of a table of prepared data, read from its shards."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.cache import Cache
from headrace.core.fetch import Fetch
from headrace.core.field import stored_shape
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.shards.shard import Shard, TableLayout
from headrace.io import paths
from headrace.io.ahead import range_fetches
from headrace.io.files import File, MissingFileError
from headrace.io.remote.addresses import is_remote
from headrace.ops.gather import gather_rows

_INDEX_CACHE_BYTES = 1 << 28
# Rows this large are worth setting up a mapping's pages for, even if it is used only once.
_MAPPED_ROW_BYTES = 1 << 19


class StoredTable(Source):
    """What a `Table` comes back as.

    Attributes:
        path: The folder of its shards.
        lease: Kept for as long as this is in use; it stops `prepare` from deleting the shards.
    """

    _reads_files = True

    def __init__(
        self,
        folder: str,
        layout: TableLayout,
        *,
        mmap: bool,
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
        self._own_random_stages = random_stages
        self._shards = Cache(_INDEX_CACHE_BYTES)
        # A shard may have been rebuilt since another opening saw it.
        self._identity = uuid.uuid4().int
        self._nbytes = layout.rows * sum(field.nbytes for field in self.spec.values())
        may_map = mmap and not layout.compressed and not is_remote(folder)
        fixed = {n: f for n, f in self.spec.items() if may_map and f.variable_axis is None}
        self._mapped_if_kept = set(fixed)
        self._always_mapped = {n for n, f in fixed.items() if f.nbytes >= _MAPPED_ROW_BYTES}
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
        names = self._mapped_fields(context)
        mapped = {n: rows for n, rows in out.items() if n in names and rows.flags.c_contiguous}
        if mapped:
            self._copy_from_mappings(request.indices, mapped, context)
        if len(mapped) == len(out):
            return
        rest = {name: target for name, target in out.items() if name not in mapped}
        numbers, rows = np.divmod(request.indices, self._layout.shard_rows)
        for number, positions in _grouped(numbers):
            shard, own = self._shard(number, context), rows[positions]
            for name, target in rest.items():
                if name in self._read_in_place and self.spec[name].variable_axis is None:
                    self._read_rows(shard, name, own, target, positions, context)
                else:
                    self._take_from_blocks(shard, name, own, target, positions, context)

    def row(self, name: str, index: int, context: Context) -> Array:
        """One field of one row. It may be a view of a mapping: use it at once, and only read it."""
        number, row = divmod(index, self._layout.shard_rows)
        block, within = divmod(row, self._layout.block_rows[name])
        shard = self._shard(number, context)
        if name in self._read_in_place:
            if name in self._mapped_fields(context):
                return shard.mapped_block(name, block, _mapping(shard, context))[within, ...]
            if self.spec[name].variable_axis is None:
                out = context.scratch((1, *stored_shape(self.spec[name])), self.spec[name].dtype)
                shard.read_rows(name, np.array([row]), out, np.arange(1))
                return out[0, ...]
        return self._blocks(shard, name, [block], context)[0][within, ...]

    def fetches(self, indices: Array, names: Iterable[str], context: Context) -> Iterator[Fetch]:
        """What reading some fields of these rows will fetch from storage."""
        numbers, rows = np.divmod(indices, self._layout.shard_rows)
        for number, positions in _grouped(numbers):
            shard = self._shard(number, context)
            for name in names:
                own, block_rows = rows[positions], self._layout.block_rows[name]
                if name in self._read_in_place and self.spec[name].variable_axis is None:
                    spans = shard.row_spans(name, own)
                else:
                    keys = [(shard.file.stamp, name, b) for b in set((own // block_rows).tolist())]
                    spans = np.array([shard.span(*k[1:]) for k in keys if k not in context.cache])
                yield from range_fetches(shard.file, spans.reshape(-1, 2))

    def fingerprint(self) -> Fingerprint:
        return {"table": self._layout.key}

    def describe(self, index: int) -> str:
        number, row = divmod(index, self._layout.shard_rows)
        return f"row {row} of {self._layout.name(number)}"

    def labels(self) -> Array:
        return super().labels() if self._labels is None else self._labels

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lease": None, "_shards": Cache(_INDEX_CACHE_BYTES)}

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        return self.fetches(request.indices, [n for n in self.spec if n in names], request.context)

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

    def _blocks(self, shard: Shard, name: str, numbers: list[int], context: Context) -> list[Array]:
        if name in self._read_in_place:
            return shard.blocks(name, numbers)
        keys = [(shard.file.stamp, name, number) for number in numbers]
        return context.cache.get_many(keys, lambda new: shard.blocks(name, [k[2] for k in new]))

    def _mapped_fields(self, context: Context) -> set[str]:
        """Those for which a mapping beats reading: if rows are large, or the cache keeps it."""
        is_kept = 2 * self._nbytes <= context.cache.limit
        return self._mapped_if_kept if is_kept else self._always_mapped

    def _copy_from_mappings(self, indices: Array, out: Arrays, context: Context) -> None:
        """All rows are found first, so that one kernel call copies a field from every shard."""
        found = {name: np.empty((2, len(indices)), np.int64) for name in out}
        mappings = []
        for number in np.bincount(indices // self._layout.shard_rows).nonzero()[0].tolist():
            shard = self._shard(number, context)
            mappings.append(_mapping(shard, context))
            for name, places in found.items():
                shard.locate(name, indices, mappings[-1], places)
        for name, target in out.items():
            gather_rows(found[name][0], target)

    def _read_rows(
        self, shard: Shard, name: str, rows: Array, out: Array, positions: Array, context: Context
    ) -> None:
        """Write a shard's `rows` to `out[positions]`."""
        if out.flags.c_contiguous:
            shard.read_rows(name, rows, out, positions)
        else:
            values = context.scratch((len(rows), *out.shape[1:]), out.dtype)
            shard.read_rows(name, rows, values, np.arange(len(rows)))
            out[positions] = values

    def _take_from_blocks(
        self, shard: Shard, name: str, rows: Array, out: Array, positions: Array, context: Context
    ) -> None:
        if self.spec[name].variable_axis is not None:
            blocks = self._blocks(shard, name, rows.tolist(), context)
            for position, block in zip(positions, blocks, strict=True):
                out[position] = block[0]
        elif self._is_one_block(name):
            out[positions] = self._blocks(shard, name, [0], context)[0][rows]
        else:
            numbers, within = np.divmod(rows, self._layout.block_rows[name])
            groups = dict(_grouped(numbers))
            blocks = self._blocks(shard, name, list(groups), context)
            for block, same in zip(blocks, groups.values(), strict=True):
                out[positions[same]] = block[within[same]]


def _mapping(shard: Shard, context: Context) -> Array:
    """The whole shard in memory."""
    file = shard.file
    file.verify(file.size)
    return context.cache.get(file.stamp, lambda: file.view(0, file.size))


def _grouped(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Each number with all its positions, rising."""
    order = numbers.argsort(kind="stable")
    ascending = numbers[order]
    breaks = (ascending[1:] != ascending[:-1]).nonzero()[0] + 1
    for start, stop in itertools.pairwise([0, *breaks.tolist(), len(numbers)]):
        yield int(ascending[start]), order[start:stop]
