"""Zarr arrays in layouts that only zarr-python reads. It is slower, and imported on first use."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace.base.errors import DataError, import_extra
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import MOST_CHUNK_BYTES, ChunkedArray
from headrace.io import paths
from headrace.io.files import File, MissingFileError, read_file
from headrace.io.remote.faults import RemoteError

# These codecs make Python objects, and some of them unpickle.
_OBJECT_CODEC = re.compile(r"pickle|msgpack|json2?\b|vlen|categorize", re.IGNORECASE)


def through_zarr_python(described: Any, unknown: str, common: dict[str, Any]) -> ChunkedArray:
    """The array that the metadata `described` stands for, or a `ValueError`.

    Args:
        unknown: What headrace's own reader does not know, for the message.
        common: The fields that all Zarr arrays have.
    """
    layout = {**described, "attributes": {}}
    layout.pop("dimension_names", None)
    if found := _OBJECT_CODEC.search(json.dumps(layout)):
        raise ValueError(f"codec {found[0]!r} makes Python objects, and is never run")
    if layout.get("fill_value") is None and "f" in layout.get("dtype", ""):
        layout["fill_value"] = "NaN"  # zarr-python would give zeros for absent chunks.
    document = json.dumps(layout).encode()
    try:
        array = _open(common["metadata"], document)
    except ImportError:
        raise
    except Exception as error:  # Each part of the metadata has its own kinds.
        raise ValueError(f"zarr-python does not read its {unknown} either: {error}") from error
    grid = layout.get("chunk_grid", {}).get("configuration", {})
    chunks = layout.get("chunks") or grid.get("chunk_shape") or (1, *array.shape[1:])
    fields = {name: value for name, value in common.items() if name != "folder"}
    return _LibraryArray(**fields, dtype=array.dtype, chunks=tuple(chunks), document=document)


def text_array(described: Any, common: dict[str, Any]) -> ChunkedArray | None:
    """An array of strings, such as a coordinate of names, or None if it holds other objects."""
    layout = {**described, "attributes": {}}
    layout.pop("dimension_names", None)
    document = json.dumps(layout)
    if _OBJECT_CODEC.search(document.replace('"vlen-utf8"', "")):
        return None
    fields = {name: value for name, value in common.items() if name != "folder"}
    chunks = layout.get("chunks") or layout.get("chunk_grid", {}).get("configuration", {}).get(
        "chunk_shape", ()
    )
    return _LibraryArray(
        **fields, dtype=np.dtype(object), chunks=tuple(chunks), document=document.encode()
    )


@dataclasses.dataclass(eq=False, kw_only=True)
class _LibraryArray(ChunkedArray):
    """Each load opens the checked metadata `document` anew, so threads share nothing."""

    metadata: File
    document: bytes

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        try:
            with context.stage("zarr-python"):
                values = _open(self.metadata, self.document)[self.chunk_box(position)]
        except (DataError, RemoteError, ImportError):
            raise
        except Exception as error:
            raise self.damaged(position, error) from error
        return np.asarray(values, self.dtype)


def _open(metadata: File, document: bytes) -> Any:
    zarr = import_extra("zarr", "zarr")
    store = zarr.storage.MemoryStore(_Objects(metadata, document), read_only=True)
    return zarr.open_array(store, mode="r", zarr_format=3 if metadata.name == "zarr.json" else 2)


class _Objects(Mapping[str, Any]):
    """An array's files by their keys. Each is read once, through headrace's own connections."""

    def __init__(self, metadata: File, document: bytes) -> None:
        self._metadata = metadata
        self._known = {metadata.name: document, ".zattrs": b"{}"}

    def __getitem__(self, key: str) -> Any:
        if key not in self._known:
            path = paths.join(self._metadata.path.rpartition("/")[0], key)
            try:
                self._known[key] = read_file(path, MOST_CHUNK_BYTES)
            except MissingFileError:
                File(self._metadata.path)  # If the whole store is gone, this is no absent chunk.
                raise KeyError(key) from None
        buffer = import_extra("zarr.buffer", "zarr").default_buffer_prototype().buffer
        return buffer.from_bytes(self._known[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)
