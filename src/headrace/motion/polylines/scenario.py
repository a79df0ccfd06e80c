"""Waymo's Scenario payloads, with every track and every map point as stored."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.records.protobuf import (
    BROKEN,
    FIXED64,
    SIZED,
    VARINT,
    next_field,
    tag,
    varint,
)
from headrace.jit.decorators import lean_jit
from headrace.jit.words import float32_at, float64_at, unsigned
from headrace.motion.formats import scenario
from headrace.motion.formats.scenario import (
    LIGHT_TAG,
    STATE_TAG,
    USUAL_OFFSETS,
    USUAL_TAGS,
    VALID_TAG,
    Parts,
    is_usual_state,
)
from headrace.motion.formats.scenario_map import (
    FIRST_TYPE,
    KIND_TAG,
    KINDS,
    POINT_TAG,
    SUBTYPE_TAG,
    USUAL_POINT_BYTES,
    read_corners,
)
from headrace.motion.formats.scene import AGENT_TYPES, FUTURE_STEPS, HISTORY_STEPS, SceneError
from headrace.motion.polylines.scene import (
    FUTURE_QUANTITIES,
    LENGTH,
    OF_INTEREST,
    QUANTITIES,
    RECORDING_CAR,
    ROAD_TYPES,
    TO_PREDICT,
    FullScene,
    Tracks,
    X,
    Y,
)

MOST_POINTS = 1 << 22
"""The most map points, and the most lights, that one Scenario may have."""

_STEPS = HISTORY_STEPS + FUTURE_STEPS
_INTEREST, _PACKED_INTEREST = tag(4, VARINT), tag(4, SIZED)
_TRACK_ID, _TRACK_TYPE = tag(1, VARINT), tag(2, VARINT)
# Its tag and size, and its fields up to the last byte, which says whether it is valid.
_USUAL_STATE_BYTES = 2 + int(USUAL_OFFSETS[-1]) + 1
_LIGHT_STATE, _STOP_POINT = tag(2, VARINT), tag(3, SIZED)
_POINT_X, _POINT_Y = tag(1, FIXED64), tag(2, FIXED64)
# A message with no fields is a tag and a size.
_SHORTEST_MESSAGE_BYTES = 2


def parse_full_scenario(payload: Array) -> FullScene:
    """The scene in a uint8 payload."""
    parts = Parts(payload)
    ranges, features = parts.ranges(scenario.TRACK_TAG), parts.ranges(scenario.MAP_FEATURE_TAG)
    light_steps = parts.ranges(scenario.LIGHTS_TAG)[:HISTORY_STEPS]
    ids, types = np.empty((2, len(ranges)), np.int64)
    states = np.empty((len(ranges), HISTORY_STEPS, QUANTITIES))
    futures = np.empty((len(ranges), FUTURE_STEPS, len(FUTURE_QUANTITIES)))
    valid = np.zeros((len(ranges), _STEPS), bool)
    point_edges = np.zeros(len(features) + 1, np.int64)
    road_types = np.zeros(len(features), np.int64)
    lights, light_edges = _room(light_steps), np.zeros(HISTORY_STEPS + 1, np.int64)
    # Points that leave out a coordinate are shorter than usual, so more of them fit.
    for point_bytes in (USUAL_POINT_BYTES, _SHORTEST_MESSAGE_BYTES):
        points = _room(features, point_bytes)
        if not _read_all(
            payload,
            (ranges, ids, types, states, futures, valid, np.empty(QUANTITIES)),
            (features, points, point_edges, road_types),
            (light_steps, lights, light_edges),
        ):
            raise SceneError(scenario.MALFORMED)
        if point_edges[-1] < len(points):
            break
    if max(point_edges[-1], light_edges[-1]) > MOST_POINTS:
        raise SceneError(f"The Scenario has more than {MOST_POINTS:,} map points or lights.")
    _check_types("An agent", types, len(AGENT_TYPES))
    _check_types("A map feature", road_types, len(ROAD_TYPES))
    return FullScene(
        parts.scenario_id(),
        Tracks(ids, types, _roles(payload, parts, ids), states, futures, valid),
        points[: point_edges[-1]],
        point_edges,
        road_types,
        lights[: light_edges[-1]].copy(),
        light_edges,
    )


def _room(ranges: Array, row_bytes: int = _SHORTEST_MESSAGE_BYTES) -> Array:
    """One more row than these ranges can hold, or than the limit allows."""
    size = ranges.item(-1) - ranges.item(0) if len(ranges) else 0
    return np.empty((min(size // row_bytes, MOST_POINTS) + 1, 3))


def _check_types(what: str, types: Array, count: int) -> None:
    if unknown := set(types.tolist()).difference(range(count)):
        raise SceneError(f"{what} has type {min(unknown)}; the known types are 0 to {count - 1}.")


def _roles(payload: Array, parts: Parts, ids: Array) -> Array:
    """Plain loops: a record has pushed NumPy's code out of the processor's cache."""
    roles = np.zeros(len(ids), np.int64)
    if not len(ids):
        return roles
    ranges = parts.ranges(scenario.REQUEST_TAG)
    requests = np.zeros((len(ranges), 2), np.int64)
    if not scenario.read_pairs(payload, ranges, requests):
        raise SceneError(scenario.MALFORMED)
    recording_car = parts.number(scenario.RECORDING_CAR_TAG, 0)
    requested = [row for row, _ in requests.tolist()]
    scenario.check_tracks((*requested, recording_car), len(ids))
    for row in requested:
        roles[row] = TO_PREDICT
    roles[recording_car] |= RECORDING_CAR
    of_interest = set(parts.ranges(_INTEREST)[:, 0].tolist())
    for position, end in parts.ranges(_PACKED_INTEREST).tolist():
        while position < end:
            track_id, position = varint(payload, position, end)
            of_interest.add(track_id)
        if position != end:
            raise SceneError(scenario.MALFORMED)
    for row, track_id in enumerate(ids.tolist()):
        if track_id in of_interest:
            roles[row] |= OF_INTEREST
    return roles


@lean_jit
def _read_all(data: Array, tracks: Any, features: Any, lights: Any) -> bool:
    """One call, so that the GIL is given up once. Returns whether all was well-formed."""
    return (
        _read_tracks(data, *tracks)
        and _read_features(data, *features)
        and _read_lights(data, *lights)
    )


@lean_jit
def _read_tracks(
    data: Array,
    ranges: Array,
    ids: Array,
    types: Array,
    states: Array,
    futures: Array,
    valid: Array,
    spare: Array,
) -> bool:
    for track in range(len(ranges)):
        position, end, step = ranges[track, 0], ranges[track, 1], 0
        ids[track] = types[track] = 0
        while position < end:
            # With a known size, the next state can be begun before this one's bytes have come.
            if (
                position + _USUAL_STATE_BYTES <= end
                and data[unsigned(position)] == STATE_TAG
                and data[unsigned(position + 1)] == _USUAL_STATE_BYTES - 2
            ):
                field, value, position = STATE_TAG, position + 2, position + _USUAL_STATE_BYTES
            else:
                field, value, position = next_field(data, position, end)
            if field == STATE_TAG and step < _STEPS:
                state = states[track, unsigned(step)] if step < HISTORY_STEPS else spare
                is_valid, is_sound = _read_state(data, value, position, state)
                if not is_sound:
                    return False
                if is_valid and step >= HISTORY_STEPS:
                    future = futures[track, unsigned(step - HISTORY_STEPS)]
                    for column in range(len(FUTURE_QUANTITIES)):
                        future[column] = state[FUTURE_QUANTITIES[column]]
                valid[track, unsigned(step)] = is_valid
                step += 1
            elif field == _TRACK_ID:
                ids[track] = value
            elif field == _TRACK_TYPE:
                types[track] = value
        if position != end:
            return False
    return True


@lean_jit(inline=True)
def _read_state(data: Array, position: int, end: int, state: Array) -> Any:
    """Fill `state`. Returns whether it is valid, and whether it is well-formed."""
    if is_usual_state(data, position, end):
        for quantity in range(LENGTH):
            state[quantity] = float64_at(data, position + USUAL_OFFSETS[quantity])
        for quantity in range(LENGTH, QUANTITIES):
            state[quantity] = float32_at(data, position + USUAL_OFFSETS[quantity])
        return data[unsigned(end - 1)] != 0, True
    for quantity in range(QUANTITIES):
        state[quantity] = 0
    valid = False
    while position < end:
        field, value, position = next_field(data, position, end)
        # The quantities' field numbers follow one another.
        quantity = (field >> 3) - (USUAL_TAGS[0] >> 3)
        if field == VALID_TAG:
            valid = value != 0
        elif 0 <= quantity < LENGTH and field == USUAL_TAGS[quantity]:
            state[quantity] = float64_at(data, value)
        elif 0 <= quantity < QUANTITIES and field == USUAL_TAGS[quantity]:
            state[quantity] = float32_at(data, value)
    return valid, position == end


@lean_jit
def _read_features(data: Array, ranges: Array, points: Array, edges: Array, types: Array) -> bool:
    for feature in range(len(ranges)):
        position, end = ranges[feature, 0], ranges[feature, 1]
        kind = start = stop = 0
        while position < end:
            field, value, position = next_field(data, position, end)
            for candidate in range(len(KINDS)):
                if field == KINDS[candidate, KIND_TAG]:
                    kind, start, stop = candidate, value, position
        point_tag, subtype_tag = KINDS[kind, POINT_TAG], KINDS[kind, SUBTYPE_TAG]
        rest = points[edges[feature] :]
        found, subtype = read_corners(data, start, stop, point_tag, subtype_tag, rest)
        if position != end or found == BROKEN:
            return False
        edges[feature + 1] = edges[feature] + found
        types[feature] = KINDS[kind, FIRST_TYPE] + subtype
    return True


@lean_jit
def _read_lights(data: Array, ranges: Array, lights: Array, edges: Array) -> bool:
    count = 0
    for step in range(len(edges) - 1):
        position, end = (ranges[step, 0], ranges[step, 1]) if step < len(ranges) else (0, 0)
        while position < end:
            field, start, position = next_field(data, position, end)
            if field == LIGHT_TAG and count < len(lights):
                if not _read_light(data, start, position, lights[count]):
                    return False
                count += 1
        if position != end:
            return False
        edges[step + 1] = count
    return True


@lean_jit
def _read_light(data: Array, position: int, end: int, light: Array) -> bool:
    light[X] = light[Y] = light[2] = 0
    while position < end:
        field, at, position = next_field(data, position, end)
        if field == _LIGHT_STATE:
            light[2] = at
        elif field == _STOP_POINT:
            while at < position:
                field, value, at = next_field(data, at, position)
                if field == _POINT_X:
                    light[X] = float64_at(data, value)
                elif field == _POINT_Y:
                    light[Y] = float64_at(data, value)
            if at != position:
                return False
    return position == end
