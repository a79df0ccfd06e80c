"""A DEFLATE decoder (RFC 1951) that can stop after any byte and go on from a saved state.

The usual libraries cannot save their state, which is what reading a gzip file from the middle
takes. Here the state is one int64 array, and the last `WINDOW_BYTES` of output.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import put_uint64, uint64_at, unsigned

WINDOW_BYTES = 1 << 15
LOOKAHEAD_BYTES = 1024
"""`inflate` asks for more input once less than this is left. A block's header is shorter."""

FULL, NEEDS_INPUT, FINISHED, DAMAGED = range(4)
_BLOCK_ENDED = 4

_LITERAL_CODES, _DISTANCE_CODES = 288, 32
# The state: the next input bit, the kind of block, whether it is the last, what is left of a
# stored block or a match, the match's distance, and the lengths of the block's codes.
BIT, _KIND, _IS_LAST, _LEFT, _DISTANCE, _LENGTHS = range(6)
STATE_SIZE = _LENGTHS + _LITERAL_CODES + _DISTANCE_CODES
_BETWEEN_BLOCKS, _STORED, _CODED = range(3)

# A table: an entry for each value of the next few bits, or 0 for a longer code. Then, for each
# length, how many codes have it and where their entries end; and all entries in the codes' order.
_LONGEST_CODE = 15
_FAST_BITS = 11
_COUNTS = 1 << _FAST_BITS
_ENDS = _COUNTS + _LONGEST_CODE + 1
_ENTRIES = _ENDS + _LONGEST_CODE + 1
_TABLE_SIZE = _ENTRIES + _LITERAL_CODES

# An entry, from its lowest bits up: the bits of a code with the extra ones after it, those of the
# code alone, its kind (none for a code that may not be used), and its value without the extra.
_ALL_BITS, _CODE_SHIFT, _VALUE_SHIFT = 63, 8, 16
_LITERAL, _MATCH, _END = 1 << 12, 1 << 13, 1 << 14

# So many short codes, a length's extra bits and one more code fit in what `_peek` gives.
_LITERALS_A_PEEK = 3
# A step of `_decode_freely` reads and writes less than this far ahead.
_SPARE_INPUT_BYTES, _SPARE_OUTPUT_BYTES = 32, 288

_LENGTH_BITS = np.array([0] * 4 + [count // 4 for count in range(24)] + [0])
_LENGTH_BASES = np.append(3 + np.cumsum(np.append(0, 1 << _LENGTH_BITS[:-2])), 258)
_DISTANCE_BITS = np.array([0] * 2 + [count // 2 for count in range(28)])
_DISTANCE_BASES = 1 + np.cumsum(np.append(0, 1 << _DISTANCE_BITS[:-1]))
_LITERAL_MEANINGS = np.concatenate(
    [
        np.arange(256) << _VALUE_SHIFT | _LITERAL,
        [_END],
        _LENGTH_BASES << _VALUE_SHIFT | _MATCH | _LENGTH_BITS,
        [0, 0],
    ]
)
_DISTANCE_MEANINGS = np.append(_DISTANCE_BASES << _VALUE_SHIFT | _MATCH | _DISTANCE_BITS, [0, 0])
_FIXED_LENGTHS = np.repeat([8, 9, 7, 8, 5], [144, 112, 24, 8, _DISTANCE_CODES])
_HEADER_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])
_REVERSED = np.array([int(f"{code:0{_FAST_BITS}b}"[::-1], 2) for code in range(_COUNTS)], np.int16)


def inflate(source: Array, state: Array, out: Array, position: int) -> tuple[int, int]:
    """Decode from bit `state[BIT]` of `source` into `out`, whose first `position` bytes are done.

    Returns why it stopped, and the new position. A stream starts with a state of zeros.
    """
    return _inflate(source, state, out, position, np.empty((2, _TABLE_SIZE), np.int32))


@lean_jit
def _inflate(
    source: Array, state: Array, out: Array, position: int, tables: Array
) -> tuple[int, int]:
    lengths, literals, distances = state[_LENGTHS:], tables[0], tables[1]
    while True:
        if state[_KIND] == _BETWEEN_BLOCKS:
            if state[_IS_LAST]:
                return FINISHED, position
            if (state[BIT] >> 3) + LOOKAHEAD_BYTES > len(source):
                return NEEDS_INPUT, position
            if not _read_header(source, state, literals):
                return DAMAGED, position
        if state[_KIND] == _STORED:
            status, position = _copy_stored(source, state, out, position)
        elif _build(lengths[:_LITERAL_CODES], _LITERAL_MEANINGS, literals) and _build(
            lengths[_LITERAL_CODES:], _DISTANCE_MEANINGS, distances
        ):
            status, position = _decode_block(source, state, literals, distances, out, position)
        else:
            status = DAMAGED
        if status != _BLOCK_ENDED:
            return status, position
        state[_KIND] = _BETWEEN_BLOCKS


@lean_jit(inline=True)
def _peek(source: Array, bit: int) -> Any:
    """The next 56 or more bits of the input, which are enough for a whole match."""
    return np.int64(uint64_at(source, bit >> 3)) >> (bit & 7)


@lean_jit(inline=True)
def _short_entry(table: Array, bits: int) -> Any:
    return np.int64(table[unsigned(bits & (_COUNTS - 1))])


@lean_jit(inline=True)
def _entry(table: Array, bits: int) -> Any:
    """The table entry of the code with which `bits` start, or 0 if there is none."""
    entry = _short_entry(table, bits)
    if entry:
        return entry
    code = 0
    for length in range(1, _LONGEST_CODE + 1):
        code = (code << 1 | (bits >> (length - 1)) & 1) - table[_COUNTS + length]
        if code < 0:
            return np.int64(table[table[_ENDS + length] + code])
    return 0


@lean_jit(inline=True)
def _value(entry: int, bits: int) -> Any:
    """The length or distance with which `bits` start."""
    own = bits & ((1 << (entry & _ALL_BITS)) - 1)
    return (entry >> _VALUE_SHIFT) + (own >> (entry >> _CODE_SHIFT & _LONGEST_CODE))


@lean_jit
def _build(lengths: Array, meanings: Array, table: Array) -> bool:
    """Fill the table of a code. False if there are more codes than the lengths have room for."""
    for position in range(_ENTRIES):
        table[position] = 0
    for length in lengths:
        table[_COUNTS + length] += 1
    end = _ENTRIES
    for length in range(1, _LONGEST_CODE + 1):
        table[_ENDS + length] = end
        end += table[_COUNTS + length]
    for symbol, length in enumerate(lengths):
        if length:
            table[table[_ENDS + length]] = meanings[symbol] + length + (length << _CODE_SHIFT)
            table[_ENDS + length] += 1
    code = 0
    for length in range(1, _LONGEST_CODE + 1):
        end, count = table[_ENDS + length], table[_COUNTS + length]
        if code + count > 1 << length:
            return False
        for rank in range(count if length <= _FAST_BITS else 0):
            entry = table[end - count + rank]
            for slot in range(
                _REVERSED[(code + rank) << (_FAST_BITS - length)], _COUNTS, 1 << length
            ):
                table[unsigned(slot)] = entry
        code = (code + count) << 1
    return True


@lean_jit
def _read_header(source: Array, state: Array, table: Array) -> bool:
    bits = _peek(source, state[BIT])
    state[BIT] += 3
    state[_IS_LAST], block_type = bits & 1, bits >> 1 & 3
    if block_type == 0:
        start = (state[BIT] + 7) & ~7
        bits = _peek(source, start)
        state[BIT], state[_KIND], state[_LEFT] = start + 32, _STORED, bits & 0xFFFF
        return bool((bits ^ bits >> 16) & 0xFFFF == 0xFFFF)
    state[_KIND] = _CODED
    for symbol in range(len(_FIXED_LENGTHS)):
        state[_LENGTHS + symbol] = _FIXED_LENGTHS[symbol] if block_type == 1 else 0
    return bool(block_type == 1 or (block_type == 2 and _read_lengths(source, state, table)))


@lean_jit
def _read_lengths(source: Array, state: Array, table: Array) -> bool:
    """Read the lengths of a block's own codes, which are coded themselves."""
    lengths, bit = state[_LENGTHS:], state[BIT]
    bits = _peek(source, bit)
    literal_count = (bits & 31) + 257
    total = literal_count + (bits >> 5 & 31) + 1
    bit += 14
    for position in range((bits >> 10 & 15) + 4):
        lengths[_HEADER_ORDER[position]] = _peek(source, bit) & 7
        bit += 3
    if not _build(lengths[: len(_HEADER_ORDER)], _LITERAL_MEANINGS, table):
        return False
    done = length = 0
    while done < total:
        bits = _peek(source, bit)
        entry = _entry(table, bits)
        symbol, used = entry >> _VALUE_SHIFT, entry & _ALL_BITS
        if not entry:
            return False
        if symbol < 16:
            length, fewest, extra = symbol, 1, 0
        elif symbol == 16 and done > 0:
            fewest, extra = 3, 2
        elif symbol == 17:
            length, fewest, extra = 0, 3, 3
        elif symbol == 18:
            length, fewest, extra = 0, 11, 7
        else:
            return False
        bit += used + extra
        stop = done + fewest + (bits >> used & ((1 << extra) - 1))
        if stop > total:
            return False
        for code in range(done, stop):
            place = code if code < literal_count else code - literal_count + _LITERAL_CODES
            lengths[place] = length
        done = stop
    state[BIT] = bit
    return True


@lean_jit
def _copy_stored(source: Array, state: Array, out: Array, position: int) -> Any:
    start = state[BIT] >> 3
    count = max(0, min(state[_LEFT], len(out) - position, len(source) - start))
    for step in range(count):
        out[unsigned(position + step)] = source[unsigned(start + step)]
    state[BIT] += 8 * count
    state[_LEFT] -= count
    position += count
    if state[_LEFT] == 0:
        return _BLOCK_ENDED, position
    return FULL if position == len(out) else NEEDS_INPUT, position


@lean_jit
def _decode_block(
    source: Array, state: Array, literals: Array, distances: Array, out: Array, position: int
) -> Any:
    bit, left, distance = state[BIT], state[_LEFT], state[_DISTANCE]
    last_bit, status = 8 * (len(source) - 8), DAMAGED
    while True:
        if left:
            count = min(left, len(out) - position)
            _copy_match(out, position, distance, count)
            position += count
            left -= count
        bit, position = _decode_freely(source, bit, literals, distances, out, position)
        if position == len(out) or bit > last_bit:
            status = FULL if position == len(out) else NEEDS_INPUT
            break
        bits = _peek(source, bit)
        entry = _entry(literals, bits)
        bit += entry & _ALL_BITS
        if entry & _LITERAL:
            out[unsigned(position)] = entry >> _VALUE_SHIFT
            position += 1
            continue
        if not entry & _MATCH:
            status = _BLOCK_ENDED if entry & _END else DAMAGED
            break
        left = _value(entry, bits)
        bits >>= entry & _ALL_BITS
        entry = _entry(distances, bits)
        distance = _value(entry, bits)
        bit += entry & _ALL_BITS
        if not entry & _MATCH or distance > position:
            break
    state[BIT], state[_LEFT], state[_DISTANCE] = bit, left, distance
    return status, position


@lean_jit
def _decode_freely(
    source: Array, bit: int, literals: Array, distances: Array, out: Array, position: int
) -> tuple[int, int]:
    """Decode short, sound codes, far from the ends of both arrays. Returns `bit` and `position`."""
    last_bit, last_position = 8 * (len(source) - _SPARE_INPUT_BYTES), len(out) - _SPARE_OUTPUT_BYTES
    # Each entry is looked up by bits that are left over, so it need not wait for the next `_peek`.
    entry = _short_entry(literals, _peek(source, bit)) if bit < last_bit else 0
    while bit < last_bit and position < last_position:
        bits = _peek(source, bit)
        for _ in range(_LITERALS_A_PEEK):
            if not entry & _LITERAL:
                break
            out[unsigned(position)] = entry >> _VALUE_SHIFT
            position += 1
            bits >>= entry & _ALL_BITS
            bit += entry & _ALL_BITS
            entry = _short_entry(literals, bits)
        else:
            continue
        after = bit + (entry & _ALL_BITS)
        later, later_bits = (
            _short_entry(distances, bits >> (entry & _ALL_BITS)),
            _peek(source, after),
        )
        count, distance = _value(entry, bits), _value(later, later_bits)
        if not entry & later & _MATCH or distance > position:
            break
        bit = after + (later & _ALL_BITS)
        entry = _short_entry(literals, later_bits >> (later & _ALL_BITS))
        if count <= min(distance, 16):
            # No branch depends on the length. Bytes beyond it are written over later.
            first = uint64_at(out, position - distance)
            second = uint64_at(out, position - distance + 8)
            put_uint64(out, position, first)
            put_uint64(out, position + 8, second)
        else:
            _copy_match(out, position, distance, count)
        position += count
    return bit, position


@lean_jit(inline=True)
def _copy_match(out: Array, position: int, distance: int, count: int) -> None:
    stop = position + count
    # Whole words overshoot, and must not overlap their own source.
    bytes_until = stop if stop + 8 > len(out) else position
    if distance < 8:
        bytes_until = min(stop, bytes_until + 8)
    while position < bytes_until:
        out[unsigned(position)] = out[unsigned(position - distance)]
        position += 1
    period = distance
    while period < 8:
        period += distance
    while position < stop:
        put_uint64(out, position, uint64_at(out, position - period))
        position += 8
