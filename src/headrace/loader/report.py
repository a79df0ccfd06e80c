"""Where a loader's time went."""

from __future__ import annotations

import dataclasses
from typing import Any

# Below this share of the time spent waiting, a faster loader would hardly show.
_KEEPING_UP = 0.1


@dataclasses.dataclass(frozen=True)
class Report:
    """A loader's figures since it was built. Print it for a table.

    Attributes:
        batches, samples, bytes: What this rank's consumer has been handed.
        skipped: Damaged samples that were replaced.
        seconds: Wall time inside passes over the loader, the consumer's own work included.
        waited: The part of `seconds` in which the consumer waited for a batch.
        stages: Seconds in each stage, summed over threads.
        pool_bytes: The most memory that batches have taken at once.
        cache_bytes, cache_hits, cache_misses: The cache of decoded data.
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

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain JSON values."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        if not self.batches:
            return "No batch has been delivered yet."
        share = self.waited / self.seconds
        lines = [
            f"{self.samples:,} samples in {self.batches:,} batches, {self.seconds:.3f} s, "
            f"{self.threads} thread(s), {self.skipped} skipped",
            *stage_lines(self.stages),
            f"The consumer waited {self.waited:.3f} s ({share:.0%} of the time): "
            + ("the loader keeps up." if share < _KEEPING_UP else "loading holds it back."),
        ]
        return "\n".join(lines)


def stage_lines(stages: dict[str, float]) -> list[str]:
    """One line for the seconds of each stage, the slowest first."""
    total = sum(stages.values()) or 1.0
    width = max(map(len, stages), default=0)
    return [
        f"  {name:<{width}}  {seconds:8.3f} s  {seconds / total:4.0%}"
        for name, seconds in sorted(stages.items(), key=lambda item: -item[1])
    ]
