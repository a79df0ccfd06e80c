"""A shard's index, which is int64 (blocks, COLUMNS), and the kernels that find rows by it."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.codecs import libdeflate
from headrace.jit.decorators import inline_helper, lean_jit

OFFSET, STORED_BYTES, HEADER_BYTES, HEADER_CRC, CRC, LENGTH = range(6)
COLUMNS = 6

TOO_SHORT = -1


@lean_jit(hold_gil=True)
def locate_rows(
    indices: Array,
    sizes: tuple[int, int, int, int],
    index: Array,
    unchecked: Array,
    mapping: Array,
    found: Array,
) -> int:
    """Find those of a table's rows `indices` that lie in an uncompressed shard.

    Args:
        sizes: The shard's first row, the rows of a full shard and of a block, and the bytes of one.
        unchecked: bool (blocks,).
        mapping: The uint8 file, within which all entries of `index` have been found to lie.
        found: int64 (2, n). It gets each such row's address, and a list of their unchecked blocks.

    Returns:
        The length of that list, or `TOO_SHORT` if a row lies beyond its block, or the last.
    """
    first, rows, block_rows, row_bytes = sizes
    listed = 0
    for position in range(len(indices)):
        row = np.uint64(indices[position] - first)
        if row >= np.uint64(rows):
            continue
        block = row // np.uint64(block_rows)
        if block >= np.uint64(len(index)):
            return TOO_SHORT
        start, size = _values_of(index, block, mapping)
        offset = np.int64(row - block * np.uint64(block_rows)) * row_bytes
        if offset + row_bytes > size:
            return TOO_SHORT
        found[0, position] = start + offset
        if unchecked[block]:
            found[1, listed] = block
            listed += 1
    return listed


@lean_jit
def check_blocks(blocks: Array, index: Array, unchecked: Array, mapping: Array) -> bool:
    """Strike blocks that `locate_rows` listed off `unchecked`, up to the first damaged one."""
    for block in blocks:
        if unchecked[block]:
            start, size = _values_of(index, block, mapping)
            if (
                libdeflate.crc32(np.uint32(index[block, HEADER_CRC]), start, size)
                != index[block, CRC]
            ):
                return False
            unchecked[block] = False
    return True


@inline_helper
def _values_of(index: Array, block: Any, mapping: Array) -> tuple[int, int]:
    """The address and the size of a block without its header."""
    header = index[block, HEADER_BYTES]
    start = np.intp(mapping.ctypes.data) + index[block, OFFSET] + header
    return start, index[block, STORED_BYTES] - header
