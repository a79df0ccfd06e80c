"""`open_array`: a user's own array in a file, whose rows `from_arrays` reads in place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from headrace.base.checks import check_switches
from headrace.base.errors import MismatchError, listing, no_such
from headrace.base.types import Array, PathLike
from headrace.core.fetch import Fetch
from headrace.core.from_python import LazyArray
from headrace.core.request import Context
from headrace.formats.arrays.base import Container
from headrace.formats.arrays.containers import open_container
from headrace.formats.arrays.zarr import is_zarr
from headrace.grids.reading import Rows
from headrace.io import paths


class FileArray(LazyArray):
    """What `open_array` returns."""

    def __init__(self, container: Container, name: str) -> None:
        array = container.arrays[name]
        if not array.shape or array.dtype.hasobject:
            raise array.error("has no rows of numbers or fixed-width text. Name another array.")
        self.shape = array.shape
        self.dtype = array.dtype.newbyteorder("=")
        self._files = container.files
        self._rows = Rows(array, [0])

    def read_rows(self, indices: Array, out: Array, context: Context) -> None:
        self._rows.fill([indices], out, context)

    def fetches(self, indices: Array, context: Context) -> Iterable[Fetch]:
        return self._rows.fetches([indices], context)

    def inputs(self) -> Iterator[object]:
        array = self._rows.array
        yield array.name.encode()
        yield from self._files
        yield from array.behind
        if not paths.is_file(array.path):  # A Zarr array keeps each chunk in a file.
            yield from map(paths.listed_file, paths.walk(array.path))

    def __repr__(self) -> str:
        array = self._rows.array
        return f"<{array.name!r} of {array.path}: {np.dtype(self.dtype)}{self.shape}>"


def open_array(path: PathLike, name: str | None = None, *, mmap: bool = True) -> LazyArray:
    """Open an array in an HDF5, NetCDF, Zarr or `.npy` file, without reading its values.

    Give the result to [`from_arrays`][headrace.from_arrays], which reads its rows in place as
    they are needed. The rows lie along the first axis. Values come as they are stored, in native
    byte order: NetCDF's `scale_factor`, `add_offset` and `_FillValue` are not applied.

    Args:
        path: A local path or a URL.
        name: The array's path inside the file, such as `"train/images"`. It can be left out if
            there is only one array, not counting coordinates.
        mmap: Map uncompressed values into memory. False copies them, which is slower but survives
            a file that another program cuts short in mid-read.

    Returns:
        An array with a `shape`, a `dtype` and a length. Indexing it reads those rows.

    Examples:
        >>> import h5py
        >>> with h5py.File("data.h5", "w") as file:
        ...     file["train/x"] = np.arange(12, dtype="float32").reshape(4, 3)
        >>> x = hr.open_array("data.h5", "train/x")
        >>> x.shape
        (4, 3)
        >>> hr.from_arrays({"x": x})[2]["x"]
        array([6., 7., 8.], dtype=float32)
    """
    check_switches(mmap=mmap)
    path = paths.resolve(path)
    name = None if name is None else str(name).strip("/")
    # Only the top level of a Zarr store is listed, but an array in a group opens by itself.
    if name and "/" in name and not paths.is_file(path) and is_zarr(paths.join(path, name)):
        path, name = paths.join(path, name), None
    container = open_container(path, mapped=bool(mmap))
    arrays = container.arrays
    if name is None:
        names = [n for n, array in arrays.items() if array.dims != (n.rpartition("/")[2],)]
        if len(names := names or list(arrays)) != 1:
            raise MismatchError(f"Give the name of an array; there are {listing(arrays)}.", path)
        name = names[0]
    elif name not in arrays:
        raise MismatchError(no_such("array", name, arrays), path)
    return FileArray(container, name)
