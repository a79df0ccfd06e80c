"""Parquet files with a file in each row, as Hugging Face's `datasets` writes them.

A member's place is the offset and length of its row group's column, that group, and its row there.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from headrace.base.errors import DataError, damaged, import_extra, listing
from headrace.core.cache import Cache
from headrace.formats.archives.base import FileContainer, MemberPlace, PackedFile
from headrace.io.errors import too_large
from headrace.io.files import File

MOST_ROW_GROUP_BYTES = 1 << 32

_USUAL_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label")


class ParquetContainer(FileContainer):
    """A whole row group is decoded at a time, and kept in the reader's cache."""

    def members(self, notes: list[str]) -> Iterator[PackedFile]:
        with _opened(self.file) as table:
            schema = table.schema_arrow
            column = _file_column(schema)
            if column is None:
                notes.append(
                    f"{self.file.name} was left out, because none of its columns "
                    f"({listing(schema.names)}) holds bytes"
                )
                return
            leaves = [table.schema.column(number).path for number in range(len(table.schema))]
            counts = [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)]
            if sum(counts) != table.metadata.num_rows:
                raise ValueError("its counts of rows disagree")
            names = _values(table, next((n for n in (f"{column}.path", "path") if n in leaves), ""))
            labels = _values(table, _label_column(schema))
            leaf = leaves.index(f"{column}.bytes" if f"{column}.bytes" in leaves else column)
            spans = [
                self._span(table.metadata.row_group(n).column(leaf)) for n in range(len(counts))
            ]
            if {len(names), len(labels)} != {sum(counts)}:
                raise ValueError("a column is too short")
        if not all(isinstance(label, int | str | None) for label in labels):
            notes.append(f"The labels in {self.file.name} are no classes, and were left out")
            labels = [None] * len(labels)
        places = (
            (*spans[group], group, row)
            for group, count in enumerate(counts)
            for row in range(count)
        )
        for number, (name, place, label) in enumerate(zip(names, places, labels, strict=True)):
            yield PackedFile(str(name or f"{self.file.name}/{number}"), place, label)

    def classes(self) -> list[str]:
        with _opened(self.file) as table:
            schema = table.schema_arrow
            described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            features = described.get("info", described).get("features") or {}
            return list(map(str, features.get(_label_column(schema), {}).get("names") or ()))

    def read(self, place: MemberPlace, name: str, most: int, cache: Cache) -> bytes:
        group, row = place[2:4]
        files = cache.get(self._key(group), lambda: self._row_group(group))
        path, content = f"{self.file.path}/{name}", files[row].as_buffer()
        if content is None:
            raise DataError(
                "The row has no bytes, only a path or nothing. Write the data set with its files "
                "embedded, or open those files themselves.",
                path,
            )
        if content.size > most:
            raise too_large(path, content.size, most)
        return bytes(content.to_pybytes())

    def span(self, place: MemberPlace, cache: Cache) -> tuple[int, int]:
        return (0, 0) if self._key(place[2]) in cache else super().span(place, cache)

    def _span(self, chunk: Any) -> tuple[int, int]:
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        self.file.require(start, chunk.total_compressed_size, "row group")
        return start, chunk.total_compressed_size

    def _key(self, group: int) -> object:
        return self.file.stamp, "row group", group

    def _row_group(self, group: int) -> Any:
        with _opened(self.file) as table:
            facts = table.metadata.row_group(group)
            if facts.total_byte_size > MOST_ROW_GROUP_BYTES:
                raise DataError(
                    f"Row group {group} has {facts.total_byte_size:,} bytes; the limit is "
                    f"{MOST_ROW_GROUP_BYTES:,}. Write the file with smaller row groups.",
                    self.file.path,
                )
            column = _file_column(table.schema_arrow)
            is_pair = table.schema_arrow.field(column).type.num_fields
            wanted = [f"{column}.bytes" if is_pair else column]
            files = table.read_row_group(group, wanted, use_threads=False).flatten().column(0)
            files.validate(full=True)
            if len(files) != facts.num_rows:
                raise ValueError("its counts of rows disagree")
            return files


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with file.open() as stream:
        try:
            yield parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
        except DataError:
            raise
        except Exception as error:  # pyarrow raises many kinds, and the metadata may be any JSON.
            fault = f"The Parquet file is cut short or damaged ({str(error).strip().rstrip('.')})"
            raise damaged(fault, file.path) from error


def _file_column(schema: Any) -> str | None:
    """The column of bytes, or of `bytes` and `path`. Of several, a usual one or the first."""
    types = import_extra("pyarrow", "parquet").types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    names: list[str] = [field.name for field in schema if holds_bytes(field.type)]
    return min(names, key=lambda name: name not in _USUAL_COLUMNS, default=None)


def _label_column(schema: Any) -> str:
    return next((name for name in _LABEL_COLUMNS if name in schema.names), "")


def _values(table: Any, column: str) -> list[Any]:
    """A column's value in each row. They are None if there is no such column."""
    if not column:
        return [None] * int(table.metadata.num_rows)
    values = table.read([column], use_threads=False).flatten().column(0)
    values.validate(full=True)
    return list(values.to_pylist())
