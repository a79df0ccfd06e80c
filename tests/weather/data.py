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


def write_anemoi(path, values, names, *, hours=6, **attrs):
    """A store of (date, variable, member, cell) `values` on the cells of `dataset`."""
    import zarr

    root = zarr.open_group(path, mode="w", zarr_format=2)
    wide, latitude = values.astype(np.float64), np.repeat(LATITUDE, len(LONGITUDE))
    arrays = {
        "data": values,
        "dates": np.datetime64("2020-01-01", "s") + np.arange(len(values)) * hours * 3600,
        "latitudes": latitude,
        "longitudes": np.tile(LONGITUDE, len(LATITUDE)),
        "mean": wide.mean((0, 2, 3)),
        "stdev": wide.std((0, 2, 3)),
        f"statistics_tendencies_{2 * hours}h_stdev": (wide[2:] - wide[:-2]).std((0, 2, 3)),
    }
    for name, array in arrays.items():
        root.create_array(name, data=array)
    root.attrs.update(variables=list(names), **attrs)
    return path
