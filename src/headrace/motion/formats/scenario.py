"""Scenario payloads, mapped to a scene by the default rules of Waymo's tf.Example converter."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.records.protobuf import FIXED32, FIXED64, SIZED, VARINT, next_field, tag
from headrace.jit.decorators import lean_jit
from headrace.jit.words import float32_at, float64_at, unsigned
from headrace.motion.formats import scene
from headrace.motion.formats.scenario_map import read_map
from headrace.motion.formats.scene import (
    ABSENT,
    AGENTS,
    FUTURE_STEPS,
    FUTURE_VALID,
    HISTORY_STEPS,
    LIGHTS,
    NOW,
    Scene,
    SceneError,
)

MOST_PARTS = 1 << 16
"""The most tracks, map features, requests and steps of lights that one Scenario may have."""

_MOST_REQUESTS = 8
_STEPS = HISTORY_STEPS + FUTURE_STEPS
MALFORMED = "The Scenario is not well-formed protobuf."

TRACK_TAG, ID_TAG, LIGHTS_TAG = (tag(n, SIZED) for n in (2, 5, 7))
MAP_FEATURE_TAG, REQUEST_TAG = tag(8, SIZED), tag(11, SIZED)
RECORDING_CAR_TAG, CURRENT_STEP_TAG = tag(6, VARINT), tag(10, VARINT)
_FIRST_NUMBER, _SECOND_NUMBER = tag(1, VARINT), tag(2, VARINT)
LIGHT_TAG, STATE_TAG = tag(1, SIZED), tag(3, SIZED)
_X, _Y, _Z = (tag(n, FIXED64) for n in (2, 3, 4))
_LENGTH, _WIDTH, _HEIGHT, _HEADING, _VX, _VY = (tag(n, FIXED32) for n in range(5, 11))
VALID_TAG = tag(11, VARINT)

# A valid state usually has every field, in order. Then each value lies at a known offset.
USUAL_TAGS = np.array([_X, _Y, _Z, _LENGTH, _WIDTH, _HEIGHT, _HEADING, _VX, _VY, VALID_TAG])
USUAL_OFFSETS = np.cumsum([1, 9, 9, 9, 5, 5, 5, 5, 5, 5])
_X_AT, _Y_AT, _, _LENGTH_AT, _WIDTH_AT, _, _HEADING_AT, _VX_AT, _VY_AT, _VALID_AT = USUAL_OFFSETS

# The columns of the table of tracks.
_TRACK_ID, _TYPE, _VALID_NOW, _VALID_STEPS, _X_NOW, _Y_NOW = range(6)


@lean_jit(hold_gil=True)
def is_scenario(data: Array) -> bool:
    """Whether a uint8 payload has tracks or an id at its top level, which no tf.Example has."""
    position = 0
    while position < len(data):
        field, _, position = next_field(data, position, len(data))
        if field == TRACK_TAG or field == ID_TAG:  # noqa: SIM109
            return True
    return False


def parse_scenario(payload: Array, past_only: bool = False) -> Scene:
    """The scene in a uint8 payload. With `past_only`, no future step bears on its rows."""
    parts = Parts(payload)
    ranges = parts.ranges(TRACK_TAG)
    tracks = np.zeros((len(ranges), _Y_NOW + 1))
    # There is one more than there are tracks: the last stays absent, and pads the rows.
    history = np.empty((scene.QUANTITIES, len(ranges) + 1, HISTORY_STEPS), np.float32)
    future = np.empty((len(ranges) + 1, FUTURE_STEPS, FUTURE_VALID + 1), np.float32)
    requests = np.zeros((len(parts.ranges(REQUEST_TAG)), 2), np.int64)
    lights = np.zeros((3, LIGHTS), np.int64)
    light_steps = parts.ranges(LIGHTS_TAG)
    xyz, ids, types, is_sound = read_map(payload, parts.ranges(MAP_FEATURE_TAG))
    if not (
        is_sound
        and _read_tracks(payload, ranges, tracks, history, future)
        and read_pairs(payload, parts.ranges(REQUEST_TAG), requests)
        and (len(light_steps) <= NOW or _read_lights(payload, light_steps[NOW], lights))
    ):
        raise SceneError(MALFORMED)
    if past_only:
        tracks[:, _VALID_STEPS] = history[scene.VALID, :-1].sum(axis=1)
    order, requested = _row_order(
        tracks, requests[:, 0].tolist(), parts.number(RECORDING_CAR_TAG, 0)
    )
    if past_only:
        order = order[tracks[order, _VALID_STEPS] > 0]
    rows = np.full(AGENTS, len(tracks))
    rows[: len(order)] = order
    labels = np.full((2, AGENTS), ABSENT, np.float32)
    labels[:, : len(order)] = tracks[order, : _TYPE + 1].T
    to_predict = np.full(AGENTS, ABSENT)
    to_predict[: len(order)] = np.arange(len(order)) < requested
    return Scene(
        scenario_id=parts.scenario_id(),
        ids=labels[_TRACK_ID],
        types=labels[_TYPE],
        to_predict=to_predict,
        history=history.take(rows, axis=1),
        future=future.take(rows, axis=0),
        roads=scene.group_roads(xyz, ids, types, np.ones_like(ids), lights),
    )


class Parts:
    """The top-level fields of a Scenario."""

    def __init__(self, payload: Array) -> None:
        table = np.empty((min(len(payload) // 2, MOST_PARTS), 3), np.int64)
        count = _list_fields(payload, table)
        if count < 0:
            raise SceneError(f"{MALFORMED[:-1]}, or has more than {MOST_PARTS:,} parts.")
        self._table, self._payload = table[:count], payload
        if (now := self.number(CURRENT_STEP_TAG, NOW)) != NOW:
            raise SceneError(f"The Scenario's current step is {now}; only {NOW} can be read.")

    def ranges(self, field: int) -> Array:
        """Where each message with this tag starts and stops, as int64 (n, 2)."""
        ranges = np.empty((len(self._table), 2), np.int64)
        return ranges[: _select(self._table, field, ranges)]

    def number(self, field: int, default: int) -> int:
        values = self.ranges(field)
        return int(values[-1, 0]) if len(values) else default

    def scenario_id(self) -> str:
        text = self.ranges(ID_TAG)
        return scene.decode_id(self._payload[slice(*text[-1])]) if len(text) else ""


def check_tracks(named: Iterable[int], count: int) -> None:
    """Refuse positions that are not among a Scenario's `count` tracks."""
    for track in named:
        if not 0 <= track < count:
            raise SceneError(f"The Scenario refers to track {track}, but has {count}.")


def _row_order(tracks: Array, requests: list[int], recording_car: int) -> tuple[Array, int]:
    """The tracks that become rows, in order, and how many of the first are to be predicted."""
    if len(tracks) == 0:
        return np.zeros(0, np.int64), 0
    check_tracks((*requests, recording_car), len(tracks))
    is_present = tracks[:, _VALID_NOW] > 0
    requested = [track for track in dict.fromkeys(requests) if is_present[track]][:_MOST_REQUESTS]
    with np.errstate(all="ignore"):
        distances = np.hypot(*(tracks[:, _X_NOW:] - tracks[recording_car, _X_NOW:]).T)
    group = np.where(is_present, 1, 2)
    key = np.where(is_present, distances, -tracks[:, _VALID_STEPS])
    group[requested], key[requested] = 0, tracks[requested, _TRACK_ID]
    return np.lexsort((key, group))[:AGENTS], len(requested)


@lean_jit(hold_gil=True)
def _select(table: Array, field: int, ranges: Array) -> int:
    """Fill `ranges` from the rows of `table` with this tag. Returns how many."""
    count = 0
    for row in range(len(table)):
        if table[row, 0] == field:
            ranges[count, 0], ranges[count, 1] = table[row, 1], table[row, 2]
            count += 1
    return count


@lean_jit(hold_gil=True)
def _list_fields(data: Array, table: Array) -> int:
    """Fill rows with each field's tag, value and end. Returns how many, or -1."""
    position = count = 0
    while position < len(data):
        if count == len(table):
            return -1
        table[count, 0], table[count, 1], position = next_field(data, position, len(data))
        table[count, 2] = position
        count += 1
    return count if position == len(data) else -1


@lean_jit
def first_two_numbers(data: Array, position: int, end: int) -> Any:
    """Fields 1 and 2 of a message, and whether it is well-formed."""
    first = second = 0
    while position < end:
        field, value, position = next_field(data, position, end)
        if field == _FIRST_NUMBER:
            first = value
        elif field == _SECOND_NUMBER:
            second = value
    return first, second, position == end


@lean_jit(hold_gil=True)
def read_pairs(data: Array, ranges: Array, out: Array) -> bool:
    for row in range(len(ranges)):
        out[row, 0], out[row, 1], is_sound = first_two_numbers(data, ranges[row, 0], ranges[row, 1])
        if not is_sound:
            return False
    return True


@lean_jit(hold_gil=True)
def _read_lights(data: Array, extent: Array, out: Array) -> bool:
    position, end, count = extent[0], extent[1], 0
    while position < end:
        field, start, position = next_field(data, position, end)
        if field == LIGHT_TAG and count < LIGHTS:
            out[0, count], out[1, count], is_sound = first_two_numbers(data, start, position)
            if not is_sound:
                return False
            out[2, count] = 1
            count += 1
    return bool(position == end)


@lean_jit
def _read_tracks(data: Array, ranges: Array, tracks: Array, history: Array, future: Array) -> bool:
    _make_absent(history, future)
    for track in range(len(ranges)):
        position, end = ranges[track, 0], ranges[track, 1]
        tracks[track, _TRACK_ID], agent_type, is_sound = first_two_numbers(data, position, end)
        tracks[track, _TYPE] = agent_type
        if not is_sound:
            return False
        step = -1
        while position < end and step < _STEPS - 1:
            field, start, position = next_field(data, position, end)
            if field != STATE_TAG:
                continue
            step += 1
            x, y, length, width, heading, vx, vy, valid, is_sound = _state(data, start, position)
            if not is_sound:
                return False
            valid = valid and agent_type != 0
            tracks[track, _VALID_STEPS] += valid
            if step == NOW:
                tracks[track, _VALID_NOW] = valid
                tracks[track, _X_NOW], tracks[track, _Y_NOW] = x, y
            if valid and step > NOW:
                future[track, step - HISTORY_STEPS, scene.X] = x
                future[track, step - HISTORY_STEPS, scene.Y] = y
                future[track, step - HISTORY_STEPS, FUTURE_VALID] = 1
            elif valid:
                history[scene.X, track, step] = x
                history[scene.Y, track, step] = y
                history[scene.YAW, track, step] = heading
                course = math.atan2(np.float64(vy), np.float64(vx))
                history[scene.VELOCITY_YAW, track, step] = course
                history[scene.SPEED, track, step] = math.sqrt(vx * vx + vy * vy)
                history[scene.LENGTH, track, step] = length
                history[scene.WIDTH, track, step] = width
                history[scene.VALID, track, step] = 1
    return True


@lean_jit
def _make_absent(history: Array, future: Array) -> None:
    for track in range(len(future)):
        for step in range(HISTORY_STEPS):
            for quantity in range(scene.QUANTITIES):
                history[quantity, track, step] = 0 if quantity == scene.VALID else ABSENT
        for step in range(FUTURE_STEPS):
            future[track, step, scene.X] = future[track, step, scene.Y] = ABSENT
            future[track, step, FUTURE_VALID] = 0


@lean_jit(inline=True)
def _state(data: Array, position: int, end: int) -> Any:
    if is_usual_state(data, position, end):
        x, y = float64_at(data, position + _X_AT), float64_at(data, position + _Y_AT)
        length = float32_at(data, position + _LENGTH_AT)
        width = float32_at(data, position + _WIDTH_AT)
        vx, vy = float32_at(data, position + _VX_AT), float32_at(data, position + _VY_AT)
        heading, valid = float32_at(data, position + _HEADING_AT), data[unsigned(end - 1)] != 0
        return x, y, length, width, heading, vx, vy, valid, True
    x = y = 0.0
    length = width = heading = vx = vy = np.float32(0)
    valid = False
    while position < end:
        field, value, position = next_field(data, position, end)
        if field == _X:
            x = float64_at(data, value)
        elif field == _Y:
            y = float64_at(data, value)
        elif field == _LENGTH:
            length = float32_at(data, value)
        elif field == _WIDTH:
            width = float32_at(data, value)
        elif field == _HEADING:
            heading = float32_at(data, value)
        elif field == _VX:
            vx = float32_at(data, value)
        elif field == _VY:
            vy = float32_at(data, value)
        elif field == VALID_TAG:
            valid = value != 0
    return x, y, length, width, heading, vx, vy, valid, position == end


@lean_jit(inline=True)
def is_usual_state(data: Array, position: int, end: int) -> Any:
    if end - position != _VALID_AT + 1:
        return False
    is_usual = data[unsigned(position + _VALID_AT)] <= 1
    for field in range(len(USUAL_TAGS)):
        is_usual &= data[unsigned(position + USUAL_OFFSETS[field] - 1)] == USUAL_TAGS[field]
    return is_usual
