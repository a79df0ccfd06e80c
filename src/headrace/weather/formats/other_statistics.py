"""Statistics as other programs keep them: in an anemoi store, or in two xarray data sets."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.types import Array
from headrace.formats.arrays.zarr import is_zarr, open_zarr
from headrace.formats.statistics import Statistics, given_statistics
from headrace.io import paths
from headrace.weather.formats import single_array
from headrace.weather.formats.coordinates import coordinate_values
from headrace.weather.formats.from_xarray import is_xarray
from headrace.weather.formats.times import parse_duration

_TENDENCY = re.compile(r"statistics_tendencies_([1-9]\d*)(d|h|m|s)_stdev")


def read_statistics(stats: Any, stride: int, step_seconds: int | None) -> Statistics:
    """What the option `stats` stands for.

    A store may have the changes over several times. Those over `stride` steps are taken.
    """
    if isinstance(stats, Statistics):
        return stats
    if isinstance(stats, tuple | list) or is_xarray(stats):
        return _from_xarray(stats)
    path = paths.resolve(stats)
    if not paths.is_file(path) and is_zarr(path):
        return _from_anemoi(path, stride, step_seconds)
    return given_statistics(stats)


def _from_anemoi(path: str, stride: int, step_seconds: int | None) -> Statistics:
    store = open_zarr(path)
    names = single_array.anemoi_names(store.attrs.get("", {}))
    if not isinstance(names, list) or not {"mean", "stdev"} <= store.arrays.keys():
        raise DataError(
            "An anemoi store has its statistics in the arrays 'mean' and 'stdev', for the "
            f"attribute 'variables'. This one holds: {listing(store.arrays)}.",
            path,
        )

    def figures(name: str) -> Array:
        array = store.arrays[name]
        if array.shape != (len(names),) or array.dtype.kind not in "iuf":
            raise array.error(f"is {array.dtype} {array.shape}, for {len(names)} variables.")
        return coordinate_values(array).astype(np.float64)

    changes: dict[str, Any] = {}
    for match in filter(None, map(_TENDENCY.fullmatch, store.arrays)):
        seconds = parse_duration("A tendency", match[1] + match[2].replace("m", "min"))
        if step_seconds and seconds % step_seconds == 0 and changes.get("stride") != stride:
            changes = {"stride": seconds // step_seconds, "stride_diff_std": figures(match[0])}
    return Statistics(figures("mean"), figures("stdev"), tuple(map(str, names)), **changes)


def _from_xarray(pair: Any) -> Statistics:
    if is_xarray(pair) or len(pair) != 2 or not all(map(is_xarray, pair)):
        raise ValueError(
            "stats takes statistics, their folder, an anemoi store, or two xarray data sets: "
            "(means, standard deviations)."
        )
    means, stds = map(_by_name, pair)
    names = tuple(name for name in means if name in stds)
    mean, std = (np.array([found[name] for name in names]) for found in (means, stds))
    return Statistics(mean, std, names)


def _by_name(dataset: Any) -> dict[str, float]:
    """The variables that have one figure, or one for each level or named channel."""
    variables = dataset.data_vars if hasattr(dataset, "data_vars") else {dataset.name: dataset}
    found = {}
    for name, values in variables.items():
        values = values.squeeze([dim for dim in values.dims if values.sizes[dim] == 1])
        axes = list(values.dims) or [
            axis for axis in values.coords if re.search("lev|pres|isobaric", str(axis).lower())
        ]
        if values.dtype.kind not in "iuf" or values.ndim > 1 or not set(axes) <= set(values.coords):
            continue
        if not values.ndim:
            found[str(name)] = float(values)
        for axis in axes[:1]:
            unit = 0.01 if str(values[axis].attrs.get("units")).lower() == "pa" else 1
            labels = np.ravel(values[axis]).tolist()
            for label, figure in zip(labels, np.ravel(values).tolist(), strict=True):
                is_level = isinstance(label, int | float)
                found[f"{name}@{label * unit:.7g}" if is_level else str(label)] = figure
    return found
