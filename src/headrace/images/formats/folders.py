"""Image files in one folder for each class, with a compact, saved index."""

from __future__ import annotations

import functools
import hashlib
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.errors import DataError, listing, warn
from headrace.base.fingerprint import digest_arrays
from headrace.base.progress import progress_bar
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.datasets.classes import class_files
from headrace.images.formats.decode import SUFFIXES, LazyImage
from headrace.images.formats.raw import RawImages
from headrace.io import paths
from headrace.io.ahead import file_fetches
from headrace.io.files import probe_files, read_small_files
from headrace.io.index import saved_index

# A folder that changed this shortly before it was listed may change again and keep its time.
_CLOCK_TICK_NANOSECONDS = 50_000_000
UNLISTED_SUFFIXES = (".gif", ".jfif", ".jp2", ".jxl", ".avif", ".heic", ".exr", ".dng", ".dcm")
# Any file name survives this round trip.
NAME_ENCODING = ("utf-8", "surrogatepass")


class ImageFiles(RawImages):
    """The images of one split, which may differ in size.

    Args:
        present: The classes that have a folder here, in order.
        classes: All of the data set's classes. A label is a position in this list.
        is_held_out: Then a class may have no images.
        cache: Keep decoded images in the loader's memory cache.
        reduce_to: Decode JPEG files at a reduced scale that leaves both sides this long.
    """

    _reads_files = True

    def __init__(
        self,
        folder: str,
        present: Sequence[str],
        classes: Sequence[str],
        *,
        is_held_out: bool = False,
        cache: bool,
        reduce_to: int | None,
    ) -> None:
        super().__init__(classes, channels=3)
        self._folder = folder
        self._reduce_to = reduce_to
        # Each opening has its own entries, so that a replaced file is not served from a cache.
        self._cache_key = uuid.uuid4().int if cache else None
        self._caches_samples = cache
        index = saved_index(
            "pictures-2",
            folder,
            list(present),
            lambda: _list_images(folder, present),
            is_current=lambda saved: are_unchanged(folder, saved),
        )
        empty = [name for name, count in zip(present, index["counts"], strict=True) if not count]
        if len(empty) == len(present) or (empty and not is_held_out):
            raise DataError(
                f"This class has no file ending in {listing(SUFFIXES)}. Add images, or remove the "
                "folder.",
                paths.join(folder, empty[0]) if empty else folder,
            )
        if len(left_out := index["left_out"]):
            warn(
                f"{len(left_out):,} image file(s), such as {left_out[0]}, were left out, because "
                f"only {listing(SUFFIXES)} are listed. Convert them.",
                folder,
            )
        self._names = index["names"].tobytes()
        self._spans = np.lib.stride_tricks.sliding_window_view(index["edges"], 2)
        self._digest = str(index["digest"])
        label_of = {name: label for label, name in enumerate(classes)}
        self._labels = np.repeat([label_of[name] for name in present], index["counts"])

    def keep(self, positions: Array) -> None:
        """Leave out all other images."""
        self._spans, self._labels = self._spans[positions], self._labels[positions]

    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        """Images in turn, which are decoded later unless they come from the cache."""
        if self._cache_key is None:
            files = [self.describe(index) for index in indices]
            for path, whole in zip(files, read_small_files(files), strict=True):
                yield LazyImage.from_file(path, self._reduce_to, whole, self._folder)
            return
        for index in indices:
            decode = functools.partial(self._decoded, index)
            yield LazyImage(context.cache.get((self._cache_key, index), decode))

    def _decoded(self, index: int) -> Array:
        return LazyImage.from_file(
            self.describe(index), self._reduce_to, None, self._folder
        ).pixels()

    def describe(self, index: int) -> str:
        """An image's path."""
        start, stop = self._spans[index].tolist()
        return f"{self._folder}/{self._names[start:stop].decode(*NAME_ENCODING)}"

    def labels(self) -> Array:
        return self._labels

    def fingerprint(self) -> Fingerprint:
        """It covers every name and label, and some bytes of a few files."""
        return {
            "names": self._digest,
            "labels": digest_arrays([self._labels]),
            "probed": probe_files(len(self), self.describe),
            "reduce_to": self._reduce_to,
        }

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        cache = request.context.cache
        indices = [i for i in request.indices.tolist() if (self._cache_key, i) not in cache]
        return file_fetches(map(self.describe, indices))

    def _recipe(self) -> Table:
        return Table(self, lambda: map(paths.listed_file, map(self.describe, range(len(self)))))


def _list_images(folder: str, classes: Sequence[str]) -> Arrays:
    """The paths below `folder`, joined into one run of bytes, and the stamps of their folders."""
    listed_at = time.time_ns()
    stamps, names, lengths, left_out = {}, [], [], []

    def below(path: str) -> str:
        return path[len(folder) :].lstrip("/")

    def stamp(path: str) -> None:
        stamps[below(path)] = paths.folder_stamp(path)

    with progress_bar("Listing images", len(classes)) as advance:
        for name in classes:
            found = class_files(
                paths.join(folder, name), SUFFIXES + UNLISTED_SUFFIXES, on_folder=stamp
            )
            if others := {path for path in found if path.lower().endswith(UNLISTED_SUFFIXES)}:
                left_out += sorted(map(below, others))
                found = [path for path in found if path not in others]
            encoded = [below(path).encode(*NAME_ENCODING) for path in found]
            names.append(b"".join(encoded))
            lengths.append(np.fromiter(map(len, encoded), np.int64))
            advance(1)
    joined = b"".join(names)
    return {
        "names": np.frombuffer(joined, np.uint8),
        "edges": np.cumsum(np.concatenate([[0], *lengths])),
        "counts": np.array([len(each) for each in lengths]),
        "digest": np.array(hashlib.sha256(joined).hexdigest()[:16]),
        "left_out": np.array(left_out, str),
        "folders": np.array(list(stamps)),
        "stamps": np.array(list(stamps.values())),
        "listed_at": np.array(listed_at),
    }


def are_unchanged(folder: str, index: Arrays) -> bool:
    """Whether the `folders` of an index, below `folder`, still have its `stamps`."""
    stamps = [paths.folder_stamp(paths.join(folder, name)) for name in index["folders"].tolist()]
    had_settled = abs(index["listed_at"] - index["stamps"][:, 0]) > _CLOCK_TICK_NANOSECONDS
    return bool(had_settled.all() and stamps == list(map(tuple, index["stamps"].tolist())))
