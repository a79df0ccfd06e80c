"""Tables from the stored results.

`python -m benchmarks.report` writes the manual's short tables and its chart. A page marks each
table's place with `<!-- table: NAME -->` and `<!-- end -->`. With the names of modules, as in
`python -m benchmarks.report weather`, it prints all their rows and goals instead.
"""

from __future__ import annotations

import itertools
import re
import sys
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
# The workloads of each of the manual's tables, all on one core. The README has the first of each.
SHOWN = {
    "weather": (
        "ERA5 HDF5",
        "Packed NetCDF-3",
        "Deflated NetCDF-4",
        "Zarr 3, Zstd, pairs",
        "Tendencies and forcings, anemoi's Zarr",
    ),
    "simulation": (
        "Shallow water, `.npy`",
        "Shallow water, The Well's HDF5",
        "Z-scored differences, The Well's HDF5",
    ),
    "motion": (
        "Motion uint8, block shuffle",
        "Motion uint8, full shuffle",
        "Waymo polylines, block shuffle",
        "Argoverse 2 polylines, full shuffle",
    ),
    "events": (
        "DVS-Gesture, first epoch",
        "DVS-Gesture, later epochs",
        "N-MNIST, first epoch",
        "50 ms windows of a 60 s DAT file",
        "SHD, 100 bins",
    ),
    "images": (
        "ImageNet training",
        "CIFAR-10 training",
        "DeiT's recipe",
        "DINO's 2 + 8 views",
        "Tar shards, full shuffle",
    ),
    "mri": (
        "MRI scan, contiguous",
        "MRI scan, gzip",
        "MRI patches, NIfTI",
        "MRI nnU-Net chain",
    ),
}
# The loader that people use is the peer with the highest goal, except in these workloads.
USUAL = {"Zarr 3, Zstd, pairs": "zarr-python", "MRI patches, NIfTI": "MONAI CacheDataset"}

_TABLE = re.compile(r"(?<=<!-- table: )(\w+) -->\n.*?(?=<!-- end -->)", re.DOTALL)


def measured_file(module: str) -> Path:
    return ROOT / "benchmarks" / "measured" / f"{module}.json"


def write() -> None:
    """Bring the pages and the chart up to date."""
    from benchmarks import chart

    for page in PAGES:
        page.write_text(filled(page.read_text()))
    groups = [_shown(workloads) for workloads in SHOWN.values()]
    losses = [row for row in _slower() if not any(row in group for group in groups)]
    chart.draw([*groups, losses], ROOT / "docs" / "speed.png")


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
        return _costs(cost for cost in _stored_costs("job") if cost.unit == "%")
    if name == "start":
        return _costs(_stored_costs("conditions"))
    if name == "slower":
        return _markdown(
            {"Workload": row.title, "Beside the peer": row.peers[0].brief()} for row in _slower()
        )
    names = [names[0] for names in SHOWN.values()] if name == "headlines" else SHOWN[name]
    return _markdown(map(_summary, _shown(names)))


def _summary(row: Row) -> dict[str, str]:
    named = [one for one in row.peers if one.beside == USUAL.get(row.workload, one.beside)]
    usual, fastest = max(named, key=lambda one: one.target or 0), row.peers[0]
    return {
        "Workload": row.workload,
        "Samples a second": rounded(row.ours),
        "Beside the usual loader": usual.brief(),
        "Beside the fastest peer": "the same" if fastest is usual else fastest.brief(),
    }


def _all_rows() -> list[Row]:
    return [row for name in MODULES for row in results.rows(results.load(measured_file(name)))]


def _shown(workloads: Iterable[str]) -> list[Row]:
    on_one_core = {row.workload: row for row in _all_rows() if row.cores == 1}
    return [on_one_core[workload] for workload in workloads]


def _slower() -> list[Row]:
    """Every workload in which a peer is faster, so that choosing rows to show hides none."""
    return [row for row in _all_rows() if row.peers and row.peers[0].ratio < 1]


def _stored_costs(module: str) -> list[Cost]:
    return [one for one in results.load(measured_file(module)) if isinstance(one, Cost)]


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
    for named in sys.argv[1:]:
        print(tables(results.load(measured_file(named))), end="\n\n")
    if not sys.argv[1:]:
        write()
