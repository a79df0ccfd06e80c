"""Fetches the nodes of an HDF5 chunk index before the library asks for them.

The index is a B-tree whose nodes lie scattered among the chunks, and HDF5 reads them one by one.
"""

from __future__ import annotations

import struct

from headrace.base.types import Array
from headrace.io.files import File
from headrace.io.stream import Stream

# A version 1 node: its signature and type, level, number of children, and two siblings' addresses.
_HEAD = struct.Struct("<5sBH16x")
_CHUNK_NODE = b"TREE\x01"


class ChunkTreeStream(Stream):
    """When it has read an inner node, it fetches all of that node's children at once.

    It only ever serves the file's own bytes, so a node that it misreads costs time and no more.
    """

    def __init__(self, file: File, axes: int) -> None:
        super().__init__(file)
        # A key (a size, a filter mask, an offset for each axis and one more), then an address.
        self._entry = struct.Struct(f"<{8 + 8 * (axes + 1)}xQ")
        self._nodes: dict[tuple[int, int], Array] = {}

    def _fill(self, offset: int, out: Array) -> None:
        node = self._nodes.pop((offset, offset + len(out)), None)
        if node is None:
            super()._fill(offset, out)
        else:
            out[:] = node
        starts = [start for start in self._children(out) if start + len(out) <= self._file.size]
        spans = [(start, start + len(out)) for start in starts]  # All nodes are of one size.
        self._nodes.update(zip(spans, self._file.read_ranges(spans), strict=True))

    def _children(self, node: Array) -> list[int]:
        if len(node) < _HEAD.size:
            return []
        signature, level, count = _HEAD.unpack_from(node.data)
        end = _HEAD.size + count * self._entry.size
        if signature != _CHUNK_NODE or level == 0 or end > len(node):
            return []
        return [address for (address,) in self._entry.iter_unpack(node[_HEAD.size : end].data)]
