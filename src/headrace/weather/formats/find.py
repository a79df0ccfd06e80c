"""From a path to variables, whatever the format. Files are recognised by content."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.datasets.splits import split_named
from headrace.formats.arrays import netcdf3
from headrace.formats.arrays.base import Container
from headrace.formats.arrays.hdf5 import is_hdf5, open_hdf5
from headrace.formats.arrays.zarr import is_zarr, open_zarr
from headrace.grids.packing import RANGE_ATTRIBUTES
from headrace.io import paths
from headrace.io.files import File
from headrace.weather.formats import single_array
from headrace.weather.formats.cf import cf_variables
from headrace.weather.formats.from_xarray import is_xarray, xarray_container, xarray_name
from headrace.weather.formats.grib import grib_variables, is_grib
from headrace.weather.formats.grib_names import GribNames
from headrace.weather.formats.variable import WeatherVariable

SUFFIXES = (
    *(".h5", ".hdf5", ".hdf", ".nc", ".nc3", ".nc4", ".cdf", ".netcdf"),
    *(".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"),
)
# In a folder, files with any other ending are told by their first bytes.
_NEVER_DATA = (
    *(".idx", ".index", ".json", ".npy", ".npz", ".txt", ".md", ".log", ".mat", ".tar"),
    *(".bak", ".old", ".orig", ".tmp", ".part", ".partial", ".crdownload", "~"),
)
_FOURCASTNET_TEST_FOLDER = "out_of_sample"


@dataclasses.dataclass(frozen=True)
class ParseOptions:
    """The options that decide how any file is understood.

    Attributes:
        series: The names of arrays that count as variables even if they lie on no grid.
    """

    select: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    channel_names: Sequence[str] | None = None
    mapped: bool = True
    time_axis: str | None = None
    valid_range: bool = True
    grib_names: GribNames | None = None
    series: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Input:
    """A file, a Zarr store (`path` alone) or an xarray data set."""

    path: str
    file: File | None = None
    dataset: Any = None

    def variables(self, reading: ParseOptions) -> list[WeatherVariable]:
        """Parse its header."""
        if self.dataset is not None:
            return _interpret(xarray_container(self.dataset), reading)
        if self.file is None:
            return _interpret(open_zarr(self.path), reading)
        head = self.file.head(4)
        if head in netcdf3.MAGICS:
            return _interpret(netcdf3.open_netcdf3(self.file, mapped=reading.mapped), reading)
        if head != b"GRIB" and is_hdf5(self.file):
            return _interpret(open_hdf5(self.file, mapped=reading.mapped), reading)
        if is_grib(self.file):
            return grib_variables(self.file, reading.select, reading.grib_names)
        if head.startswith((b"PK", b"\x1f\x8b")):
            raise DataError(
                "This is a zip or gzip archive, whatever its name. Unpack it.", self.path
            )
        found = f"It starts with {self.file.head(16)!r}" if head else "It is empty"
        raise DataError(
            f"This is not NetCDF, HDF5 or GRIB. {found}. Download it again, or leave it out.",
            self.path,
        )


def find_inputs(given: Any) -> list[Input]:
    """What a path, a folder, a glob, a data set or a list of those stands for."""
    items = given if isinstance(given, list | tuple) else [given]
    if not items:
        raise ValueError("The list of paths is empty.")
    inputs = []
    for item in items:
        if is_xarray(item):
            inputs.append(Input(xarray_name(item), dataset=item))
            continue
        found = paths.find_files(item, SUFFIXES, is_item=_is_data)
        inputs += paths.open_each(_input_at, found)
    return inputs


def _is_data(path: str) -> bool:
    """Whether a path is a Zarr store, or a file that only its content shows to be data."""
    if path.lower().endswith(_NEVER_DATA):
        return False
    if is_zarr(path):
        return True
    if not paths.is_file(path):
        return False
    file = File(path)
    return file.head(4) in (*netcdf3.MAGICS, b"\x89HDF") or is_grib(file)


def _input_at(path: str) -> Input:
    is_store = not paths.is_file(path) and is_zarr(path)
    return Input(path) if is_store else Input(path, File(path))


def refuse_mixed_splits(given: Any) -> None:
    """Reading `train/` and `test/` as one would put the test years into training."""
    if not isinstance(given, str | os.PathLike):
        return
    folder = paths.resolve(given)
    if paths.is_folder(folder):
        names = [entry.name for entry in paths.list_folder(folder) if entry.is_folder]
        splits = [name for name in names if split_named(name) or name == _FOURCASTNET_TEST_FOLDER]
        if len(splits) > 1 and "train" in map(split_named, splits):
            raise DataError(
                f"The folder holds the splits {listing(splits)}. Open one of them.",
                folder,
            )


def _interpret(container: Container, reading: ParseOptions) -> list[WeatherVariable]:
    ignored = () if reading.valid_range else RANGE_ATTRIBUTES
    for array in container.arrays.values():
        array.attrs = {k: _text_joined(v) for k, v in array.attrs.items() if k not in ignored}
    try:
        if single_array.is_anemoi(container):
            return [single_array.anemoi_variable(container, reading.select)]
        positional = [
            array for array in container.arrays.values() if single_array.is_positional(array)
        ]
        named = cf_variables(container, reading.select, reading.time_axis, reading.series)
        found = [variable for variable in named if variable.array not in positional] + [
            single_array.positional_variable(container, array, reading.channel_names)
            for array in positional
        ]
        return found + single_array.unnamed_series(container, found, reading.series)
    except (ValueError, TypeError, IndexError) as error:
        path = next(iter(container.arrays.values())).path
        raise DataError(f"Its coordinates or attributes make no sense: {error}.", path) from error


def _text_joined(value: Any) -> Any:
    """An attribute of NetCDF-4's type `string` is an array of strings, mostly of one."""
    is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    return " ".join(value.ravel().tolist()) if is_text else value
