"""Reads scenes from files, and saves an index of which agents each record holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.errors import DataError, warn
from headrace.base.types import Array, Arrays
from headrace.formats.records.tfrecord import RecordError, RecordFile
from headrace.io.index import saved_index
from headrace.motion.formats.example import parse_example
from headrace.motion.formats.scenario import is_scenario, parse_scenario
from headrace.motion.formats.scene import (
    ABSENT,
    AGENT_TYPES,
    AGENTS,
    LENGTH,
    NOW,
    VALID,
    WIDTH,
    Scene,
    SceneError,
)
from headrace.motion.options import MODES, MotionOptions

_KNOWN_TYPES = frozenset(range(ABSENT, len(AGENT_TYPES)))
_RECORD = np.dtype(
    [("id_length", "u1"), ("types", "u1", AGENTS), *((m, "?", AGENTS) for m in MODES)]
)


def read_scene(file: RecordFile, record: int, fixes: Sequence[str] = ()) -> tuple[Scene, int]:
    """A record's scene, and the checksum of its bytes."""
    payload, checksum = file.read(record)
    try:
        return parse_scene(payload, fixes), checksum
    except SceneError as error:
        raise file.error(record, str(error)) from None


def parse_scene(payload: Array, fixes: Sequence[str] = ()) -> Scene:
    """The scene in a uint8 payload of either kind.

    Of `fixes`, "last_size" and "past_only" apply here.
    """
    last_size = "last_size" in fixes
    if is_scenario(payload):
        scene = parse_scenario(payload, "past_only" in fixes)
    else:
        scene = parse_example(payload, last_size)
    if not _KNOWN_TYPES.issuperset(scene.types.tolist()):
        row = next(row for row in range(AGENTS) if float(scene.types[row]) not in _KNOWN_TYPES)
        raise SceneError(
            f"Agent {scene.ids[row]:.0f} has type {scene.types[row]:g}; the known types are -1 to "
            f"{len(AGENT_TYPES) - 1}."
        )
    if last_size:
        last_valid = NOW - np.argmax(scene.history[VALID, :, ::-1] > 0, axis=1)
        for size in (LENGTH, WIDTH):
            scene.history[size, :, NOW] = scene.history[size, np.arange(AGENTS), last_valid]
    return scene


def type_numbers(scene: Scene) -> Array:
    """Each agent's position in `AGENT_TYPES`, as uint8 (128,). An absent type counts as unset."""
    numbers: Array = np.maximum(scene.types, 0).astype(np.uint8)
    return numbers


class Targets:
    """The agents of one file that give samples, in order.

    Attributes:
        counts: int64 (records,).
        rows, types: uint8 (samples,): each one's row in its scene, and its type.
        id_length: Characters in the longest scenario id.
        faults: What is wrong with each record that gives no sample for that reason.
    """

    def __init__(self, file: RecordFile, options: MotionOptions) -> None:
        index = saved_index("motion-1", file.file.path, file.file.stamp, lambda: _index(file))
        records = index["records"]
        chosen = records[options.agents] & options.takes_types(records["types"])
        self.counts: Array = chosen.sum(axis=1)
        self.rows: Array = np.nonzero(chosen)[1].astype(np.uint8)
        self.types: Array = records["types"][chosen]
        self.id_length = int(records["id_length"].max(initial=0))
        self.faults: list[str] = index["faults"].tolist()


def report_faults(path: str, faults: Sequence[str], skip: bool, switch: str) -> None:
    """Raise the first of a file's faults, naming the `switch` that skips them; or warn of each."""
    for fault in faults:
        if not skip:
            raise DataError(f"{fault} To leave out what cannot be read, pass {switch}.", path)
        warn(f"Left out damaged data. {fault}", path)


def _index(file: RecordFile) -> Arrays:
    records, faults = np.zeros(len(file), _RECORD), []
    for record in range(len(file)):
        try:
            scene, _ = read_scene(file, record)
        except RecordError as error:
            faults.append(error.cause)
            continue
        modes = (scene.is_target(mode) for mode in MODES)
        records[record] = (len(scene.scenario_id), type_numbers(scene), *modes)
    if file.fault:
        faults.append(file.fault)
    return {"records": records, "faults": np.array(faults, str)}
