"""Voxels that are compressed as one stream, and so can only be decoded whole."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, ChunkedArray
from headrace.formats.codecs import chunks
from headrace.io.files import File

MOST_DEFLATE_RATIO = 1032
MOST_SPARE_BYTES = 1 << 24

_GZIP_MAGIC = b"\x1f\x8b"
_STREAM_BLOCK_BYTES = 1 << 22


def is_gzipped(file: File) -> bool:
    """Whether a file starts as gzip does, whatever its name."""
    return file.head(len(_GZIP_MAGIC)) == _GZIP_MAGIC


def head(file: File, size: int) -> bytes:
    """The first bytes of a file, decompressed if it is gzipped."""
    if not is_gzipped(file):
        return file.head(size)
    with _gzip_stream(file) as stream:
        return stream.read(size)


@dataclasses.dataclass(eq=False, kw_only=True)
class Gzipped(ChunkedArray):
    """The voxels of a gzipped file, from `offset` in its decompressed bytes on, with X fastest."""

    file: File
    offset: int
    mapped: bool

    def spans(self, parts: Sequence[Box], context: Context) -> Array:
        return np.full((len(self.uncached(parts, context)), 2), (0, self.file.size))

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        size = self.offset + self.chunk_bytes
        # The worst of compressors adds an eighth.
        if self.file.size > size + size // 8 + MOST_SPARE_BYTES:
            raise self._too_long()
        with context.stage("decompress"):
            packed, data = self.file.view(0, self.file.size, mapped=self.mapped), np.empty(0)
            # A gzip file ends with the length of its last member.
            if int.from_bytes(packed[-4:].tobytes(), "little") == size % (1 << 32):
                with contextlib.suppress(chunks.CodecError):
                    data = chunks.inflate(packed, size, gzip=True)
            if len(data) < size:
                data = self._stream(size)
        return data[self.offset :].view(self.dtype).reshape(self.shape, order="F")

    def _stream(self, size: int) -> Array:
        """The slower way, which copes with several gzip members and with bytes to spare."""
        data = np.empty(size, np.uint8)
        with _gzip_stream(self.file) as stream:
            for start in range(0, size, _STREAM_BLOCK_BYTES):
                block = data[start : start + _STREAM_BLOCK_BYTES]
                if stream.readinto(block.data) < len(block):
                    raise EOFError("it ends before its last voxel")
            # The checksum is verified at the end.
            if len(stream.read(MOST_SPARE_BYTES + 1)) > MOST_SPARE_BYTES:
                raise self._too_long()
        return data

    def _too_long(self) -> DataError:
        return DataError(
            f"It goes on after its last voxel for more than the limit of {MOST_SPARE_BYTES:,} "
            "bytes. Check its header's dimensions, or decompress it.",
            self.file.path,
        )


@contextlib.contextmanager
def _gzip_stream(file: File) -> Iterator[gzip.GzipFile]:
    try:
        with file.open() as packed, gzip.GzipFile(fileobj=packed) as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(f"The file is cut short or damaged ({error})", file.path) from error
