"""MNIST and Fashion-MNIST: IDX files, plain or gzipped."""

from __future__ import annotations

import gzip
import math
import zlib
from collections.abc import Sequence
from typing import IO

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import Array
from headrace.images.formats.in_memory import MOST_STORED_BYTES, ImageArray, check_labels
from headrace.io import paths
from headrace.io.files import File

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_GZIP = b"\x1f\x8b"
_MOST_DIMENSIONS = 32
_PIECE_BYTES = 1 << 24


def find(folder: str, training: bool, kind: str = "images-idx3") -> str | None:
    """The path of a split's file in `folder`, under any of its usual names."""
    name = f"{'train' if training else 't10k'}-{kind}-ubyte"
    names = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next(filter(paths.is_file, (paths.join(folder, name) for name in names)), None)


def load(folder: str, training: bool, classes: Sequence[str]) -> ImageArray:
    """Read a split whose image file `find` has seen in `folder`."""
    images_path, labels_path = find(folder, training), find(folder, training, "labels-idx1")
    if images_path is None or labels_path is None:
        raise DataError("The split's labels-idx1-ubyte file is missing. Download it.", folder)
    images = read_idx(images_path)
    if images.ndim != 3 or 0 in images.shape:
        raise damaged(
            f"Expected images as (count, height, width); the shape is {images.shape}", images_path
        )
    if images.dtype != np.uint8 and not np.isin(images, np.arange(256)).all():
        raise DataError("Its pixels must be whole numbers from 0 to 255.", images_path)
    labels = check_labels(read_idx(labels_path), len(images), len(classes), labels_path)
    planes = images.astype(np.uint8, copy=False).reshape(len(images), 1, *images.shape[1:])
    return ImageArray(planes, labels, classes, {images_path: len(planes)})


def read_idx(path: str) -> Array:
    """The array in an IDX file, in the file's byte order."""
    file = File(path)
    with file.open() as raw:
        try:
            return _parse(gzip.GzipFile(fileobj=raw) if file.head(2) == _GZIP else raw)
        except (ValueError, OSError, EOFError, zlib.error) as error:
            raise damaged(f"This is not a sound IDX file: {error}", path) from error


def _parse(stream: IO[bytes] | gzip.GzipFile) -> Array:
    magic = stream.read(4)
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in _TYPES or magic[3] > _MOST_DIMENSIONS:
        raise ValueError(f"it starts with {magic!r}")
    dtype = np.dtype(_TYPES[magic[2]])
    shape = np.frombuffer(_read_exactly(stream, 4 * magic[3]), ">u4").tolist()
    size = math.prod(shape) * dtype.itemsize
    if size > MOST_STORED_BYTES:
        raise ValueError(f"its header claims {size:,} bytes, above {MOST_STORED_BYTES:,}")
    values = _read_exactly(stream, size)
    if stream.read(1):
        raise ValueError(f"it is longer than its shape, {tuple(shape)}, calls for")
    return np.frombuffer(values, dtype).reshape(shape)


def _read_exactly(stream: IO[bytes] | gzip.GzipFile, size: int) -> bytearray:
    """Read in pieces, so that a false header allocates no more than the file holds."""
    data = bytearray()
    while len(data) < size:
        piece = stream.read(min(size - len(data), _PIECE_BYTES))
        if not piece:
            raise ValueError(f"it ends {size - len(data):,} bytes sooner than its header says")
        data += piece
    return data
