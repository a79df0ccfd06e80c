"""Times a loader, sets the result beside the machine's memcpy rate, and says what limits it."""

from __future__ import annotations

import dataclasses
import itertools
import resource
import time
from typing import Any

import numpy as np

from headrace.base.progress import progress_bar
from headrace.cli.device_step import DeviceStep
from headrace.loader.loader import Loader
from headrace.loader.report import Report, readers, stage_lines

_MEMCPY_BYTES = 1 << 28  # Well beyond any processor's cache.
_BLOCK_BYTES = 512
_MEMORY_BOUND_SHARE = 0.4
_BUSY_SHARE = 0.6
_DEVICE_BOUND_SHARE = 0.5
_START_BOUND_SHARE = 0.3
_TOO_SHORT_SECONDS = 0.05
_SMALL_SAMPLE_BYTES = 1 << 18


@dataclasses.dataclass(frozen=True)
class Throughput:
    """One timed run.

    Attributes:
        delivered: Bytes of the fields that were delivered.
        memcpy: Bytes a second in one large copy on one core.
        from_disk: Bytes that were not in the page cache.
        first_batch: The part of `seconds` before the first batch came.
        cpu_seconds: Summed over threads.
        step: What was done with each batch, if anything.
    """

    samples: int
    delivered: int
    seconds: float
    first_batch: float
    memcpy: float
    from_disk: int
    cpu_seconds: float
    report: Report
    step: DeviceStep | None

    @property
    def share(self) -> float:
        """The delivered bytes a second, as a share of the memcpy rate."""
        return self.delivered / self.seconds / self.memcpy

    def limit(self) -> str:
        """One sentence on what holds the rate down."""
        threads = max(1, self.report.threads) * max(1, self.report.processes)
        stages = self.report.stages
        slowest = max(stages, key=stages.__getitem__, default="read")
        weight = stages.get(slowest, 0) / (sum(stages.values()) or 1)
        is_idle = self.cpu_seconds < _BUSY_SHARE * sum(stages.values())
        is_small = self.delivered / self.samples < _SMALL_SAMPLE_BYTES
        if self.seconds < _TOO_SHORT_SECONDS:
            return "Start-up limits a run this short; raise --samples to see the steady rate."
        if self.report.processes and self.first_batch > _START_BOUND_SHARE * self.seconds:
            return (
                f"Start-up limits it: the processes took {self.first_batch:.1f} s to give a first "
                "batch. Raise --samples to see the steady rate."
            )
        on_device = 1 - self.report.waited / self.seconds
        if self.step is not None and on_device > _DEVICE_BOUND_SHARE:
            return f"The device limits it: {on_device:.0%} of the time goes to the copy and step."
        if self.share >= _MEMORY_BOUND_SHARE * min(threads, 2):
            return "Memory bandwidth limits it; a 16-bit dtype or a crop would move fewer bytes."
        if is_idle and self.from_disk:
            return "Storage limits it: the threads mostly wait for the disk. More threads may help."
        if is_idle and not is_small:
            return (
                "The threads mostly wait: for a network, for each other, or for a core. Try "
                "--shuffle block, or another number of threads."
            )
        if slowest == "decompress":
            return (
                f"Decompression limits it ({weight:.0%} of the time); more threads, --shuffle "
                "block or 'headrace prepare' would help."
            )
        if is_small:
            return "The samples are small, so the fixed cost of each limits it, not memory."
        return (
            f"The processor limits it: {weight:.0%} of the time goes to the stage '{slowest}'. "
            "More threads would help if there are cores for them."
        )

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain JSON values."""
        return {
            "samples": self.samples,
            "seconds": self.seconds,
            "samples_per_second": self.samples / self.seconds,
            "mb_per_second": self.delivered / self.seconds / 1e6,
            "memcpy_mb_per_second": self.memcpy / 1e6,
            "memcpy_share": self.share,
            "mb_from_disk": self.from_disk / 1e6,
            "threads": self.report.threads,
            "processes": self.report.processes,
            "step": None if self.step is None else str(self.step),
            "stages": self.report.stages,
            "limit": self.limit(),
        }

    def rate_line(self) -> str:
        """One line with the rates."""
        return (
            f"{self.samples / self.seconds:,.1f} samples/s, "
            f"{self.delivered / self.seconds / 1e6:,.1f} MB/s: {self.share:.1%} of this machine's "
            f"memcpy rate ({self.memcpy / 1e6:,.0f} MB/s on one core)"
        )

    def __str__(self) -> str:
        cache = (
            f"{self.from_disk / 1e6:,.0f} MB from disk" if self.from_disk else "nothing from disk"
        )
        lines = [
            self.rate_line(),
            f"{self.samples:,} samples in {self.seconds:.3f} s, {readers(self.report)}, {cache}",
            *([] if self.step is None else [f"With the copy and {self.step}"]),
            "Time in each stage, summed over threads:",
            *stage_lines(self.report.stages),
            self.limit(),
        ]
        return "\n".join(lines)


def measure(
    loader: Loader, samples: int, step: DeviceStep | None = None, shuffle: bool | str = True
) -> Throughput:
    """Time at least `samples` samples, over as many epochs as that takes.

    Starting the threads or processes and touching their memory counts. Loading the kernels here
    does not, for which `shuffle` must be the loader's.
    """
    memcpy = _memcpy_rate()
    _load_kernels(loader, step, shuffle)
    (cpu_before, read_before), start = _usage(), time.perf_counter()
    done = delivered = 0
    first_batch = 0.0
    with loader, progress_bar("Loading", samples) as advance:
        for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
            first_batch = first_batch or time.perf_counter() - start
            if step is not None:
                step(batch)
            done += len(batch["index"])
            delivered += sum(batch[name].nbytes for name in loader.source.spec)
            advance(len(batch["index"]))
            if done >= samples:
                break
        seconds = time.perf_counter() - start
        report = loader.report()
    cpu_after, read_after = _usage()
    cpu_seconds, from_disk = cpu_after - cpu_before, read_after - read_before
    return Throughput(
        done, delivered, seconds, first_batch, memcpy, from_disk, cpu_seconds, report, step
    )


def _usage() -> tuple[float, int]:
    """Processor seconds and bytes from disk, here and in loading processes that have ended."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    seconds = sum(usage.ru_utime + usage.ru_stime for usage in both)
    return seconds, sum(usage.ru_inblock for usage in both) * _BLOCK_BYTES


def _load_kernels(loader: Loader, step: DeviceStep | None, shuffle: bool | str) -> None:
    options = {} if step is None else step.loader_options()
    with Loader(loader.source, 1, shuffle=shuffle, threads=0, world_size=1, **options) as single:
        batch = single.batch(0, 0)
    if step is not None:
        step(batch)


def _memcpy_rate() -> float:
    source, target = np.ones(_MEMCPY_BYTES, np.uint8), np.ones(_MEMCPY_BYTES, np.uint8)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        np.copyto(target, source)
        seconds.append(time.perf_counter() - start)
    return _MEMCPY_BYTES / min(seconds)
