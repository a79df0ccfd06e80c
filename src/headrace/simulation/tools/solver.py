"""A shallow-water solver: finite volumes with Rusanov fluxes, in a basin with reflecting walls.

A state is float32 (3, rows, columns): the depth h and the fluxes hu and hv. Rows are y.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit

GRAVITY = np.float32(9.81)

_SPEED_MARGIN = np.float32(1e-4)
_HALF = np.float32(0.5)
_MOST_COURANT, _COURANT_TIMES_SPACING = 0.9, 0.015


def time_step(state: Array, spacing: float) -> float:
    """The longest stable step for square cells that are `spacing` wide."""
    depth, flux_x, flux_y = state
    flow = (abs(flux_x) + abs(flux_y)) / abs(depth + _SPEED_MARGIN)
    speeds = flow + 2 * (np.sqrt(GRAVITY * abs(depth)) + _SPEED_MARGIN)
    courant = min(_MOST_COURANT, _COURANT_TIMES_SPACING / spacing)
    return courant * spacing / float(speeds.max())


def euler_step(state: Array, spacing: float, seconds: float) -> Array:
    """The state after one step of first order."""
    out = np.array(state, np.float32, order="C")
    _add_fluxes(out.copy(), np.float32(seconds / spacing), out)
    return out


def heun_step(state: Array, spacing: float, seconds: float) -> Array:
    """The state after one step of second order."""
    twice = euler_step(euler_step(state, spacing, seconds), spacing, seconds)
    mean: Array = _HALF * (state + twice)
    return mean


def drop_shape(centres: Array, x: float, y: float, variance: float, size: float) -> Array:
    """float64 (n, n): a Gaussian heap of water at (x, y), over cells with these (n,) centres."""
    squared = (centres - x) ** 2 + (centres[:, None] - y) ** 2
    heap: Array = size * np.exp(-squared / (2 * variance)) / math.sqrt(2 * math.pi * variance)
    return heap


@jit
def _add_fluxes(state: Array, ratio: Any, out: Array) -> None:
    """Add to `out` what crosses each cell's faces in `ratio` = time step / cell width."""
    _, rows, columns = state.shape
    flow = np.empty((3, rows + 1, columns + 1), np.float32)
    for normal in range(1, 3):
        along = 3 - normal
        right, down = int(normal == 1), int(normal == 2)
        for row in range(rows + down):
            for column in range(columns + right):
                # Beyond a wall lies the cell at the wall, with its flow towards it reversed.
                row_0, column_0 = max(row - down, 0), max(column - right, 0)
                row_1, column_1 = min(row, rows - 1), min(column, columns - 1)
                towards_0, towards_1 = (
                    state[normal, row_0, column_0],
                    state[normal, row_1, column_1],
                )
                flow[0, row, column], flow[normal, row, column], flow[along, row, column] = _face(
                    state[0, row_0, column_0],
                    -towards_0 if row < down or column < right else towards_0,
                    state[along, row_0, column_0],
                    state[0, row_1, column_1],
                    -towards_1 if row == rows or column == columns else towards_1,
                    state[along, row_1, column_1],
                )
        for channel in range(3):
            for row in range(rows):
                for column in range(columns):
                    leaving = flow[channel, row + down, column + right] - flow[channel, row, column]
                    out[channel, row, column] -= ratio * leaving


@jit(inline=True)
def _face(h0: Any, p0: Any, q0: Any, h1: Any, p1: Any, q1: Any) -> tuple[Any, Any, Any]:
    """Rusanov's flux between two cells of depth h, with fluxes p across the face and q along."""
    u0, u1 = p0 / h0, p1 / h1
    speed = max(abs(u0) + np.sqrt(GRAVITY * abs(h0)), abs(u1) + np.sqrt(GRAVITY * abs(h1)))
    pressures = _HALF * GRAVITY * (h0 * h0 + h1 * h1)
    return (
        _HALF * (p0 + p1 - speed * (h1 - h0)),
        _HALF * (p0 * u0 + p1 * u1 + pressures - speed * (p1 - p0)),
        _HALF * (q0 * u0 + q1 * u1 - speed * (q1 - q0)),
    )
