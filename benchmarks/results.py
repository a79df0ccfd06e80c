"""What benchmarks measure, and how that is stored."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Iterable
from pathlib import Path


class Role(enum.StrEnum):
    """What headrace is compared with."""

    PEER = "peer"  # Another program that does the same work.
    LIMIT = "limit"  # A copy of the delivered bytes, or the bare codec.
    OTHER = "other"  # Such as headrace itself on one thread, or on another format.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """headrace beside one peer or limit, in the same run.

    Those with the same `workload` and `cores` make one row of the table, so they share `ours`.

    Attributes:
        ours, theirs: Rates, in `unit`.
        target: The ratio that headrace aims for, if there is one.
    """

    workload: str
    beside: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "samples/s"
    cores: int = 1
    role: Role = Role.PEER

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def __str__(self) -> str:
        goal = "" if self.target is None else _goal(f"{self.target:g}×", self.ratio >= self.target)
        return f"{rounded(self.ratio)}× {self.beside}{goal}"


@dataclasses.dataclass(frozen=True)
class Cost:
    """A time or a size, of which less is better.

    Attributes:
        most: What headrace aims to stay under, if anything.
    """

    workload: str
    value: float
    unit: str
    most: float | None = None

    def __str__(self) -> str:
        goal = "" if self.most is None else _goal(f"{self.most:g}", self.value <= self.most)
        return f"{rounded(self.value)} {self.unit}{goal}"


Result = Comparison | Cost


def save(path: Path, results: Iterable[Result]) -> None:
    path.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=1))


def load(path: Path) -> list[Result]:
    stored = json.loads(path.read_text())
    return [Comparison(**fields) if "beside" in fields else Cost(**fields) for fields in stored]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def _goal(text: str, is_met: bool) -> str:
    return f" (goal {text})" if is_met else f" (goal {text}, **missed**)"
