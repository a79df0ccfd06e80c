"""Weather formats beside their usual libraries. Every batch is normalised float32."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import numpy as np
import torch
import xarray

import headrace as hr
from benchmarks.peers import weather as peers
from benchmarks.results import Comparison
from headrace.weather import generate
from headrace.weather.channels import COSMO_VARIABLES

BATCH = 8
GRID = (721, 1440)


def era5(folder: Path) -> Iterator[Comparison]:
    """FourCastNet's yearly HDF5, at full size."""
    name, steps = "ERA5 HDF5, 20 × 720 × 1440", 33
    source = _fourcastnet(folder, steps)
    plain = peers.Windows(peers.through_h5py(folder / "train/2018.h5"), steps, generate.climate(20))
    _check(source, plain)
    copy = harness.memcpy(BATCH * (source.spec["x"].nbytes + source.spec["y"].nbytes), BATCH)
    with _loader(source, threads=0, memory=None) as usual, _loader(source, threads=0) as least:
        works = {"usual": _ours(usual, 4), "least": _ours(least, 2), "copy": copy}
        measured = harness.rates({**works, "plain": _theirs(plain)}, rounds=3)
    for workload, ours in ((name, measured["usual"]), (f"{name}, memory=0", measured["least"])):
        yield Comparison(workload, "h5py, NumPy, collate", ours, measured["plain"], 10)
        yield Comparison(workload, "one large memcpy", ours, measured["copy"], 0.5)


def era5_threads(folder: Path) -> Iterator[Comparison]:
    """The same on two cores."""
    name, steps = "ERA5 HDF5, two threads", 33
    source = _fourcastnet(folder, steps)
    with harness.cores(2):
        with _loader(source, threads=1) as one, _loader(source, threads=2) as two:
            measured = harness.rates({"one": _ours(one, 4), "two": _ours(two, 4)}, pause=0.3)
        yield Comparison(name, "one thread", measured["two"], measured["one"], 1.7, cores=2)
        read = peers.through_h5py(folder / "train/2018.h5")
        plain = peers.Windows(read, steps, generate.climate(20))
        workers = torch.utils.data.DataLoader(plain, BATCH, shuffle=True, num_workers=2)
        theirs = harness.rate(lambda: sum(len(x) for x, _ in workers), rounds=1)
        yield Comparison(name, "DataLoader, two workers", measured["two"], theirs, cores=2)


def packed(folder: Path) -> Iterator[Comparison]:
    """The old download service: big-endian int16 in NetCDF-3."""
    yield _netcdf(folder, "old", "Packed NetCDF-3, 20 × 721 × 1440", GRID, 10)


def deflated(folder: Path) -> Iterator[Comparison]:
    """The new download service: shuffled and deflated float32 in NetCDF-4."""
    yield _netcdf(folder, "new", "Deflated NetCDF-4, 20 × 361 × 720", (361, 720), 1.8)


def cosmo(folder: Path) -> Iterator[Comparison]:
    """One file a step, with the fill rule."""
    steps, statistics = 17, generate.climate(42)
    if not (folder / "2015").exists():
        generate.write_cosmo(folder, range(steps))
    source = hr.weather.open(folder, stats=statistics, fill_levels=True)
    read = peers.through_netcdf4(sorted(folder.rglob("*.nc")), COSMO_VARIABLES)
    plain = peers.Windows(read, steps, statistics)
    _check(source, plain)
    with _loader(source, threads=0, memory=None) as loader:
        measured = harness.rates({"ours": _ours(loader, 4), "plain": _theirs(plain)}, rounds=3)
    name = "COSMO, 42 × 390 × 582, filled"
    yield Comparison(name, "netCDF4, NumPy, collate", measured["ours"], measured["plain"], 15)


def zarr(folder: Path) -> Iterator[Comparison]:
    """Zarr 2 with Blosc LZ4 and Zarr 3 with Zstandard, one chunk a step."""
    steps, channels, statistics = 131, 13, generate.climate(13)
    for version, codec in ((2, "Blosc"), (3, "Zstandard")):
        store = folder / f"v{version}.zarr"
        if not store.exists():
            _write_zarr(store, version, steps, channels)
        for inputs, shuffle, target in ((1, True, 1), (3, "block", 2.5)):
            source = hr.weather.open(store, stats=statistics, input_steps=inputs)
            # Under a full shuffle a real archive is far larger than any cache, so nobody has one.
            memory = 0 if shuffle is True else 1 << 30
            readers = {
                "zarr-python": peers.through_zarr_python(store / "t"),
                "tensorstore": peers.through_tensorstore(store / "t", 0),
            }
            works = {"ours": _fresh_epoch(source, shuffle, memory)}
            for peer, read in readers.items():
                plain = peers.Windows(read, steps, statistics, inputs)
                _check(source, plain)
                works[peer] = _theirs(plain, batches=4)
            measured = harness.rates(works, rounds=3)
            peer = max(readers, key=measured.__getitem__)
            kind = "pairs" if inputs == 1 else "four steps, block shuffle"
            name = f"Zarr {version}, {codec}, 13 × 181 × 360, {kind}"
            yield Comparison(name, peer, measured["ours"], measured[peer], target)


def _fourcastnet(folder: Path, steps: int) -> hr.Source:
    if not (folder / "stats").exists():
        generate.write_fourcastnet(folder, {2018: steps})
    return hr.weather.open(folder / "train", stats=folder / "stats")


def _netcdf(
    folder: Path, service: str, name: str, shape: tuple[int, int], target: float
) -> Comparison:
    steps, path, statistics = 9, folder / "era5.nc", generate.climate(20)
    if not path.exists():
        levels = (1000, 850, 500, 250, 50)
        generate.write_era5(
            path, range(steps), service=service, names="uvtz", levels=levels, shape=shape
        )
    source = hr.weather.open(path, stats=statistics)
    plain = peers.Windows(peers.through_xarray(path), steps, statistics)
    _check(source, plain)
    # A cache would soon hold so small a file decompressed, which no real archive allows.
    with _loader(source, threads=0, memory=None if service == "old" else 0) as loader:
        measured = harness.rates({"ours": _ours(loader, 2), "plain": _theirs(plain)}, rounds=3)
    return Comparison(name, "xarray, NumPy, collate", measured["ours"], measured["plain"], target)


def _write_zarr(store: Path, version: int, steps: int, channels: int) -> None:
    values = np.stack([generate.frame(step, channels, (181, 360)) for step in range(steps)])
    times = np.datetime64("2020-01-01", "ns") + np.arange(steps) * np.timedelta64(6, "h")
    data = xarray.Dataset({"t": (("time", "level", "lat", "lon"), values)}, {"time": times})
    chunks = {"t": {"chunks": (1, *values.shape[1:])}}
    data.to_zarr(store, zarr_format=version, encoding=chunks, consolidated=False)


def _loader(source: hr.Source, threads: int, memory: int | None = 0) -> hr.Loader:
    """With `memory=0` there is no cache, so every sample is mapped or decoded afresh."""
    return hr.Loader(source, BATCH, shuffle=True, threads=threads, memory=memory, framework="torch")


def _ours(loader: hr.Loader, batches: int):
    """Batches made on demand. One that had been prefetched between rounds would be free."""
    epochs = itertools.count(step=100)

    def work() -> int:
        loader.set_epoch(next(epochs))
        stream = itertools.chain.from_iterable(itertools.repeat(loader))
        sizes = [len(batch["index"]) for batch in itertools.islice(stream, batches)]
        return sum(sizes)

    return work


def _fresh_epoch(source: hr.Source, shuffle: bool | str, memory: int):
    """One epoch of a new loader, so that its cache starts empty."""
    options = {"shuffle": shuffle, "memory": memory, "threads": 0, "framework": "torch"}
    return lambda: harness.drain(source, BATCH, **options)


def _theirs(dataset: peers.Windows, batches: int = 1):
    loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True)
    return lambda: sum(len(x) for x, _ in itertools.islice(loader, batches))


def _check(source: hr.Source, plain: peers.Windows) -> None:
    assert len(source) == len(plain)
    sample = source[len(source) - 1]
    for name, expected in zip("xy", plain[len(plain) - 1], strict=True):
        np.testing.assert_allclose(sample[name], expected.numpy(), rtol=1e-5, atol=1e-5)


WORKLOADS = {
    "era5": era5,
    "era5_threads": era5_threads,
    "packed": packed,
    "deflated": deflated,
    "cosmo": cosmo,
    "zarr": zarr,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
