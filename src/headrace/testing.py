"""The contract that every source keeps, as a check that users can run on their own."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from headrace.base.fingerprint import spread
from headrace.base.types import Array, Arrays, DType
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.field import Field, empty_rows
from headrace.core.order import cover, sample_keys
from headrace.core.request import Context, Request
from headrace.core.source import Source, random_stages
from headrace.loader.loader import Loader

__all__ = ["check_source"]

_CACHE_BYTES = 1 << 28
_GUARD_BYTES = 64


def check_source(source: Source, *, samples: int = 12) -> None:
    """Raise `AssertionError`, saying what is wrong, unless `source` keeps the contract.

    About `samples` samples are read in many ways, which must all give the same bytes: into memory
    filled with different garbage, singly and together, in any order, a field at a time, with and
    without a cache, from several threads, after pickling, and through a resumed loader. A source
    that wraps others must have every one that draws at random among its `parents`.

    Examples:
        >>> hr.testing.check_source(hr.from_arrays({"x": np.arange(10)}))

        This data set draws from a generator of its own, so no run could be repeated.

        >>> class Unseeded(list):
        ...     def __getitem__(self, index):
        ...         return np.random.default_rng().random()
        >>> hr.testing.check_source(hr.from_dataset(Unseeded(range(10))))
        Traceback (most recent call last):
        AssertionError: 'x' of sample 0 differs between two reads with the same key.
    """
    _check_description(source)
    indices = np.array(spread(len(source), samples), np.int64)
    indices = np.append(indices, indices[0])
    rows = np.arange(len(indices))
    whole = Request(indices, sample_keys(indices, 1, 2), _context(0))
    reader = _Reader(source, whole)
    expected = reader.read(rows, garbage=0x00)

    def compare(found: Arrays, chosen: Array, fault: str) -> None:
        for name, values in found.items():
            for row, value in zip(chosen, values, strict=True):
                _require(
                    _same(value, expected[name][row]),
                    f"{name!r} of sample {indices[row]} {fault}.",
                )

    compare(reader.read(rows, garbage=0x00), rows, "differs between two reads with the same key")
    compare(reader.read(rows, garbage=0xA5), rows, "is not written completely")
    compare(reader.read(rows[::-1]), rows[::-1], "depends on the order of the rows")
    for row in rows:
        compare(reader.read(rows[[row]]), rows[[row]], "depends on the rows read with it")
    for name in source.spec:
        compare(reader.read(rows, names=[name]), rows, "depends on which other fields are read")
    cached = _Reader(source, Request(whole.indices, whole.keys, _context(_CACHE_BYTES)))
    for state in ("cold", "warm"):
        compare(cached.read(rows), rows, f"differs with a {state} cache")
    cached = _Reader(source, Request(whole.indices, whole.keys, _context(_CACHE_BYTES)))
    turns = [np.roll(rows, shift) for shift in range(8)]
    with ThreadPoolExecutor(4) as threads:
        for turn, found in zip(turns, threads.map(cached.read, turns), strict=True):
            compare(found, turn, "differs when several threads read")
    copy = _unpickled(source)
    compare(_Reader(copy, whole).read(rows), rows, "differs after pickling")
    _require(copy.fingerprint() == source.fingerprint(), "The fingerprint differs after pickling.")
    _check_parents(source, whole)
    _check_loader(source.subset(indices))


class _Reader:
    """Reads rows of one batch into garbage, with guard bytes around each array."""

    def __init__(self, source: Source, whole: Request) -> None:
        self._source = source
        self._whole = whole

    def read(self, rows: Array, names: Iterable[str] | None = None, garbage: int = 0xFF) -> Arrays:
        blocks = []

        def allocate(shape: tuple[int, ...], dtype: DType) -> Array:
            size = int(np.prod(shape)) * dtype.itemsize
            blocks.append(np.full(size + 2 * _GUARD_BYTES, garbage, np.uint8))
            return np.ndarray(shape, dtype, blocks[-1].data, _GUARD_BYTES)

        spec = self._source.spec
        out = {name: empty_rows(spec[name], len(rows), allocate) for name in names or spec}
        request = self._whole.rows(rows)
        given = dict(out)
        self._source.read(request, given)
        _require(
            given.keys() == out.keys() and all(given[name] is out[name] for name in out),
            "read must write into the arrays of out, not replace them.",
        )
        _require(
            _same(request.indices, self._whole.indices[rows])
            and _same(request.keys, self._whole.keys[rows]),
            "read changed the request.",
        )
        for block in blocks:
            guards = np.concatenate([block[:_GUARD_BYTES], block[-_GUARD_BYTES:]])
            _require(bool((guards == garbage).all()), "read wrote outside its output.")
        for name, values in out.items():
            if spec[name].variable_axis is not None:
                _check_variable_rows(name, spec[name], values)
        return out


def _check_description(source: Source) -> None:
    _require(isinstance(source, Source), f"{type(source).__name__} is not a Source.")
    _require(len(source) > 0, "The source has no samples to check.")
    fields = list(source.spec.values())
    _require(bool(fields) and all(isinstance(f, Field) for f in fields), "spec must hold Fields.")
    try:
        is_plain = json.loads(json.dumps(source.fingerprint())) == source.fingerprint()
    except TypeError:
        is_plain = False
    _require(is_plain, "The fingerprint must be plain JSON values, equal on every call.")
    for index in (0, len(source) - 1):
        _require(isinstance(source.describe(index), str), "describe must return text.")
    if (groups := source.groups()) is not None:
        _require(
            cover(groups, len(source)),
            "The edges of the groups must rise from 0 to the source's length.",
        )


def _check_variable_rows(name: str, field: Field, rows: Array) -> None:
    for row in rows:
        _require(
            isinstance(row, np.ndarray)
            and row.dtype == field.dtype
            and row.ndim == len(field.shape)
            and all(size in (None, n) for size, n in zip(field.shape, row.shape, strict=True)),
            f"Each entry of {name!r} must be an array like {field}; one is {row!r}.",
        )


class _StreamCounter(Context):
    """Counts the streams of the keys that random steps draw from."""

    streams = 0

    def stream_keys(self, keys: Array, stream: int) -> Array:
        self.streams = max(self.streams, stream + 1)
        return super().stream_keys(keys, stream)


def _check_parents(source: Source, whole: Request) -> None:
    context = _StreamCounter(Cache(0), Pool(0))
    _Reader(source, Request(whole.indices, whole.keys, context)).read(np.arange(len(whole)))
    _require(
        context.streams <= random_stages(source),
        "It reads from a source with random steps that is not among its parents, so a random step "
        "on top would repeat their draws. Set self.parents to a list of the sources that it reads.",
    )


def _check_loader(source: Source) -> None:
    options: dict[str, Any] = {"shuffle": True, "seed": 3, "rank": 0, "world_size": 1}
    size = max(1, len(source) // 3)
    with Loader(source, size, threads=0, **options) as inline:
        expected = list(inline)
    with Loader(source, size, threads=2, **options) as first:
        found = [next(iter(first))]
        state = json.loads(json.dumps(first.state_dict()))
    with Loader(source, size, threads=3, **options) as resumed:
        resumed.load_state_dict(state)
        found += list(resumed)
    _require(_same_batches(found, expected), "Threads or resuming change the loader's batches.")


def _same_batches(found: Sequence[Arrays], expected: Sequence[Arrays]) -> bool:
    return len(found) == len(expected) and all(
        _same(one[name], other[name])
        for one, other in zip(found, expected, strict=True)
        for name in other
    )


def _unpickled(source: Source) -> Source:
    try:
        copy: Source = pickle.loads(pickle.dumps(source))
    except Exception as error:
        raise AssertionError(f"The source cannot be pickled: {error}") from error
    return copy


def _context(cache_bytes: int) -> Context:
    return Context(Cache(cache_bytes), Pool(_CACHE_BYTES))


def _same(one: Any, other: Any) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    return bool(one.shape == other.shape and one.tobytes() == other.tobytes())


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
