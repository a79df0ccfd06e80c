"""Small data sets that several weather tests use."""

import numpy as np
import xarray as xr

import headrace as hr

LATITUDE = np.linspace(90, -90, 7)
LONGITUDE = np.arange(12) * 30.0


def dataset(hours=range(6), levels=(500, 850)):
    """`t` on levels and `sp`, whose values tell the hour, the level and the cell."""
    hours, cells = np.array(hours), np.arange(84, dtype=np.float32).reshape(7, 12) / 128
    sp = hours[:, None, None].astype(np.float32) + cells
    t = sp[:, None] + np.array(levels, np.float32)[:, None, None]
    times = np.datetime64("2020-01-01", "ns") + hours * np.timedelta64(1, "h")
    return xr.Dataset(
        {"t": (("time", "level", "lat", "lon"), t), "sp": (("time", "lat", "lon"), sp)},
        {"time": times, "level": list(levels), "lat": LATITUDE, "lon": LONGITUDE},
    )


def stacked(data):
    """(time, channel, row, column) of `dataset`, in its default order of channels."""
    return np.concatenate([data.t.values, data.sp.values[:, None]], axis=1)


def everything(source, **options):
    return hr.Loader(source, len(source), threads=0, **options).batch(0, 0)


def steps(path, **options):
    """Every stored step, as (time, channel, ...)."""
    return everything(hr.weather.open(path, target_steps=0, **options))["x"]
