"""Made-up weather in the real on-disk layouts, for the demo, the tests and the benchmarks."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array
from headrace.core.source import Source
from headrace.formats.statistics import Statistics
from headrace.weather.formats.single_array import FOURCASTNET_CHANNELS
from headrace.weather.index.channels import COSMO_VARIABLES
from headrace.weather.opening import open as open_weather

# A plausible mean and standard deviation, in SI units, for each of FourCastNet's channels.
_CLIMATE = np.array(
    [
        *((0, 5.5), (0, 4.7), (278, 21), (96_700, 9600), (100_950, 1330), (274, 15.6), (0, 6.1)),
        *((0, 5.3), (740, 1070), (1.4, 8.2), (0, 6.3), (13_750, 1470), (6.6, 12), (0, 9.2)),
        *((54_100, 3350), (253, 13), (199_300, 5900), (50, 34), (69, 26), (18, 16), (287, 11)),
    ]
)
_WAVES = 12
_HOURS_1900_TO_2020 = 1_051_896
_SECONDS_1970_TO_2020 = 1_577_836_800
_COSMO_ON_LEVELS = ("FI", "T", "U", "V", "RELHUM")
_COSMO_MISSING = -1e20


def climate(channels: int) -> Statistics:
    """Roughly the statistics of `frame`'s channels."""
    rows = np.arange(channels) % len(_CLIMATE)
    return Statistics(_CLIMATE[rows, 0], _CLIMATE[rows, 1])


def frame(step: int, channels: int, shape: tuple[int, int], seed: int = 0) -> Array:
    """float32 (channels, rows, columns): waves that drift east, over a pole-to-pole gradient."""
    rng = np.random.default_rng(seed)
    north = np.linspace(np.pi / 2, -np.pi / 2, shape[0])[:, None]
    east = np.linspace(0, 2 * np.pi, shape[1], endpoint=False)
    statistics = climate(channels)
    out = np.empty((channels, *shape), np.float32)
    for channel, (mean, std) in enumerate(zip(statistics.mean, statistics.std, strict=True)):
        across, up = rng.integers(1, 9, (2, _WAVES))
        phases = rng.uniform(0, 2 * np.pi, (2, _WAVES))
        by_row = np.cos(north) * np.sin(2 * up * north + phases[0]) / np.sqrt(across)
        by_column = np.sin(across[:, None] * (east - 0.06 * step) + phases[1][:, None])
        # The gradient is one more wave, the same in every column.
        by_row = np.hstack([std * by_row, mean + std * np.cos(2 * north)])
        by_column = np.vstack([by_column, np.ones(shape[1])])
        np.matmul(by_row.astype(np.float32), by_column.astype(np.float32), out=out[channel])
    return out


def write_fourcastnet(
    folder: Path,
    years: Mapping[int, int],
    channels: int = len(FOURCASTNET_CHANNELS),
    shape: tuple[int, int] = (721, 1440),
    seed: int = 0,
) -> None:
    """Write `train/YYYY.h5` with the given number of steps for each year, and `stats/`."""
    (folder / "train").mkdir(parents=True, exist_ok=True)
    written = 0
    for year, steps in years.items():
        with h5py.File(folder / "train" / f"{year}.h5", "w") as file:
            fields = file.create_dataset("fields", (steps, channels, *shape), np.float32)
            for step in range(steps):
                fields[step] = frame(written + step, channels, shape, seed)
        written += steps
    climate(channels).save(folder / "stats")


def write_era5(
    path: Path,
    hours: Sequence[int],
    *,
    service: str = "new",
    names: Sequence[str] = ("u", "t"),
    levels: Sequence[int] = (1000, 850, 500),
    shape: tuple[int, int] = (7, 12),
) -> None:
    """Write a pressure-level download: "old" is packed NetCDF-3, and "new" deflated NetCDF-4.

    Args:
        hours: The steps' times, in hours from 2020-01-01. Each holds `frame` of that number.
    """
    is_old = service == "old"
    time, level = ("time", "level") if is_old else ("valid_time", "pressure_level")
    coordinates = {
        time: (np.array(hours) + _HOURS_1900_TO_2020, "i4", "hours since 1900-01-01 00:00:00.0")
        if is_old
        else (np.array(hours) * 3600 + _SECONDS_1970_TO_2020, "i8", "seconds since 1970-01-01"),
        level: (levels, "i4", "millibars") if is_old else (levels, "f8", "hPa"),
        "latitude": (np.linspace(90, -90, shape[0]), "f4" if is_old else "f8", "degrees_north"),
        "longitude": (
            np.arange(shape[1]) * 360 / shape[1],
            "f4" if is_old else "f8",
            "degrees_east",
        ),
    }
    values = np.stack([frame(hour, len(names) * len(levels), shape) for hour in hours])
    with _netcdf(path, "NETCDF3_64BIT_OFFSET" if is_old else "NETCDF4", coordinates) as file:
        file[time].calendar = "gregorian" if is_old else "proleptic_gregorian"
        for name, field in zip(names, np.split(values, len(names), axis=1), strict=True):
            if is_old:
                variable = file.createVariable(name, "i2", list(coordinates), fill_value=-32767)
                low, high = float(field.min()), float(field.max())
                variable.scale_factor, variable.add_offset = (high - low) / 65532, (high + low) / 2
            else:
                storage = {"zlib": True, "complevel": 1, "chunksizes": (1, 1, *shape)}
                variable = file.createVariable(
                    name, "f4", list(coordinates), fill_value=np.nan, **storage
                )
            for step, planes in enumerate(field):
                variable[step] = planes


def write_cosmo(folder: Path, hours: Sequence[int], shape: tuple[int, int] = (390, 582)) -> None:
    """Write one file for each hour from 2015-03-01, with cells missing in the last two levels."""
    ground = frame(0, 1, shape, seed=1)[0]
    for hour in hours:
        date = datetime.datetime(2015, 3, 1) + datetime.timedelta(hours=hour)
        path = folder / f"{date:%Y}" / f"{date:%Y%m%d}" / f"lffd{date:%Y%m%d%H}.nc"
        coordinates = {
            "time": ([hour * 3600], "f8", "seconds since 2015-03-01 00:00:00"),
            "z_1": ([5000, 20000, 30000, 50000, 70000, 85000, 100000], "f4", "Pa"),
            "rlat": (-4 + 0.02 * np.arange(shape[0]), "f4", "degrees"),
            "rlon": (-6 + 0.02 * np.arange(shape[1]), "f4", "degrees"),
        }
        planes = iter(frame(hour, 42, shape) + 100)  # Keeps the winds' means away from zero.
        with _netcdf(path, "NETCDF3_64BIT_OFFSET", coordinates) as file:
            pole = file.createVariable("rotated_pole", "S1")
            pole.grid_north_pole_latitude, pole.grid_north_pole_longitude = 43.0, -170.0
            for name in sorted(COSMO_VARIABLES):
                has_levels = name in _COSMO_ON_LEVELS
                dims = [dim for dim in coordinates if has_levels or dim != "z_1"]
                variable = file.createVariable(name, "f4", dims, fill_value=_COSMO_MISSING)
                variable.grid_mapping = "rotated_pole"
                field = np.stack([next(planes) for _ in range(7 if has_levels else 1)])
                for level, share in ((5, 0.9), (6, 0.6)) if has_levels else ():
                    field[level, ground > np.quantile(ground, share)] = _COSMO_MISSING
                variable[0] = field if has_levels else field[0]


@contextlib.contextmanager
def _netcdf(
    path: Path, kind: str, coordinates: Mapping[str, tuple[Any, str, str]]
) -> Iterator[Any]:
    """A new file with these (values, type, units) as its dimensions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with import_extra("netCDF4", "test").Dataset(path, "w", format=kind) as file:
        file.set_fill_off()
        for name, (values, dtype, units) in coordinates.items():
            file.createDimension(name, len(values))
            file.createVariable(name, dtype, name)[:] = values
            file[name].units = units
        yield file


def demo(folder: Path) -> Source:
    """Two short years at two degrees in FourCastNet's layout, opened for training."""
    _sample(folder)
    return open_weather(folder / "train", stats=folder / "stats")


def _sample(folder: Path) -> None:
    """Two short years of 20 variables at two degrees, in FourCastNet's layout."""
    write_fourcastnet(folder, {2016: 40, 2017: 40}, shape=(91, 180))


def _era5_sample(folder: Path) -> None:
    """Twenty days of `t`, `z` and `t2m` at five degrees, and a land-sea mask, in NetCDF-4."""
    states = np.stack([frame(step, len(_CLIMATE), (37, 72)) for step in range(80)])

    def stored(*names: str) -> Array:
        return states[:, list(map(FOURCASTNET_CHANNELS.index, names))]

    levels = {"t": (stored("t500", "t850"), "K"), "z": (stored("z500", "z850"), "m**2 s**-2")}
    _write_download(folder / "pressure_levels.nc", levels)
    _write_download(folder / "single_levels.nc", {"t2m": (stored("t2m")[:, 0], "K")})
    land = (frame(0, 1, (37, 72), seed=1) > 2).astype(np.float32)
    _write_download(folder / "invariants.nc", {"lsm": (land, "(0 - 1)")})


def _downscaling_sample(folder: Path) -> None:
    """Five days of `t2m` on a coarse grid and on one three times as fine, in NetCDF-4."""
    fine = np.stack([frame(step, 3, (72, 144))[2] for step in range(20)])
    coarse = fine.reshape(20, 24, 3, 48, 3).mean((2, 4))
    for name, values in (("coarse", coarse), ("fine", fine)):
        _write_download(folder / f"{name}.nc", {"t2m": (values, "K")}, has_poles=False)


def _write_download(
    path: Path, fields: Mapping[str, tuple[Array, str]], has_poles: bool = True
) -> None:
    """Write six-hourly global fields and their units with h5py, which needs no extra.

    Fields with four axes are at 500 and 850 hPa. Without poles, the coordinates are cell centres.
    """
    steps, *levels, rows, columns = next(iter(fields.values()))[0].shape
    north = 90 if has_poles else 90 - 90 / rows
    east = (np.arange(columns) + (0 if has_poles else 0.5)) * 360 / columns
    seconds = _SECONDS_1970_TO_2020 + 6 * 3600 * np.arange(steps)
    coordinates = {
        "valid_time": (seconds, "seconds since 1970-01-01"),
        **({"pressure_level": (np.array([500.0, 850.0]), "hPa")} if levels else {}),
        "latitude": (np.linspace(north, -north, rows), "degrees_north"),
        "longitude": (east, "degrees_east"),
    }
    with h5py.File(path, "w", track_order=True) as file:
        for name, (values, units) in {**coordinates, **fields}.items():
            file.create_dataset(name, data=values).attrs["units"] = np.bytes_(units)
        for axis, dim in enumerate(coordinates):
            file[dim].make_scale(dim)
            for name in fields:
                file[name].dims[axis].attach_scale(file[dim])


# What `headrace.sample_data` writes, by name.
SAMPLES = {
    "weather": _sample,
    "weather/era5": _era5_sample,
    "weather/downscaling": _downscaling_sample,
}
