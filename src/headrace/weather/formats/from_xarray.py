"""An `xarray.Dataset` in place of a file. Lazy variables stay lazy."""

from __future__ import annotations

import dataclasses
import sys
import uuid
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray, Container, MemoryArray, StoredArray
from headrace.formats.arrays.netcdf3 import DEFAULT_FILLS
from headrace.grids.packing import RANGE_ATTRIBUTES, packing_of, valid_range_of
from headrace.io.remote.addresses import is_remote, to_url
from headrace.weather.formats.times import from_dates

_TIME_AXES = ("time", "valid_time")


def is_xarray(value: object) -> bool:
    """Whether `value` is a Dataset or a DataArray. If xarray is not loaded, it is neither."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.Dataset | xarray.DataArray)


def xarray_name(dataset: Any) -> str:
    """What to call a data set in messages."""
    name = str(dataset.encoding.get("source", "the xarray data set"))
    return str(to_url(name)) if is_remote(name) else name


def xarray_container(dataset: Any) -> Container:
    """Its variables and coordinates, decoded or not."""
    path = xarray_name(dataset)
    if not hasattr(dataset, "data_vars"):
        dataset = dataset.to_dataset(name=dataset.name or "data")
    scalars = " ".join(str(name) for name, value in dataset.coords.items() if not value.dims)
    arrays: dict[str, StoredArray] = {}
    for key, variable in dataset.variables.items():
        name, dims = str(key), tuple(map(str, variable.dims))
        attrs = dict(variable.attrs)
        if "grid_mapping" in variable.encoding:
            attrs["grid_mapping"] = variable.encoding["grid_mapping"]
        if key in dataset.coords:
            arrays[name] = _coordinate(variable, path, name, dims, attrs)
            continue
        # xarray shows a scalar coordinate on every variable, but the file knew whose it was.
        attrs.setdefault("coordinates", variable.encoding.get("coordinates") or scalars)
        _decode_range(variable, attrs)
        if getattr(variable, "_in_memory", False):
            arrays[name] = MemoryArray.of(variable.values, path, name, dims=dims, attrs=attrs)
        else:
            arrays[name] = _Lazy(
                path=path,
                name=name,
                shape=variable.shape,
                dtype=np.dtype(variable.dtype),
                dims=dims,
                attrs=attrs,
                chunks=_blocks(variable, dataset),
                identity=uuid.uuid4(),
                variable=variable,
            )
        # xarray leaves NetCDF's default fill in the values.
        encoding = variable.encoding
        if variable.dtype.kind == "f" and "source" in encoding and "_FillValue" not in encoding:
            arrays[name].default_fill = DEFAULT_FILLS.get(variable.dtype.str[1:])
    return Container(arrays, {"": {"coordinates": " ".join(map(str, dataset.coords))}}, [])


@dataclasses.dataclass(eq=False, kw_only=True)
class _Lazy(ChunkedArray):
    variable: Any

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        try:
            with context.stage("xarray"):
                return np.asarray(self.variable[self.chunk_box(position)].values, self.dtype)
        except (OSError, RuntimeError, ValueError) as error:
            raise self.damaged(position, error) from error


def _decode_range(variable: Any, attrs: dict[str, Any]) -> None:
    """xarray unpacks the values but not their valid range, so restate that in `attrs`."""
    encoding = variable.encoding
    if not {"scale_factor", "add_offset", "_Unsigned"} & encoding.keys():
        return
    empty = np.empty(0, encoding.get("dtype", variable.dtype))
    stored = MemoryArray.of(empty, "", "", attrs=attrs | encoding)
    packing = packing_of(stored)
    if (valid := valid_range_of(stored, packing)) is None:
        return
    for name in RANGE_ATTRIBUTES:
        attrs.pop(name, None)
    low, high = valid
    if empty.dtype.kind != "f":  # Halfway to the next stored value, which no rounding crosses.
        low, high = np.ceil(low) - 0.5, np.floor(high) + 0.5
    attrs["valid_range"] = np.sort(np.array([low, high]) * packing.scale + packing.offset)


def _coordinate(
    variable: Any, path: str, name: str, dims: tuple[str, ...], attrs: dict[str, Any]
) -> StoredArray:
    values = np.asarray(variable.values)
    if values.size and hasattr(values.flat[0], "calendar"):
        values, described = from_dates(values)
        attrs |= described
    return MemoryArray.of(values, path, name, dims=dims, attrs=attrs)


def _blocks(variable: Any, dataset: Any) -> tuple[int, ...]:
    """Dask's chunks, or else one step at a time."""
    if variable.chunks:
        return tuple(max(1, sizes[0]) for sizes in variable.chunks)
    return tuple(
        1 if dim in _TIME_AXES or dataset[dim].dtype.kind in "MO" else max(1, size)
        for dim, size in variable.sizes.items()
    )
