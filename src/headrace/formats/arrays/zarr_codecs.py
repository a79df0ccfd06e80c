"""The chain of codecs between a Zarr chunk's file and its values."""

from __future__ import annotations

import bz2
import dataclasses
import io
import lzma
import math
import struct
from typing import Any

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array, DType
from headrace.formats.codecs import chunks
from headrace.formats.codecs.chunks import CodecError

# Named one by one, because numcodecs also has codecs that unpickle.
_COMPRESSORS = {"blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma"}
_CHECKSUMS = {"crc32c", "crc32", "adler32", "fletcher32"}
_BYTE_CODECS = _COMPRESSORS | _CHECKSUMS | {"shuffle"}
_VALUE_FILTERS = {"delta", "fixedscaleoffset", "quantize", "astype", "packbits"}
# This codec only drops bits when writing.
_NOTHING_TO_UNDO = {"bitround"}
_BLOSC_HEADER = struct.Struct("<4xI4xI")


class UnknownLayoutError(Exception):
    """The array is stored in a way that is left to zarr-python. The message says which."""


@dataclasses.dataclass(frozen=True)
class CodecChain:
    """Codecs in the order in which they were applied.

    Attributes:
        steps: numcodecs configurations.
        axes: The stored order of the axes, if it is not C order.
    """

    steps: tuple[dict[str, Any], ...]
    axes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        known = _BYTE_CODECS | _VALUE_FILTERS
        for step in self.steps:
            if step["id"] not in known:
                raise UnknownLayoutError(f"codec {step['id']!r}")
        if self.axes is not None and sorted(self.axes) != list(range(len(self.axes))):
            raise ValueError(f"{self.axes} is not an order of axes")

    @classmethod
    def of_version_2(cls, metadata: Any) -> CodecChain:
        """From a `.zarray`."""
        steps = [*(metadata.get("filters") or ()), metadata.get("compressor")]
        reversed_axes = tuple(reversed(range(len(metadata["shape"]))))
        return cls(
            tuple(step for step in steps if step and step["id"] not in _NOTHING_TO_UNDO),
            reversed_axes if metadata.get("order") == "F" else None,
        )

    @classmethod
    def of_version_3(cls, described: Any, dtype: DType) -> tuple[CodecChain, DType]:
        """From a list of codecs in a `zarr.json`; also gives `dtype` in its stored byte order."""
        steps: list[dict[str, Any]] = []
        axes = None
        for codec in described:
            name, settings = codec["name"], codec.get("configuration") or {}
            if name == "bytes":
                dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
            elif name == "transpose" and axes is None and not steps:
                axes = tuple(settings["order"])
            elif not name.startswith("numcodecs."):
                steps.append({"id": name})  # These streams describe themselves.
            elif (name := name.removeprefix("numcodecs.")) not in _NOTHING_TO_UNDO:
                steps.append({**settings, "id": name})
        return cls(tuple(steps), axes), dtype

    @property
    def checksum_bytes(self) -> int:
        """What the checksums add to a chunk's length."""
        return 4 * sum(step["id"] in _CHECKSUMS for step in self.steps)

    def decode(self, data: Array, shape: tuple[int, ...], dtype: DType) -> Array:
        """The values of a chunk from its uint8 bytes."""
        size = math.prod(shape) * dtype.itemsize
        # A filter may have stored each value as a wider one.
        is_filtered = any(step["id"] in _VALUE_FILTERS for step in self.steps)
        most = size * (8 if is_filtered else 1) + 1024
        for step in reversed(self.steps):
            data = undo_codec(step, data, size, most)
        if len(data) != size or len(self.axes or shape) != len(shape):
            raise CodecError(f"it has {len(data)} bytes, not {size}")
        if self.axes is None:
            return data.view(dtype).reshape(shape)
        stored = data.view(dtype).reshape([shape[axis] for axis in self.axes])
        return stored.transpose(np.argsort(self.axes))


def undo_codec(step: dict[str, Any], data: Array, size: int, most: int) -> Array:
    """Decode to at most `most` bytes, of which `size` are the chunk's values."""
    name = step["id"]
    if name in ("zlib", "gzip"):
        return chunks.inflate(data, most, gzip=name == "gzip")
    claimed = _claimed_size(name, data)
    if claimed > most:
        raise CodecError("it claims to be larger than a chunk")
    numcodecs = import_extra("numcodecs", "zarr")
    try:
        if name == "zstd" and claimed == size:
            # Further frames then fail, where they would have had memory allocated for them.
            decoded = numcodecs.Zstd().decode(data, np.empty(size, np.uint8))
        elif name in ("zstd", "bz2", "lzma"):
            with _stream(step, io.BytesIO(data.data)) as stream:
                decoded = stream.read(most)
        else:
            decoded = numcodecs.get_codec(step).decode(data)
    except ImportError:
        raise
    except Exception as error:  # Each codec has its own kinds.
        raise CodecError(f"{name}: {error}") from error
    if isinstance(decoded, np.ndarray):
        return np.ascontiguousarray(decoded).reshape(-1).view(np.uint8)
    return np.frombuffer(decoded, np.uint8)


def _stream(step: dict[str, Any], file: io.BytesIO) -> Any:
    """A decoder that can be stopped, since numcodecs would go on however large the output grew."""
    if step["id"] == "zstd":
        decompressor = import_extra("zstandard", "zarr").ZstdDecompressor()
        return decompressor.stream_reader(file, read_across_frames=True)
    if step["id"] == "bz2":
        return bz2.open(file)
    return lzma.open(file, format=step.get("format"), filters=step.get("filters"))


def _claimed_size(name: str, data: Array) -> int:
    """The decoded size in a stream's header, which its library would allocate unchecked."""
    head = data[:18].tobytes()
    if name == "lz4":
        return int.from_bytes(head[:4], "little")
    if name == "blosc":
        # Blosc trusts this header, and would read past the end of a file that was cut short.
        if len(head) < _BLOSC_HEADER.size or _BLOSC_HEADER.unpack_from(head)[1] > len(data):
            raise CodecError("it is cut short")
        return int(_BLOSC_HEADER.unpack_from(head)[0])
    if name == "zstd" and len(head) > 4:
        single_segment = head[4] >> 5 & 1
        start = 5 + (not single_segment) + (0, 1, 2, 4)[head[4] & 3]
        return int.from_bytes(
            head[start : start + (single_segment, 2, 4, 8)[head[4] >> 6]], "little"
        )
    return 0
