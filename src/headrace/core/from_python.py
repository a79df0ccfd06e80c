"""Sources over what users already have: arrays, and data sets written for other loaders."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import check_switches
from headrace.base.errors import DataError, warn
from headrace.base.fingerprint import digest_arrays, spread
from headrace.base.locks import user_code
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, Spec
from headrace.core.python_samples import first_readable, infer_spec, store_sample
from headrace.core.recipe import Table
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Sample, Source

# An array can be a memory map of terabytes; beyond this only evenly spaced rows are digested.
_DIGESTED_BYTES = 1 << 26


class LazyArray(abc.ABC):
    """An array whose rows stay in their file until they are wanted.

    Attributes:
        shape: (rows, *the shape of a row).
        dtype: In native byte order.
    """

    shape: tuple[int, ...]
    dtype: DType

    @abc.abstractmethod
    def read_rows(self, indices: Array, out: Array, context: Context) -> None:
        """Fill the C-contiguous (n, *shape[1:]) `out` with the rows of int64 (n,) `indices`."""

    @abc.abstractmethod
    def fetches(self, indices: Array, context: Context) -> Iterable[Fetch]:
        """What `read_rows` will fetch from storage."""

    @abc.abstractmethod
    def inputs(self) -> Iterable[object]:
        """What the values depend on, as `Table.inputs` gives it."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        """A new array of the rows that an integer, a slice or a list of integers chooses."""
        every = range(len(self))
        if isinstance(rows, slice) or np.ndim(rows):
            indices = every[rows] if isinstance(rows, slice) else [every[row] for row in rows]
            out = np.empty((len(indices), *self.shape[1:]), self.dtype)
            self.read_rows(np.array(indices, np.int64), out, shared_context())
            return out
        row: Array = self[[rows]][0]
        return row


class ArraySource(Source):
    """What `from_arrays` returns."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        if not isinstance(arrays, Mapping) or not arrays:
            raise ValueError('from_arrays takes a dict of one or more arrays: {"x": array}.')
        self._arrays: dict[str, Array | LazyArray] = {}
        self.spec = spec = {}
        for name, values in arrays.items():
            self._arrays[name], spec[name] = _column(name, values)
        lengths = {name: len(array) for name, array in self._arrays.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The arrays must have equal lengths; got {lengths}.")
        self._length = max(lengths.values())
        self._reads_files = any(isinstance(each, LazyArray) for each in self._arrays.values())

    def __len__(self) -> int:
        return self._length

    def read(self, request: Request, out: Arrays) -> None:
        for name, rows in out.items():
            array = self._arrays[name]
            if not isinstance(array, np.ndarray):
                array.read_rows(request.indices, rows, request.context)
            elif array.flags.c_contiguous and array.dtype.isnative and array.flags.aligned:
                # The default mode would check the indices and go through a temporary copy.
                array.take(request.indices, 0, rows, "clip")
            else:
                rows[...] = array[request.indices]  # `take` would first copy the whole array.

    def fingerprint(self) -> Fingerprint:
        return {"arrays": {name: self._digest(name) for name in self._arrays}}

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        for name, array in self._arrays.items():
            if name in names and isinstance(array, LazyArray):
                yield from array.fetches(request.indices, request.context)

    def _recipe(self) -> Table:
        return Table(self, self._inputs)

    def _inputs(self) -> Iterator[object]:
        for array in self._arrays.values():
            yield from array.inputs() if isinstance(array, LazyArray) else [array]

    def _digest(self, name: str) -> str:
        array, field = self._arrays[name], self.spec[name]
        if field.variable_axis is not None:
            return digest_arrays(array[spread(len(array), 4096)])
        if len(array) * field.nbytes <= _DIGESTED_BYTES:
            return digest_arrays([array[:]])
        most = min(4096, max(2, _DIGESTED_BYTES // field.nbytes))
        return digest_arrays([array[spread(len(array), most)]])


class DatasetSource(Source):
    """What `from_dataset` returns."""

    # Even a data set that is a source gets none of the samples' keys.
    parents = ()

    def __init__(self, dataset: Any, spec: Spec | None, thread_safe: bool) -> None:
        check_switches(thread_safe=thread_safe)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise ValueError(
                f"from_dataset needs len() and indexing, which {type(dataset).__name__} lacks."
            )
        self.dataset = dataset
        self._length = len(dataset)
        self._names = list(spec or ())
        self._thread_safe = bool(thread_safe)
        with user_code:
            self.spec = dict(spec or infer_spec(first_readable(self._get, self._length), {}))

    def __len__(self) -> int:
        return self._length

    def read(self, request: Request, out: Arrays) -> None:
        with contextlib.nullcontext() if self._thread_safe else user_code:
            for row, index in enumerate(request.indices.tolist()):
                store_sample(self._get(index), self.spec, out, row)

    def fingerprint(self) -> Fingerprint:
        # Not its values: a data set that augments gives other ones on each call.
        return {"dataset": type(self.dataset).__qualname__}

    def _get(self, index: int) -> Sample:
        try:
            item = self.dataset[index]
        except (OSError, EOFError) as error:
            raise DataError(str(error), getattr(error, "filename", None)) from error
        if isinstance(item, Mapping):
            return dict(item)
        values = item if isinstance(item, tuple) else (item,)
        default = ["x", "y", *(f"item{position}" for position in range(2, len(values)))]
        names = self._names or getattr(item, "_fields", default)
        return dict(zip(names, values, strict=False))


def from_arrays(arrays: Mapping[str, npt.ArrayLike | LazyArray]) -> Source:
    """A source whose sample i is row i of each array. Nothing is copied, so memory maps work.

    A list of arrays that differ in length along one axis becomes a field with a variable axis. An
    array from `open_array` stays in its file. Any other, such as an h5py data set, is loaded whole.

    Args:
        arrays: The fields by name. Each has one row for each sample, of numbers, dates or text.

    Examples:
        >>> source = hr.from_arrays({"tokens": [[5, 6, 7], [8]], "name": ["long", "short"]})
        >>> batch = next(iter(hr.Loader(source, 2)))
        >>> batch["tokens"]
        array([[5, 6, 7],
               [8, 0, 0]])
        >>> batch["tokens_length"]
        array([3, 1])
    """
    return ArraySource(arrays)


def from_dataset(dataset: Any, *, spec: Spec | None = None, thread_safe: bool = False) -> Source:
    """A source over anything with `len` and indexing, such as a PyTorch `Dataset`.

    An item is a dict, a tuple (its fields are named `x`, `y`, `item2`, ..., or as in `spec`) or
    one array (`x`). The fields are learnt from the first item unless `spec` gives them. The data
    set is indexed on the loader's threads, one at a time unless `thread_safe` is True.
    An `OSError` or `EOFError` from it counts as bad data.

    Args:
        dataset: Any randomness of its own is outside the loader's control, and is not reproduced.
        spec: A `Field` for each name. It is needed if items differ in shape, or if text can be
            longer than both 256 characters and twice the first item's.
        thread_safe: Let several threads index it at once. That helps if it mostly waits for
            storage or releases the GIL.

    Examples:
        >>> pairs = [(np.zeros(3, np.float32), 1), (np.ones(3, np.float32), 0)]
        >>> hr.from_dataset(pairs)[1]
        {'x': array([1., 1., 1.], dtype=float32), 'y': np.int64(0)}

        Items of different lengths need a variable axis.

        >>> spec = {"wave": hr.Field((None,), "float32")}
        >>> waves = hr.from_dataset([np.ones(2), np.ones(5)], spec=spec)
        >>> next(iter(hr.Loader(waves, 2)))["wave"].shape
        (2, 5)
    """
    return DatasetSource(dataset, spec, thread_safe)


def _column(name: str, values: Any) -> tuple[Array | LazyArray, Field]:
    """One argument of `from_arrays` as an array with a row for each sample, and its field."""
    if isinstance(values, LazyArray):
        return values, Field(values.shape[1:], values.dtype)
    if isinstance(values, np.ma.MaskedArray) and np.any(values.mask):
        warn(f"The mask of {name!r} is dropped. Choose what its cells hold with .filled(value).")
    if not isinstance(values, list | tuple) and (values := np.asarray(values)).dtype.hasobject:
        values = values.tolist()  # Such as pandas' text, or arrays of different lengths.
    if isinstance(values, list | tuple) and len({np.shape(row) for row in values}) > 1:
        return _ragged_column(name, [np.asarray(row) for row in values])
    array = np.asarray(values)
    if array.ndim == 0:
        raise ValueError(f"{name!r} needs a row for each sample, but is a single value.")
    if array.dtype.hasobject:
        raise ValueError(f"{name!r} holds Python objects. Convert them to numbers or text.")
    return array, Field(array.shape[1:], array.dtype)


def _ragged_column(name: str, rows: list[Array]) -> tuple[Array, Field]:
    sizes = [set(axis) for axis in zip(*(row.shape for row in rows), strict=False)]
    if len({row.ndim for row in rows}) > 1 or sum(len(axis) > 1 for axis in sizes) > 1:
        raise ValueError(f"The arrays of {name!r} may differ in length along one axis only.")
    # An empty list is float64 to NumPy, which says nothing about the others.
    dtype = np.result_type(*({row.dtype for row in rows if row.size} or {rows[0].dtype}))
    field = Field([min(axis) if len(axis) == 1 else None for axis in sizes], dtype)
    column = np.empty(len(rows), object)
    for position, row in enumerate(rows):
        column[position] = row.astype(field.dtype, copy=False)
    return column, field
