"""Whether time and memory grow faster than the job, and whether a long run stays flat. For Linux.

python -m benchmarks.scale grow [DATA ...]
python -m benchmarks.scale soak --minutes 20
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import dataclasses
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import headrace as hr
from headrace.events import generate as events
from headrace.images import generate as images
from headrace.motion import generate as motion
from headrace.mri import generate as mri
from headrace.simulation import generate as simulation
from headrace.weather import generate as weather

FACTOR = 10
BATCH = 16
# Ten times the job may cost this many times as much. Less than the floors is noise.
MOST_GROWTH = 15
_FLOORS = {"open, s": 0.02, "epoch, s": 0.02, "memory, MiB": 8}
# So little that the cache holds neither size, which would flatter the smaller.
_GROW_BYTES = 48 << 20
_SOAK_BYTES = 128 << 20
_REPORTS = 10
_SOAK_BATCHES_A_TURN = 20
_MOST_DRIFT = {"memory, MiB": 32, "threads": 2, "open files": 4, "mappings": 200}


@dataclasses.dataclass(frozen=True)
class Data:
    """Files that are tiny, so that what is paid for each file and sample shows."""

    domain: str
    files: int
    write: Callable[[Path, int], object]
    options: dict = dataclasses.field(default_factory=dict)

    def open(self, folder: Path) -> hr.Source:
        return getattr(hr, self.domain).open(folder, **self.options)

    def written(self, root: Path, files: int) -> Path:
        folder = root / f"{self.domain}-{files}"
        if not folder.exists():
            folder.mkdir(parents=True)
            self.write(folder, files)
        return folder


def _copies(path: Path, count: int) -> None:
    for number in range(1, count):
        shutil.copyfile(path, path.with_name(f"{number}-{path.name}"))


def _weather(folder: Path, files: int) -> None:
    for day in range(files):
        hours = range(24 * day, 24 * day + 24, 6)
        weather.write_era5(folder / f"{day}.nc", hours, service="old", names=["t"], levels=[500])


def _simulation(folder: Path, files: int) -> None:
    np.save(folder / "run.npy", simulation.trajectories(1, 20, 16)[0])
    _copies(folder / "run.npy", files)


def _motion(folder: Path, files: int) -> None:
    _copies(motion.write_scenes(folder / "a.tfrecord", 1, scenario=True, roads=1, agents=4), files)


def _events(folder: Path, files: int) -> None:
    events.write_dataset(folder, "nmnist", files=1, events=200)
    for path in list(folder.glob("Train/*/*")):
        _copies(path, files // 10)


def _images(folder: Path, files: int) -> None:
    images.write_class_folders(folder, 1, sizes=[(32, 32)])
    for path in list(folder.glob("*/*")):
        _copies(path, files // 10)


def _mri(folder: Path, files: int) -> None:
    phantom = mri.knee((16, 16, 8))
    for kind, values in (("images", phantom.echoes[0]), ("labels", phantom.labels)):
        _copies(mri.write_nifti(folder / kind / "knee.nii.gz", values), files)


DATA = {
    "weather": Data("weather", 365, _weather),
    "simulation": Data("simulation", 200, _simulation, {"split": "all"}),
    "motion": Data("motion", 200, _motion),
    "events": Data("events", 2000, _events, {"dataset": "nmnist"}),
    "images": Data("images", 2000, _images, {"dataset": "folder", "size": 24}),
    "mri": Data("mri", 155, _mri, {"patch": 8, "patches_per_scan": 4}),
}


def _status(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def _costs(name: str, folder: Path, warm_up: Path) -> tuple[int, dict[str, float]]:
    """The samples, and processor time and added peak memory of opening and one epoch."""

    def epoch(source: hr.Source) -> None:
        with hr.Loader(source, BATCH, shuffle=True, threads=0, memory=_GROW_BYTES) as loader:
            for _ in loader:
                pass

    epoch(DATA[name].open(warm_up))
    # The kernels are loaded by now, and no index from an earlier run may help.
    cache = tempfile.TemporaryDirectory()
    os.environ["HEADRACE_CACHE"] = cache.name
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    resident, start = _status("VmRSS"), time.process_time()
    source = DATA[name].open(folder)
    opened = time.process_time()
    epoch(source)
    costs = opened - start, time.process_time() - opened, (_status("VmHWM") - resident) / 1024
    cache.cleanup()
    return len(source), dict(zip(_FLOORS, costs, strict=True))


def grow(names: list[str], root: Path) -> bool:
    """Print each data set's costs at two sizes, each measured in a new process."""
    print(f"| Data | Files | Samples | {' | '.join(_FLOORS)} |\n|---|" + "--:|" * 5)
    spawning, is_linear = multiprocessing.get_context("spawn"), True
    with concurrent.futures.ProcessPoolExecutor(1, spawning, max_tasks_per_child=1) as pool:
        for name in names:
            data, measured = DATA[name], []
            warm_up = data.written(root, FACTOR)
            for files in (data.files, FACTOR * data.files):
                folder = data.written(root, files)
                measured.append(pool.submit(_costs, name, folder, warm_up).result())
            (few, small), (many, large) = measured
            cells = [name, f"{data.files:,} → {files:,}", f"{few:,} → {many:,}"]
            for cost, floor in _FLOORS.items():
                fits = large[cost] <= MOST_GROWTH * max(small[cost], floor)
                cells.append(f"{small[cost]:.2f} → {large[cost]:.2f}{'' if fits else ' (steep)'}")
                is_linear &= fits
            print(f"| {' | '.join(cells)} |", flush=True)
    return is_linear


def _held() -> dict[str, int]:
    figures = (
        _status("VmRSS") >> 10,
        _status("Threads"),
        len(os.listdir("/proc/self/fd")),
        len(Path("/proc/self/maps").read_text().splitlines()),
    )
    return dict(zip(_MOST_DRIFT, figures, strict=True))


def _forever(loader: hr.Loader):
    while True:
        yield from loader


def soak(names: list[str], root: Path, minutes: float) -> bool:
    """Read from lasting loaders in turn, and open, start and abandon a short-lived one for each."""
    print(f"| Minutes | Samples | {' | '.join(_MOST_DRIFT)} |\n|" + "--:|" * 6)
    history, samples = [], 0
    with contextlib.ExitStack() as stack:
        streams, small = {}, {name: DATA[name].written(root, FACTOR) for name in names}
        for name in names:
            source = DATA[name].open(DATA[name].written(root, DATA[name].files))
            loader = hr.Loader(source, BATCH, shuffle=True, threads=2, memory=_SOAK_BYTES)
            streams[name] = _forever(stack.enter_context(loader))
            next(streams[name])
        start = time.monotonic()
        for report in range(1, _REPORTS + 1):
            while time.monotonic() < start + 60 * minutes * report / _REPORTS:
                for name, stream in streams.items():
                    samples += sum(len(next(stream)["index"]) for _ in range(_SOAK_BATCHES_A_TURN))
                    with hr.Loader(DATA[name].open(small[name]), 2, threads=2) as visitor:
                        next(iter(visitor))
            history.append(_held())
            figures = " | ".join(f"{value:,}" for value in history[-1].values())
            print(
                f"| {(time.monotonic() - start) / 60:.1f} | {samples:,} | {figures} |", flush=True
            )
    # Caches fill at first, so the end is compared with the most that the first half held.
    early = history[: _REPORTS // 2]
    drift = {kind: history[-1][kind] - max(held[kind] for held in early) for kind in _MOST_DRIFT}
    print("\nGrowth over the second half:", drift)
    return all(drift[kind] <= most for kind, most in _MOST_DRIFT.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=["grow", "soak"])
    parser.add_argument("names", nargs="*", metavar="DATA", help=", ".join(DATA))
    parser.add_argument("--minutes", type=float, default=20, help="of the soak; default 20")
    parser.add_argument("--data", type=Path, help="keep generated files here between runs")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names) - set(DATA):
        parser.error(f"no such data: {', '.join(unknown)}")
    names = arguments.names or list(DATA)
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.data or Path(scratch)
        if arguments.task == "grow":
            return int(not grow(names, root))
        return int(not soak(names, root, arguments.minutes))


if __name__ == "__main__":
    sys.exit(main())
