"""`headrace show`: a plot of samples, as the loader would deliver them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from headrace.base.checks import check_int
from headrace.cli.arguments import command_parser, parse_with_data, print_result
from headrace.cli.plots import default_indices, save_plot


def main(argv: Sequence[str]) -> None:
    parser = command_parser("show")
    parser.add_argument(
        "--out", type=Path, help="a .png, .pdf or .svg file, or .gif for events; default DOMAIN.png"
    )
    parser.add_argument("--index", type=_numbers, help="which samples, such as 0,5,-1")
    arguments, data = parse_with_data(parser, argv)
    source = data.open()
    indices = [
        check_int("--index", index, -len(source), len(source) - 1) % len(source)
        for index in arguments.index or default_indices(data.domain, source)
    ]
    path = arguments.out or Path(f"{data.domain}.png")
    save_plot(data.domain, source, indices, path)
    print_result(arguments.json, {"picture": str(path), "samples": indices}, f"Saved {path}")


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]
