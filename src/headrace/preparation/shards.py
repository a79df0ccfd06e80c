"""Cutting a table into shards, and writing those that are missing or damaged."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np

import headrace
from headrace.base.errors import ignoring_damage
from headrace.base.fingerprint import spread
from headrace.base.types import Array, Arrays
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context
from headrace.core.source import Source, read_rows
from headrace.formats.shards.shard import Block, Shard, ShardWriter, TableLayout
from headrace.io.files import File
from headrace.preparation import folder, identity
from headrace.preparation.executors import on_threads
from headrace.preparation.reading import affordable_threads, digest_rows, pass_context, read_range

# A block is checked whole when one of its rows is first read, and inflated whole every time.
_BLOCK_BYTES, _COMPRESSED_BLOCK_BYTES = 1 << 18, 1 << 16
_MOST_BLOCK_ROWS = 1024
_MOST_BLOCKS = 4096
# A field this small in a whole shard, such as the labels, is one block.
_SMALL_FIELD_BYTES = 1 << 20
# How long a variable axis is would only be known after reading.
_ASSUMED_VARIABLE_ROW_BYTES = 1 << 18
_ROWS_PROBED, _SEEDS_PROBED = 8, 3
_ROWS_OF_EVIDENCE = 3


def lay_out(
    table: Table, shard_bytes: int, compressed: bool, version: str | None = None, threads: int = 0
) -> TableLayout:
    """The layout of a table, under a key that changes whenever its rows are seen to.

    What a user's code depends on cannot all be known, so a few rows of each shard are made and
    enter the key. Rows that differ thus give a new table, on which all parts agree, and the old
    one stays as it is for whoever has it open.
    """
    spec, rows = dict(table.source.spec), len(table.source)
    is_variable = any(field.variable_axis is not None for field in spec.values())
    expected = table.row_bytes or _ASSUMED_VARIABLE_ROW_BYTES * is_variable
    row_bytes = max(1, expected, sum(field.nbytes for field in spec.values()))
    block_bytes = min(shard_bytes, _COMPRESSED_BLOCK_BYTES if compressed else _BLOCK_BYTES)
    block_rows = 1 if is_variable else min(max(1, block_bytes // row_bytes), _MOST_BLOCK_ROWS)
    blocks = min(max(1, shard_bytes // (block_rows * row_bytes)), _MOST_BLOCKS)
    shard_rows = max(1, min(rows, blocks * block_rows))

    def rows_a_block(field: Field) -> int:
        is_small = field.variable_axis is None and field.nbytes * shard_rows <= _SMALL_FIELD_BYTES
        return shard_rows if is_small else min(block_rows, shard_rows)

    sizes = {name: rows_a_block(field) for name, field in spec.items()}
    layout = TableLayout("", rows, spec, shard_rows, sizes, compressed)
    described = f"{headrace.__version__} {layout}".encode()
    key = identity.Digest(change_times=version is None)
    key.add([described, table, ascii(version).encode()])
    if key.met_user_code and version is None:
        shards = map(layout.rows_of, range(layout.shards))
        indices = [own[at] for own in shards for at in spread(len(own), _ROWS_OF_EVIDENCE)]
        key.add(digest_rows(table.source, indices, spec, threads))
    return dataclasses.replace(layout, key=key.hexdigest())


@dataclasses.dataclass(frozen=True)
class Builder:
    """Makes the shards of some tables in a folder. Picklable."""

    folder: Path
    tables: dict[str, tuple[Table, TableLayout]]

    def build(
        self, item: tuple[str, int], threads: int = 0, context: Context | None = None
    ) -> bool:
        """Write the shard (table's key, number). False means that it was sound already."""
        (table, layout), number = self.tables[item[0]], item[1]
        path = self.folder / layout.name(number)
        if not path.parent.is_dir():
            raise OSError(f"{path.parent} is missing. Every node must see the folder at this path.")
        with folder.claiming(path):
            if _is_sound(path, layout, number):
                return False
            context = context or pass_context(threads)
            if number == 0 and table.inputs is None:
                _require_fixed(table.source, context)
            with folder.writing(path) as file:
                writer = ShardWriter(file, layout, number)
                _write_rows(writer, table.source, layout, number, threads, context)
        return True


def _is_sound(path: Path, layout: TableLayout, number: int) -> bool:
    with ignoring_damage():
        Shard(File(path), layout, number).check()
        return True
    return False


def _write_rows(
    writer: ShardWriter,
    source: Source,
    layout: TableLayout,
    number: int,
    threads: int,
    context: Context,
) -> None:
    rows = layout.rows_of(number)
    step = min(*layout.block_rows.values(), _MOST_BLOCK_ROWS)
    if step == layout.shard_rows:  # Only small fields, which may still be slow to make.
        step = -(-step // max(1, threads))
    whole: dict[str, list[Array]] = {n: [] for n, size in layout.block_rows.items() if size > step}

    def make(start: int) -> tuple[dict[str, Block], Arrays]:
        found = read_range(source, range(start, min(start + step, rows.stop)), layout.spec, context)
        blocks = {n: _block(layout, n, values) for n, values in found.items() if n not in whole}
        return blocks, {name: found[name] for name in whole}

    threads = affordable_threads(threads, step * sum(f.nbytes for f in layout.spec.values()))
    for blocks, pieces in on_threads(make, rows[::step], threads):
        for name, block in blocks.items():
            writer.add(name, block)
        for name, values in pieces.items():
            whole[name].append(values)
    for name, parts in whole.items():
        writer.add(name, _block(layout, name, np.concatenate(parts)))
    writer.finish()


def _block(layout: TableLayout, name: str, rows: Array) -> Block:
    axis = layout.spec[name].variable_axis
    if axis is None:
        return Block.of(rows, 0, layout.compressed)
    return Block.of(rows[0][None], rows[0].shape[axis], layout.compressed)


def _require_fixed(source: Source, context: Context) -> None:
    """Refuse a user's source that augments, since storing it would freeze one draw for good."""
    for index in spread(len(source), _ROWS_PROBED):
        seen: dict[str, bytes] = {}
        for seed in range(_SEEDS_PROBED):
            rows = read_rows(source, np.array([index]), source.spec, seed=seed, context=context)
            for name, values in rows.items():
                found = np.asarray(values[0]).tobytes()
                if seen.setdefault(name, found) != found:
                    raise ValueError(
                        f"{name!r} of sample {index} differs from one read to the next, so it "
                        "cannot be stored. Take the randomness out of the source, and add it with "
                        "source.map or source.transform."
                    )
