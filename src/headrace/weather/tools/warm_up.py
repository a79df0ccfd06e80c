"""Small files of each format, whose reading compiles the kernels for `headrace compile`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from headrace.core.source import Source
from headrace.weather import generate
from headrace.weather.opening import open as open_weather

_SHAPE = (4, 2, 8, 16)


def _fourcastnet(folder: Path) -> Iterator[Source]:
    generate.write_fourcastnet(folder, {2016: 4}, shape=(9, 16))
    for stats in (None, folder / "stats"):
        yield open_weather(folder / "train", stats=stats)


def _hdf5(folder: Path) -> Iterator[Source]:
    import h5py

    storages = [
        {},
        {"compression": "gzip", "shuffle": True, "fletcher32": True, "chunks": (1, 1, 4, 16)},
    ]
    types = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4"]
    for number, (dtype, storage) in enumerate(itertools.product(types, storages)):
        with h5py.File(path := folder / f"{number}.h5", "w") as file:
            file.create_dataset("fields", data=np.ones(_SHAPE, dtype), **storage)
        yield open_weather(path)


def _netcdf(folder: Path) -> Iterator[Source]:
    for service in ("old", "new"):
        generate.write_era5(path := folder / f"{service}.nc", range(4), service=service)
        yield open_weather(path)


FORMATS = {"FourCastNet": _fourcastnet, "HDF5": _hdf5, "NetCDF": _netcdf}
