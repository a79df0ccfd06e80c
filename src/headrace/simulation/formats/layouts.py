"""The file layouts: mattflow, any `.npy` of frames, The Well and PDEBench."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.base.errors import DataError, listing, warn
from headrace.base.types import Array
from headrace.formats.arrays import netcdf3
from headrace.formats.arrays.base import Container, StoredArray
from headrace.formats.arrays.npy import MAGIC, open_npy
from headrace.formats.arrays.zarr import is_zarr, open_zarr
from headrace.io import paths
from headrace.io.files import File
from headrace.simulation.formats.named_arrays import ArrayNames, layout_roles, named_runs
from headrace.simulation.formats.pdebench import pdebench_runs
from headrace.simulation.formats.runs import (
    AXES,
    BOUNDARIES,
    CHANNEL,
    OPEN,
    PERIODIC,
    TIME,
    TRAJECTORY,
    WALL,
    Mesh,
    Quantity,
    Run,
    Sides,
    cell_centres,
    check_channel_count,
    numbered,
    vectors_of,
    without_lone_step,
)

MATTFLOW, NPY, WELL = "mattflow", "npy", "The Well"
FRAMES_PREFIX, DROPS_PREFIX = "mattflow_data_", "drop_iters_list_"
SHALLOW_WATER = ("h", "hu", "hv")

_NO_NAMES = ArrayNames()
_USUAL_LAYOUTS = {2: "TX", 3: "TYX", 4: "TCYX", 5: "TCZYX"}
# A last axis this short, after a second axis this long, is taken for the channels.
_FEW_CHANNELS, _MANY_CELLS = 4, 9
_MANY_CHANNELS = 16


def read_runs(
    path: str,
    stored_layout: str | Mapping[str, str] | None = None,
    drops: str | None = None,
    names: ArrayNames = _NO_NAMES,
) -> list[Run]:
    """The runs in one file or Zarr store, whose format is told by its contents.

    Args:
        drops: A mattflow run's list of drops, in place of the one beside it.
        names: The arrays to take from a file whose axes `stored_layout` gives.
    """
    if not paths.is_file(path) and is_zarr(path):
        container = open_zarr(path)
    elif (file := File(path)).head(len(MAGIC)) == MAGIC or path.lower().endswith(".npy"):
        return [_npy_run(file, stored_layout, drops)]
    elif file.head(4) in netcdf3.MAGICS:
        container = netcdf3.open_netcdf3(file, mapped=False)
    else:
        # Importing it here spares runs of .npy files the import of h5py.
        from headrace.formats.arrays.hdf5 import open_hdf5

        container = open_hdf5(file, mapped=False)
    if stored_layout is not None:
        return named_runs(container, path, names, stored_layout)
    if "spatial_dims" in container.attrs.get("dimensions", {}):
        return [_well_run(container)]
    if not (runs := pdebench_runs(container)):
        raise DataError(
            "This file is laid out neither like The Well (dimensions/, t0_fields/) nor like "
            "PDEBench (0000/data, x-coordinate with density or tensor, or velocity with "
            f"particles). It holds: {listing(container.arrays, 20)}. Name the arrays with "
            "variables, and their axes with stored_layout.",
            path,
        )
    return runs


def with_drops(run: Run, path: str) -> Run:
    """The run with the list of drops in this file, in place of any other."""
    file = File(path)
    files = run.files[:1] if run.format == MATTFLOW else run.files
    return dataclasses.replace(run, files=(*files, file), drops=_read_drops(file, run.steps))


def drops_beside(path: str) -> str:
    """Where mattflow saves the list of drops of the run at `path`."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.replace(FRAMES_PREFIX, DROPS_PREFIX)


def _npy_run(file: File, stored_layout: object, drops: str | None) -> Run:
    if not (stored_layout is None or isinstance(stored_layout, str)):
        raise ValueError(f"{file.path} holds one array, so stored_layout takes its letters alone.")
    array = open_npy(file, mapped=False)
    is_mattflow = file.name.startswith(FRAMES_PREFIX)
    if stored_layout is not None:
        layout_roles(stored_layout)
    letters = stored_layout or ("TCYX" if is_mattflow else _usual_layout(array.shape))
    if letters is None or len(letters) != len(array.shape):
        raise DataError(
            f"Its shape is {array.shape}, which does not fit the axes {letters or 'TCYX'} "
            "(T time, C channel). Name its axes with stored_layout.",
            file.path,
        )
    roles = layout_roles(letters)
    sizes = dict(zip(roles, array.shape, strict=True))
    axes = tuple(role for role in roles if role in AXES)
    shape = tuple(sizes[axis] for axis in axes)
    channels = check_channel_count(sizes.get(CHANNEL, 1), file.path)
    counts = sizes.get(TRAJECTORY, 1), sizes[TIME]
    if not is_mattflow:
        variable = Quantity(array, roles, numbered(channels))
        run = Run(NPY, (file,), *counts, Mesh(axes, shape), (variable,), None)
        is_odd = len(axes) == len(AXES) or min(shape) <= _FEW_CHANNELS or channels > _MANY_CHANNELS
        if stored_layout is None and is_odd:
            warn(
                f"Its shape {array.shape} was taken for the axes {letters} (T time, C channel), "
                "but may as well mean others. Name its axes with stored_layout.",
                file.path,
            )
        return run
    if channels not in (1, len(SHALLOW_WATER)):
        raise DataError(f"A mattflow run is (T, 3, H, W), but this is {array.shape}.", file.path)
    drops_path = drops or drops_beside(file.path)
    lists = [File(drops_path)] if paths.is_file(drops_path) else []
    return Run(
        MATTFLOW,
        (file, *lists),
        *counts,
        Mesh(axes, shape, ((WALL, WALL),) * len(axes)),
        (Quantity(array, roles, SHALLOW_WATER[:channels]),),
        ({("x",): 1, ("y",): 2},) if channels > 1 else (),
        drops=_read_drops(lists[0], sizes[TIME]) if lists else np.empty(0, np.int64),
    )


def _usual_layout(shape: tuple[int, ...]) -> str | None:
    letters = _USUAL_LAYOUTS.get(len(shape))
    if letters and "C" in letters and shape[-1] <= _FEW_CHANNELS and shape[1] >= _MANY_CELLS:
        return letters.replace("C", "") + "C"
    return letters


def _read_drops(file: File, steps: int) -> Array:
    array = open_npy(file, mapped=False)
    if len(array.shape) == 1 and array.dtype.kind in "iuf":
        drops = array.read()
        if ((drops >= 0) & (drops == np.floor(drops))).all():
            return np.unique(drops[drops < steps]).astype(np.int64)
    raise DataError(
        f"A list of drops holds frame numbers from 0 up, but this {array.dtype} array of shape "
        f"{array.shape} does not. Save the list again, or remove it if there are no drops.",
        file.path,
    )


def _well_run(container: Container) -> Run:
    root = container.attrs[""]
    axes = _names(container.attrs["dimensions"]["spatial_dims"])
    path = container.files[0].path
    if not 1 <= len(set(axes) - {TRAJECTORY, TIME, CHANNEL}) == len(axes) <= len(AXES):
        raise DataError(f"Expected 1 to 3 distinct spatial_dims; found {listing(axes)}.", path)
    times, *stored = (_required(container, f"dimensions/{name}") for name in ("time", *axes))
    shape = tuple((array.shape or (1,))[-1] for array in stored)
    grid = Mesh(
        axes,
        shape,
        _well_boundaries(container, axes),
        cell_centres(stored, shape),
        is_cartesian=str(root.get("grid_type", "cartesian")).lower() == "cartesian",
    )
    variables = tuple(
        _well_variable(_required(container, f"t{rank}_fields/{name}"), name, rank, axes)
        for rank in range(3)
        for name in _names(container.attrs.get(f"t{rank}_fields", {}).get("field_names", ()))
    )
    counted = [v.array for v in variables if TRAJECTORY in v.roles and v.array.shape]
    count = counted[0].shape[0] if counted else 1
    steps = (times.shape or (1,))[-1]
    files = tuple(container.files)
    scalars = tuple(
        _well_scalar(container.arrays[f"scalars/{name}"], name)
        for name in _names(container.attrs.get("scalars", {}).get("field_names", ()))
        if f"scalars/{name}" in container.arrays
    )
    variables = tuple(without_lone_step(variable, steps) for variable in variables)
    vectors = vectors_of(variables)
    return Run(WELL, files, count, steps, grid, variables, vectors, times=times, scalars=scalars)


def _well_scalar(array: StoredArray, name: str) -> Quantity:
    """One that does not vary is sometimes stored with an axis of length one."""
    roles = _well_variable(array, name, 0, ()).roles if array.shape else ()
    return Quantity(array, (*roles, *[CHANNEL] * (len(array.shape) - len(roles))), (name,))


def _well_variable(array: StoredArray, name: str, rank: int, axes: tuple[str, ...]) -> Quantity:
    flags = {TRAJECTORY: "sample_varying", TIME: "time_varying"}
    leading = [role for role, flag in flags.items() if np.all(array.attrs.get(flag, True))]
    present = list(axes)
    if len(array.shape) < len(leading) + len(axes) + rank:
        varying = np.ravel(array.attrs.get("dim_varying", [True] * len(axes)))
        present = list(itertools.compress(axes, varying))
    roles = (*leading, *present, *[CHANNEL] * rank)
    if rank == 0:
        return Quantity(array, roles, (name,))
    directions = tuple(itertools.product(axes, repeat=rank))
    return Quantity(array, roles, tuple(f"{name}_{''.join(d)}" for d in directions), directions)


def _well_boundaries(container: Container, axes: tuple[str, ...]) -> tuple[Sides, ...] | None:
    """A side is a wall if a mask covers all of it, of another kind if one touches it, or open."""
    sides = {axis: [OPEN, OPEN] for axis in axes}
    groups = [name for name in container.attrs if name.startswith("boundary_conditions/")]
    for group in groups:
        attrs: Mapping[str, Any] = container.attrs[group]
        kind = str(attrs.get("bc_type", "")).lower()
        dims = _names(attrs.get("associated_dims", ()))
        mask = _required(container, f"{group}/mask")
        is_mask = mask.dtype.kind in "biuf" and 0 not in mask.shape and len(mask.shape) >= len(dims)
        if kind not in BOUNDARIES or not set(dims) <= set(axes) or not is_mask:
            raise DataError(
                f"{group!r} is {kind!r} along {listing(dims)}, with a mask of shape {mask.shape}. "
                f"The kinds are {listing(BOUNDARIES)}, and the axes {listing(axes)}.",
                mask.path,
            )
        covers = np.all if kind == WALL else np.any
        for (position, axis), side in itertools.product(enumerate(dims), (0, -1)):
            before = [slice(None)] * (len(mask.shape) - len(dims) + position)
            if covers(mask.read(mask.box(*before, side))):
                sides[axis][side] = kind
    pairs = ((PERIODIC, PERIODIC) if PERIODIC in s else (s[0], s[1]) for s in sides.values())
    return tuple(pairs) if groups else None


def _required(container: Container, name: str) -> StoredArray:
    if name not in container.arrays:
        raise DataError(
            f"It lacks {name!r}, which The Well's layout calls for. It holds: "
            f"{listing(container.arrays)}.",
            container.files[0].path,
        )
    return container.arrays[name]


def _names(attribute: Any) -> tuple[str, ...]:
    return tuple(str(name) for name in np.ravel(attribute))
