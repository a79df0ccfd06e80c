"""The images of a collection, with their names, labels and masks."""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.errors import DataError
from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.cache import Cache
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.order import Groups
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.datasets.names import name_field
from headrace.formats.archives.parquet import ParquetContainer
from headrace.images.formats.decode import LazyImage
from headrace.images.formats.index import ImageIndex
from headrace.images.formats.listing import LOOSE
from headrace.images.formats.masks import decode_mask
from headrace.images.formats.raw import RawImages

# A block shuffle mixes as many Parquet files as have about this size, since they must be cached.
_MIXED_BYTES = 1 << 29


class CollectedImages(RawImages):
    """Chosen images of an index.

    Args:
        rows: Their int64 positions in it, or None for all.
        labels: int64 (n,) or float32 (n, values), or None.
        masks: Another index, and each image's int64 position in it.
        cache: Keep decoded images in the loader's memory cache.
        reduce_to: Decode JPEG files at a reduced scale that leaves both sides this long.
    """

    _reads_files = True

    def __init__(
        self,
        listed: ImageIndex,
        rows: Array | None,
        labels: Array | None,
        classes: Sequence[str],
        *,
        has_names: bool = False,
        masks: tuple[ImageIndex, Array] | None = None,
        cache: bool,
        reduce_to: int | None,
    ) -> None:
        fields = {} if labels is None else {"label": Field(labels.shape[1:], labels.dtype)}
        if has_names:
            fields["name"] = name_field(listed.longest_name)
        super().__init__(classes, 3, fields, has_masks=masks is not None)
        self._index = listed
        self._rows = rows
        self._labels = labels
        self._masks = masks
        self._reduce_to = reduce_to
        # Each opening has its own entries, so that a replaced file is not served from a cache.
        self._cache_key = uuid.uuid4().int if cache else None
        self._caches_samples = cache

    def __len__(self) -> int:
        return len(self._index if self._rows is None else self._rows)

    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        rows = [self._row(index) for index in indices]
        if self._cache_key is None:
            yield from self._images(rows, context.cache)
            return
        for row in rows:
            decode = functools.partial(self._decoded, row, context.cache)
            yield LazyImage(context.cache.get((self._cache_key, row), decode))

    def fill(self, request: Request, out: Arrays) -> None:
        if "label" in out and self._labels is not None:
            out["label"][...] = self._labels[request.indices]
        if "name" in out:
            indices = request.indices.tolist()
            out["name"][...] = [self._index.name(self._row(index)) for index in indices]

    def mask(self, index: int, size: tuple[int, int], context: Context) -> Array:
        assert self._masks is not None
        masks, rows = self._masks
        path, content = next(masks.contents([int(rows[index])], context.cache))
        mask = decode_mask(content, path)
        if mask.shape != size:
            raise DataError(
                f"The mask has {mask.shape[0]} × {mask.shape[1]} pixels, but its image "
                f"{self.describe(index)} has {size[0]} × {size[1]}. Give both one size.",
                path,
            )
        return mask

    def describe(self, index: int) -> str:
        return self._index.path(self._row(index))

    def labels(self) -> Array:
        return self._labels if self.has_classes and self._labels is not None else super().labels()

    def groups(self) -> Groups | None:
        """Each run of images from one container. Among those, a loose file is a group too."""
        containers, owners = self._index.containers, self._index.owners
        if not containers:
            return None
        owners = owners if self._rows is None else owners[self._rows]
        starts = np.flatnonzero((np.diff(owners) != 0) | (owners[1:] == LOOSE)) + 1
        cached = [each.file.size for each in containers if isinstance(each, ParquetContainer)]
        together = min(Groups.together, max(1, _MIXED_BYTES // max(cached, default=1)))
        return Groups(np.concatenate([[0], starts, [len(self)]]), together)

    def fingerprint(self) -> Fingerprint:
        chosen = [array for array in (self._rows, self._labels) if array is not None]
        return {
            **self._index.fingerprint(),
            "labels": digest_arrays(chosen),
            "masks": self._masks and self._masks[0].fingerprint(),
            "reduce_to": self._reduce_to,
        }

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        cache, rows = request.context.cache, map(self._row, request.indices.tolist())
        wanted = [row for row in rows if (self._cache_key, row) not in cache]
        yield from self._index.fetches(wanted, cache)
        if self._masks is not None and "mask" in names:
            masks, paired = self._masks
            yield from masks.fetches(paired[request.indices].tolist(), cache)

    def _recipe(self) -> Table:
        indexes = [self._index, *(self._masks or ())[:1]]
        return Table(self, lambda: itertools.chain(*(each.inputs() for each in indexes)))

    def _row(self, index: int) -> int:
        return index if self._rows is None else int(self._rows[index])

    def _images(self, rows: Sequence[int], cache: Cache) -> Iterator[LazyImage]:
        for path, content in self._index.contents(rows, cache):
            yield LazyImage.from_file(path, self._reduce_to, content, self._index.root)

    def _decoded(self, row: int, cache: Cache) -> Array:
        return next(self._images([row], cache)).pixels()
