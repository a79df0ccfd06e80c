"""A DEFLATE decoder (RFC 1951) that can stop after any byte and go on from a saved state.

The usual libraries cannot save their state, which is what reading a gzip file from the middle
takes. Here the state is one int64 array, and the last `WINDOW_BYTES` of output.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.jit import lean_jit
from headrace.core.types import Array
from headrace.ops.words import put_uint64, uint64_at, unsigned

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

# A table: symbol << 4 | length for each value of the next few bits, or 0 for a longer code. Then
# the number of codes of each length, and the symbols in the order of their codes.
_LONGEST_CODE = 15
_FAST_BITS = 11
_COUNTS = 1 << _FAST_BITS
_SYMBOLS = _COUNTS + _LONGEST_CODE + 1
_TABLE_SIZE = _SYMBOLS + _LITERAL_CODES
_NO_SYMBOL = 1000

_END_OF_BLOCK = 256
_LENGTH_BITS = np.array([0] * 4 + [count // 4 for count in range(24)] + [0])
_LENGTH_BASES = np.append(3 + np.cumsum(np.append(0, 1 << _LENGTH_BITS[:-2])), 258)
_DISTANCE_BITS = np.array([0] * 2 + [count // 2 for count in range(28)])
_DISTANCE_BASES = 1 + np.cumsum(np.append(0, 1 << _DISTANCE_BITS[:-1]))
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
        elif _build(lengths[:_LITERAL_CODES], literals) and _build(
            lengths[_LITERAL_CODES:], distances
        ):
            status, position = _decode_block(source, state, literals, distances, out, position)
        else:
            status = DAMAGED
        if status != _BLOCK_ENDED:
            return status, position
        state[_KIND] = _BETWEEN_BLOCKS


@lean_jit(inline=True)
def _peek(source: Array, bit: int) -> Any:
    """At least 56 bits, which is enough for a whole match."""
    return np.int64(uint64_at(source, bit >> 3)) >> (bit & 7)


@lean_jit(inline=True)
def _symbol(table: Array, bits: int) -> tuple[Any, Any]:
    """The symbol whose code starts `bits`, and the length of that code."""
    entry = table[unsigned(bits & (_COUNTS - 1))]
    if entry:
        return entry >> 4, entry & 15
    code = passed = 0
    for length in range(1, _LONGEST_CODE + 1):
        code = code << 1 | (bits >> (length - 1)) & 1
        count = table[_COUNTS + length]
        if code < count:
            return table[_SYMBOLS + passed + code], length
        code -= count
        passed += count
    return _NO_SYMBOL, 0


@lean_jit
def _build(lengths: Array, table: Array) -> bool:
    """Fill the table of a code. False if there are more codes than the lengths have room for."""
    for position in range(_SYMBOLS):
        table[position] = 0
    code = placed = 0
    for length in range(1, _LONGEST_CODE + 1):
        code <<= 1
        for symbol in range(len(lengths)):
            if lengths[symbol] != length:
                continue
            if code >> length:
                return False
            table[_COUNTS + length] += 1
            table[_SYMBOLS + placed] = symbol
            if length <= _FAST_BITS:
                for entry in range(_REVERSED[code << (_FAST_BITS - length)], _COUNTS, 1 << length):
                    table[entry] = symbol << 4 | length
            placed += 1
            code += 1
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
    if not _build(lengths[: len(_HEADER_ORDER)], table):
        return False
    done = length = 0
    while done < total:
        bits = _peek(source, bit)
        symbol, used = _symbol(table, bits)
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
        if position == len(out) or bit > last_bit:
            status = FULL if position == len(out) else NEEDS_INPUT
            break
        bits = _peek(source, bit)
        symbol, used = _symbol(literals, bits)
        bit += used
        bits >>= used
        if symbol < _END_OF_BLOCK:
            out[unsigned(position)] = symbol
            position += 1
            continue
        rank = symbol - _END_OF_BLOCK - 1
        if not 0 <= rank < len(_LENGTH_BITS):
            status = _BLOCK_ENDED if symbol == _END_OF_BLOCK else DAMAGED
            break
        extra = _LENGTH_BITS[rank]
        left = _LENGTH_BASES[rank] + (bits & ((1 << extra) - 1))
        symbol, used = _symbol(distances, bits >> extra)
        if symbol >= len(_DISTANCE_BITS):
            break
        used += extra
        extra = _DISTANCE_BITS[unsigned(symbol)]
        distance = _DISTANCE_BASES[unsigned(symbol)] + (bits >> used & ((1 << extra) - 1))
        bit += used + extra
        if distance > position:
            break
    state[BIT], state[_LEFT], state[_DISTANCE] = bit, left, distance
    return status, position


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
