"""`headrace prerender --data FOLDER --out FOLDER`, with the flags of MotionCNN's script."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from headrace.base import machine
from headrace.base.checks import check_int
from headrace.base.progress import progress_bar
from headrace.cli.arguments import add_open_flags, command_parser, parse_with_options, print_result
from headrace.cli.clusters import add_cluster_flags, executor_at
from headrace.formats.records.tfrecord import RecordFile
from headrace.io import paths
from headrace.motion.formats.records import report_faults
from headrace.motion.options import MotionOptions
from headrace.motion.tools import prerender
from headrace.preparation.executors import ahead, on_ray

_Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_SKIP_FLAG = "--on-error skip"
_QUEUED_A_PROCESS = 4
_SET_BY_THE_COMMAND = ("agents", "vectors", "layout", "dtype", "on_error")
_FOR_POLYLINES = (
    "representation",
    "max_agents",
    "max_polylines",
    "polyline_points",
    "map_offset",
    "augment",
)


def main(argv: Sequence[str]) -> None:
    """Write one `.npz` file for each target agent, leaving alone those that are up to date."""
    arguments, drawing = parse_with_options(_parser(), argv)
    agents = "all" if arguments.no_valid else "predict"
    options = MotionOptions(agents=agents, vectors=arguments.use_vectorize, **drawing)
    shards = check_int("--n-shards", arguments.n_shards, 1)
    # MotionCNN's script ignores --each when there is one shard.
    shard = check_int("--each", arguments.each, 0, shards - 1) if shards > 1 else 0
    if arguments.part is not None:
        if shards > 1:
            raise ValueError("--part I/N is --each I --n-shards N. Give one or the other.")
        shard, shards = arguments.part
    processes = check_int("--n-jobs", arguments.n_jobs, 1)
    inputs = paths.find_files(arguments.data, recursive=False)
    folder, skip, started = paths.resolve(arguments.out), arguments.on_error == "skip", time.time()
    counts = {"records": 0, "written": 0, "kept": 0, "faults": 0}

    def report(file: RecordFile, faults: Sequence[str]) -> None:
        report_faults(file.file.path, faults, skip, _SKIP_FLAG)
        counts["faults"] += len(faults)

    with (
        executor_at(arguments.ray_address) as executor,
        contextlib.nullcontext(on_ray) if executor == "ray" else _processes(processes) as each,
    ):
        files = []
        with progress_bar("Listing files", len(inputs)) as advance:
            for file in each(RecordFile, inputs):
                report(file, [file.fault] if file.fault else [])
                files.append(file)
                advance(1)
        os.makedirs(folder, exist_ok=True)
        jobs = list(prerender.plan(files, folder, options, shard, shards))
        counts["records"] = sum(len(job.records) for job in jobs)
        with progress_bar("Drawing records", counts["records"]) as advance:
            for job, outcome in zip(jobs, each(prerender.render, jobs), strict=True):
                report(job.file, outcome.faults)
                counts["written"] += outcome.written
                counts["kept"] += outcome.kept
                advance(len(job.records))
    prerender.remove_leftovers(folder, started)
    text = f"Wrote {counts['written']:,} samples from {counts['records']:,} records to {folder}."
    if counts["kept"]:
        text += f" Another {counts['kept']:,} were there already."
    print_result(arguments.json, {"out": folder, **counts}, text)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("prerender")
    add = parser.add_argument
    add("--data", required=True, nargs="+", help="a folder of TFRecord files, files or a glob")
    add("--out", required=True, help="the folder to fill")
    add("--no-valid", action="store_true", help="take every agent that has a future")
    add("--use-vectorize", action="store_true", help="add vector_data")
    add("--n-jobs", type=int, default=machine.default_threads(), help="processes; one a core")
    add("--n-shards", type=int, default=1, help="deal the records into this many shards")
    add("--each", type=int, default=0, help="the shard to write, from 0")
    add("--on-error", choices=("raise", "skip"), default="raise", help="for damaged or stray files")
    add_open_flags(parser, "motion", without=(*_SET_BY_THE_COMMAND, *_FOR_POLYLINES))
    add_cluster_flags(parser)
    return parser


@contextlib.contextmanager
def _processes(count: int) -> Iterator[_Map]:
    """Gives a `map` that runs on `count` processes, and queues only a few items for each."""
    if count == 1:
        yield map
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)

    def each(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        futures = (pool.submit(function, item) for item in items)
        return (future.result() for future in ahead(futures, _QUEUED_A_PROCESS * count))

    try:
        yield each
    except BrokenProcessPool as error:
        raise OSError("A worker process was ended. Run the command again to go on.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the main process, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
