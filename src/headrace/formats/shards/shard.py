"""One shard of prepared data: a `.npz` archive of blocks of rows. See docs/formats.md."""

from __future__ import annotations

import dataclasses
import math
import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np

from headrace.base.errors import DataError
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.core.field import Spec, stored_shape
from headrace.formats.arrays.npy import npy_header
from headrace.formats.codecs import libdeflate
from headrace.formats.shards.index import (
    COLUMNS,
    CRC,
    HEADER_BYTES,
    HEADER_CRC,
    LENGTH,
    OFFSET,
    TOO_SHORT,
    check_blocks,
    locate_rows,
)
from headrace.io.files import File
from headrace.io.remote.addresses import is_remote

_MAGIC = b"headrace-shard-1 "
# In hexadecimal after the magic: the key, the number, the index's offset and CRC, the file's CRC.
_COMMENT = struct.Struct(">16sIQII")
_COMMENT_BYTES = len(_MAGIC) + 2 * _COMMENT.size

# The records of a ZIP64 archive, after PKWARE's APPNOTE.TXT, 4.3 and 4.5.3.
_ENTRY = struct.Struct("<HHHHHIIIH")
_DIRECTORY_TAIL = struct.Struct("<HHHHII")
_END_64 = struct.Struct("<4sQHHIIQQQQ4sIQI")
_END = struct.Struct("<4sHHHHIIH")
_VERSION, _UTF8_NAMES, _DEFLATED = 45, 1 << 11, 8
_SIZES_TAG, _PADDING_TAG = 1, 0xD935
_SEE_ZIP64 = 0xFFFFFFFF
# 1 January 1980, so that equal rows give equal files.
_DATE = 1 << 5 | 1

_ALIGNMENT = 64
_DEFLATE_LEVEL = 3
_MOST_DEFLATE_RATIO = 1040
_CHECKED_AT_ONCE = 1 << 20
# Linux keeps writes of this size and alignment in large pages, which are quicker to map.
_WRITTEN_AT_ONCE = 1 << 21
# Local blocks are checked one by one, while each is in the processor's cache.
_REMOTE_BLOCKS_AT_ONCE = 64


@stored_as("core.Layout")
@dataclasses.dataclass(frozen=True)
class TableLayout:
    """How the rows of a table are cut into shards, and those of a shard into blocks.

    Attributes:
        key: 32 hexadecimal digits that identify the rows and this layout, and name the folder.
        block_rows: How many rows a block of each field holds, in the order of the index.
    """

    key: str
    rows: int
    spec: Spec
    shard_rows: int
    block_rows: dict[str, int]
    compressed: bool

    @property
    def shards(self) -> int:
        """How many there are."""
        return -(-self.rows // self.shard_rows)

    def name(self, number: int) -> str:
        """A shard's path below the folder of the prepared data."""
        return f"{self.key}/{number:06}.npz"

    def rows_of(self, number: int) -> range:
        """The table's rows that a shard holds."""
        return range(self.rows)[number * self.shard_rows : (number + 1) * self.shard_rows]


class Block(NamedTuple):
    """Rows of one field as a `.npy` file, ready to be written.

    Attributes:
        content: The file's bytes in pieces, deflated if the shard is.
        size: Before deflating.
        facts: Its row of the index, from `HEADER_BYTES` on.
    """

    content: list[Array]
    size: int
    facts: tuple[int, int, int, int]

    @classmethod
    def of(cls, values: Array, length: int, compressed: bool) -> Block:
        """From (rows, *shape) values, whose variable axis has `length` if there is one."""
        header = npy_header(values.dtype, values.shape)
        content = [np.frombuffer(header, np.uint8), _bytes_of(np.ascontiguousarray(values))]
        header_crc = deflate.crc32(header)
        facts = len(header), header_crc, deflate.crc32(content[1].data, header_crc), length
        if compressed:
            packed = deflate.deflate_compress(np.concatenate(content).data, _DEFLATE_LEVEL)
            content = [np.frombuffer(packed, np.uint8)]
        return cls(content, len(header) + values.nbytes, facts)


class ShardWriter:
    """Writes blocks as they come, each field's in order. Equal blocks give equal bytes."""

    def __init__(self, file: BinaryIO, layout: TableLayout, number: int) -> None:
        self._file = file
        self._layout = layout
        self._number = number
        self._offset = self._crc = 0
        self._held = memoryview(bytearray(_WRITTEN_AT_ONCE))
        self._directory: list[bytes] = []
        self._index: dict[str, list[tuple[int, ...]]] = {name: [] for name in layout.block_rows}

    def add(self, field: str, block: Block) -> None:
        """Append the next block of a field."""
        entries = self._index[field]
        start = self._add_member(f"{field}/{len(entries):05}", block, self._layout.compressed)
        entries.append((start, self._offset - start, *block.facts))

    def finish(self) -> None:
        """Write the index and the archive's directory."""
        index = np.array([entry for entries in self._index.values() for entry in entries], "<i8")
        self._add_member("index", Block.of(index, 0, False), False)
        start, count = self._offset, len(self._directory)
        self._write(b"".join(self._directory))
        sizes = count, count, self._offset - start, start
        end = (b"PK\6\6", 44, _VERSION, _VERSION, 0, 0, *sizes, b"PK\6\7", 0, self._offset, 1)
        self._write(_END_64.pack(*end))
        unknown = 0xFFFF, 0xFFFF, _SEE_ZIP64, _SEE_ZIP64
        self._write(_END.pack(b"PK\5\6", 0, 0, *unknown, _COMMENT_BYTES))
        place = start - index.nbytes, deflate.crc32(index.tobytes())
        facts = _COMMENT.pack(bytes.fromhex(self._layout.key), self._number, *place, self._crc)
        self._write(_MAGIC + facts.hex().encode())
        self._file.write(self._held[: self._offset % _WRITTEN_AT_ONCE])

    def _add_member(self, stem: str, block: Block, compressed: bool) -> int:
        """Returns the offset of its content."""
        name = f"{stem}.npy".encode()
        sizes = block.size, sum(map(len, block.content))
        form = _VERSION, _UTF8_NAMES, _DEFLATED * compressed, 0, _DATE
        entry = _ENTRY.pack(*form, block.facts[2], _SEE_ZIP64, _SEE_ZIP64, len(name))
        extra = struct.pack("<HHQQQ", _SIZES_TAG, 24, *sizes, self._offset)
        tail = _DIRECTORY_TAIL.pack(len(extra), 0, 0, 0, 0, _SEE_ZIP64)
        self._directory.append(b"PK\1\2" + bytes([_VERSION, 0]) + entry + tail + name + extra)

        def local_header(padding: int) -> bytes:
            extra = struct.pack(f"<HHQQHH{padding}x", _SIZES_TAG, 16, *sizes, _PADDING_TAG, padding)
            return b"PK\3\4" + entry + len(extra).to_bytes(2, "little") + name + extra

        self._write(local_header(-(self._offset + len(local_header(0))) % _ALIGNMENT))
        start = self._offset
        for piece in block.content:
            self._write(piece.data)
        return start

    def _write(self, data: bytes | memoryview) -> None:
        self._crc = deflate.crc32(data, self._crc)
        rest = memoryview(data)
        while rest:
            start = self._offset % _WRITTEN_AT_ONCE
            count = min(len(rest), _WRITTEN_AT_ONCE - start)
            self._held[start : start + count] = rest[:count]
            self._offset += count
            rest = rest[count:]
            if start + count == _WRITTEN_AT_ONCE:
                self._file.write(self._held)


class Shard:
    """A shard's index. Each block is checked against its CRC-32 the first time that it is read.

    Blocks are counted within their field, and rows within the shard.
    """

    def __init__(self, file: File, layout: TableLayout, number: int) -> None:
        self.file = file
        self._layout = layout
        self._rows = len(layout.rows_of(number))
        counts = [-(-self._rows // size) for size in layout.block_rows.values()]
        index, self._file_crc = self._read_index(number, sum(counts))
        parts = np.split(index, np.cumsum(counts)[:-1])
        self._index = dict(zip(layout.block_rows, parts, strict=True))
        self._starts = {n: i[:, OFFSET] + i[:, HEADER_BYTES] for n, i in self._index.items()}
        self._unchecked = {name: np.ones(len(index), bool) for name, index in self._index.items()}
        first = number * layout.shard_rows
        self._sizes = {
            name: (first, layout.shard_rows, layout.block_rows[name], field.nbytes)
            for name, field in layout.spec.items()
        }
        self._blocks_at_once = _REMOTE_BLOCKS_AT_ONCE if is_remote(file.path) else 1
        self.nbytes = index.nbytes * 4 // 3

    def check(self) -> None:
        """Read the whole file, and raise `DataError` unless every byte is as it was written."""
        crc, end = 0, self.file.size - _COMMENT_BYTES
        for start in range(0, end, _CHECKED_AT_ONCE):
            data = self.file.view(start, min(_CHECKED_AT_ONCE, end - start), mapped=False)
            crc = deflate.crc32(data.data, crc)
        if crc != self._file_crc:
            raise self._damaged("its checksum is wrong")

    def blocks(self, name: str, numbers: Sequence[int]) -> list[Array]:
        """Some blocks, each read-only (rows, *shape). Remote ones are fetched together."""
        contents = self.file.read_ranges([self.span(name, number) for number in numbers])
        return [self._values(name, *pair) for pair in zip(numbers, contents, strict=True)]

    def mapped_block(self, name: str, number: int, mapping: Array) -> Array:
        """One block as a view of `mapping`, which is all the bytes of the file."""
        return self._values(name, number, mapping[slice(*self.span(name, number))])

    def read_rows(self, name: str, rows: Array, out: Array, positions: Array) -> None:
        """Set `out[positions]`, in a C-contiguous array, to uncompressed rows of a fixed shape."""
        *_, block_rows, row_bytes = self._sizes[name]
        blocks, within = np.divmod(rows, block_rows)
        self.file.read_many(self._starts[name][blocks] + within * row_bytes, out, positions)
        unchecked = self._unchecked[name][blocks]
        if block_rows == 1:
            for block, row in zip(blocks[unchecked].tolist(), positions[unchecked], strict=True):
                self._check_block(name, block, _bytes_of(out[row : row + 1]))
            return
        numbers = sorted(set(blocks[unchecked].tolist()))
        for start in range(0, len(numbers), self._blocks_at_once):
            self.blocks(name, numbers[start : start + self._blocks_at_once])

    def locate(self, name: str, indices: Array, mapping: Array, found: Array) -> None:
        """Check this shard's rows among the table's `indices`, and note where they are mapped.

        Args:
            found: int64 (2, n): the address of each row, and scratch memory.
        """
        index, unchecked = self._index[name], self._unchecked[name]
        listed = locate_rows(indices, self._sizes[name], index, unchecked, mapping, found)
        if listed == TOO_SHORT:
            raise self._damaged(f"a block of {name!r} has another size than its rows")
        if listed:
            blocks = found[1, :listed]
            if not (libdeflate.IS_LINKED and check_blocks(blocks, index, unchecked, mapping)):
                for number in blocks.tolist():
                    self.mapped_block(name, number, mapping)

    def row_spans(self, name: str, rows: Array) -> Array:
        """int64 (n, 2): the starts and stops in the file of uncompressed rows of a fixed shape."""
        *_, block_rows, row_bytes = self._sizes[name]
        blocks, within = np.divmod(rows, block_rows)
        spans: Array = np.add.outer(self._starts[name][blocks] + within * row_bytes, [0, row_bytes])
        return spans

    def span(self, name: str, number: int) -> tuple[int, int]:
        """The start and stop in the file of what is read for a block."""
        offset, size, header = self._index[name][number, : HEADER_BYTES + 1].tolist()
        return offset + (0 if self._layout.compressed else header), offset + size

    def _values(self, name: str, number: int, data: Array) -> Array:
        field, rows = self._layout.spec[name], self._layout.block_rows[name]
        entry = self._index[name][number].tolist()
        shape = (min(rows, self._rows - number * rows), *stored_shape(field, entry[LENGTH]))
        size = math.prod(shape) * field.dtype.itemsize
        if self._layout.compressed:
            data = self._inflated(data, entry, size)
        elif len(data) != size:
            raise self._damaged(f"block {number} of {name!r} has another size than its rows")
        if self._layout.compressed or self._unchecked[name][number]:
            self._check_block(name, number, data)
        values: Array = np.ndarray(shape, field.dtype, data)
        values.flags.writeable = False
        return values

    def _read_index(self, number: int, blocks: int) -> tuple[Array, int]:
        file = self.file
        comment = file.read(max(0, file.size - _COMMENT_BYTES)).tobytes()
        try:
            facts = _COMMENT.unpack(bytes.fromhex(comment.removeprefix(_MAGIC).decode()))
        except (ValueError, struct.error):
            raise self._damaged("it is cut short, or is no shard") from None
        key, found_number, offset, index_crc, file_crc = facts
        if (key.hex(), found_number) != (self._layout.key, number):
            raise self._damaged("it holds other rows than its name says")
        size = blocks * COLUMNS * 8
        if offset + size > file.size or deflate.crc32(data := file.read(offset, size)) != index_crc:
            raise self._damaged("the checksum of its index is wrong")
        index = data.view("<i8").reshape(blocks, COLUMNS)
        offsets, sizes, headers = index[:, : HEADER_BYTES + 1].T
        holds_headers = self._layout.compressed or (headers <= sizes).all()
        if index.min() < 0 or (sizes > offset - offsets).any() or not holds_headers:
            raise self._damaged("its index points outside it")
        return index, file_crc

    def _inflated(self, packed: Array, entry: list[int], size: int) -> Array:
        total = entry[HEADER_BYTES] + size
        try:
            data = deflate.deflate_decompress(packed, min(total, len(packed) * _MOST_DEFLATE_RATIO))
        except (deflate.DeflateError, ValueError):
            data = bytearray()
        if len(data) != total:
            raise self._damaged(f"the block at byte {entry[OFFSET]:,} does not inflate")
        return np.frombuffer(data, np.uint8)[entry[HEADER_BYTES] :]

    def _check_block(self, name: str, number: int, data: Array) -> None:
        entry = self._index[name][number]
        if deflate.crc32(data.data, int(entry[HEADER_CRC])) != entry[CRC]:
            raise self._damaged(f"the checksum of block {number} of {name!r} is wrong")
        self._unchecked[name][number] = False

    def _damaged(self, fault: str) -> DataError:
        return DataError(
            f"This shard is damaged: {fault}. Run prepare again to rebuild it.", self.file.path
        )


def _bytes_of(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)
