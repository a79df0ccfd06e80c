"""Where a loader's time went, what it cost the consumer, and what would help."""

from __future__ import annotations

import collections
import dataclasses
import operator
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.core.request import Context
from headrace.loader.batches import Made

# Below this share of the time, a faster loader would hardly show.
_KEEPING_UP = 0.1
_DECODING_STAGES = ("decode", "decompress", "h5py", "parse", "pydicom", "xarray", "zarr")
_NBYTES = operator.attrgetter("nbytes")
_STEPS_COMPARED = 255
# The threads rest for one step in this many: more often at first, to have a figure soon.
_FIRST_RESTS, _RESTS = 6, 48


@dataclasses.dataclass(frozen=True)
class Report:
    """A loader's figures since it was built, over all its processes. Print it for a table.

    Attributes:
        batches: How many batches this rank's consumer has been handed.
        samples: The samples in those batches.
        bytes: The size of those batches.
        skipped: Damaged samples that were replaced.
        seconds: Wall time inside passes over the loader, the consumer's own work included.
        waited: The part of `seconds` in which the consumer waited for a batch.
        stages: Seconds in each stage, summed over threads.
        threads: How many threads read, in each process.
        pool_bytes: The most memory that batches have taken at once.
        cache_bytes: What the cache of decoded data holds now.
        cache_hits: How often the cache had what was wanted.
        cache_misses: How often it did not.
        slowed: Seconds by which the loader's threads made the consumer's own steps longer, mostly
            by holding the GIL. It is estimated from the steps during which they were made to rest.
        processes: How many other processes read.
        advice: What would help, a sentence each.
    """

    batches: int
    samples: int
    bytes: int
    skipped: int
    seconds: float
    waited: float
    stages: dict[str, float]
    threads: int
    pool_bytes: int
    cache_bytes: int
    cache_hits: int
    cache_misses: int
    slowed: float = 0.0
    processes: int = 0
    advice: list[str] = dataclasses.field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain JSON values."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        if not self.batches:
            return "No batch has been delivered yet."
        cost = f"waited {self.waited:.3f} s"
        if self.slowed:
            cost += f", and its steps took {self.slowed:.3f} s longer beside the loader's threads"
        share = _lost_share(self)
        lines = [
            f"{self.samples:,} samples in {self.batches:,} batches, {self.seconds:.3f} s, "
            f"{readers(self)}, {self.skipped} skipped",
            *stage_lines(self.stages),
            f"The consumer {cost} ({share:.0%} of the time): "
            + ("the loader keeps up." if share < _KEEPING_UP else "loading holds it back."),
            *self.advice,
        ]
        return "\n".join(lines)


class Figures(NamedTuple):
    """What one process's context has counted. See `Report`."""

    stages: dict[str, float] = {}  # noqa: RUF012 - It is never changed.
    threads: int = 0
    cache_bytes: int = 0
    cache_hits: int = 0
    cache_misses: int = 0

    @classmethod
    def of(cls, context: Context, threads: int) -> Figures:
        cache = context.cache
        return cls(context.timings.seconds(), threads, cache.used_bytes, cache.hits, cache.misses)

    @classmethod
    def total(cls, each: Sequence[Figures]) -> Figures:
        """The figures of several processes together."""
        stages: dict[str, float] = collections.defaultdict(float)
        for name, seconds in (item for figures in each for item in figures.stages.items()):
            stages[name] += seconds
        return cls(
            dict(stages),
            max((figures.threads for figures in each), default=0),
            sum(figures.cache_bytes for figures in each),
            sum(figures.cache_hits for figures in each),
            sum(figures.cache_misses for figures in each),
        )


class Tally:
    """What the consumer has been handed, and how long its own steps took.

    A step that waits for the GIL looks like one that waits for a GPU. Only a step during which the
    loader's threads rest shows how long it would take without them.
    """

    def __init__(self) -> None:
        self.batches = self.samples = self.bytes = self.skipped = 0
        self.seconds = self.waited = 0.0
        self._busy: collections.deque[float] = collections.deque(maxlen=_STEPS_COMPARED)
        self._rested: collections.deque[float] = collections.deque(maxlen=_STEPS_COMPARED)
        self._next_rest = _FIRST_RESTS

    @property
    def wants_rest(self) -> bool:
        """Whether the threads should rest during the next step, if they can afford to."""
        return self.batches >= self._next_rest

    def count(self, made: Made) -> None:
        self.batches += 1
        self.samples += len(made.arrays["index"])
        self.bytes += sum(map(_NBYTES, made.arrays.values()))
        self.skipped += len(made.skipped)

    def count_step(self, seconds: float, has_rested: bool) -> None:
        """Note the time from handing over a batch to being asked for the next."""
        (self._rested if has_rested else self._busy).append(seconds)
        if has_rested:
            self._next_rest = self.batches + (_RESTS if len(self._rested) > 8 else _FIRST_RESTS)

    def report(self, figures: Figures, pool_bytes: int, processes: int, can_block: bool) -> Report:
        """The report, with advice.

        Args:
            can_block: Whether a block shuffle could replace the loader's full one.
        """
        slowed, busy, rested = 0.0, list(self._busy), list(self._rested)
        if busy and rested:
            longer = max(0, statistics.median(busy) - statistics.median(rested))
            # Steps also vary for reasons of their own, but the threads cost no more than they ran.
            slowed = min(longer * self.batches, sum(figures.stages.values()))
            slowed = min(slowed, self.seconds - self.waited)
        counts = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        counts |= {"pool_bytes": pool_bytes, "slowed": slowed, "processes": processes}
        report = Report(**counts, **figures._asdict())
        return dataclasses.replace(report, advice=_advice(report, can_block))


def readers(report: Report) -> str:
    """Who reads, in a few words."""
    each = f" in each of {report.processes} process(es)" if report.processes else ""
    return f"{report.threads} thread(s){each}"


def stage_lines(stages: dict[str, float]) -> list[str]:
    """One line for the seconds of each stage, the slowest first."""
    total = sum(stages.values()) or 1.0
    width = max(map(len, stages), default=0)
    return [
        f"  {name:<{width}}  {seconds:8.3f} s  {seconds / total:4.0%}"
        for name, seconds in sorted(stages.items(), key=lambda item: -item[1])
    ]


def _lost_share(report: Report) -> float:
    return (report.waited + report.slowed) / report.seconds if report.seconds else 0.0


def _advice(report: Report, can_block: bool) -> list[str]:
    if _lost_share(report) < _KEEPING_UP:
        return []
    advice, total = [], sum(report.stages.values())
    if not report.processes:
        advice.append(
            "Pass processes=2, or more, so that loading no longer shares the GIL with your steps."
        )
    if can_block and report.cache_misses > report.cache_hits / 2:
        advice.append('Pass shuffle="block": samples share reads, which the cache is not keeping.')
    if sum(s for name, s in report.stages.items() if name.startswith(_DECODING_STAGES)) > total / 2:
        advice.append("Most of the time goes to decoding, which hr.prepare does only once.")
    return advice
