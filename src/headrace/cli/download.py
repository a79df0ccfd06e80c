"""`headrace download DOMAIN PATH --dataset NAME`."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from headrace.base.checks import check_choice
from headrace.cli.arguments import DOMAINS, command_parser, domain_module, print_result
from headrace.datasets.download import PublishedFile, download
from headrace.io import paths


def main(argv: Sequence[str]) -> None:
    """Fetch, check and unpack a data set, or list the files that would be fetched."""
    parser = command_parser("download")
    domains = [name for name in DOMAINS if importlib.util.find_spec(f"headrace.{name}.datasets")]
    parser.add_argument("domain", choices=domains, metavar="DOMAIN", help=", ".join(domains))
    parser.add_argument("path", nargs="?", metavar="PATH", help="the folder to fill")
    parser.add_argument("--dataset", help="the data set's name; --list shows the names")
    parser.add_argument("--list", action="store_true", help="show addresses and fetch nothing")
    arguments = parser.parse_args(argv)
    known: dict[str, Sequence[PublishedFile]] = domain_module(
        arguments.domain, "datasets.downloads"
    ).ARCHIVES
    if arguments.dataset is not None:
        known = {arguments.dataset: known[check_choice("--dataset", arguments.dataset, known)]}
    if arguments.list:
        _print_list(known, arguments.json)
        return
    if arguments.path is None or arguments.dataset is None:
        parser.error(f"give PATH and --dataset, which is one of {', '.join(known)}")
    root = paths.resolve(arguments.path)
    added = download(known[arguments.dataset], root)
    text = f"Added {', '.join(added)} to {root}." if added else f"{root} has it all already."
    print_result(arguments.json, {"path": root, "added": added}, text)


def _print_list(known: dict[str, Sequence[PublishedFile]], as_json: bool) -> None:
    values = {
        dataset: [
            {"name": file.name, "url": file.url, "md5": file.md5, "by_hand": file.by_hand}
            for file in files
        ]
        for dataset, files in known.items()
    }
    lines = []
    for dataset, files in known.items():
        lines.append(dataset)
        lines += [f"  {f.name}  {'by hand: ' if f.by_hand else ''}{f.url}" for f in files]
    print_result(as_json, values, *lines)
