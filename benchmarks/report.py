"""The manual's tables, made from the stored results: python -m benchmarks.report

A page marks each table's place with `<!-- table: NAME -->` and `<!-- end -->`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks import results
from benchmarks.results import Comparison, Cost, Result, Row, rounded

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "speed.md")
MODULES = (
    "job",
    "weather",
    "simulation",
    "motion",
    "events",
    "images",
    "recipes",
    "mri",
    "mri_augmentation",
    "prepare",
    "remote",
    "engine",
    "conditions",
)
HEADLINES = (
    "ERA5 HDF5",
    "Shallow water, The Well's HDF5",
    "Motion uint8, block shuffle",
    "DVS-Gesture, first epoch",
    "CIFAR-10 training",
    "ImageNet training",
    "MRI scan, contiguous",
)

_TABLE = re.compile(r"(?<=<!-- table: )(\w+) -->\n.*?(?=<!-- end -->)", re.DOTALL)


def measured_file(module: str) -> Path:
    return ROOT / "benchmarks" / "measured" / f"{module}.json"


def write() -> None:
    """Bring the pages and the chart up to date."""
    from benchmarks import chart

    for page in PAGES:
        page.write_text(filled(page.read_text()))
    chart.draw({module: _rows(module) for module in MODULES}, ROOT / "docs" / "speed.png")


def filled(page: str) -> str:
    """A page's text with each of its tables made anew."""
    return _TABLE.sub(lambda found: f"{found[1]} -->\n\n{_named_table(found[1])}\n\n", page)


def tables(measured: Sequence[Result]) -> str:
    """Markdown for one module: its rates, and then its costs."""
    rows = results.rows(measured)
    costs = [result for result in measured if isinstance(result, Cost)]
    return "\n\n".join(filter(None, [_rates(rows), _costs(costs)]))


def _named_table(name: str) -> str:
    if name == "steps":
        costs = [one for one in results.load(measured_file("job")) if isinstance(one, Cost)]
        return _costs(cost for cost in costs if cost.unit == "%")
    if name != "headlines":
        return tables(results.load(measured_file(name)))
    on_one_core = {row.workload: row for m in MODULES for row in _rows(m) if row.cores == 1}
    # A domain's highest goal is set beside the loader that people use.
    return _markdown(
        {
            "Workload": row.workload,
            "Beside the usual loader": max(row.peers, key=lambda one: one.target or 0).brief(),
            "Beside the fastest peer": row.peers[0].brief(),
            "Beside the limit": row.limits[0].brief(),
        }
        for row in map(on_one_core.__getitem__, HEADLINES)
    )


def _rows(module: str) -> list[Row]:
    return results.rows(results.load(measured_file(module)))


def _rates(rows: Iterable[Row]) -> str:
    def lines(comparisons: Sequence[Comparison]) -> str:
        return "<br>".join(map(str, comparisons))

    return _markdown(
        {
            "Workload": row.workload,
            "Cores": str(row.cores),
            "headrace": f"{rounded(row.ours)} {row.unit}",
            "Beside the fastest peer": lines(row.peers[:1]),
            "Beside the limit": lines(row.limits),
            "Beside others": lines(row.peers[1:] + row.others),
        }
        for row in rows
    )


def _costs(costs: Iterable[Cost]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for cost in costs:
        cells.setdefault(cost.workload, {"Workload": cost.workload})[cost.measure] = str(cost)
    alike = itertools.groupby(sorted(cells.values(), key=tuple), key=tuple)
    return "\n\n".join(_markdown(rows) for _, rows in alike)


def _markdown(rows: Iterable[dict[str, str]]) -> str:
    """A table of the columns that have a value in some row; nothing if there are no rows."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    body = [[row.get(name, "") for name in columns] for row in rows]
    lines = [columns, ["---"] * len(columns), *body] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    write()
