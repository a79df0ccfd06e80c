"""CIFAR-10 and CIFAR-100, in their pickled and binary versions."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from headrace.base.errors import DataError, damaged, listing
from headrace.base.types import Array
from headrace.images.formats.in_memory import MOST_STORED_BYTES, ImageArray, check_labels
from headrace.images.formats.pickles import as_text, read_pickle
from headrace.io import paths
from headrace.io.files import File, read_file

SHAPE = (3, 32, 32)
_IMAGE_BYTES = math.prod(SHAPE)
_MOST_NAMES_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Cifar:
    """The files of one of the data sets, with one of its sets of labels.

    Attributes:
        train, test: The pickles' names. The binary files add ".bin".
        prefix: What comes before "labels" and "label_names" in a pickle's keys.
        label_bytes, label_byte: How many label bytes precede each image in a binary file, and
            which of them to use.
        default_names: The class names to use when no file gives them.
    """

    train: tuple[str, ...]
    test: str
    pickled_names: str
    listed_names: str
    prefix: str
    label_bytes: int
    label_byte: int
    default_names: tuple[str, ...]

    def find(self, folder: str, training: bool) -> list[str]:
        """The paths of those of a split's files that are in `folder`."""
        for ending in (".bin", ""):
            names = self.train if training else [self.test]
            wanted = (paths.join(folder, name + ending) for name in names)
            if found := list(filter(paths.is_file, wanted)):
                return found
        return []

    def load(self, folder: str, training: bool) -> ImageArray:
        """Read the files that `find` gives."""
        classes, files = self._class_names(folder), self.find(folder, training)
        # Filled file by file, so that the data is never held twice. Unused room is never touched.
        sizes = [File(path).size for path in files]  # Any over the limit is refused as it is read.
        room = sum(size for size in sizes if size <= MOST_STORED_BYTES) // _IMAGE_BYTES
        images = np.empty((room, *SHAPE), np.uint8)
        counts, labels, total = {}, [], 0
        for path in files:
            rows, found = self._read_binary(path) if path.endswith(".bin") else self._unpickle(path)
            images[total : total + len(rows)] = rows.reshape(len(rows), *SHAPE)
            counts[path], total = len(rows), total + len(rows)
            labels.append(check_labels(found, len(rows), len(classes), path))
            del rows
        return ImageArray(images[:total], np.concatenate(labels), classes, counts)

    def _read_binary(self, path: str) -> tuple[Array, Array]:
        data, record = read_file(path, MOST_STORED_BYTES), self.label_bytes + _IMAGE_BYTES
        if not data or len(data) % record:
            raise DataError(
                f"Its {len(data):,} bytes are not one or more records of {record:,}. Check "
                "dataset=, or download the file again.",
                path,
            )
        records = np.frombuffer(data, np.uint8).reshape(-1, record)
        return records[:, self.label_bytes :], records[:, self.label_byte]

    def _unpickle(self, path: str) -> tuple[Array, Array]:
        content, key = read_pickle(path), f"{self.prefix}labels"
        rows, labels = content.get("data"), content.get(key)
        has_images = isinstance(rows, np.ndarray) and rows.shape[1:] == (_IMAGE_BYTES,)
        has_labels = isinstance(labels, np.ndarray) or (
            isinstance(labels, list | tuple) and all(type(label) is int for label in labels)
        )
        if not (has_images and has_labels):
            raise DataError(
                f"Expected 'data' of shape (n, {_IMAGE_BYTES}) and whole numbers in {key!r}; the "
                f"keys are {listing(content)}. Check dataset=, or download the file again.",
                path,
            )
        return np.asarray(rows), np.array(labels)

    def _class_names(self, folder: str) -> list[str]:
        if paths.is_file(path := paths.join(folder, self.listed_names)):
            text = read_file(path, _MOST_NAMES_BYTES).decode("utf-8-sig", "replace")
            return [line.strip() for line in text.splitlines() if line.strip()]
        if paths.is_file(path := paths.join(folder, self.pickled_names)):
            key = f"{self.prefix}label_names"
            names = read_pickle(path).get(key)
            if not (isinstance(names, list) and all(isinstance(n, bytes | str) for n in names)):
                raise damaged(f"It has no list of names under {key!r}", path)
            return [as_text(name) for name in names]
        return list(self.default_names)


def _hundred(prefix: str, label_byte: int, classes: int) -> Cifar:
    numbers = tuple(map(str, range(classes)))
    return Cifar(
        ("train",), "test", "meta", f"{prefix}label_names.txt", prefix, 2, label_byte, numbers
    )


CIFAR10 = Cifar(
    train=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test="test_batch",
    pickled_names="batches.meta",
    listed_names="batches.meta.txt",
    prefix="",
    label_bytes=1,
    label_byte=0,
    default_names=(
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ),
)
CIFAR100 = _hundred("fine_", label_byte=1, classes=100)
CIFAR100_COARSE = _hundred("coarse_", label_byte=0, classes=20)
