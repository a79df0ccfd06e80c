"""Prepared data, and the order of a huge epoch: python -m benchmarks.prepare"""

from __future__ import annotations

import json
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import numpy as np

import headrace as hr
from benchmarks.results import Comparison
from headrace.images import generate as images
from headrace.motion import generate as motion
from headrace.mri import generate as mri
from headrace.weather import generate as weather

GIGABYTE = 1e9
TABLE_BYTES = 500_000_000
SCAN_SHAPE = (512, 512, 160)


def prepared(source: hr.Source, folder: Path, **options: object) -> hr.Source:
    """`source` from its shards, once a batch of each has been found equal."""
    stored = hr.prepare(source, folder, **options)
    ours, theirs = (hr.Loader(s, 2, shuffle=True, threads=0).batch(1, 0) for s in (stored, source))
    assert all(ours[name].tobytes() == theirs[name].tobytes() for name in theirs)
    return stored


def epoch_bytes(loader: hr.Loader) -> float:
    """Run an epoch, and count the gigabytes delivered."""
    return sum(array.nbytes for batch in loader for array in batch.values()) / GIGABYTE


def memcpy(batch_bytes: int) -> Callable[[], float]:
    """Copies from memory that is too large for the processor's cache, into one reused batch."""
    batches = np.ones((max(2, TABLE_BYTES // batch_bytes), batch_bytes), np.uint8)
    out = np.ones(batch_bytes, np.uint8)

    def work() -> float:
        for batch in batches:
            np.copyto(out, batch)
        return batches.nbytes / GIGABYTE

    return work


def beside_memcpy(
    title: str, source: hr.Source, peer: str, folder: Path, size: int
) -> Iterator[Comparison]:
    """Shuffled epochs: the first one after opening, which checks every block, and later ones."""

    def loader(stored: hr.Source) -> hr.Loader:
        return hr.Loader(stored, size, shuffle=True, threads=0)

    running = loader(prepared(source, folder))
    original = loader(source)
    batch_bytes = size * sum(field.nbytes for field in source.spec.values())
    found = harness.rates(
        {
            "later": lambda: epoch_bytes(running),
            "first": lambda: epoch_bytes(loader(hr.open_prepared(folder))),
            "memcpy": memcpy(batch_bytes),
            "original": lambda: epoch_bytes(original),
        }
    )
    yield Comparison(title, "memcpy", found["later"], found["memcpy"], 0.5, "GB/s")
    yield Comparison("… first epoch", "memcpy", found["first"], found["memcpy"], None, "GB/s")
    yield Comparison("… later epochs", peer, found["later"], found["original"], None, "GB/s")


def rows(folder: Path) -> Iterator[Comparison]:
    """Samples of three sizes that are stored as they are delivered."""
    values = np.resize(np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8), TABLE_BYTES)
    for title, width, size in [("3 kB", 3072, 256), ("150 kB", 150_528, 32), ("4 MB", 4 << 20, 4)]:
        x = values[: len(values) // width * width].reshape(-1, width)
        source = hr.from_arrays({"x": x, "label": np.arange(len(x))})
        label = f"Rows of {title}, batch {size}"
        yield from beside_memcpy(label, source, "arrays in memory", folder / title, size)


def forecasts(folder: Path) -> Iterator[Comparison]:
    """ERA5 pairs, normalised on top of the stored steps."""
    if not (folder / "years").exists():
        weather.write_fourcastnet(folder / "years", {2015: 9})
    source = hr.weather.open(folder / "years", stats=weather.climate(21))
    title = "ERA5 pairs, normalised, batch 1"
    yield from beside_memcpy(title, source, "uncompressed HDF5", folder / "prepared", 1)


def beside_original(
    title: str, source: hr.Source, folder: Path, size: int, target: float | None = None, **loading
) -> Iterator[Comparison]:
    """The first epoch of a new loader on newly opened shards, so checking the blocks counts."""
    prepared(source, folder / "plain")
    prepared(source, folder / "compressed", compress=True)

    def drain(open_source: Callable[[], hr.Source]) -> Callable[[], float]:
        return lambda: harness.drain(open_source(), size, shuffle=True, threads=0, **loading)

    found = harness.rates(
        {
            "plain": drain(lambda: hr.open_prepared(folder / "plain")),
            "compressed": drain(lambda: hr.open_prepared(folder / "compressed")),
            "original": drain(lambda: source),
        },
        rounds=3,
    )
    yield Comparison(title, "unprepared", found["plain"], found["original"], target)
    yield Comparison("… compressed", "unprepared", found["compressed"], found["original"])


def patches(folder: Path) -> Iterator[Comparison]:
    """With no memory for decoded scans, as when a data set is much larger than the cache."""
    image, labels = folder / "image.nii.gz", folder / "labels.nii.gz"
    if not labels.exists():
        knee = mri.knee(SCAN_SHAPE)
        mri.write_nifti(image, knee.echoes[0])
        mri.write_nifti(labels, knee.labels)
    source = hr.mri.open(
        [(image, labels)], patch=96, patches_per_scan=4, normalize="standard_score", augment=True
    )
    yield from beside_original("96³ patches of a gzipped scan", source, folder, 1, 10, memory=0)


def rasters(folder: Path) -> Iterator[Comparison]:
    """Driving scenes, which are parsed and drawn."""
    if not (folder / "scenes").exists():
        motion.write_scenes(folder / "scenes", 32)
    source = hr.motion.open(folder / "scenes")
    yield from beside_memcpy("Motion rasters, batch 16", source, "unprepared", folder / "plain", 16)
    yield from beside_original("Motion rasters, first epoch", source, folder, 16)


def photographs(folder: Path) -> Iterator[Comparison]:
    """JPEG files through the validation chain."""
    if not (folder / "photos").exists():
        images.write_class_folders(folder / "photos", 20)
    source = hr.images.open(folder / "photos", dataset="folder", augment=False)
    yield from beside_original("JPEG, resized and normalised", source, folder, 16)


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


def start_and_resume(length: int) -> float:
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
    return 1


def order(folder: Path) -> Iterator[Comparison]:
    """The first call also imports Numba and loads the kernels, unless another workload has."""
    began = time.perf_counter()
    start_and_resume(10**9)
    title, limit = "Start and resume, 10⁹ samples on 1,024 ranks", "once a second"
    yield Comparison(f"{title}, new process", limit, 1 / (time.perf_counter() - began), 1, 1, "1/s")
    yield Comparison("… again", limit, harness.rate(lambda: start_and_resume(10**9)), 1, 1, "1/s")
    for power in (6, 9, 12):
        tracemalloc.start()
        start_and_resume(10**power)
        print(f"10^{power} samples: {tracemalloc.get_traced_memory()[1]:,} bytes", file=sys.stderr)
        tracemalloc.stop()


WORKLOADS = {
    "order": order,
    "rows": rows,
    "forecasts": forecasts,
    "patches": patches,
    "rasters": rasters,
    "photographs": photographs,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
