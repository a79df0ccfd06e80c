"""`prepared.json`: a source as JSON values, and back. See docs/formats.md."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import headrace
import headrace.grids.symmetries  # It registers "core.Symmetry".
from headrace.base.dtypes import as_dtype
from headrace.base.errors import DataError, listing
from headrace.base.fingerprint import plain
from headrace.base.kinds import kind_of, maker, options_of
from headrace.base.types import Array
from headrace.core.recipe import Recipe, Table
from headrace.core.source import Derived, Source, random_stages, recipe_of
from headrace.formats.arrays.npy import is_foreign
from headrace.formats.shards.shard import TableLayout
from headrace.formats.shards.table import StoredTable
from headrace.io import paths
from headrace.io.files import read_file
from headrace.preparation import folder as folders
from headrace.preparation.source import Prepared, facts_of

NAME = "prepared.json"

_FORMAT = "headrace.prepared"
_VERSION = 1
_MOST_MANIFEST_BYTES = 1 << 28
_MOST_ARRAY_BYTES = 1 << 34


class Manifest:
    """All that describes a prepared source, which is known before any shard is written.

    Attributes:
        tables: By their keys.
        code: The user's functions and transforms that run on top of the tables, in order.
        files: The manifest's own, by name, in the order in which to write them.
    """

    def __init__(self, source: Source, lay_out: Callable[[Table], TableLayout]) -> None:
        self.tables: dict[str, tuple[Table, TableLayout]] = {}
        self.code: list[object] = []
        self._lay_out = lay_out
        self._arrays: list[Array] = []
        content = {"source": self._encode(source), "facts": self._encode(facts_of(source))}
        arrays = _npz_bytes(self._arrays)
        content |= {"code": plain(self.code), "arrays": f"arrays-{_checksum(arrays)}.npz"}
        header = {"format": _FORMAT, "version": _VERSION, "checksum": _checksum(_json(content))}
        self.files = {content["arrays"]: arrays, NAME: _json(header | content, indent=1)}

    def _encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            return [self._encode(item) for item in value]
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: self._encode(item) for key, item in value.items()}
            return {"$pairs": self._encode(list(value.items()))}
        if isinstance(value, range):
            return {"$range": [value.start, value.stop, value.step]}
        if isinstance(value, np.dtype):
            described = value.name if is_foreign(value) else np.lib.format.dtype_to_descr(value)
            return {"$dtype": described}
        if isinstance(value, np.ndarray):
            self._arrays.append(value)
            return {"$array": len(self._arrays) - 1, "dtype": self._encode(value.dtype)}
        return self._encode_object(recipe_of(value) if isinstance(value, Source) else value)

    def _encode_object(self, value: Any) -> Any:
        if isinstance(value, Table):
            _refuse_prepared(value.source)
            layout = self._lay_out(value)
            self.tables[layout.key] = value, layout
            return {"$table": self._encode(layout), **self._encode(_table_facts(value))}
        if (kind := kind_of(value)) is not None:
            derived = {field.name for field in dataclasses.fields(value) if not field.init}
            value = Recipe(kind, **{n: v for n, v in options_of(value).items() if n not in derived})
        if isinstance(value, Recipe):
            return {"$make": value.kind, **self._encode(value.arguments)}
        self.code.append(value)
        return {"$code": len(self.code) - 1}


def is_prepared(folder: str) -> bool:
    """Whether a folder holds prepared data, finished or not."""
    return paths.is_file(paths.join(folder, NAME)) or folders.is_our_folder(folder)


def read_manifest(folder: str, code: Sequence[object], mmap: bool) -> Prepared:
    """The source in a folder, with the user's `code` in its places."""
    path = paths.join(folder, NAME)
    if not paths.is_file(path):
        raise DataError(
            f"There is no {NAME} here: this is not prepared data, or preparing it has not "
            "finished. Run prepare, or its parts that are missing.",
            folder,
        )
    text = read_file(path, _MOST_MANIFEST_BYTES)
    return restore(folder, {NAME: text}, code, mmap)


def restore(
    folder: str, files: Mapping[str, bytes], code: Sequence[object], mmap: bool
) -> Prepared:
    """The source that a manifest describes. What is not among `files` is read from `folder`."""
    path = paths.join(folder, NAME)
    content = _checked_content(files[NAME], path)
    if content["code"] != plain(list(code)):
        raise ValueError(
            f"{folder} was prepared with these steps of your own on top, which are not stored: "
            f"{listing(content['code'])}. Pass them, in that order, to hr.open_prepared as "
            f"code=[...]. It got: {listing(plain(list(code)))}."
        )
    try:
        name = content["arrays"]
        data = files.get(name) or read_file(paths.join(folder, name), _MOST_ARRAY_BYTES)
        if name != f"arrays-{_checksum(data)}.npz":
            raise _damaged("its checksum is wrong", paths.join(folder, name))
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            decoder = _SourceMaker(folder, arrays, code, mmap)
            source, facts = decoder.decode(content["source"]), decoder.decode(content["facts"])
        return Prepared(source, _checksum(_json(_without_notes(content))), **facts)
    except (LookupError, TypeError, ValueError, AttributeError, zipfile.BadZipFile) as error:
        raise _damaged(f"this release cannot make its source: {error!r}", path) from error


@dataclasses.dataclass(frozen=True)
class _SourceMaker:
    folder: str
    arrays: Mapping[str, Array]
    code: Sequence[object]
    mmap: bool

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self.decode(item) for item in value)
        if not isinstance(value, dict):
            return value
        tag = next((key for key in value if key[:1] == "$"), None)
        rest = {key: self.decode(item) for key, item in value.items() if key != tag}
        return rest if tag is None else self._tagged(tag, value[tag], rest)

    def _tagged(self, tag: str, value: Any, rest: dict[str, Any]) -> Any:
        match tag:
            case "$float":
                return float(value)
            case "$pairs":
                return dict(self.decode(value))
            case "$range":
                return range(*value)
            case "$dtype":
                is_name = isinstance(value, str)
                return as_dtype(value) if is_name else np.lib.format.descr_to_dtype(value)
            case "$array":
                return self.arrays[str(value)].view(rest["dtype"])
            case "$code":
                return self.code[value]
            case "$make":
                # A public package is imported on first use, and registers its kinds then.
                getattr(headrace, value.partition(".")[0], None)
                return maker(value)(**rest)
            case "$table":
                table = StoredTable(self.folder, self.decode(value), mmap=self.mmap, **rest)
                table.lease = folders.lease(Path(table.path), create=False)
                return table
        raise KeyError(tag)


def _refuse_prepared(source: Source) -> None:
    while isinstance(source, Derived):
        if isinstance(source, Prepared):
            raise ValueError(
                "This source is prepared already. Prepare the one that it was made from."
            )
        source = source.source


def _table_facts(table: Table) -> dict[str, Any]:
    source, labels = table.source, None
    if type(source.base).labels is not Source.labels:
        try:
            labels = source.labels()
        except ValueError:  # A transform has made them something else than classes.
            labels = None
    classes = getattr(source, "classes", None)
    return {
        "labels": labels,
        "classes": None if classes is None else plain(list(classes)),
        "random_stages": random_stages(source),
    }


def _checked_content(text: bytes, path: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
        found, version, checksum = (content.pop(key) for key in ("format", "version", "checksum"))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise _damaged("it is cut short, or is no manifest", path) from None
    if found == _FORMAT and version != _VERSION:
        raise DataError(
            f"It has format version {version}, and this release reads version {_VERSION}. "
            "Upgrade headrace.",
            path,
        )
    if found != _FORMAT or checksum != _checksum(_json(content)) or "code" not in content:
        raise _damaged("its checksum is wrong", path)
    return dict(content)


def _without_notes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_notes, value))
    if not isinstance(value, dict):
        return value
    is_recipe = "$make" in value
    return {k: _without_notes(v) for k, v in value.items() if not (is_recipe and k == "notes")}


def _damaged(fault: str, path: str) -> DataError:
    return DataError(f"The manifest is damaged: {fault}. Run prepare again to rebuild it.", path)


def _npz_bytes(arrays: Sequence[Array]) -> bytes:
    """Unlike `np.savez`, with no time of writing in it."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for number, array in enumerate(arrays):
            stored = array.view(f"u{array.itemsize}") if is_foreign(array.dtype) else array
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored.copy("C"), allow_pickle=False)
    return content.getvalue()


def _json(content: Mapping[str, Any], indent: int | None = None) -> bytes:
    return json.dumps(content, indent=indent).encode()


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
