"""The compact, saved index of a collection of image files and containers."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headrace.base.errors import warn
from headrace.base.fingerprint import digest_arrays, digest_repr
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.cache import Cache
from headrace.core.fetch import Fetch
from headrace.datasets.labels import numbered
from headrace.datasets.splits import splits_among
from headrace.formats.archives.base import FileContainer
from headrace.formats.archives.choose import open_container
from headrace.images.formats.decode import MOST_FILE_BYTES
from headrace.images.formats.folders import NAME_ENCODING, are_unchanged
from headrace.images.formats.listing import LOOSE, FoundImages, expand, list_images
from headrace.io import paths
from headrace.io.ahead import file_fetches, range_fetches
from headrace.io.files import fingerprint_files, probe_files, read_file, read_small_files
from headrace.io.index import saved_index

# Numbers beyond this are identifiers, for which no list of classes is made.
_MOST_NUMBERED_CLASSES = 1 << 20
_NOTES_SHOWN = 3


class ImageIndex:
    """The name and the place of each image, in some 20 bytes beside the name.

    Attributes:
        owners: Each image's position in `containers`, or `LOOSE`.
        labels: int64, if the files give every image a label; else None.
        unlabelled: The first image without a label, if only some have one; else -1.
        splits: Those that the names of the outermost files and folders stand for.
    """

    def __init__(
        self,
        given: paths.Paths,
        *,
        without: str | None = None,
        arrange: Callable[[FoundImages], None] = lambda found: None,
        arranged_by: object = None,
    ) -> None:
        """`arrange` may change the listing before it is saved, as `arranged_by` says."""
        expanded = expand(given)
        self.containers: list[FileContainer] = []

        def build() -> Arrays:
            listed_at = time.time_ns()
            found = list_images(expanded, without)
            arrange(found)
            self.containers = found.containers
            return _packed(found) | {"listed_at": np.array(listed_at)}

        def is_current(saved: Arrays) -> bool:
            if not are_unchanged("", saved):
                return False
            names = [paths.join(name) for name in saved["containers"].tolist()]
            self.containers = list(paths.open_each(open_container, names))
            return bool(_stamp(self.containers) == saved["stamp"])

        key = ascii((expanded[0][0], len(expanded), expanded[-1][-1], without, arranged_by))
        stamp = expanded, sorted(paths.hidden())
        index = saved_index("collection-2", key, stamp, build, is_current=is_current)
        if notes := index["notes"].tolist():
            more = f" There are {len(notes) - _NOTES_SHOWN:,} more." * (len(notes) > _NOTES_SHOWN)
            warn(f"{'. '.join(notes[:_NOTES_SHOWN])}.{more}", expanded[0][0])
        self.root = str(index["root"])
        self.owners = index["owners"]
        self.longest_name = int(index["longest"])
        self.classes: list[str] = index["classes"].tolist()
        self.labels = index["labels"].astype(np.int64) if "labels" in index else None
        self.unlabelled = int(index["unlabelled"])
        self.splits: list[str] = index["splits"].tolist()
        self._names, self._edges, self._digest = index["names"], index["edges"], index["digest"]
        self._places = [index[name] for name in sorted(index) if name.startswith("place")]

    def __len__(self) -> int:
        return len(self.owners)

    def name(self, row: int) -> str:
        """An image's name."""
        start, stop = self._edges[row : row + 2].tolist()
        return self._names[start:stop].tobytes().decode(*NAME_ENCODING)

    def names(self) -> list[str]:
        """Every image's name."""
        joined, edges = self._names.tobytes(), self._edges.tolist()
        return [
            joined[edges[row] : edges[row + 1]].decode(*NAME_ENCODING) for row in range(len(self))
        ]

    def path(self, row: int) -> str:
        """A loose file's path. For a member it is only for messages: no file has it."""
        owner = self.owners[row]
        if owner != LOOSE:
            return f"{self.containers[owner].file.path}/{self.name(row)}"
        return paths.join(self.root + self.name(row))

    def place(self, row: int) -> list[int]:
        """Where a member lies in its container."""
        return [column.item(row) for column in self._places]

    def contents(self, rows: Sequence[int], cache: Cache) -> Iterator[tuple[str, bytes]]:
        """The path and the bytes of each of these images in turn."""
        small = read_small_files([self.path(row) for row in rows if self.owners[row] == LOOSE])
        for row in rows:
            owner, path = self.owners[row], self.path(row)
            if owner == LOOSE:
                yield path, next(small) or read_file(path, MOST_FILE_BYTES)
            else:
                container, place = self.containers[owner], self.place(row)
                yield path, container.read(place, self.name(row), MOST_FILE_BYTES, cache)

    def fingerprint(self) -> Fingerprint:
        """It covers every name and place, and some bytes of a few files."""
        loose = np.flatnonzero(self.owners == LOOSE)
        return {
            "names": str(self._digest),
            "containers": fingerprint_files([container.file for container in self.containers]),
            "probed": probe_files(len(loose), lambda position: self.path(loose[position])),
        }

    def inputs(self) -> Iterator[object]:
        """Every file, for the digest of prepared data."""
        yield from (container.file for container in self.containers)
        for row in np.flatnonzero(self.owners == LOOSE).tolist():
            yield paths.listed_file(self.path(row))

    def fetches(self, rows: Sequence[int], cache: Cache) -> Iterator[Fetch]:
        """What `contents` will fetch from storage."""
        spans: dict[int, list[tuple[int, int]]] = {}
        for row in rows:
            if (owner := int(self.owners[row])) == LOOSE:
                yield from file_fetches([self.path(row)])
            else:
                spans.setdefault(owner, []).append(
                    self.containers[owner].span(self.place(row), cache)
                )
        for owner, own in spans.items():
            yield from range_fetches(self.containers[owner].file, np.unique(own, axis=0))


def _packed(found: FoundImages) -> Arrays:
    items = found.items
    encoded = [item.name.encode(*NAME_ENCODING) for item in items]
    lengths = np.fromiter(map(len, encoded), np.int64)
    arrays = {
        "names": np.frombuffer(b"".join(encoded), np.uint8),
        "edges": _narrow(np.concatenate([[0], lengths.cumsum()])),
        "owners": np.array([item.owner for item in items], np.int32),
    }
    for column in range(max(len(item.place) for item in items)):
        numbers = [item.place[column] if column < len(item.place) else 0 for item in items]
        arrays[f"place{column}"] = _narrow(np.array(numbers, np.int64))
    # The members of a single container are as the files of a folder.
    files = [container.file.path[len(found.root) :] for container in found.containers]
    names = (item.name for item in items if item.owner == LOOSE or len(files) == 1)
    return {
        **arrays,
        "splits": np.array(splits_among(itertools.chain(files, names)), str),
        **_packed_labels(found),
        "digest": np.array(digest_arrays(arrays.values())),
        "longest": np.array(lengths.max()),
        "root": np.array(found.root),
        "notes": np.array(found.notes, str),
        "containers": np.array([container.file.path for container in found.containers], str),
        "stamp": np.array(_stamp(found.containers)),
        "folders": np.array(list(found.folders), str),
        "stamps": np.array(list(found.folders.values()), np.int64).reshape(-1, 3),
    }


def _packed_labels(found: FoundImages) -> Arrays:
    """Numbers stay as they are, and text becomes a position in the classes."""
    given = [item.label for item in found.items]
    if None in given:
        first = given.index(None) if any(label is not None for label in given) else -1
        return {"classes": np.array([], str), "unlabelled": np.array(first)}
    if all(isinstance(label, int) for label in given):
        labels = np.array(given, np.int64)
        count = int(labels.max()) + 1
        classes = found.classes or list(map(str, range(count * (count <= _MOST_NUMBERED_CLASSES))))
    else:
        labels, classes = numbered(map(str, given))
    return {
        "labels": _narrow(labels),
        "classes": np.array(classes, str),
        "unlabelled": np.array(-1),
    }


def _narrow(numbers: Array) -> Array:
    return numbers if numbers.min() < 0 else numbers.astype(np.min_scalar_type(numbers.max()))


def _stamp(containers: Sequence[FileContainer]) -> str:
    return digest_repr([container.file.stamp for container in containers])
