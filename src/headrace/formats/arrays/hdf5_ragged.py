"""HDF5 arrays whose rows differ in length, read without the library.

Such an array holds a reference for each row: its length, the address of a global heap, and the
number of an object in that heap. Once those are followed, a row is one range of the file's bytes.
"""

from __future__ import annotations

import struct
from typing import Any

import h5py
import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import Array
from headrace.formats.arrays.hdf5 import filters_of, undo_filter
from headrace.formats.codecs.chunks import CodecError
from headrace.io.files import File

MOST_ROWS = 1 << 24

_REFERENCE = np.dtype([("length", "<u4"), ("heap", "<i8"), ("object", "<u4")])
# The headers of a heap and of an object both end in a size.
_HEADER = struct.Struct("<H6xQ")
_SIGNATURE = b"GCOL"
_BLOCK_BYTES = 1 << 22
_ADVICE = "Copy it to a new file with h5py's default settings."


def row_spans(dataset: Any, file: File) -> Array:
    """int64 (rows, 2): the start and the stop in `file` of each row of an open h5py data set."""
    if dataset.ndim != 1 or len(dataset) > MOST_ROWS:
        fault = f"has the shape {dataset.shape}, not one axis of at most {MOST_ROWS:,} rows"
        raise DataError(f"{dataset.name!r} {fault}.", file.path)
    if dataset.file.userblock_size or dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        raise DataError(f"It has a user block or short addresses. {_ADVICE}", file.path)
    references = _references(dataset, file)
    filled = np.flatnonzero(references["length"])
    objects = _heap_objects(np.unique(references["heap"][filled]).tolist(), file)
    itemsize = h5py.check_vlen_dtype(dataset.dtype).itemsize
    spans = np.zeros((len(references), 2), np.int64)
    for row, (length, heap, number) in zip(filled, references[filled].tolist(), strict=True):
        start, size = objects.get((heap, number), (0, 0))
        if size != length * itemsize:
            raise damaged(f"Row {row} of {dataset.name!r} is damaged", file.path)
        spans[row] = start, start + size
    return spans


def _references(dataset: Any, file: File) -> Array:
    references = np.zeros(len(dataset), _REFERENCE)
    if dataset.chunks is None:
        if (offset := dataset.id.get_offset()) is not None:
            file.read_into(offset, references)
        elif dataset.is_virtual or dataset.id.get_storage_size():
            raise DataError(f"{dataset.name!r} is virtual or compact. {_ADVICE}", file.path)
        return references
    filters, size = filters_of(dataset), dataset.chunks[0] * _REFERENCE.itemsize
    for number in range(dataset.id.get_num_chunks()):
        chunk = dataset.id.get_chunk_info(number)
        data = file.read(chunk.byte_offset, chunk.size)
        try:
            for order in reversed(range(len(filters))):
                if not chunk.filter_mask >> order & 1:
                    data = undo_filter(*filters[order], data, size + 4 * len(filters))
        except CodecError as error:
            cause = f"{dataset.name!r} is damaged, or has an unusual filter ({error})."
            raise DataError(f"{cause} {_ADVICE}", file.path) from error
        rows = references[chunk.chunk_offset[0] :][: dataset.chunks[0]]
        rows[:] = data.view(_REFERENCE)[: len(rows)]
    return references


def _heap_objects(heaps: list[int], file: File) -> dict[tuple[int, int], tuple[int, int]]:
    """Each object's offset and size, by heap and number. The heaps' addresses rise."""
    block, block_start = b"", 0

    def header(offset: int) -> bytes:
        nonlocal block, block_start
        if not block_start <= offset <= block_start + len(block) - _HEADER.size:
            file.require(offset, _HEADER.size, "heap")
            block = file.read(offset, min(_BLOCK_BYTES, file.size - offset)).tobytes()
            block_start = offset
        return block[offset - block_start : offset - block_start + _HEADER.size]

    objects = {}
    for heap in heaps:
        head, position = header(heap), heap + _HEADER.size
        if not head.startswith(_SIGNATURE):
            raise damaged(f"The heap at byte {heap:,} is damaged", file.path)
        end = heap + _HEADER.unpack(head)[1]
        file.require(heap, end - heap, "heap")
        while position + _HEADER.size <= end:
            number, size = _HEADER.unpack(header(position))
            position += _HEADER.size
            if number == 0 or position + size > end:  # Object 0 is the free space at the end.
                break
            objects[heap, number] = position, size
            position += size + -size % 8
    return objects
