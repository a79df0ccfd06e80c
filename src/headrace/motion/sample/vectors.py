"""The table of vectors: a row for each valid step of each agent, then for points of each road."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.motion.formats import scene
from headrace.motion.formats.scene import NOW, Scene
from headrace.motion.sample.geometry import to_target_frame

COLUMNS = 48

_POSITION = slice(0, 2)
_SPEED = 2
_ANGLES = slice(3, 5)
_LENGTH, _WIDTH = 5, 6
_FIRST_AGENT_TYPE, _FIRST_ROAD_TYPE, _FIRST_LIGHT_STATE = 7, 13, 34
_STEP, _GROUP, _IS_TARGET, _TO_PREDICT, _ID = range(43, COLUMNS)
_POINT_STRIDE = 3


def vector_dtype(fixes: tuple[str, ...]) -> Any:
    return np.float32 if "float32_vectors" in fixes else np.float16


class VectorTable:
    """What the tables of a scene's targets have in common."""

    def __init__(self, source: Scene, fixes: tuple[str, ...]) -> None:
        self._history = source.history
        self._wraps_angles = "wrap_angles" in fixes
        self._agents, steps = np.nonzero(source.history[scene.VALID] > 0)
        self._states = source.history[:, self._agents, steps]
        present, groups = np.unique(self._agents, return_inverse=True)
        lines, points = _kept_points(source.roads.lines)
        self._road_points = source.roads.points[:, points].astype(np.float64)
        self._table = np.zeros((len(steps) + len(points), COLUMNS), vector_dtype(fixes))
        agent_rows, road_rows = self._table[: len(steps)], self._table[len(steps) :]
        with np.errstate(all="ignore"):
            agent_rows[:, _SPEED] = self._states[scene.SPEED]
            agent_rows[:, _LENGTH] = source.history[scene.LENGTH, self._agents, NOW]
            agent_rows[:, _WIDTH] = source.history[scene.WIDTH, self._agents, NOW]
            _set_one_hot(agent_rows, _FIRST_AGENT_TYPE, source.types[self._agents].astype(np.int64))
            agent_rows[:, _STEP] = steps
            agent_rows[:, _GROUP] = groups
            agent_rows[:, _TO_PREDICT] = source.to_predict[self._agents]
            agent_rows[:, _ID] = source.ids[self._agents]
            _set_one_hot(road_rows, _FIRST_ROAD_TYPE, source.roads.lines[lines, scene.ROAD_TYPE])
            road_rows[:, _GROUP] = len(present) + lines
        if "light_columns" in fixes:
            bits = source.roads.lines[lines, scene.LIGHT_BITS, None]
            road_rows[:, _FIRST_LIGHT_STATE:_STEP] = bits >> np.arange(scene.LIGHT_STATES) & 1

    @property
    def nbytes(self) -> int:
        parts = (self._history, self._agents, self._states, self._road_points, self._table)
        return sum(part.nbytes for part in parts)

    def seen_from(self, target: int) -> Array:
        """The (rows, 48) table of the agent in row `target`."""
        table = self._table.copy()
        agent_rows, road_rows = table[: len(self._agents)], table[len(self._agents) :]
        shift = self._history[None, _POSITION, target, NOW]
        yaw = self._history[None, scene.YAW, target, NOW]
        with np.errstate(all="ignore"):
            agent_rows[:, _POSITION] = to_target_frame(self._states[_POSITION].T[None], shift, yaw)
            angles = self._states[[scene.VELOCITY_YAW, scene.YAW]].T - yaw
            if self._wraps_angles:
                angles = (angles.astype(np.float64) + np.pi) % (2 * np.pi) - np.pi
            agent_rows[:, _ANGLES] = angles
            agent_rows[self._agents == target, _IS_TARGET] = 1
            (dx, dy), cos, sin = self._road_points - shift.T, np.cos(yaw), np.sin(yaw)
            road_rows[:, scene.X] = dx * cos + dy * sin
            road_rows[:, scene.Y] = dy * cos - dx * sin
        return table


def _kept_points(lines: Array) -> tuple[Array, Array]:
    """The line and the position of every third point of each line, and of its last."""
    starts, lasts = lines[:, scene.START], lines[:, scene.STOP] - 1
    counts = -((starts - lasts) // _POINT_STRIDE) + 1
    owners = np.repeat(np.arange(len(lines)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, np.minimum(starts[owners] + _POINT_STRIDE * ranks, lasts[owners])


def _set_one_hot(rows: Array, first_column: int, types: Array) -> None:
    known = np.flatnonzero(types != scene.ABSENT)
    rows[known, first_column + types[known]] = 1
