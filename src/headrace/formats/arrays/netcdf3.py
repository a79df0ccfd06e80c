"""NetCDF-3 headers: classic, 64-bit offset and 64-bit data. The values are read in place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import DType
from headrace.formats.arrays.base import Container, ContiguousArray, StoredArray, c_strides
from headrace.io.files import File

T = TypeVar("T")

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
MOST_HEADER_BYTES = 1 << 26
DEFAULT_FILLS: dict[str, float] = {
    "i1": -127,
    "i2": -32767,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u1": 255,
    "u2": 65535,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
"""What NetCDF leaves in cells that were never written, by the type's kind and size."""

_FIRST_READ_BYTES = 1 << 14
_MOST_AXES = 32
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_TYPES = dict(
    enumerate(
        map(np.dtype, ["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"]), 1
    )
)


class _Variable(NamedTuple):
    name: str
    dims: tuple[str, ...]
    sizes: tuple[int, ...]  # 0 stands for the record dimension.
    attrs: dict[str, Any]
    dtype: DType
    offset: int

    @property
    def has_records(self) -> bool:
        return self.sizes[:1] == (0,)

    @property
    def record_bytes(self) -> int:
        return math.prod(self.sizes[1:]) * self.dtype.itemsize


def open_netcdf3(file: File, *, mapped: bool = True) -> Container:
    """Describe every variable. A file shorter than its header says is refused."""
    header = _Header(file)
    records = header.count()
    dimensions = header.items(_DIMENSIONS, lambda: (header.name(), header.count()))
    attrs = header.attributes()
    variables = header.items(_VARIABLES, lambda: header.variable(dimensions))
    interleaved = [variable for variable in variables if variable.has_records]
    sizes = [variable.record_bytes for variable in interleaved]
    record_stride = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    if records == header.streaming and interleaved:
        records = max(0, file.size - min(v.offset for v in interleaved)) // record_stride
    arrays: dict[str, StoredArray] = {}
    for variable in variables:
        shape = variable.sizes
        strides = c_strides(shape, variable.dtype.itemsize)
        if variable.has_records:
            shape, strides = (records, *shape[1:]), (record_stride, *strides[1:])
        if variable.offset < header.position and 0 not in shape:
            raise header.damaged(f"{variable.name!r} starts inside it")
        arrays[variable.name] = ContiguousArray(
            path=file.path,
            name=variable.name,
            shape=shape,
            dtype=variable.dtype,
            dims=variable.dims,
            attrs=variable.attrs,
            default_fill=DEFAULT_FILLS.get(variable.dtype.str[1:]),
            file=file,
            offset=variable.offset,
            strides=strides,
            mapped=mapped,
        )
    return Container(arrays, {"": attrs}, [file])


class _Header:
    """A cursor over the header, whose length is known only once it has been parsed."""

    def __init__(self, file: File) -> None:
        self.position = 0
        self._file = file
        self._bytes = b""
        magic = self._take(4)
        if magic not in MAGICS:
            raise self.damaged(f"it starts with {magic!r}")
        self._count_bytes = 8 if magic[3] == 5 else 4
        self._offset_bytes = 4 if magic[3] == 1 else 8
        # The record count that a writer leaves when it cannot seek back.
        self.streaming = 256**self._count_bytes - 1

    def count(self) -> int:
        return int.from_bytes(self._take(self._count_bytes))

    def name(self) -> str:
        return self._take(self.count()).decode(errors="replace")

    def items(self, tag: int, read: Callable[[], T]) -> list[T]:
        found, count = int.from_bytes(self._take(4)), self.count()
        if found != tag and (found or count):
            raise self.damaged(f"a list has the tag {found}, not {tag}")
        self._file.require(self.position, 8 * count, "header")
        return [read() for _ in range(count)]

    def attributes(self) -> dict[str, Any]:
        return dict(self.items(_ATTRIBUTES, lambda: (self.name(), self._values())))

    def variable(self, dimensions: list[tuple[str, int]]) -> _Variable:
        name, rank = self.name(), self.count()
        if rank > _MOST_AXES:
            raise self.damaged(f"{name!r} has {rank} axes")
        numbers = [self.count() for _ in range(rank)]
        if any(number >= len(dimensions) for number in numbers):
            raise self.damaged(f"{name!r} uses a dimension that does not exist")
        dims = tuple(dimensions[number][0] for number in numbers)
        sizes = tuple(dimensions[number][1] for number in numbers)
        if 0 in sizes[1:]:
            raise self.damaged(f"the record dimension of {name!r} is not its first")
        attrs, dtype = self.attributes(), self._dtype()
        self.count()  # Its size, which overflows for large variables and follows from the shape.
        offset = int.from_bytes(self._take(self._offset_bytes))
        return _Variable(name, dims, sizes, attrs, dtype, offset)

    def damaged(self, fault: str) -> DataError:
        return damaged(
            f"The NetCDF header is damaged: {fault}",
            self._file.path,
        )

    def _values(self) -> Any:
        dtype = self._dtype()
        data = self._take(self.count() * dtype.itemsize)
        if dtype.kind == "S":
            return data.rstrip(b"\0").decode(errors="replace")
        values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        return values[0] if len(values) == 1 else values

    def _dtype(self) -> DType:
        code = int.from_bytes(self._take(4))
        if code not in _TYPES:
            raise self.damaged(f"there is no type {code}")
        return _TYPES[code]

    def _take(self, size: int) -> bytes:
        start, end = self.position, self.position + _padded(size)
        if end > len(self._bytes):
            self._file.require(start, end - start, "header")
            if end > MOST_HEADER_BYTES:
                raise self.damaged(f"it is longer than {MOST_HEADER_BYTES:,} bytes")
            self._bytes = self._file.head(max(2 * end, _FIRST_READ_BYTES))
        self.position = end
        return self._bytes[start : start + size]


def _padded(size: int) -> int:
    return (size + 3) // 4 * 4
