"""Each domain under the conditions of a real job: its start and a cold disk.

The loader has its default options, on two cores.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import numpy as np

import headrace as hr
from benchmarks.climate import climate
from benchmarks.results import Comparison, Cost, Result, Role
from headrace.events import generate as events
from headrace.images import generate as images
from headrace.motion import generate as motion
from headrace.mri import generate as mri
from headrace.simulation import generate as simulation
from headrace.weather import generate as weather

ROUNDS = 3
READ_BYTES = 8 << 20
JOB = """
import sys, time, headrace as hr
source = hr.{job.domain}.open({path!r}, **{job.options!r})
batches = iter(hr.Loader(source, {job.batch_size}, shuffle={job.shuffle!r}))
next(batches)
print(time.time(), flush=True)
for batch in batches:
    pass
"""


@dataclasses.dataclass(frozen=True)
class Job:
    """A data set and how it is loaded.

    Attributes:
        write: Generates the data in the folder that it is given.
        opened: The path to open, within that folder.
    """

    title: str
    domain: str
    write: Callable[[Path], object]
    batch_size: int
    options: dict[str, object] = dataclasses.field(default_factory=dict)
    opened: str = "."
    shuffle: bool | str = True

    def open(self) -> hr.Source:
        return getattr(hr, self.domain).open(self.opened, **self.options)

    def loader(self, source: hr.Source, **options: object) -> hr.Loader:
        return hr.Loader(source, self.batch_size, shuffle=self.shuffle, **options)


def write_era5(folder: Path) -> None:
    weather.write_fourcastnet(folder, {2018: 25})
    climate(21).save(folder / "stats")


def write_scenes(folder: Path) -> None:
    """192 records, of which 12 are distinct, since scenes are slow to make."""
    records = motion.write_scenes(folder / "scenes.tfrecord", 12)
    records.write_bytes(records.read_bytes() * 16)


JOBS = {
    "era5": Job(
        "ERA5",
        "weather",
        write_era5,
        2,
        {"stats": "stats"},
        "train",
    ),
    "simulation": Job(
        "Shallow water",
        "simulation",
        lambda folder: simulation.write_run(folder, 2000, 90),
        32,
        {"normalize": "channelwise_train_ds"},
    ),
    "motion": Job("Waymo rasters", "motion", write_scenes, 48, shuffle="block"),
    "nmnist": Job(
        "N-MNIST",
        "events",
        lambda folder: events.write_dataset(folder, "nmnist", layout="tonic", files=400),
        32,
        {"dataset": "nmnist"},
    ),
    "cifar10": Job(
        "CIFAR-10",
        "images",
        lambda folder: images.write_cifar(folder, 50_000, 100),
        256,
        {"dataset": "cifar10"},
    ),
    "imagenet": Job(
        "ImageNet",
        "images",
        lambda folder: images.write_class_folders(folder / "train", 100),
        64,
        {"dataset": "imagenet"},
    ),
    "mri": Job(
        "Whole MRI scans",
        "mri",
        lambda folder: mri.write_skm(folder, [(512, 512, 160)] * 3),
        1,
        {"normalize": "standard_score"},
    ),
}


def conditions(job: Job, folder: Path) -> Iterator[Result]:
    data = harness.generated(folder / "data", job.write)
    with harness.cores(2), contextlib.chdir(data):
        yield from start(job)
        yield from cold_cache(job)


def start(job: Job) -> Iterator[Cost]:
    """New processes: first with no kernels or indexes saved, and then with them."""
    harness.drain(job.open(), job.batch_size)  # Fills the page cache.
    with tempfile.TemporaryDirectory() as cache:
        first_seconds, _ = run_job(job, cache)
        seconds, peak = np.median([run_job(job, cache) for _ in range(ROUNDS)], axis=0).tolist()
    yield Cost(job.title, first_seconds, "s", measure="First batch, first run")
    yield Cost(job.title, seconds, "s", measure="First batch, later runs")
    yield Cost(job.title, peak / 1e6, "MB", measure="Peak private memory")
    batch_bytes = job.batch_size * sum(field.nbytes for field in job.open().spec.values())
    yield Cost(job.title, batch_bytes / 1e6, "MB", measure="One batch")


def run_job(job: Job, cache: str) -> tuple[float, int]:
    """Seconds from starting Python to the first batch, and the most private bytes in an epoch."""
    # An installed package has its bytecode.
    environment = {**os.environ, "HEADRACE_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", JOB.format(job=job, path=job.opened)]
    began, peak = time.time(), 0
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if kilobytes := re.search(r"RssAnon:\s*(\d+)", status):
                peak = max(peak, int(kilobytes[1]) * 1024)
            time.sleep(0.005)
        assert process.returncode == 0
        return float(process.stdout.read()) - began, peak


def cold_cache(job: Job) -> Iterator[Comparison]:
    """Opening and one epoch, beside reading the same files once from start to end."""
    files = sorted(path for path in Path().rglob("*") if path.is_file())
    length, buffer = len(job.open()), bytearray(READ_BYTES)

    def epoch() -> int:
        with job.loader(job.open()) as loader:
            return harness.epoch_samples(loader)

    def read() -> int:
        for path in files:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return length

    # The warm turn finds the files as the cold one has left them.
    works = {"cold": epoch, "warm": epoch, "read": read}
    rates = harness.rates(works, ROUNDS, before=lambda name: name == "warm" or evict(files))
    beside = functools.partial(Comparison, f"{job.title}, cold cache", ours=rates["cold"], cores=2)
    yield beside("reading the files in order", theirs=rates["read"], role=Role.LIMIT)
    yield beside("a warm cache", theirs=rates["warm"], role=Role.OTHER)


def evict(files: list[Path]) -> None:
    """Drop the files from the page cache. Pages that are mapped or unwritten would stay."""
    gc.collect()
    for path in files:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


WORKLOADS = {name: functools.partial(conditions, job) for name, job in JOBS.items()}

if __name__ == "__main__":
    harness.main(WORKLOADS)
