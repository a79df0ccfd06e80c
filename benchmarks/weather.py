"""Weather formats beside their usual libraries. Every batch is normalised float32."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import deflate
import h5py
import numcodecs
import numpy as np
import torch
import xarray

import headrace as hr
from benchmarks import forecast
from benchmarks.climate import climate
from benchmarks.peers import weather as peers
from benchmarks.results import Comparison, Role
from headrace.weather import generate
from headrace.weather.index.channels import COSMO_VARIABLES

BATCH = 8
ROUNDS = 5
ERA5_STEPS = 33
BLOCK_MEMORY = 640 << 20
MEMCPY = "memcpy"
BY_BATCH = "NumPy by batch"


def era5(folder: Path) -> Iterator[Comparison]:
    """FourCastNet's yearly HDF5, at full size."""
    source, plain, mapped = _fourcastnet(folder)
    with _loader(source, threads=0, memory=None) as usual, _loader(source, threads=0) as least:
        ours = {"ERA5 HDF5": _ours(usual, 4), "ERA5 HDF5, `memory=0`": _ours(least, 2)}
        others = {"h5py": _by_sample(plain), BY_BATCH: _by_batch(source, mapped)}
        rates = harness.rates({**ours, **others, MEMCPY: _copy(source)}, ROUNDS)
    for name in ours:
        yield Comparison(name, "h5py", rates[name], rates["h5py"], 10)
        yield Comparison(name, BY_BATCH, rates[name], rates[BY_BATCH])
        yield Comparison(name, MEMCPY, rates[name], rates[MEMCPY], 0.5, role=Role.LIMIT)


def era5_threads(folder: Path) -> Iterator[Comparison]:
    """The same on two cores."""
    source, plain, mapped = _fourcastnet(folder.with_name("era5"))
    with harness.cores(2):
        theirs = harness.rate(_on_two_workers(plain), rounds=1)
        with _loader(source, threads=1) as one, _loader(source, threads=2) as two:
            works = {
                "two": _ours(two, 4),
                "one": _ours(one, 4),
                BY_BATCH: _by_batch(source, mapped, threads=2),
                MEMCPY: _copy(source, threads=2),
            }
            rates = harness.rates(works, pause=0.3)
    name, ours = "ERA5 HDF5, `memory=0`", rates["two"]
    yield Comparison(name, "h5py in DataLoader", ours, theirs, cores=2)
    yield Comparison(name, BY_BATCH, ours, rates[BY_BATCH], cores=2)
    yield Comparison(name, MEMCPY, ours, rates[MEMCPY], cores=2, role=Role.LIMIT)
    yield Comparison(name, "one thread", ours, rates["one"], 1.7, cores=2, role=Role.OTHER)


def packed(folder: Path) -> Iterator[Comparison]:
    """The old download service: big-endian int16 in NetCDF-3."""
    source, plain = _netcdf(folder, "old", (721, 1440))
    with _loader(source, threads=0, memory=None) as loader:
        others = {"xarray": _by_sample(plain), f"xarray, {BY_BATCH}": _by_batch(source, plain)}
        limit = {MEMCPY: _copy(source)}
        yield from _compare("Packed NetCDF-3", _ours(loader, 2), others, limit, {"xarray": 10})


def deflated(folder: Path) -> Iterator[Comparison]:
    """The new download service: shuffled and deflated float32 in NetCDF-4."""
    source, plain = _netcdf(folder, "new", (361, 720))
    with h5py.File(folder / "data" / "era5.nc") as file:
        stored = [file[name] for name in "uvtz"]
        corners = [[side.start for side in box] for box in stored[0].iter_chunks()]
        chunks = [array.id.read_direct_chunk(corner)[1] for array in stored for corner in corners]
        size = 4 * int(np.prod(stored[0].chunks))
    codec = _codec(source, chunks[::2], lambda chunk: len(deflate.zlib_decompress(chunk, size)))
    # A cache would soon hold so small a file decompressed, which no real archive allows.
    with _loader(source, threads=0) as loader:
        others = {"xarray": _by_sample(plain), f"xarray, {BY_BATCH}": _by_batch(source, plain)}
        limit = {"libdeflate": codec}
        yield from _compare("Deflated NetCDF-4", _ours(loader, 2), others, limit, {"xarray": 1.8})


def cosmo(folder: Path) -> Iterator[Comparison]:
    """One file a step, with the fill rule."""
    steps, statistics = 17, climate(42)
    data = harness.generated(folder / "data", lambda root: generate.write_cosmo(root, range(steps)))
    source = hr.weather.open(data, stats=statistics, fill_levels=True)
    read = peers.through_netcdf4(sorted(data.rglob("*.nc")), COSMO_VARIABLES)
    plain = _checked(source, peers.Windows(read, steps, statistics))
    with _loader(source, threads=0, memory=None) as loader:
        others = {"netCDF4": _by_sample(plain), f"netCDF4, {BY_BATCH}": _by_batch(source, plain)}
        limit = {MEMCPY: _copy(source)}
        yield from _compare("COSMO, filled", _ours(loader, 4), others, limit, {"netCDF4": 15})


def zarr(folder: Path) -> Iterator[Comparison]:
    """Zarr 2 with Blosc LZ4 and Zarr 3 with Zstandard, one chunk a step."""
    steps, channels, statistics = 131, 13, climate(13)
    for version, codec in ((2, numcodecs.Blosc()), (3, numcodecs.Zstd())):
        write = functools.partial(_write_zarr, version=version, steps=steps, channels=channels)
        store = harness.generated(folder / f"v{version}.zarr", write)
        readers = {
            "zarr-python": peers.through_zarr_python(store / "t"),
            "tensorstore": peers.through_tensorstore(store / "t"),
        }
        chunks = [path.read_bytes() for path in store.glob("t/**/*0") if path.is_file()]
        out = np.ones((channels, 181, 360), np.float32)
        for kind, inputs, shuffle, target in (("pairs", 1, True, 1), ("windows", 3, "block", 2.5)):
            source = hr.weather.open(store, stats=statistics, input_steps=inputs)
            others = {}
            for peer, read in readers.items():
                plain = _checked(source, peers.Windows(read, steps, statistics, inputs))
                others[peer] = _by_sample(plain, batches=2)
            others[f"tensorstore, {BY_BATCH}"] = _by_batch(source, plain, batches=2)
            # Under a block shuffle each chunk needs decoding only once.
            decoded = 2 if shuffle is True else 1
            name = type(codec).__name__
            limit = {name: _codec(source, chunks[:32], _decoder(codec, out), decoded)}
            title, targets = f"Zarr {version}, {name}, {kind}", dict.fromkeys(readers, target)
            ours = _long_epoch(store, shuffle, stats=statistics, input_steps=inputs)
            yield from _compare(title, ours, others, limit, targets)


def _compare(
    name: str,
    ours: harness.Work,
    others: Mapping[str, harness.Work],
    limit: Mapping[str, harness.Work],
    targets: Mapping[str, float],
) -> Iterator[Comparison]:
    rates = harness.rates({"ours": ours, **others, **limit}, ROUNDS)
    for beside in (*others, *limit):
        role = Role.LIMIT if beside in limit else Role.PEER
        yield Comparison(name, beside, rates["ours"], rates[beside], targets.get(beside), role=role)


def _fourcastnet(folder: Path) -> tuple[hr.Source, peers.Windows, peers.Windows]:
    """The source, and the same samples through h5py and through a memory map."""
    write = functools.partial(generate.write_fourcastnet, years={2018: ERA5_STEPS})
    data = harness.generated(folder / "data", write)
    source = hr.weather.open(data / "train", stats=climate(21))
    plain, mapped = (
        peers.Windows(through(data / "train/2018.h5"), ERA5_STEPS, climate(20))
        for through in (peers.through_h5py, peers.through_memmap)
    )
    return source, _checked(source, plain), mapped


def _netcdf(folder: Path, service: str, shape: tuple[int, int]) -> tuple[hr.Source, peers.Windows]:
    steps, statistics, levels = 9, climate(20), (1000, 850, 500, 250, 50)

    def write(root: Path) -> None:
        contents = {"names": "uvtz", "levels": levels, "shape": shape}
        generate.write_era5(root / "era5.nc", range(steps), service=service, **contents)

    path = harness.generated(folder / "data", write) / "era5.nc"
    source = hr.weather.open(path, stats=statistics)
    return source, _checked(source, peers.Windows(peers.through_xarray(path), steps, statistics))


def _write_zarr(store: Path, version: int, steps: int, channels: int) -> None:
    values = np.stack([generate.frame(step, channels, (181, 360)) for step in range(steps)])
    times = np.datetime64("2020-01-01", "ns") + np.arange(steps) * np.timedelta64(6, "h")
    data = xarray.Dataset({"t": (("time", "level", "lat", "lon"), values)}, {"time": times})
    chunks = {"t": {"chunks": (1, *values.shape[1:])}}
    data.to_zarr(store, zarr_format=version, encoding=chunks, consolidated=False)


def _loader(source: hr.Source, threads: int, memory: int | None = 0) -> hr.Loader:
    """With `memory=0` there is no cache, so every sample is mapped or decoded afresh."""
    return hr.Loader(source, BATCH, shuffle=True, threads=threads, memory=memory, framework="torch")


def _ours(loader: hr.Loader, batches: int) -> harness.Work:
    """Batches made on demand. One that had been prefetched between rounds would be free."""
    epochs = itertools.count(step=100)

    def work() -> int:
        loader.set_epoch(next(epochs))
        stream = itertools.chain.from_iterable(itertools.repeat(loader))
        sizes = [len(batch["index"]) for batch in itertools.islice(stream, batches)]
        return sum(sizes)

    return work


def _long_epoch(store: Path, shuffle: bool | str, **options: object) -> harness.Work:
    """The next batches of an epoch over the store opened many times, so that no chunk recurs."""
    source = hr.concat([hr.weather.open(store, **options) for _ in range(ROUNDS + 1)])
    # Under a full shuffle a real archive is far larger than any cache, so nobody has one.
    memory = 0 if shuffle is True else BLOCK_MEMORY
    loader = hr.Loader(source, BATCH, shuffle=shuffle, memory=memory, threads=0, framework="torch")
    epoch, batches = iter(loader), len(loader) // (ROUNDS + 1)
    return lambda: sum(len(batch["index"]) for batch in itertools.islice(epoch, batches))


def _by_sample(windows: peers.Windows, batches: int = 1) -> harness.Work:
    loader = torch.utils.data.DataLoader(windows, BATCH, shuffle=True)
    return lambda: sum(len(x) for x, _ in itertools.islice(loader, batches))


def _on_two_workers(windows: peers.Windows) -> harness.Work:
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(windows, BATCH, **options)
    return lambda: sum(len(x) for x, _ in loader)


def _by_batch(
    source: hr.Source, windows: peers.Windows, batches: int = 1, threads: int = 1
) -> harness.Work:
    peer, rng = peers.Batches(windows, BATCH, threads), np.random.default_rng(0)
    _check(source[1], [rows[0] for rows in peer.batch([1])])
    return lambda: sum(
        len(peer.batch(rng.permutation(len(windows))[:BATCH])[0]) for _ in range(batches)
    )


def _copy(source: hr.Source, threads: int = 1) -> harness.Work:
    size = BATCH * (source.spec["x"].nbytes + source.spec["y"].nbytes)
    return harness.memcpy(size, BATCH, threads)


def _decoder(codec: numcodecs.abc.Codec, out: np.ndarray) -> Callable[[bytes], int]:
    return lambda chunk: codec.decode(chunk, out).nbytes


def _codec(
    source: hr.Source, chunks: list[bytes], decode: Callable[[bytes], int], frames: int = 2
) -> harness.Work:
    """Decoding alone, where `frames` count as a sample. `decode` gives the bytes that it made."""
    return lambda: sum(map(decode, chunks)) / (frames * source.spec["y"].nbytes)


def _checked(source: hr.Source, windows: peers.Windows) -> peers.Windows:
    assert len(source) == len(windows)
    _check(source[len(source) - 1], windows[len(source) - 1])
    return windows


def _check(sample: Mapping[str, np.ndarray], theirs: list[np.ndarray]) -> None:
    for name, expected in zip("xy", theirs, strict=True):
        assert np.allclose(sample[name], np.asarray(expected), rtol=1e-5, atol=1e-5)


WORKLOADS = {
    "era5": era5,
    "era5_threads": era5_threads,
    "packed": packed,
    "deflated": deflated,
    "cosmo": cosmo,
    "zarr": zarr,
    "tendencies": forecast.tendencies,
    "anemoi": forecast.anemoi,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
