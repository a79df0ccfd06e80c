"""Samples as MotionCNN's `.npz` files, in jobs that can run anywhere, in any order, and again.

A file's name depends on its input alone. Its last bytes are a stamp of the record and the options
that made it, so a job skips what is up to date and replaces what is not.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from headrace.base.fingerprint import digest_repr
from headrace.base.storage import PARTIAL_SUFFIX, write_atomically
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.field import empty_rows
from headrace.core.request import Context
from headrace.formats.records.tfrecord import RecordError, RecordFile
from headrace.motion.formats.records import read_scene, type_numbers
from headrace.motion.formats.scene import AGENT_TYPES, Scene
from headrace.motion.options import MotionOptions
from headrace.motion.sample.fields import SampleMaker
from headrace.motion.tools.npz import npz_bytes

_FORMAT = "headrace-prerender-1"
_DIGITS = 10
_RECORDS_A_JOB = 16
_SAMPLES_AT_ONCE = 8
_WORKING_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class Job:
    """Some records of one file, and the folder for their samples. Picklable."""

    file: RecordFile
    records: range
    folder: str
    options: MotionOptions


@dataclasses.dataclass
class JobResult:
    """What a job did.

    Attributes:
        written, kept: Samples that it wrote, and that were there already.
        faults: What is wrong with each record that it could not read.
    """

    written: int = 0
    kept: int = 0
    faults: list[str] = dataclasses.field(default_factory=list)


def plan(
    files: Iterable[RecordFile],
    folder: str,
    options: MotionOptions,
    shard: int = 0,
    shards: int = 1,
) -> Iterator[Job]:
    """Jobs for the records whose number, counted over all files, is `shard` modulo `shards`."""
    passed = 0
    for file in files:
        records = range((shard - passed) % shards, len(file), shards)
        for start in range(0, len(records), _RECORDS_A_JOB):
            yield Job(file, records[start : start + _RECORDS_A_JOB], folder, options)
        passed += len(file)


def render(job: Job) -> JobResult:
    """Write those of a job's samples that are missing or out of date."""
    options, outcome = job.options, JobResult()
    maker = SampleMaker(options)
    context = Context(Cache(_WORKING_BYTES), Pool(_WORKING_BYTES))
    for record in job.records:
        try:
            scene, checksum = read_scene(job.file, record, options.fixes)
        except RecordError as error:
            outcome.faults.append(error.cause)
            continue
        stamp = f"{_FORMAT} {digest_repr((checksum, options), _DIGITS)}".encode()
        paths = _paths(job, record, scene)
        rows = [row for row, path in paths.items() if not _ends_with(path, stamp)]
        for row, sample in _samples(maker, scene, record, rows, context):
            with write_atomically(paths[row]) as file:
                file.write(npz_bytes(sample, stamp))
        outcome.written += len(rows)
        outcome.kept += len(paths) - len(rows)
    return outcome


def remove_leftovers(folder: str, before: float) -> None:
    """Delete the half-written samples of runs that were killed before the time `before`."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(PARTIAL_SUFFIX) and entry.name[1:].startswith(AGENT_TYPES):
                with contextlib.suppress(FileNotFoundError):  # Another shard's run renamed it.
                    if entry.stat().st_mtime < before:
                        os.unlink(entry.path)


def _paths(job: Job, record: int, scene: Scene) -> dict[int, Path]:
    """The file of each target, by row. The digest tells apart scenes and agents with equal ids."""
    types = type_numbers(scene)
    scenario = re.sub(r"[^A-Za-z0-9_-]", "-", scene.scenario_id)
    paths = {}
    for row in np.flatnonzero(scene.is_target(job.options.agents) & job.options.takes_types(types)):
        place = digest_repr((job.file.file.name, record, int(row)), _DIGITS)
        name = f"{AGENT_TYPES[types[row]]}_{scenario}_{scene.ids[row]:.0f}_{place}.npz"
        paths[int(row)] = Path(job.folder, name)
    return paths


def _samples(
    maker: SampleMaker, scene: Scene, record: int, rows: list[int], context: Context
) -> Iterator[tuple[int, dict[str, Any]]]:
    spec = maker.spec(len(scene.scenario_id))
    for start in range(0, len(rows), _SAMPLES_AT_ONCE):
        some = rows[start : start + _SAMPLES_AT_ONCE]
        out = {name: empty_rows(field, len(some), context.scratch) for name, field in spec.items()}
        maker.fill([scene] * len(some), [record] * len(some), np.array(some), out, context)
        for position, row in enumerate(some):
            yield row, {name: np.asarray(values[position]) for name, values in out.items()}


def _ends_with(path: Path, stamp: bytes) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(-len(stamp), os.SEEK_END)
            return file.read() == stamp
    except OSError:
        return False
