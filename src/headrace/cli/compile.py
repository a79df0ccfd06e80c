"""`headrace compile`: build the kernels in advance, as for a container image."""

from __future__ import annotations

import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from headrace.base.checks import check_choice
from headrace.base.storage import cache_folder
from headrace.cli.arguments import DOMAINS, command_parser, domain_module, print_result
from headrace.cli.main import print_remark
from headrace.core.from_python import from_arrays
from headrace.core.source import Source
from headrace.grids.file_arrays import open_array
from headrace.io.ahead import announce
from headrace.io.files import File
from headrace.loader.loader import Loader

_BATCHES = 2


def main(argv: Sequence[str]) -> None:
    parser = command_parser("compile")
    parser.add_argument(
        "domains", nargs="*", metavar="DOMAIN", help=f"any of {', '.join(DOMAINS)}; default all"
    )
    arguments = parser.parse_args(argv)
    domains = list(dict.fromkeys(arguments.domains or DOMAINS))
    for domain in domains:
        check_choice("DOMAIN", domain, DOMAINS)
    kernels = cache_folder() / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=kernels).close()  # Or the work would be lost without a word.
    with warnings.catch_warnings(action="ignore"):  # They would be about the generated files.
        left_out = _compile(domains)
    values = {"domains": domains, "folder": str(kernels), "left_out": left_out}
    print_result(arguments.json, values, *left_out, f"The kernels are in {kernels}")


def _compile(domains: Sequence[str]) -> list[str]:
    """Load small generated files of each format; returns which lacked a library, and why."""
    left_out = []
    _load_written(_arrays)
    for domain in domains:
        print_remark(f"Compiling the kernels for {domain}")
        for name, write in domain_module(domain, "tools.warm_up").FORMATS.items():
            try:
                _load_written(write)
            except ImportError as error:
                left_out.append(f"Left out {name} files of {domain}: {error}")
    return left_out


def _load_written(write: Callable[[Path], Iterator[Source]]) -> None:
    with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
        for source in write(Path(folder)):
            _load(source)


def _load(source: Source) -> None:
    orders: list[bool | str] = [False, True, *(["block"] if source.groups() else [])]
    for shuffle, size in itertools.product(orders, (1, 3)):
        with Loader(source, size, shuffle=shuffle, threads=0, rank=0, world_size=1) as loader:
            list(itertools.islice(loader, _BATCHES))


def _arrays(folder: Path) -> Iterator[Source]:
    """The kernels of reading itself, which only large or cold files reach."""
    np.save(path := folder / "rows.npy", np.zeros((4, 1 << 18), np.uint8))
    announce(File(path), np.array([[0, 1]]), is_likely_cold=True)
    for mmap in (True, False):
        yield from_arrays({"rows": open_array(path, mmap=mmap)})
