"""What every benchmark shares: pinning, timing, checking and printing."""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from benchmarks import results

# Peers' maths libraries start a thread for each core unless told before they are imported.
for _variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")

_ALL_CORES = sorted(os.sched_getaffinity(0))
Work = Callable[[], float]
Workload = Callable[[Path], Iterable[results.Result]]


@contextlib.contextmanager
def cores(count: int) -> Iterator[None]:
    """Keep every thread of this process, and those it starts, on `count` cores."""
    before = os.sched_getaffinity(0)
    _pin(set(_ALL_CORES[:count]))
    try:
        yield
    finally:
        _pin(before)


def rate(work: Work, rounds: int = 5) -> float:
    """The median rate of `work`, which returns how many units it did, after one warm-up."""
    return rates({"": work}, rounds)[""]


def rates(
    works: Mapping[str, Work],
    rounds: int = 5,
    pause: float = 0,
    before: Callable[[str], object] = lambda name: None,
) -> dict[str, float]:
    """`rate` for several contenders, taking turns so that a noisy moment hits them all.

    Args:
        pause: Untimed seconds after each turn, in which a loader's prefetching comes to rest.
        before: Called with the contender's name, untimed, before each turn.
    """
    measured: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds + 1):
        for name, work in works.items():
            before(name)
            start = time.perf_counter()
            done = work()
            measured[name].append(done / (time.perf_counter() - start))
            time.sleep(pause)
    return {name: statistics.median(values[1:]) for name, values in measured.items()}


def generated(folder: Path, write: Callable[[Path], object]) -> Path:
    """`folder`, which `write` fills unless an earlier run has. One cut short leaves no trace."""
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(folder)
    return folder


def drain(source: object, batch_size: int, epochs: int = 1, **options: object) -> int:
    """Samples in whole epochs of a new loader, whose start-up and page faults count too."""
    import headrace as hr

    with hr.Loader(source, batch_size, **options) as loader:
        return sum(epoch_samples(loader) for _ in range(epochs))


def epoch_samples(loader: Iterable[Mapping[str, object]]) -> int:
    """Run one epoch and count its samples.

    A loader with threads prefetches into the next epoch, so time several epochs that are much
    longer than its queue, or use `threads=0`.
    """
    return sum(len(batch["index"]) for batch in loader)


def bytes_read() -> int:
    """How many bytes this process has asked the system for so far."""
    return int(Path("/proc/self/io").read_text().split()[1])


def memcpy(size: int, units: float, threads: int = 1) -> Work:
    """Work for `rates`: a copy of `size` bytes, one part a thread, which counts as `units`."""
    import numpy as np

    def part() -> Work:
        source, target = (np.ones(size // threads, np.uint8) for _ in range(2))
        return lambda: np.copyto(target, source) or units / threads

    return together(part() for _ in range(threads))


def together(works: Iterable[Work]) -> Work:
    """Work for `rates`: several that release the GIL, each on a thread of its own."""
    works = list(works)
    if len(works) == 1:
        return works[0]
    threads = concurrent.futures.ThreadPoolExecutor(len(works))
    return lambda: sum(threads.map(lambda work: work(), works))


def main(workloads: Mapping[str, Workload]) -> None:
    """Run the workloads named on the command line (all by default) on one core, and print."""
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(workloads))
    parser.add_argument("--data", type=Path, help="keep generated files here between runs")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(workloads):
        parser.error(f"no such workload: {', '.join(unknown)}")
    measured = []
    with tempfile.TemporaryDirectory() as scratch, cores(1):
        for name in arguments.names or workloads:
            folder = (arguments.data or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            for result in workloads[name](folder):
                print(_line(result), flush=True)
                measured.append(result)
    if arguments.json:
        results.save(arguments.json, measured)


def _line(result: results.Result) -> str:
    if isinstance(result, results.Cost):
        return f"{result.workload}: {result.measure}: {result}"
    rate = f"{results.rounded(result.ours)} {result.unit} on {result.cores} of the cores"
    return f"{result.workload}: {rate}, {result}"


def _pin(allowed: set[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), allowed)
