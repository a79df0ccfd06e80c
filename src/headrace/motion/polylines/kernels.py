"""From a scene to the arrays of one sample, in the frame of one of its tracks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import LINE_BYTES, prefetch
from headrace.jit.words import unsigned
from headrace.motion.polylines.scene import HEADING, HEIGHT, LENGTH, VX, VY, WIDTH, X, Y, Z
from headrace.motion.polylines.sorting import sort_by_keys

# The columns of a table of pieces.
_START, _STOP, _TYPE = range(3)
_PIECES_AHEAD, _TRACKS_AHEAD = 4, 8
_TURN = 2 * math.pi


def cut_pieces(points: Array, edges: Array, types: Array, size: int) -> tuple[Array, ...]:
    """Cut each map feature into pieces of `size` points, of which its last may have fewer.

    Returns their int64 table, their means' x and y as float64 (pieces, 2), and each point's unit
    step in the world's frame as float32 (points, 3).
    """
    room = len(points) // size + len(types)
    pieces, means = np.empty((room, _TYPE + 1), np.int64), np.empty((room, 2))
    steps = np.empty(points.shape, np.float32)
    _unit_steps(points[:-1].reshape(-1), points[1:].reshape(-1), steps[1:].reshape(-1))
    count = _cut(points, edges, types, size, pieces, means, steps)
    return pieces[:count], means[:count], steps


@lean_jit(hold_gil=True)
def _unit_steps(tails: Array, heads: Array, steps: Array) -> None:
    """One loop over flat arrays, across the features' ends, so that LLVM makes it SIMD code."""
    for point in range(len(steps) // 3):
        at_x, at_y, at_z = unsigned(3 * point), unsigned(3 * point + 1), unsigned(3 * point + 2)
        x, y, z = heads[at_x] - tails[at_x], heads[at_y] - tails[at_y], heads[at_z] - tails[at_z]
        squared = x * x + y * y + z * z
        scale = 1 / math.sqrt(squared if squared > 0 else 1.0)
        steps[at_x], steps[at_y], steps[at_z] = x * scale, y * scale, z * scale


@lean_jit(hold_gil=True)
def _cut(
    points: Array, edges: Array, types: Array, size: int, pieces: Array, means: Array, steps: Array
) -> int:
    count = 0
    for feature in range(len(types)):
        first, end = edges[feature], edges[feature + 1]
        for axis in range(3 if first < end else 0):
            steps[first, axis] = steps[first + 1, axis] if first + 1 < end else 0
        for start in range(first, end, size):
            stop, x, y = min(start + size, end), 0.0, 0.0
            for point in range(start, stop):
                x += points[unsigned(point), X]
                y += points[unsigned(point), Y]
            means[count, X], means[count, Y] = x / (stop - start), y / (stop - start)
            pieces[count, _START], pieces[count, _STOP] = start, stop
            pieces[count, _TYPE] = types[feature]
            count += 1
    return count


@lean_jit
def write_sample(
    target: int,
    now: int,
    tracks: Any,
    roads: Any,
    lights: Any,
    offset: Any,
    work: Any,
    sample: int,
    labels_out: Any,
    histories_out: Any,
    futures_out: Any,
    polylines_out: Any,
    lights_out: Any,
) -> None:
    """Fill row `sample` of each group of a batch's fields, unless the group has no rows.

    Args:
        target, now: The track and the step that give the frame.
        tracks: The arrays of `Tracks`.
        roads: The points, and what `cut_pieces` made of them.
        lights: The lights and their edges.
        offset: The (x, y) in that frame to which the nearest pieces are kept.
        work: float64 (n,) and int64 (3, n), with room for the tracks, the pieces or the lights.
    """
    states, futures, valid = tracks[3], tracks[4], tracks[5]
    own = states[target, now]
    frame = own[X], own[Y], own[Z], math.cos(own[HEADING]), math.sin(own[HEADING]), own[HEADING]
    rows = work[1][0][: _rank_agents(states, valid, target, now, work)]
    if len(labels_out[0]):
        for label in range(3):
            values = tracks[0] if label == 0 else tracks[1] if label == 1 else tracks[2]
            out = labels_out[label][sample]
            for agent in range(len(out)):
                out[agent] = values[rows[agent]] if agent < len(rows) else 0
    if len(histories_out[0]):
        out, out_valid = histories_out[0][sample], histories_out[1][sample]
        _write_histories(states, valid, rows, frame, out, out_valid)
    if len(futures_out[0]):
        out, out_valid = futures_out[0][sample], futures_out[1][sample]
        _write_futures(futures, valid, rows, frame, out, out_valid)
    if len(polylines_out[0]):
        out, out_valid = polylines_out[0][sample], polylines_out[1][sample]
        _write_polylines(roads, offset, frame, work, out, out_valid, polylines_out[2][sample])
    if len(lights_out[0]):
        _write_lights(lights, frame, work, lights_out[0][sample], lights_out[1][sample])


@lean_jit(inline=True)
def wrapped(angle: Any) -> Any:
    """The same direction, from -π to π."""
    return angle - _TURN * np.floor((angle + math.pi) * (1 / _TURN))


@lean_jit(inline=True)
def _turned(x: float, y: float, frame: Any) -> Any:
    cos, sin = frame[3], frame[4]
    return x * cos + y * sin, y * cos - x * sin


@lean_jit(inline=True)
def _moved(x: float, y: float, frame: Any) -> Any:
    return _turned(x - frame[X], y - frame[Y], frame)


@lean_jit(inline=True)
def _rank_key(x: float, y: float) -> float:
    """The squared distance. What is not a number comes last."""
    key = x * x + y * y
    return key if key == key else math.inf


@lean_jit
def _rank_agents(states: Array, valid: Array, target: int, now: int, work: Any) -> int:
    """Sort the tracks that have a history into `order[0]`. Returns how many."""
    keys, order = work
    count = 0
    for track in range(len(states)):
        prefetch(np.int64(states[min(track + _TRACKS_AHEAD, len(states) - 1), now].ctypes.data))
        last = now
        while last >= 0 and not valid[track, last]:
            last -= 1
        if last >= 0:
            x = states[track, last, X] - states[target, now, X]
            y = states[track, last, Y] - states[target, now, Y]
            keys[track] = -1.0 if track == target else _rank_key(x, y)
            order[0, count] = track
            count += 1
    sort_by_keys(count, keys, order)
    return count


@lean_jit(inline=True)
def _clear(values: Array) -> None:
    flat = values.flat
    for position in range(values.size):
        flat[position] = 0


@lean_jit
def _write_histories(
    states: Array, valid: Array, rows: Array, frame: Any, out: Array, out_valid: Array
) -> None:
    _clear(out)
    _clear(out_valid)
    kept = min(len(rows), len(out))
    for agent in range(kept):
        track = unsigned(rows[agent])
        _prefetch_rows(states[rows[min(agent + 2, kept - 1)]], 0, out.shape[1])
        for step in range(out.shape[1]):
            if valid[track, step]:
                state, cell = states[track, step], out[agent, step]
                cell[X], cell[Y] = _moved(state[X], state[Y], frame)
                cell[Z] = state[Z] - frame[Z]
                cell[LENGTH], cell[WIDTH], cell[HEIGHT] = state[LENGTH], state[WIDTH], state[HEIGHT]
                cell[HEADING] = wrapped(state[HEADING] - frame[5])
                cell[VX], cell[VY] = _turned(state[VX], state[VY], frame)
                out_valid[agent, step] = True


@lean_jit
def _write_futures(
    futures: Array, valid: Array, rows: Array, frame: Any, out: Array, out_valid: Array
) -> None:
    _clear(out)
    _clear(out_valid)
    first, kept = valid.shape[1] - out.shape[1], min(len(rows), len(out))
    for agent in range(kept):
        track, ahead = unsigned(rows[agent]), unsigned(rows[min(agent + 1, kept - 1)])
        for step in range(out.shape[1]):
            if valid[ahead, unsigned(first + step)]:
                prefetch(np.int64(futures[ahead, step].ctypes.data))
            if valid[track, unsigned(first + step)]:
                state, cell = futures[track, step], out[agent, step]
                x, y = _moved(state[X], state[Y], frame)
                heading = wrapped(state[2] - frame[5])
                vx, vy = _turned(state[3], state[4], frame)
                cell[X], cell[Y], cell[2], cell[3], cell[4] = x, y, heading, vx, vy
                out_valid[agent, step] = True


@lean_jit
def _write_polylines(
    roads: Any, offset: Any, frame: Any, work: Any, out: Array, out_valid: Array, out_types: Array
) -> None:
    points, pieces, means, steps = roads
    keys, order = work
    for piece in range(len(pieces)):
        x, y = _moved(means[piece, X], means[piece, Y], frame)
        keys[piece], order[0, piece] = _rank_key(x - offset[X], y - offset[Y]), piece
    sort_by_keys(len(pieces), keys, order)
    kept = min(len(pieces), len(out))
    for row in range(len(out)):
        start = count = out_types[row] = 0
        if row < kept:
            piece = pieces[order[0, row]]
            start, count, out_types[row] = piece[_START], piece[_STOP] - piece[_START], piece[_TYPE]
        if row + _PIECES_AHEAD < kept:
            # Pieces come in no order that the processor could foresee.
            ahead = pieces[order[0, row + _PIECES_AHEAD]]
            _prefetch_rows(points, ahead[_START], ahead[_STOP])
            _prefetch_rows(steps, ahead[_START], ahead[_STOP])
        for step in range(count):
            at, cell = unsigned(start + step), out[row, unsigned(step)]
            x, y = _moved(points[at, X], points[at, Y], frame)
            z = points[at, Z] - frame[Z]
            step_x, step_y = _turned(steps[at, X], steps[at, Y], frame)
            step_z = steps[at, Z]
            cell[X], cell[Y], cell[Z], cell[3], cell[4], cell[5] = x, y, z, step_x, step_y, step_z
        _clear(out[row][count:])
        for step in range(out.shape[1]):
            out_valid[row, step] = step < count


@lean_jit(inline=True)
def _prefetch_rows(table: Array, start: int, stop: int) -> None:
    row_bytes, address = table.strides[0], np.int64(table.ctypes.data)
    for offset in range(start * row_bytes, stop * row_bytes, LINE_BYTES):
        prefetch(address + offset)


@lean_jit
def _write_lights(lights: Any, frame: Any, work: Any, out: Array, out_valid: Array) -> None:
    table, edges = lights
    keys, order = work
    _clear(out)
    _clear(out_valid)
    for step in range(len(out)):
        for light in range(edges[step], edges[step + 1]):
            keys[light] = _rank_key(table[light, X] - frame[X], table[light, Y] - frame[Y])
            order[0, light - edges[step]] = light
        count = edges[step + 1] - edges[step]
        sort_by_keys(count, keys, order)
        for row in range(min(count, out.shape[1])):
            values, cell = table[order[0, row]], out[step, row]
            cell[X], cell[Y] = _moved(values[X], values[Y], frame)
            cell[2] = values[2]
            out_valid[step, row] = True
