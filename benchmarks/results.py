"""What benchmarks measure, and how that is stored."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Iterable
from pathlib import Path

# Every workload aims at this ratio beside its fastest peer.
PEER_GOAL = 1.5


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

    def brief(self) -> str:
        return f"{rounded(self.ratio)}× {self.beside}"

    def __str__(self) -> str:
        goal = "" if self.target is None else _goal(f"{self.target:g}×", self.ratio >= self.target)
        return self.brief() + goal


@dataclasses.dataclass(frozen=True)
class Cost:
    """A figure that stands alone, such as a time or a size.

    Attributes:
        most: What headrace aims to stay under, if anything.
        measure: Its column. Costs of one workload make one row of the table.
    """

    workload: str
    value: float
    unit: str
    most: float | None = None
    measure: str = "Measured"

    def __str__(self) -> str:
        goal = "" if self.most is None else _goal(f"{self.most:g}", self.value <= self.most)
        return f"{rounded(self.value)} {self.unit}{goal}"


Result = Comparison | Cost


@dataclasses.dataclass(frozen=True)
class Row:
    """One workload's comparisons by role, with the fastest peer first."""

    workload: str
    cores: int
    ours: float
    unit: str
    peers: list[Comparison]
    limits: list[Comparison]
    others: list[Comparison]

    @property
    def title(self) -> str:
        return self.workload + (f", {self.cores} cores" if self.cores > 1 else "")


def rows(measured: Iterable[Result]) -> list[Row]:
    """The comparisons among `measured`, gathered by workload."""
    groups: dict[tuple[str, int], list[Comparison]] = {}
    for result in measured:
        if isinstance(result, Comparison):
            groups.setdefault((result.workload, result.cores), []).append(result)
    return [_row(group) for group in groups.values()]


def _row(group: list[Comparison]) -> Row:
    first = group[0]
    if len({(one.ours, one.unit) for one in group}) > 1:
        raise ValueError(f"{first.workload!r} has several rates; give each its own name.")
    ranked = sorted(group, key=lambda one: one.ratio)
    peers, limits, others = ([one for one in ranked if one.role == role] for role in Role)
    if peers and peers[0].ratio < PEER_GOAL and (peers[0].target or 0) < PEER_GOAL:
        peers[0] = dataclasses.replace(peers[0], target=PEER_GOAL)
    return Row(first.workload, first.cores, first.ours, first.unit, peers, limits, others)


def save(path: Path, results: Iterable[Result]) -> None:
    lines = ",\n".join(json.dumps(vars(result), ensure_ascii=False) for result in results)
    path.write_text(f"[\n{lines}\n]\n", "utf-8")


def load(path: Path) -> list[Result]:
    stored = json.loads(path.read_text("utf-8"))
    return [Comparison(**fields) if "beside" in fields else Cost(**fields) for fields in stored]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def _goal(text: str, is_met: bool) -> str:
    return f" (goal {text})" if is_met else f" (goal {text}, **missed**)"
