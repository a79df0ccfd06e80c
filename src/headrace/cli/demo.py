"""`headrace demo`: the whole path from files to batches, with no data, network or framework."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from headrace.cli.arguments import DOMAINS, command_parser, domain_module, print_result
from headrace.cli.main import print_remark
from headrace.cli.plots import default_indices, save_plot
from headrace.cli.throughput import measure
from headrace.loader.loader import Loader

_MARKER = ".headrace-demo"
_STREAMED_BYTES = 1 << 30
_MOST_SAMPLES = 20_000
_BATCH_BYTES = 1 << 23
_LARGEST_BATCH = 32


def main(argv: Sequence[str]) -> None:
    parser = command_parser("demo")
    parser.add_argument(
        "domain", nargs="?", choices=DOMAINS, default="simulation", help="default simulation"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("headrace-demo"), help="folder; default ./headrace-demo"
    )
    arguments = parser.parse_args(argv)
    domain, folder = arguments.domain, arguments.out / arguments.domain
    _claim(folder)
    print_remark(f"Writing {domain} data to {folder} (a first run also compiles kernels)")
    source = domain_module(domain, "generate").demo(folder)
    sample_bytes = max(1, sum(field.nbytes for field in source.spec.values()))
    batch_size = min(max(1, _BATCH_BYTES // sample_bytes), _LARGEST_BATCH)
    loader = Loader(source, batch_size, shuffle=True, rank=0, world_size=1)
    result = measure(loader, min(max(1, _STREAMED_BYTES // sample_bytes), _MOST_SAMPLES))
    plot = arguments.out / f"{domain}.png"
    save_plot(domain, source, default_indices(domain, source), plot)
    lines = [f"{len(source):,} samples", *(f"  {n}: {field}" for n, field in source.spec.items())]
    lines += [f"Streamed {result.samples:,} in shuffled batches of {batch_size}:"]
    lines += [f"  {result.rate_line()}", f"Saved {plot}"]
    values = {**result.as_dict(), "data": str(folder), "picture": str(plot)}
    print_result(arguments.json, values, *lines)


def _claim(folder: Path) -> None:
    """Make an empty folder, replacing only one that an earlier demo made."""
    if (folder / _MARKER).exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise ValueError(f"{folder} holds files that the demo did not write. Choose another --out.")
    (folder / _MARKER).touch()
