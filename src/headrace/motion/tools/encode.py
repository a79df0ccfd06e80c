"""Protobuf messages as bytes, for the writers of generated data."""

from __future__ import annotations

import struct
from collections.abc import Mapping

import numpy as np

from headrace.base.types import Array
from headrace.formats.records.protobuf import FIXED32, FIXED64, SIZED, VARINT, tag

_LONGEST_VARINT = 10


def varint(value: int) -> bytes:
    """A negative number takes ten bytes."""
    value, digits = value % 2**64, bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def number(field: int, value: int) -> bytes:
    return varint(tag(field, VARINT)) + varint(int(value))


def single(field: int, value: float) -> bytes:
    return struct.pack("<Bf", tag(field, FIXED32), value)


def double(field: int, value: float) -> bytes:
    return struct.pack("<Bd", tag(field, FIXED64), value)


def message(field: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return varint(tag(field, SIZED)) + varint(len(content)) + content


def example(features: Mapping[str, Array | bytes]) -> bytes:
    """A tf.Example. Arrays are flattened; floats become float32, and the rest int64."""
    entries = (
        message(1, message(1, name.encode()), message(2, _feature(values)))
        for name, values in features.items()
    )
    return message(1, *entries)


def _feature(values: Array | bytes) -> bytes:
    if isinstance(values, bytes):
        return message(1, message(1, values))
    if values.dtype.kind == "f":
        return message(2, message(1, values.astype("<f4").tobytes()))
    shifts = 7 * np.arange(_LONGEST_VARINT + 1, dtype=np.uint64)
    rests = values.astype(np.int64).view(np.uint64).reshape(-1, 1) >> shifts
    digits = rests[:, :-1].astype(np.uint8) & 0x7F | (rests[:, 1:] > 0) * np.uint8(0x80)
    return message(3, message(1, digits[(rests[:, :-1] > 0) | (shifts[:-1] == 0)].tobytes()))
