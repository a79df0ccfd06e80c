"""`headrace stats`: the statistics files that `stats=` reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.cli.arguments import command_parser, parse_with_data, print_result
from headrace.cli.clusters import add_cluster_flags, executor_at
from headrace.formats.statistics import Statistics
from headrace.preparation.statistics import statistics

# What gives raw values besides `augment=False`. FourCastNet indexes its statistics by position in
# the file, and keeps every row.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "weather": {"variables": "all", "target_steps": 0, "drop_pole": False},
    "images": {"normalize": False},
}
_COLUMNS = ("mean", "std", "minimum", "maximum", "diff_std")


def main(argv: Sequence[str]) -> None:
    parser = command_parser("stats")
    parser.add_argument("--out", type=Path, default=Path("stats"), help="folder; default ./stats")
    parser.add_argument("--field", help="measure this field as it is delivered")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    add_cluster_flags(parser)
    arguments, data = parse_with_data(parser, argv)
    source = data.open(augment=False, **_DEFAULTS.get(data.domain, {}))
    # This comes before the long pass, so that a bad folder fails at once.
    arguments.out.expanduser().mkdir(parents=True, exist_ok=True)
    with executor_at(arguments.ray_address) as executor:
        found = statistics(
            source,
            arguments.field,
            executor=executor,
            part=arguments.part,
            directory=None if arguments.part is None else arguments.out,
            threads=arguments.threads,
        )
    if found is None:
        text = "This part is done. The one that ends last will write the statistics."
        print_result(arguments.json, {"channels": [], "files": []}, text)
        return
    files = [str(path) for path in found.save(arguments.out)]
    channels = _channels(found)
    lines = [*_table(channels), f"Wrote {', '.join(files)}"]
    print_result(arguments.json, {"channels": channels, "files": files}, *lines)


def _channels(found: Statistics) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"name": str(n)} for n in found.names or range(len(found.mean))]
    for column in _COLUMNS:
        if (values := getattr(found, column)) is not None:
            for row, value in zip(rows, values.tolist(), strict=True):
                row[column] = value if math.isfinite(value) else None
    return rows


def _table(channels: list[dict[str, Any]]) -> list[str]:
    width = max(len("channel"), *(len(row["name"]) for row in channels))
    columns = [column for column in _COLUMNS if column in channels[0]]
    lines = ["channel".ljust(width) + "".join(f"{column:>14}" for column in columns)]
    for row in channels:
        cells = ("-" if row[column] is None else f"{row[column]:.6g}" for column in columns)
        lines.append(row["name"].ljust(width) + "".join(f"{cell:>14}" for cell in cells))
    return lines
