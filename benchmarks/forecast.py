"""Two inputs, four tendency targets, five computed forcings and two constants, at one degree.

These are workloads of `benchmarks.weather`. ANEMOI_PYTHON names the interpreter that has
anemoi-datasets.
"""

from __future__ import annotations

import functools
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import h5py
import numpy as np

import headrace as hr
from benchmarks.climate import climate
from benchmarks.peers import forecast as peers
from benchmarks.peers.forecast import CHANNELS, CONSTANTS, FIELDS, NAMES, SHAPE
from benchmarks.results import Comparison, Role
from headrace.weather import generate

ROOT = Path(__file__).parents[1]
BATCH, ROUNDS, WINDOW = 2, 3, peers.INPUTS + peers.TARGETS
HDF5_STEPS, ZARR_STEPS = 21, 65
# Batches, fetches and scratch leave the cache about half of the decoded store.
MEMORY = 1400 << 20
OPTIONS = {
    "input_steps": peers.INPUTS,
    "target_steps": peers.TARGETS,
    "differences": True,
    "forcings": peers.FORCINGS,
    "constants": CONSTANTS,
    "layout": "TCHW",
}
_CLIMATE = climate(CHANNELS + len(CONSTANTS))
FIGURES = np.stack([_CLIMATE.mean, _CLIMATE.std, _CLIMATE.std / 7])


def tendencies(folder: Path) -> Iterator[Comparison]:
    """From contiguous HDF5."""
    path = harness.generated(folder / "data", _write_hdf5) / "2020.h5"
    mean, std, change_std = FIGURES
    stats = hr.Statistics(mean, std, (*NAMES, *CONSTANTS), stride=1, stride_diff_std=change_std)
    source = hr.weather.open(path, **OPTIONS, stats=stats, channel_names=NAMES)
    with h5py.File(path) as file:
        shape, offset = (HDF5_STEPS, CHANNELS, np.prod(SHAPE)), file["fields"].id.get_offset()
    stored = np.asarray(np.memmap(path, np.float32, "r", offset, shape))
    constants = (_constants().reshape(2, -1) - mean[CHANNELS:, None]) / std[CHANNELS:, None]
    rng = np.random.default_rng(0)

    def numpy(together: int) -> harness.Work:
        arguments = constants.astype(np.float32), *FIGURES, BATCH, together
        peer = peers.Forecasts(lambda first: stored[first : first + WINDOW], *arguments)
        _check(source[3], {name: rows[0] for name, rows in peer.batch([3]).items()})
        draw = functools.partial(rng.integers, len(source), size=BATCH)
        return lambda: sum(len(peer.batch(draw())["x"]) for _ in range(4))

    size = BATCH * sum(source.spec[name].nbytes for name in FIELDS)
    copy = harness.memcpy(size, BATCH)
    with hr.Loader(source, BATCH, shuffle=True, threads=0) as loader:
        works = {
            "ours": lambda: harness.epoch_samples(loader),
            "NumPy in place": numpy(CHANNELS),
            "NumPy in place, by channel": numpy(1),
            "memcpy": lambda: sum(copy() for _ in range(4)),
        }
        rates = harness.rates(works, ROUNDS)
    compare = functools.partial(Comparison, "Tendencies and forcings, HDF5", ours=rates["ours"])
    for name, target in (("NumPy in place", 2.5), ("NumPy in place, by channel", None)):
        yield compare(name, theirs=rates[name], target=target)
    yield compare("memcpy", theirs=rates["memcpy"], target=0.8, role=Role.LIMIT)


def anemoi(folder: Path) -> Iterator[Comparison]:
    """From anemoi's Zarr, under a block shuffle."""
    store = harness.generated(folder / "data", _write_store).resolve() / "era5.zarr"
    # Each round reads the store as opened anew, so that none finds the last one's chunks.
    opened = [hr.weather.open(store, **OPTIONS, stats=store) for _ in range(ROUNDS + 1)]
    source, rng = hr.concat(opened), np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as home,
        _anemoi("serve", store, home) as peer,
        hr.Loader(source, BATCH, shuffle="block", memory=MEMORY, threads=0) as loader,
    ):

        def batch(firsts: list[int]) -> int:
            print(*firsts, file=peer.stdin, flush=True)
            return int(peer.stdout.readline())

        batch([3] * BATCH)
        with np.load(Path(home, "first.npz")) as theirs:
            _check(opened[0][3], theirs)
        epoch, count = iter(loader), len(loader) // (ROUNDS + 1)
        draw = functools.partial(rng.integers, len(opened[0]), size=BATCH)
        works = {
            "ours": lambda: sum(len(each["index"]) for each in itertools.islice(epoch, count)),
            "theirs": lambda: sum(batch(draw().tolist()) for _ in range(3)),
        }
        rates = harness.rates(works, ROUNDS)
    name = "Tendencies and forcings, anemoi's Zarr"
    yield Comparison(name, "anemoi-datasets with NumPy", rates["ours"], rates["theirs"], 3)


def _anemoi(command: str, store: Path, home: str) -> subprocess.Popen[str]:
    """In a home of its own it has no settings, and so sends no analytics."""
    python = os.environ.get("ANEMOI_PYTHON", ROOT / "build/anemoi/bin/python")
    return subprocess.Popen(
        [os.path.abspath(python), "-m", "benchmarks.peers.forecast", command, str(store)],
        cwd=home,
        env={**os.environ, "HOME": home, "PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _constants() -> np.ndarray:
    return generate.frame(0, CHANNELS + len(CONSTANTS), SHAPE)[CHANNELS:]


def _write_hdf5(folder: Path) -> None:
    with h5py.File(folder / "2020.h5", "w") as file:
        fields = file.create_dataset("fields", (HDF5_STEPS, CHANNELS, *SHAPE), np.float32)
        for step in range(HDF5_STEPS):
            fields[step] = generate.frame(step, CHANNELS, SHAPE)
        file.update(dict(zip(CONSTANTS, _constants(), strict=True)))
        file.update(lat=peers.LATITUDE, lon=peers.LONGITUDE)


def _write_store(folder: Path) -> None:
    shape = (ZARR_STEPS, CHANNELS + len(CONSTANTS), 1, SHAPE[0] * SHAPE[1])
    values = np.lib.format.open_memmap(folder / "values.npy", "w+", np.float32, shape)
    values[:, CHANNELS:] = _constants().reshape(len(CONSTANTS), 1, -1)
    for step in range(ZARR_STEPS):
        values[step, :CHANNELS, 0] = generate.frame(step, CHANNELS, SHAPE).reshape(CHANNELS, -1)
    np.save(folder / "figures.npy", FIGURES)
    with tempfile.TemporaryDirectory() as home:
        writer = _anemoi("write", folder.resolve() / "era5.zarr", home)
        writer.communicate()
    (folder / "values.npy").unlink()
    if writer.returncode:
        raise RuntimeError("anemoi-datasets could not write its store.")


def _check(sample: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> None:
    for name in FIELDS:
        assert np.allclose(sample[name].ravel(), theirs[name].ravel(), 1e-5, 1e-5), name
