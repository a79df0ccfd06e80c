"""A Scenario's map features, sampled into the points that a tf.Example would hold."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.records.protobuf import BROKEN, FIXED64, SIZED, VARINT, next_field, tag
from headrace.jit.decorators import lean_jit
from headrace.jit.words import float64_at, unsigned
from headrace.motion.formats.scene import CROSSWALK, DRIVEWAY, SPEED_BUMP, STOP_SIGN

_MOST_POINTS = 30_000
_SAME_POINT_METRES = 0.01

_FEATURE_ID = tag(1, VARINT)
_X, _Y, _Z = (tag(number, FIXED64) for number in (1, 2, 3))
# A double takes this much with its tag. The usual point is a tag, a size and three doubles.
_DOUBLE_BYTES = 9
USUAL_POINT_BYTES = 2 + 3 * _DOUBLE_BYTES
_NO_FIELD = -1
# Each kind of feature, in the order of the points: its tag, the tags of its subtype and its
# points, its first road type, and whether it is a polygon.
KIND_TAG, SUBTYPE_TAG, POINT_TAG, FIRST_TYPE, _IS_POLYGON = range(5)
KINDS = np.array(
    [
        [tag(3, SIZED), tag(2, VARINT), tag(8, SIZED), 0, False],  # Lane.
        [tag(4, SIZED), tag(1, VARINT), tag(2, SIZED), 5, False],  # Road line.
        [tag(7, SIZED), _NO_FIELD, tag(2, SIZED), STOP_SIGN, False],
        [tag(8, SIZED), _NO_FIELD, tag(1, SIZED), CROSSWALK, True],
        [tag(9, SIZED), _NO_FIELD, tag(1, SIZED), SPEED_BUMP, True],
        [tag(5, SIZED), tag(1, VARINT), tag(2, SIZED), 14, False],  # Road edge.
        [tag(10, SIZED), _NO_FIELD, tag(1, SIZED), DRIVEWAY, True],
    ]
)


def read_map(payload: Array, ranges: Array) -> tuple[Array, Array, Array, bool]:
    """Sample the features that lie at the int64 (n, 2) `ranges` of a uint8 payload.

    Returns float32 (points, 3) positions, int64 ids and types, and whether all was well-formed.
    """
    xyz = np.empty((_MOST_POINTS, 3), np.float32)
    ids, types = np.empty((2, _MOST_POINTS), np.int64)
    # A line is thinned to every other point, so no more than this many can matter.
    corners = np.empty((2 * _MOST_POINTS + 2, 3))
    count = _read_features(payload, ranges, corners, xyz, ids, types)
    return xyz[:count], ids[:count], types[:count], count != BROKEN


@lean_jit
def _read_features(
    data: Array, ranges: Array, corners: Array, xyz: Array, ids: Array, types: Array
) -> Any:
    count: Any = np.int64(0)
    for kind in KINDS:
        for feature in range(len(ranges)):
            position, end = ranges[feature, 0], ranges[feature, 1]
            feature_id = start = stop = 0
            while position < end:
                field, value, position = next_field(data, position, end)
                if field == _FEATURE_ID:
                    feature_id = value
                elif field == kind[KIND_TAG]:
                    start, stop = value, position
            found, subtype = read_corners(
                data, start, stop, kind[POINT_TAG], kind[SUBTYPE_TAG], corners
            )
            if position != end or found == BROKEN:
                return BROKEN
            if found == 0:
                continue
            if kind[_IS_POLYGON]:
                reached = _sample_polygon(corners[:found], xyz, count)
            else:
                reached = _thin_line(corners[:found], xyz, count)
            for point in range(count, reached):
                ids[unsigned(point)] = feature_id
                types[unsigned(point)] = kind[FIRST_TYPE] + subtype
            count = reached
    return count


@lean_jit
def read_corners(
    data: Array, position: int, end: int, point_tag: int, subtype_tag: int, corners: Array
) -> Any:
    """Fill rows of `corners` with a feature's points. Returns how many, and its subtype."""
    count = subtype = 0
    while position < end:
        if count < len(corners) and _is_usual_point(data, position, end, point_tag):
            for axis in range(3):
                corners[unsigned(count), axis] = float64_at(
                    data, position + 3 + _DOUBLE_BYTES * axis
                )
            position += USUAL_POINT_BYTES
            count += 1
            continue
        field, at, position = next_field(data, position, end)
        if field == subtype_tag:
            subtype = at
        if field != point_tag or count == len(corners):
            continue
        x = y = z = 0.0
        while at < position:
            field, value, at = next_field(data, at, position)
            if field == _X:
                x = float64_at(data, value)
            elif field == _Y:
                y = float64_at(data, value)
            elif field == _Z:
                z = float64_at(data, value)
        if at != position:
            return BROKEN, 0
        row = unsigned(count)
        corners[row, 0], corners[row, 1], corners[row, 2] = x, y, z
        count += 1
    return count if position == end else BROKEN, subtype


@lean_jit(inline=True)
def _is_usual_point(data: Array, position: int, end: int, point_tag: int) -> Any:
    """Whether x, y and z lie in order, so that no time need go on finding them."""
    return (
        position + USUAL_POINT_BYTES <= end
        and data[unsigned(position)] == point_tag
        and data[unsigned(position + 1)] == USUAL_POINT_BYTES - 2
        and data[unsigned(position + 2)] == _X
        and data[unsigned(position + 2 + _DOUBLE_BYTES)] == _Y
        and data[unsigned(position + 2 + 2 * _DOUBLE_BYTES)] == _Z
    )


@lean_jit
def _thin_line(corners: Array, xyz: Array, count: int) -> int:
    last, kept = len(corners) - 1, -1
    for corner in range(0, last + 2, 2):
        corner = min(corner, last)
        is_repeat = (
            corner == last and kept >= 0 and _distance(corners, kept, last) < _SAME_POINT_METRES
        )
        if count < len(xyz) and not is_repeat:
            for axis in range(3):
                xyz[unsigned(count), axis] = corners[unsigned(corner), axis]
            count += 1
            kept = corner
    return count


@lean_jit
def _sample_polygon(corners: Array, xyz: Array, count: int) -> int:
    # An extra side of a single point repeats the first corner.
    for side in range(len(corners) + 1):
        first, second = side % len(corners), (side + 1) % len(corners)
        length = _distance(corners, first, second)
        parts = np.floor(length) if length >= 1 and side < len(corners) else 1.0
        part = 0
        while part < parts and count < len(xyz):
            for axis in range(3):
                start = corners[first, axis]
                xyz[count, axis] = start + (corners[second, axis] - start) * (part / parts)
            part += 1
            count += 1
    return count


@lean_jit(inline=True)
def _distance(corners: Array, first: int, second: int) -> float:
    total = 0.0
    for axis in range(3):
        difference = corners[first, axis] - corners[second, axis]
        total += difference * difference
    return math.sqrt(total)
