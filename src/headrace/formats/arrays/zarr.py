"""Zarr 2 and 3 stores. Chunks are found here and decoded by numcodecs, with no event loop.

Arrays in any other layout are read by zarr-python.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import operator
import re
import struct
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, import_extra
from headrace.base.types import Array, DType
from headrace.core.fetch import Fetch
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, ChunkedArray, Container, StoredArray
from headrace.formats.arrays.zarr_codecs import CodecChain, UnknownLayoutError
from headrace.formats.arrays.zarr_fallback import text_array, through_zarr_python
from headrace.formats.codecs.chunks import CodecError
from headrace.io import paths
from headrace.io.ahead import file_fetches, range_fetches
from headrace.io.files import File, MissingFileError, read_file
from headrace.io.remote.client import concurrently

_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_MOST_METADATA_BYTES = 1 << 26
_ABSENT = 2**64 - 1
_TEXT_TYPES = ("string", "fixed_length_utf32", "null_terminated_bytes")


def is_zarr(path: str) -> bool:
    """Whether a folder is a Zarr group or array."""
    return any(paths.is_file(paths.join(path, marker)) for marker in _MARKERS)


def open_zarr(path: str) -> Container:
    """Describe the arrays of numbers and text at the top of a store. Nothing in it is unpickled."""
    import_extra("numcodecs", "zarr")
    container = Container({}, {}, [])
    _describe(path, "", container)
    if not container.arrays:
        for name in _members(path):
            if is_zarr(paths.join(path, name)):
                _describe(paths.join(path, name), name, container)
    return container


def _members(path: str) -> list[str]:
    """The folders in a group. Where a web server does not list them, its metadata must."""
    if paths.is_folder(path):
        return [entry.name for entry in paths.list_folder(path) if entry.is_folder]
    try:
        if paths.is_file(paths.join(path, "zarr.json")):
            listed = _read_json(paths.join(path, "zarr.json"))["consolidated_metadata"]
        else:
            listed = _read_json(paths.join(path, ".zmetadata"))
        return sorted({key.partition("/")[0] for key in listed["metadata"] if key[0] != "."})
    except (MissingFileError, ValueError, LookupError, TypeError, AttributeError):
        raise DataError(
            "The server does not list this store's arrays. Run zarr.consolidate_metadata on it.",
            path,
        ) from None


@dataclasses.dataclass(eq=False, kw_only=True)
class _ZarrArray(ChunkedArray):
    """One file for each chunk.

    Attributes:
        key_prefix, key_separator: How a chunk's position is spelt as a file name.
    """

    metadata: File
    folder: str
    chain: CodecChain
    key_prefix: tuple[str, ...]
    key_separator: str

    def load(self, position: tuple[int, ...], context: Context) -> Array | None:
        path = self._path_of(position)
        try:
            data = read_file(path, self._most_stored_bytes)
        except MissingFileError:
            self._require_store()
            return None
        return self._decode(np.frombuffer(data, np.uint8), path, position, context)

    def fetches(self, parts: Sequence[Box], context: Context) -> Iterable[Fetch]:
        files = map(self._path_of, self.uncached(parts, context))
        return file_fetches(files, self._most_stored_bytes)

    @property
    def _most_stored_bytes(self) -> int:
        return 2 * self.chunk_bytes + (1 << 20)

    def _require_store(self) -> None:
        """If the whole store is gone, its chunks are not just absent."""
        File(self.metadata.path)

    def _decode(self, data: Array, path: str, position: tuple[int, ...], context: Context) -> Array:
        try:
            with context.stage("decompress"):
                return self.chain.decode(data, self.chunks, self.dtype)
        except CodecError as error:
            raise self.damaged(position, error, path) from error

    def _path_of(self, position: tuple[int, ...]) -> str:
        key = self.key_separator.join([*self.key_prefix, *map(str, position)])
        return paths.join(self.folder, key or "0")


@dataclasses.dataclass(eq=False, kw_only=True)
class _ShardedArray(_ZarrArray):
    """Several chunks in each file, with an index of where they lie.

    Attributes:
        per_shard: Chunks along each axis of a shard.
    """

    per_shard: tuple[int, ...]
    index_chain: CodecChain
    index_dtype: DType
    index_at_end: bool

    def load(self, position: tuple[int, ...], context: Context) -> Array | None:
        return self._load_from_shard([position], context).get(position)

    def load_many(
        self, positions: Sequence[tuple[int, ...]], context: Context
    ) -> list[Array | None]:
        by_shard: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for position in positions:
            by_shard.setdefault(self._shard_of(position), []).append(position)
        groups = list(by_shard.values())
        found: dict[tuple[int, ...], Array] = {}
        for chunks in concurrently(lambda group: self._load_from_shard(group, context), groups):
            found |= chunks
        return [found.get(position) for position in positions]

    def fetches(self, parts: Sequence[Box], context: Context) -> Iterator[Fetch]:
        for position in self.uncached(parts, context):
            file, spans = self._locate([position], context)
            if file is not None and spans:
                yield from range_fetches(file, np.array([spans[position]]))

    def _shard_of(self, position: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(map(operator.floordiv, position, self.per_shard))

    def _load_from_shard(
        self, positions: Sequence[tuple[int, ...]], context: Context
    ) -> dict[tuple[int, ...], Array]:
        """Those of one shard's chunks that were written."""
        file, spans = self._locate(positions, context)
        if file is None:
            return {}
        return {
            position: self._decode(data, file.path, position, context)
            for position, data in zip(spans, file.read_ranges(list(spans.values())), strict=True)
        }

    def _locate(
        self, positions: Sequence[tuple[int, ...]], context: Context
    ) -> tuple[File | None, dict[tuple[int, ...], tuple[int, int]]]:
        """A shard, if it was written, and the starts and stops of its chunks that were."""
        shard = self._shard_of(positions[0])
        key = (self.identity, "shard", shard)
        spans = {}
        try:
            file, index = context.cache.get(key, lambda: self._read_index(shard, positions[0]))
            for position in positions:
                offset, size = index[tuple(map(operator.mod, position, self.per_shard))].tolist()
                if not offset == size == _ABSENT:
                    spans[position] = (offset, offset + size)
        except MissingFileError:
            self._require_store()
            return None, {}
        return file, spans

    def _read_index(self, shard: tuple[int, ...], position: tuple[int, ...]) -> tuple[File, Array]:
        file = File(self._path_of(shard))
        shape = (*self.per_shard, 2)
        size = 8 * math.prod(shape) + self.index_chain.checksum_bytes
        file.require(0, size, "index")
        data = file.read(file.size - size if self.index_at_end else 0, size)
        try:
            return file, self.index_chain.decode(data, shape, self.index_dtype)
        except CodecError as error:
            raise self.damaged(position, f"in its shard's index, {error}", file.path) from error


def _describe(folder: str, name: str, container: Container) -> None:
    marker = next(m for m in _MARKERS if paths.is_file(paths.join(folder, m)))
    file = File(paths.join(folder, marker))
    container.files.append(file)
    try:
        metadata = _read_json(file.path)
        attrs = metadata.get("attributes") or {}
        if marker != "zarr.json" and paths.is_file(paths.join(folder, ".zattrs")):
            container.files.append(File(paths.join(folder, ".zattrs")))
            attrs = _read_json(container.files[-1].path)
        if "shape" not in metadata:
            container.attrs[name] = dict(attrs)
            return
        name = name or "data"
        # Chunks can be rewritten without a trace in the metadata, so each opening caches its own.
        common = {"path": folder, "name": name, "identity": uuid.uuid4(), "metadata": file}
        common.update(folder=folder, shape=_sizes(metadata["shape"]))
        describe = _version_3 if marker == "zarr.json" else _version_2
        try:
            array = describe(metadata, dict(attrs), common)
        except UnknownLayoutError as unknown:
            array = through_zarr_python(metadata, str(unknown), common)
        if array is not None:
            container.arrays[name] = array
    except DataError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        struct.error,
    ) as error:
        raise DataError(
            f"The Zarr metadata is damaged or unsupported ({error!r}). Write the store again.",
            file.path,
        ) from error


def _version_2(metadata: Any, attrs: dict[str, Any], common: Any) -> StoredArray | None:
    if (
        not isinstance(metadata["dtype"], str)
        or np.dtype(metadata["dtype"]).kind not in "biufcmMOSU"
    ):
        return None
    dtype = np.dtype(metadata["dtype"])
    fill = metadata.get("fill_value")
    # Only xarray means "missing" by it. Any other writer's 0 is a value like the rest.
    if fill is not None and dtype.kind in "iuf" and "_ARRAY_DIMENSIONS" in attrs:
        attrs.setdefault("_FillValue", _fill_value(fill, dtype))
    common.update(dims=_dims(attrs.pop("_ARRAY_DIMENSIONS", None), common["shape"]), attrs=attrs)
    if dtype.kind in "OS":
        return text_array(metadata, common)
    if dtype.kind == "c":
        raise UnknownLayoutError(f"data type {dtype}")
    return _ZarrArray(
        **common,
        dtype=dtype,
        chunks=_sizes(metadata["chunks"]),
        fill=_fill_value(fill, dtype),
        chain=CodecChain.of_version_2(metadata),
        key_prefix=(),
        key_separator=_separator(metadata.get("dimension_separator") or "."),
    )


def _version_3(metadata: Any, attrs: dict[str, Any], common: Any) -> StoredArray | None:
    described, keys = metadata["data_type"], metadata["chunk_key_encoding"]
    dtype = _data_type(described)
    if keys["name"] not in ("default", "v2"):
        raise DataError(
            f"Its chunks are named by the key encoding {keys['name']!r}, and only 'default' and "
            "'v2' are read. Write the store with one of those.",
            common["path"],
        )
    common.update(dims=_dims(metadata.get("dimension_names"), common["shape"]), attrs=attrs)
    if (described["name"] if isinstance(described, dict) else described) in _TEXT_TYPES:
        return text_array(metadata, common)
    if dtype is None and not str(described).startswith(("int", "uint", "float", "complex")):
        return None
    if dtype is None:
        raise UnknownLayoutError(f"data type {described}")
    if isinstance(attrs.get("_FillValue"), str) and dtype.kind == "f":
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))
    if metadata.get("storage_transformers"):
        raise UnknownLayoutError("storage transformers")
    if metadata["chunk_grid"]["name"] != "regular":
        raise UnknownLayoutError("chunk grid")
    is_default = keys["name"] == "default"
    separator = keys.get("configuration", {}).get("separator", "/" if is_default else ".")
    common = dict(
        common,
        fill=_fill_value(metadata["fill_value"], dtype),
        key_prefix=("c",) * is_default,
        key_separator=_separator(separator),
    )
    outer = _sizes(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    codecs = metadata["codecs"]
    if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
        chain, dtype = CodecChain.of_version_3(codecs, dtype)
        return _ZarrArray(**common, dtype=dtype, chunks=outer, chain=chain)
    sharding = codecs[0]["configuration"]
    chunks = _sizes(sharding["chunk_shape"])
    chain, dtype = CodecChain.of_version_3(sharding["codecs"], dtype)
    index_chain, index_dtype = CodecChain.of_version_3(sharding["index_codecs"], np.dtype("u8"))
    if any(shard % chunk or not shard for shard, chunk in zip(outer, chunks, strict=True)):
        raise ValueError(f"chunks of {chunks} do not fill shards of {outer}")
    return _ShardedArray(
        **common,
        dtype=dtype,
        chunks=chunks,
        chain=chain,
        per_shard=tuple(shard // chunk for shard, chunk in zip(outer, chunks, strict=True)),
        index_chain=index_chain,
        index_dtype=index_dtype,
        index_at_end=sharding.get("index_location", "end") == "end",
    )


def _data_type(described: Any) -> DType | None:
    if isinstance(described, dict) and described["name"] in (
        "numpy.datetime64",
        "numpy.timedelta64",
    ):
        settings = described["configuration"]
        kind = described["name"].removeprefix("numpy.")
        return np.dtype(f"{kind}[{settings['scale_factor']}{settings['unit']}]")
    is_number = re.fullmatch("bool|u?int(8|16|32|64)|float(16|32|64)", str(described))
    return np.dtype(described) if is_number else None


def _fill_value(value: Any, dtype: DType) -> Any:
    if value is None:
        return np.nan if dtype.kind == "f" else np.zeros((), dtype)
    if dtype.kind == "f" and isinstance(value, str) and value.startswith("0x"):
        return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))[0]
    return np.array(float(value) if dtype.kind == "f" else value, dtype)[()]


def _dims(names: Any, shape: tuple[int, ...]) -> tuple[str, ...]:
    if names and len(names) != len(shape):
        raise ValueError(f"the shape {shape} has the axis names {names}")
    return tuple(str(name or "") for name in names or ())


def _separator(text: Any) -> str:
    if text not in ("/", "."):
        raise ValueError(f"unknown separator {text!r}")
    return str(text)


def _sizes(values: Any) -> tuple[int, ...]:
    if not all(isinstance(value, int) and value >= 0 for value in values):
        raise ValueError(f"{values} is not a shape")
    return tuple(values)


def _read_json(path: str) -> Any:
    try:
        return json.loads(read_file(path, _MOST_METADATA_BYTES))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
