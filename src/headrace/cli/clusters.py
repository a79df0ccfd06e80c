"""The flags that spread a command over a cluster."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator

from headrace.base.errors import import_extra
from headrace.preparation.executors import check_part, connected_ray


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--part` and `--ray-address`."""
    add = parser.add_argument_group("on a cluster", "The output equals a local run's.").add_argument
    add("--part", type=_part, metavar="I/N", help="do one of N shares of the work, counted from 0")
    add("--ray-address", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto")


@contextlib.contextmanager
def executor_at(ray_address: str | None) -> Iterator[str]:
    """The `executor` for `--ray-address`, connected for as long as this lasts."""
    if ray_address is None:
        yield "threads"
        return
    was_connected = import_extra("ray", "ray").is_initialized()
    ray = connected_ray(ray_address)
    try:
        yield "ray"
    finally:
        if not was_connected:
            ray.shutdown()


def _part(text: str) -> tuple[int, int]:
    try:
        share = check_part(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return share.start, share.step
