"""Seeded damage to the bytes of a file."""

import random
import re

from tests.reliability.envelopes import envelope_of

_MENDED_SHARE = 0.6
_HEADER_BYTES = (32, 256, 2048)
_EDGES = (0, 1, 2, 127, 128, 255, 2**15 - 1, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1)
_WIDE_EDGES = (2**40, 2**63 - 1, 2**63, 2**64 - 1, 0x7FF0 << 48, 0x7FE0 << 48, 0x7F800000)
_NUMBERS = (b"0", b"-1", b"0.5", b"1e400", b"99999", b"4294967296", b"9" * 30, b"null", b"[]")


def damage(files, seed):
    """Change one of `files` in place. Returns it, the kind of damage, and whether it was mended."""
    rng = random.Random(seed)
    path = rng.choice(files)
    kind = rng.choice(_KINDS)
    data = path.read_bytes()

    def change(content):
        return bytes(kind(bytearray(content), rng)) if content else content

    envelope = envelope_of(path)
    is_mended = envelope is not None and rng.random() < _MENDED_SHARE
    path.write_bytes(envelope(data, change) if is_mended else change(data))
    return path, kind.__name__, is_mended


def _place(data, rng):
    """Favours headers, and bytes that are in use: HDF5 is mostly zero padding."""
    reach = min(len(data), rng.choice([*_HEADER_BYTES, *[len(data)] * 4]))
    for _ in range(8):
        place = rng.randrange(reach)
        if any(data[max(0, place - 4) : place + 4]):
            break
    return place


def cut(data, rng):
    return data[: rng.choice([_place(data, rng), len(data) - rng.randint(1, min(16, len(data)))])]


def flipped_bit(data, rng):
    data[_place(data, rng)] ^= 1 << rng.randrange(8)
    return data


def changed_bytes(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        data[_place(data, rng)] = rng.randrange(256)
    return data


def extreme_integer(data, rng):
    value = rng.choice(_EDGES + _WIDE_EDGES)
    width = rng.choice([size for size in (2, 4, 8) if value < 1 << 8 * size])
    place = _place(data, rng)
    place -= rng.choice([0, place % width])
    data[place : place + width] = value.to_bytes(width, rng.choice(["little", "big"]))
    return data


def extreme_number_in_text(data, rng):
    numbers = list(re.finditer(rb"(?<=[ =\[(,>\n])\d[\d.]*", bytes(data)))
    if not numbers:
        return extreme_integer(data, rng)
    start, end = rng.choice(numbers).span()
    data[start:end] = rng.choice(_NUMBERS)
    return data


def moved_block(data, rng):
    """Bytes are lost, zeroed, or replaced by others of the file."""
    start, other, size = _place(data, rng), _place(data, rng), rng.choice([1, 8, 64, 512])
    data[start : start + size] = rng.choice([b"", bytes(size), data[other : other + size]])
    return data


_KINDS = (
    cut,
    flipped_bit,
    changed_bytes,
    changed_bytes,
    extreme_integer,
    extreme_integer,
    extreme_number_in_text,
    moved_block,
)
