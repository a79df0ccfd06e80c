"""One driving scene in memory, whichever kind of record it came from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned

AGENTS = 128
NOW = 10
HISTORY_STEPS = NOW + 1
FUTURE_STEPS = 80
LIGHTS = 16
LIGHT_STATES = 9
ABSENT = -1

AGENT_TYPES = ("unset", "vehicle", "pedestrian", "cyclist", "other")
STOP_SIGN, CROSSWALK, SPEED_BUMP, DRIVEWAY = 17, 18, 19, 20
LONGEST_ID_BYTES = 128
# Waymo's ids have up to 16 characters. A common width lets sources be joined.
USUAL_ID_LENGTH = 16

# The first axis of `Scene.history`.
X, Y, YAW, VELOCITY_YAW, SPEED, LENGTH, WIDTH, VALID = range(8)
QUANTITIES = VALID + 1
# The last axis of `Scene.future` is X, Y and this.
FUTURE_VALID = 2
# The columns of `Roads.lines`. LIGHT_BITS has bit s set if a light in state s names the line.
START, STOP, ROAD_ID, ROAD_TYPE, LIGHT_BITS = range(5)
LINE_COLUMNS = LIGHT_BITS + 1


class SceneError(Exception):
    """What is wrong with a payload. The reader adds where it lies."""


class Roads(NamedTuple):
    """The map's polylines, by ascending id.

    Attributes:
        points: float32 (2, n): world x and y in metres.
        lines: int64 (lines, LINE_COLUMNS). Each is the points from START up to STOP.
    """

    points: Array
    lines: Array


class Scene(NamedTuple):
    """A scene's agents and roads, in C-contiguous arrays. Absent and invalid entries hold -1.

    Attributes:
        ids, types: float32 (128,).
        to_predict: int64 (128,).
        history: float32 (QUANTITIES, 128, 11), in metres and radians. Sizes count at NOW only.
        future: float32 (128, 80, 3).
    """

    scenario_id: str
    ids: Array
    types: Array
    to_predict: Array
    history: Array
    future: Array
    roads: Roads

    def is_target(self, agents: str) -> Array:
        """Which rows give a sample in the mode "predict" or "all", as bool (128,)."""
        if agents == "predict":
            is_wanted = self.to_predict != 0
        else:
            is_wanted = (self.future[:, :, FUTURE_VALID] > 0).any(axis=1)
        chosen: Array = is_wanted & (self.history[VALID, :, NOW] > 0)
        return chosen


def decode_id(text: Array) -> str:
    """A scenario id from its uint8 bytes."""
    if len(text) > LONGEST_ID_BYTES:
        raise SceneError(f"The scenario id has {len(text)} bytes; the limit is {LONGEST_ID_BYTES}.")
    try:
        return text.tobytes().decode()
    except UnicodeDecodeError:
        raise SceneError(f"The scenario id {text.tobytes()!r} is not UTF-8.") from None


def group_roads(xyz: Array, ids: Array, types: Array, valid: Array, lights: Array) -> Roads:
    """Join the valid map points into polylines.

    Args:
        xyz: float32 (n, 3).
        ids, types, valid: int64 (n,).
        lights: int64 (3, lights): the road id, state and validity of each current light.
    """
    runs = np.empty((len(ids), 2), np.int64)
    run_count, point_count = _find_runs(ids, valid, runs)
    order = np.argsort(ids[runs[:run_count, START]], kind="stable")
    points = np.empty((2, point_count), np.float32)
    lines = np.empty((run_count, LINE_COLUMNS), np.int64)
    lines = lines[: _join_runs(xyz, ids, types, lights, runs, order, points, lines)]
    unknown = (lines[:, ROAD_TYPE] < ABSENT) | (lines[:, ROAD_TYPE] > DRIVEWAY)
    if unknown.any():
        road, road_type = lines[unknown][0, [ROAD_ID, ROAD_TYPE]]
        raise SceneError(f"Road {road} has type {road_type}; the known types are -1 to {DRIVEWAY}.")
    return Roads(points, lines)


@lean_jit(hold_gil=True)
def _find_runs(ids: Array, valid: Array, runs: Array) -> Any:
    """Note each run of valid points with one id. Returns the numbers of runs and of points."""
    count = total = stop = 0
    while stop < len(ids):
        start = stop
        while stop < len(ids) and valid[unsigned(stop)] > 0 and ids[unsigned(stop)] == ids[start]:
            stop += 1
        if stop == start:
            stop += 1
        else:
            runs[count, START], runs[count, STOP] = start, stop
            count += 1
            total += stop - start
    return count, total


@lean_jit(hold_gil=True)
def _join_runs(
    xyz: Array,
    ids: Array,
    types: Array,
    lights: Array,
    runs: Array,
    order: Array,
    points: Array,
    lines: Array,
) -> int:
    line, done = -1, 0
    for run in order:
        start, stop = runs[run, START], runs[run, STOP]
        if line < 0 or lines[line, ROAD_ID] != ids[start]:
            line += 1
            light_bits = 0
            for light in range(lights.shape[1]):
                road, state, valid = lights[0, light], lights[1, light], lights[2, light]
                if valid > 0 and road == ids[start] and 0 <= state < LIGHT_STATES:
                    light_bits |= 1 << state
            lines[line, START], lines[line, LIGHT_BITS] = done, light_bits
            lines[line, ROAD_ID], lines[line, ROAD_TYPE] = ids[start], types[start]
        for step in range(stop - start):
            points[X, unsigned(done + step)] = xyz[unsigned(start + step), X]
            points[Y, unsigned(done + step)] = xyz[unsigned(start + step), Y]
        done += stop - start
        lines[line, STOP] = done
    return line + 1
