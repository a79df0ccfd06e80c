"""Prepared data, and the order of a huge epoch: python -m benchmarks.prepare"""

from __future__ import annotations

import functools
import json
import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import numpy as np

import headrace as hr
from benchmarks.climate import climate
from benchmarks.results import Comparison, Cost, Result, Role
from headrace.mri import generate as mri
from headrace.weather import generate as weather

TABLE_BYTES = 500_000_000
# The bytes of a row, and the rows of a batch.
ROWS = {"3 kB": (3072, 256), "150 kB": (150_528, 32)}
SCAN_SHAPE = (512, 512, 160)
PATCH = (96, 96, 96)
PATCHES = 8
# Room for batches and scratch memory, and none for a volume.
PATCH_MEMORY = 64 << 20
NIFTI_ENDINGS = (".nii", ".nii.gz")
MAPPED = "NumPy memmap"


def prepared(source: hr.Source, folder: Path, **options: object) -> hr.Source:
    """`source` from its shards, once a batch of each has been found equal."""
    stored = hr.prepare(source, folder, **options)
    ours, theirs = (hr.Loader(s, 2, shuffle=True, threads=0).batch(1, 0) for s in (stored, source))
    assert all(ours[name].tobytes() == theirs[name].tobytes() for name in theirs)
    return stored


def memcpy(sample_bytes: int, size: int) -> harness.Work:
    """Copies from memory that is too large for the processor's cache, into one reused batch."""
    batch_bytes = sample_bytes * size
    batches = np.ones((max(2, TABLE_BYTES // batch_bytes), batch_bytes), np.uint8)
    out = np.ones(batch_bytes, np.uint8)

    def work() -> float:
        for batch in batches:
            np.copyto(out, batch)
        return len(batches) * size

    return work


def beside_memcpy(
    name: str, source: hr.Source, folder: Path, size: int, open_peer: Callable[[], object]
) -> Iterator[Result]:
    """Shuffled epochs: the first one after opening, which checks every block, and later ones."""

    def loader(stored: hr.Source) -> hr.Loader:
        return hr.Loader(stored, size, shuffle=True, threads=0)

    running, peer = loader(prepared(source, folder)), open_peer()
    found = harness.rates(
        {
            "later": lambda: harness.epoch_samples(running),
            "later peer": lambda: peer.epoch(),
            "first": lambda: harness.epoch_samples(loader(hr.open_prepared(folder))),
            "first peer": lambda: open_peer().epoch(),
            "memcpy": memcpy(sum(field.nbytes for field in source.spec.values()), size),
        }
    )
    for epoch, title in (("later", name), ("first", f"{name}, first epoch")):
        row = functools.partial(Comparison, title, ours=found[epoch])
        yield row(MAPPED, theirs=found[f"{epoch} peer"])
        yield row("memcpy", theirs=found["memcpy"], target=0.5, role=Role.LIMIT)


def write_values(folder: Path) -> None:
    noise = np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8)
    np.save(folder / "values.npy", np.resize(noise, TABLE_BYTES))


def table(folder: Path, title: str) -> tuple[hr.Source, Path, Callable[[], object]]:
    """Rows that are stored as they are delivered: their source, their folder, and the peer."""
    from benchmarks.peers.prepare import MappedRows

    width, size = ROWS[title]
    path = harness.generated(folder.parent / "values", write_values) / "values.npy"
    peer = MappedRows(path, width, size)
    source = hr.from_arrays({"x": peer.rows, "label": peer.labels})
    assert np.array_equal(peer[0][0][1], source[int(peer.order[1])]["x"])
    return source, folder.parent / title, functools.partial(MappedRows, path, width, size)


def rows(folder: Path) -> Iterator[Result]:
    for title, (_, size) in ROWS.items():
        source, stored, open_peer = table(folder, title)
        yield from beside_memcpy(f"Prepared {title} rows", source, stored, size, open_peer)


def two_cores(folder: Path) -> Iterator[Result]:
    import torch

    title = "150 kB"
    width, size = ROWS[title]
    source, stored, open_peer = table(folder, title)
    with (
        harness.cores(2),
        hr.Loader(prepared(source, stored), size, shuffle=True, threads=2) as loader,
    ):
        workers = torch.utils.data.DataLoader(
            open_peer(), None, num_workers=2, persistent_workers=True
        )
        works = {
            "peer": lambda: sum(len(labels) for _, labels in workers),
            "ours": lambda: sum(harness.epoch_samples(loader) for _ in range(10)),
            "memcpy": harness.together(memcpy(width, size) for _ in range(2)),
        }
        found = harness.rates(works, 3, pause=0.1)
    row = functools.partial(Comparison, f"Prepared {title} rows", ours=found["ours"], cores=2)
    yield row(f"{MAPPED} in DataLoader", theirs=found["peer"])
    yield row("memcpy", theirs=found["memcpy"], role=Role.LIMIT)


def forecasts(folder: Path) -> Iterator[Result]:
    """ERA5 pairs, normalised on top of the stored steps."""
    from benchmarks.peers.prepare import MappedPairs

    harness.generated(folder / "years", lambda years: weather.write_fourcastnet(years, {2015: 9}))
    statistics = climate(21)
    source = hr.weather.open(folder / "years", stats=statistics)
    open_peer = functools.partial(MappedPairs, next(folder.glob("years/**/*.h5")), statistics)
    np.testing.assert_allclose(open_peer()[2][1], source[2]["y"], atol=1e-4)
    yield from beside_memcpy("Prepared ERA5", source, folder / "prepared", 1, open_peer)


def write_scan(folder: Path) -> None:
    knee = mri.knee(SCAN_SHAPE)
    for end in NIFTI_ENDINGS:
        mri.write_nifti(folder / f"image{end}", knee.echoes[0])
        mri.write_nifti(folder / f"labels{end}", knee.labels)


def patches(folder: Path) -> Iterator[Result]:
    """With no memory for decoded scans, as when a data set is much larger than the cache."""
    from benchmarks.peers.mri import MappedScan

    scan = harness.generated(folder / "scan", write_scan)
    plain, zipped = ((scan / f"image{end}", scan / f"labels{end}") for end in NIFTI_ENDINGS)
    options = {"patch": PATCH, "patches_per_scan": PATCHES, "normalize": "standard_score"}
    source = hr.mri.open([zipped], **options)
    stored = prepared(source, folder / "plain")
    peer = MappedScan.of_nifti(plain, [stored[i]["corner"] for i in range(PATCHES)], PATCH)
    np.testing.assert_allclose(peer[0][0], stored[0]["image"], atol=1e-4, rtol=1e-4)

    def epochs(data: hr.Source, count: int) -> harness.Work:
        return lambda: harness.drain(data, 1, count, shuffle=True, threads=0, memory=PATCH_MEMORY)

    works = {
        "ours": epochs(stored, 5),
        "peer": lambda: sum(1 for index in range(PATCHES) if peer[index]),
        "memcpy": harness.memcpy(8 * math.prod(PATCH) * PATCHES, PATCHES),
        "unprepared": epochs(source.subset(range(2)), 1),
    }
    found = harness.rates(works, 3)
    row = functools.partial(Comparison, "Prepared MRI patches", ours=found["ours"])
    yield row(MAPPED, theirs=found["peer"])
    yield row("memcpy", theirs=found["memcpy"], role=Role.LIMIT)
    yield row("headrace on .nii.gz", theirs=found["unprepared"], target=10, role=Role.OTHER)


class Indices(hr.Source):
    """Any number of samples that cost nothing."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.spec = {"value": hr.Field((), "int64")}

    def __len__(self) -> int:
        return self.length

    def read(self, request: hr.Request, out: dict[str, np.ndarray]) -> None:
        out["value"][:] = request.indices

    def fingerprint(self) -> dict[str, object]:
        return {}


def start_and_resume(length: int) -> None:
    """The last of 1,024 ranks takes its first batch; another loader resumes late in epoch 7."""
    options = {"shuffle": True, "rank": 1023, "world_size": 1024, "threads": 0}
    with hr.Loader(Indices(length), 256, **options) as loader:
        next(iter(loader))
        step = len(loader) * 9 // 10
        state = {**loader.state_dict(), "epoch": 7, "position": step * 256 * 1024}
        expected = loader.batch(7, step)["value"]
    with hr.Loader(Indices(length), 256, **options) as resumed:
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert np.array_equal(next(iter(resumed))["value"], expected)


def order(folder: Path) -> Iterator[Result]:
    """The time includes importing Numba and loading the kernels, unless another workload has."""
    began = time.perf_counter()
    start_and_resume(10**9)
    yield Cost("Order of 10⁹, start and resume", time.perf_counter() - began, "s", most=1)
    for power, name in ((6, "10⁶"), (12, "10¹²")):
        tracemalloc.start()
        start_and_resume(10**power)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Cost(f"Order of {name}, peak memory", peak / 1000, "kB")


WORKLOADS = {
    "order": order,
    "rows": rows,
    "two-cores": two_cores,
    "forecasts": forecasts,
    "patches": patches,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
