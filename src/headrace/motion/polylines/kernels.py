"""From a scene to the arrays of one sample, in the frame of one of its tracks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned
from headrace.motion.polylines.scene import HEADING, HEIGHT, LENGTH, VX, VY, WIDTH, X, Y, Z

# The columns of a table of pieces: a piece's points, those of its feature, and its road type.
_START, _STOP, _FEATURE_START, _FEATURE_STOP, _TYPE = range(5)
_TURN = 2 * math.pi


def cut_pieces(points: Array, edges: Array, types: Array, size: int) -> tuple[Array, Array]:
    """Cut each map feature into pieces of `size` points, of which its last may have fewer.

    Returns their int64 table, and their means' x and y as float64 (pieces, 2).
    """
    room = len(points) // size + len(types)
    pieces, means = np.empty((room, _TYPE + 1), np.int64), np.empty((room, 2))
    count = _cut(points, edges, types, size, pieces, means)
    return pieces[:count], means[:count]


@lean_jit(hold_gil=True)
def _cut(points: Array, edges: Array, types: Array, size: int, pieces: Array, means: Array) -> int:
    count = 0
    for feature in range(len(types)):
        first, end = edges[feature], edges[feature + 1]
        for start in range(first, end, size):
            stop, x, y = min(start + size, end), 0.0, 0.0
            for point in range(start, stop):
                x += points[unsigned(point), X]
                y += points[unsigned(point), Y]
            means[count, X], means[count, Y] = x / (stop - start), y / (stop - start)
            pieces[count, _START], pieces[count, _STOP] = start, stop
            pieces[count, _FEATURE_START], pieces[count, _FEATURE_STOP] = first, end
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
        roads: The points, what `cut_pieces` made of them, and the offset's x and y.
        lights: The lights and their edges.
        work: float64 (n,) and int64 (2, n), with room for the tracks, the pieces or the lights.
    """
    states, valid = tracks[3], tracks[4]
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
        _write_futures(states, valid, rows, frame, out, out_valid)
    if len(polylines_out[0]):
        out, out_valid = polylines_out[0][sample], polylines_out[1][sample]
        _write_polylines(roads, frame, work, out, out_valid, polylines_out[2][sample])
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
def _sort(count: int, work: Any) -> None:
    """Sort the first `count` entries of `order[0]` by their `keys`, stably, by merging."""
    keys, order = work
    source, merged, width = order[0], order[1], 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            left, right, done = start, middle, start
            while left < middle and right < stop:
                first, second = source[unsigned(left)], source[unsigned(right)]
                # Arithmetic, because a branch here is mispredicted half of the time.
                is_second: Any = np.int64(keys[unsigned(second)] < keys[unsigned(first)])
                merged[unsigned(done)] = first + (second - first) * is_second
                left, right, done = left + 1 - is_second, right + is_second, done + 1
            rest = left if left < middle else right
            for step in range(stop - done):
                merged[unsigned(done + step)] = source[unsigned(rest + step)]
        source, merged, width = merged, source, 2 * width
    for position in range(count):
        order[0, position] = source[position]


@lean_jit
def _rank_agents(states: Array, valid: Array, target: int, now: int, work: Any) -> int:
    """Sort the tracks that have a history into `order[0]`. Returns how many."""
    keys, order = work
    count = 0
    for track in range(len(states)):
        last = now
        while last >= 0 and not valid[track, last]:
            last -= 1
        if last >= 0:
            x = states[track, last, X] - states[target, now, X]
            y = states[track, last, Y] - states[target, now, Y]
            keys[track] = -1.0 if track == target else _rank_key(x, y)
            order[0, count] = track
            count += 1
    _sort(count, work)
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
    for agent in range(min(len(rows), len(out))):
        track = unsigned(rows[agent])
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
    states: Array, valid: Array, rows: Array, frame: Any, out: Array, out_valid: Array
) -> None:
    _clear(out)
    _clear(out_valid)
    first = states.shape[1] - out.shape[1]
    for agent in range(min(len(rows), len(out))):
        track = unsigned(rows[agent])
        for step in range(out.shape[1]):
            if valid[track, unsigned(first + step)]:
                state, cell = states[track, unsigned(first + step)], out[agent, step]
                cell[X], cell[Y] = _moved(state[X], state[Y], frame)
                cell[2] = wrapped(state[HEADING] - frame[5])
                cell[3], cell[4] = _turned(state[VX], state[VY], frame)
                out_valid[agent, step] = True


@lean_jit
def _write_polylines(
    roads: Any, frame: Any, work: Any, out: Array, out_valid: Array, out_types: Array
) -> None:
    points, pieces, means, offset_x, offset_y = roads
    keys, order = work
    for piece in range(len(pieces)):
        x, y = _moved(means[piece, X], means[piece, Y], frame)
        keys[piece], order[0, piece] = _rank_key(x - offset_x, y - offset_y), piece
    _sort(len(pieces), work)
    _clear(out)
    _clear(out_valid)
    _clear(out_types)
    for row in range(min(len(pieces), len(out))):
        piece = pieces[order[0, row]]
        start, first, last = piece[_START], piece[_FEATURE_START], piece[_FEATURE_STOP] - 1
        out_types[row] = piece[_TYPE]
        for step in range(piece[_STOP] - start):
            point, cell = points[unsigned(start + step)], out[row, unsigned(step)]
            cell[X], cell[Y] = _moved(point[X], point[Y], frame)
            cell[Z] = point[Z] - frame[Z]
            # A lone point is both ends of its step.
            behind = max(start + step - 1, first)
            tail, head = points[unsigned(behind)], points[unsigned(min(behind + 1, last))]
            x, y, z = head[X] - tail[X], head[Y] - tail[Y], head[Z] - tail[Z]
            squared = x * x + y * y + z * z
            if squared > 0:
                scale = 1 / math.sqrt(squared)
                cell[3], cell[4] = _turned(x * scale, y * scale, frame)
                cell[5] = z * scale
            out_valid[row, unsigned(step)] = True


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
        _sort(count, work)
        for row in range(min(count, out.shape[1])):
            values, cell = table[order[0, row]], out[step, row]
            cell[X], cell[Y] = _moved(values[X], values[Y], frame)
            cell[2] = values[2]
            out_valid[step, row] = True
