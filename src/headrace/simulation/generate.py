"""Seeded runs of the shallow-water solver, written in each layout that `open` reads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headrace.base.storage import write_atomically
from headrace.base.types import Array, PathLike
from headrace.core.source import Source
from headrace.simulation import opening
from headrace.simulation.formats.layouts import DROPS_PREFIX, FRAMES_PREFIX
from headrace.simulation.tools import solver

# SmartFlow's cells: 90 across a basin of width 2. Other sizes change the basin, not the cells.
SPACING = 2 / 90

_DROP_VARIANCES = (5e-4, 6e-4, 7e-4, 8e-4)
_DROP_SIZES = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2)
_DROP_GAPS = (60, 120)
_FRAMES_A_WRITE = 128


def drop_frames(frames: int, seed: int = 0) -> Array:
    """int64: the frames in which drops fall. As in mattflow, the last is past the run's end."""
    rng, drops = np.random.default_rng([seed, 0]), [0]
    while drops[-1] < frames:
        drops.append(drops[-1] + int(rng.integers(*_DROP_GAPS, endpoint=True)))
    return np.array(drops, np.int64)


def simulate(
    frames: int, size: int, drops: Sequence[int] | Array, seed: int = 0
) -> Iterator[Array]:
    """The float32 (3, size, size) frames of a basin of still water into which drops fall."""
    rng, centres = np.random.default_rng([seed, 1]), cell_centres(size)
    state = np.zeros((3, size, size), np.float32)
    state[0] = 1
    for frame in range(frames):
        if frame in drops:
            x, y = rng.uniform(-size * SPACING / 2, size * SPACING / 2, 2)
            variance, height = rng.choice(_DROP_VARIANCES), rng.choice(_DROP_SIZES)
            heap = solver.drop_shape(centres, x, y, variance, height)
            # Taking half of the water away again lets the level creep up. Taking all of it would
            # leave cells of a small basin dry.
            state = np.stack([state[0] + heap - heap.mean() / 2, *state[1:]], dtype=np.float32)
        if frame:
            state = solver.heun_step(state, SPACING, solver.time_step(state, SPACING))
        yield state


def cell_centres(size: int) -> Array:
    """float64 (size,): along either axis of a basin whose middle is at 0."""
    return (np.arange(size) - (size - 1) / 2) * SPACING


def write_run(folder: PathLike, frames: int = 400, size: int = 90, seed: int = 0) -> Path:
    """Write a mattflow run, without holding it in memory; returns `folder`."""
    drops, ending = drop_frames(frames, seed), f"{frames}x3x{size}x{size}.npy"
    with write_atomically(Path(folder, DROPS_PREFIX + ending)) as file:
        np.save(file, drops)
    with write_atomically(Path(folder, FRAMES_PREFIX + ending)) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (frames, 3, size, size)}
        np.lib.format.write_array_header_1_0(file, header)
        states = simulate(frames, size, drops, seed)
        while block := list(itertools.islice(states, _FRAMES_A_WRITE)):
            file.write(np.array(block, "<f4").data)
    return Path(folder)


def trajectories(count: int = 4, frames: int = 20, size: int = 32, seed: int = 0) -> Array:
    """float32 (count, frames, 3, size, size): the waves that one drop each leaves."""
    return np.array([list(simulate(frames, size, [0], seed * count + run)) for run in range(count)])


def write_well(path: PathLike, states: Array, boundary: str = "wall", **storage: Any) -> Path:
    """Write (trajectories, frames, 3, y, x) states as The Well does. `storage` goes to h5py."""
    values = states.transpose(0, 1, 4, 3, 2)
    fixed = {"sample_varying": False, "time_varying": False}
    varying = {"sample_varying": True, "time_varying": True, "dim_varying": [True, True]}
    with _hdf5(path) as root:
        root.attrs.update(dataset_name="drops", grid_type="cartesian", simulation_parameters=[])
        root.attrs.update(n_spatial_dims=2, n_trajectories=len(values))
        for name, coordinates in _coordinates(values, "time").items():
            root.create_dataset(f"dimensions/{name}", data=coordinates).attrs.update(fixed)
        root["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        for axis, size in zip("xy", values.shape[2:4], strict=True):
            group = root.create_group(f"boundary_conditions/{axis}_{boundary}")
            group.attrs.update(fixed, bc_type=boundary.upper(), associated_dims=[axis])
            group["mask"] = np.isin(np.arange(size), (0, size - 1))
        for name in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
            root.create_group(name).attrs["field_names"] = []
        fields = {"height": values[..., 0], "momentum": values[..., 1:]}
        for rank, (name, field) in enumerate(fields.items()):
            group = root[f"t{rank}_fields"]
            group.attrs["field_names"] = [name]
            group.create_dataset(name, data=field, **storage).attrs.update(varying)
    return Path(path)


def write_pdebench_groups(path: PathLike, states: Array, **storage: Any) -> Path:
    """Write (trajectories, frames, channels, y, x) states with one group for each trajectory."""
    values = states.transpose(0, 1, 4, 3, 2)
    with _hdf5(path) as root:
        for number, data in enumerate(values):
            root.create_dataset(f"{number:04d}/data", data=data, **storage)
            for name, coordinates in _coordinates(values, "t").items():
                root[f"{number:04d}/grid/{name}"] = coordinates
    return Path(path)


def write_pdebench_fields(path: PathLike, states: Array, **storage: Any) -> Path:
    """Write (trajectories, frames, 3, y, x) states as density, Vx and Vy, with a pressure."""
    values = states.transpose(0, 1, 4, 3, 2)
    fields = dict(zip(("density", "Vx", "Vy"), np.moveaxis(values, -1, 0), strict=True))
    fields["pressure"] = solver.GRAVITY / 2 * fields["density"] ** 2
    coordinates = _coordinates(values, "t")
    coordinates["t"] = np.arange(values.shape[1] + 1, dtype=np.float32)
    with _hdf5(path) as root:
        for name, field in fields.items():
            root.create_dataset(name, data=field, **storage)
        for name, centres in coordinates.items():
            root[f"{name}-coordinate"] = centres
    return Path(path)


def demo(folder: Path) -> Source:
    """Simulate a short run in `folder`, and open its training split."""
    _sample(folder)
    return opening.open(folder, stride=4)


def _hdf5(path: PathLike) -> Any:
    import h5py

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return h5py.File(path, "w")


def _coordinates(values: Array, time: str) -> dict[str, Array]:
    _, frames, columns, rows, _ = values.shape
    found = {time: np.arange(frames), "x": cell_centres(columns), "y": cell_centres(rows)}
    return {name: centres.astype(np.float32) for name, centres in found.items()}


def _sample(folder: Path) -> None:
    """A shallow-water run of 400 frames on 90 by 90 cells, as mattflow saves it."""
    write_run(folder, frames=400, size=90)


def _long_sample(folder: Path) -> None:
    """A shallow-water run of 1,500 frames on 32 by 32 cells, on which a model trains quickly."""
    write_run(folder, frames=1500, size=32)


def _well_sample(folder: Path) -> None:
    """Six shallow-water trajectories on 32 by 32 cells, in The Well's layout, with `stats.yaml`."""
    train, valid = np.split(trajectories(6, 20, 32), [4])
    write_well(folder / "data" / "train" / "drops.hdf5", train)
    write_well(folder / "data" / "valid" / "drops.hdf5", valid)
    axes, lines = (0, 1, 3, 4), []
    changes = np.diff(train, axis=1)
    figures = {"mean": train.mean(axes), "std": train.std(axes), "std_delta": changes.std(axes)}
    for name, (height, x, y) in figures.items():
        lines += [f"{name}:", f"  height: {height:.4E}", f"  momentum: [{x:.4E}, {y:.4E}]"]
    (folder / "stats.yaml").write_text("\n".join(lines) + "\n")


# What `headrace.sample_data` writes, by name.
SAMPLES = {"simulation": _sample, "simulation/long": _long_sample, "simulation/well": _well_sample}
