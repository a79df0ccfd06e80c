"""tf.Example payloads: flat lists of numbers, by name."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.records.protobuf import (
    BROKEN,
    FIXED32,
    SIZED,
    VARINT,
    next_field,
    tag,
    varint,
)
from headrace.jit.decorators import lean_jit
from headrace.jit.words import float32_at, uint64_at, unsigned
from headrace.motion.formats import scene
from headrace.motion.formats.scene import AGENTS, FUTURE_STEPS, NOW, Scene, SceneError

MOST_NUMBERS = 1 << 23
"""The most values of each type that are read, which is enough for a map of 2.7 million points."""

# These are the columns of the table that says where each feature's values lie.
_KIND, _START, _STOP = range(3)
_FIRST, _SECOND = tag(1, SIZED), tag(2, SIZED)
_ONE_FLOAT, _ONE_INTEGER = tag(1, FIXED32), tag(1, VARINT)
_BYTES, _FLOATS, _INTEGERS = tag(1, SIZED), tag(2, SIZED), tag(3, SIZED)
_KIND_NAMES = {_BYTES: "bytes", _FLOATS: "float32", _INTEGERS: "int64"}
_CONTINUATION_BITS = np.uint64(0x8080808080808080)

_STEP_QUANTITIES = {
    "x": scene.X,
    "y": scene.Y,
    "bbox_yaw": scene.YAW,
    "vel_yaw": scene.VELOCITY_YAW,
    "speed": scene.SPEED,
    "length": scene.LENGTH,
    "width": scene.WIDTH,
    "valid": scene.VALID,
}
_FUTURE_QUANTITIES = {"x": scene.X, "y": scene.Y, "valid": scene.FUTURE_VALID}
_LIGHT_FEATURES = [f"traffic_light_state/current/{name}" for name in ("id", "state", "valid")]
_ROAD_FEATURES = [f"roadgraph_samples/{name}" for name in ("id", "type", "valid")]
_PAST_SIZES = ("state/past/length", "state/past/width")
_ABSENT_PAST = np.full(AGENTS * NOW, scene.ABSENT, np.float32)
_KINDS = {
    "scenario/id": _BYTES,
    "roadgraph_samples/xyz": _FLOATS,
    "state/id": _FLOATS,
    "state/type": _FLOATS,
    **dict.fromkeys(["state/tracks_to_predict", *_ROAD_FEATURES, *_LIGHT_FEATURES], _INTEGERS),
    **{
        f"state/{period}/{name}": _INTEGERS if name == "valid" else _FLOATS
        for period in ("past", "current", "future")
        for name in (_FUTURE_QUANTITIES if period == "future" else _STEP_QUANTITIES)
    },
}
_NAMES = np.frombuffer("".join(_KINDS).encode(), np.uint8)
_NAME_EDGES = np.cumsum([0, *map(len, _KINDS)])


def parse_example(payload: Array, past_sizes: bool) -> Scene:
    """The scene in a uint8 payload. Agents' past sizes are only needed with `past_sizes`."""
    features = _Features(payload)
    history = np.empty((scene.QUANTITIES, AGENTS, scene.HISTORY_STEPS), np.float32)
    for name, quantity in _STEP_QUANTITIES.items():
        _place(features.get(f"state/current/{name}", AGENTS), history[quantity, :, NOW:])
        if past_sizes or f"state/past/{name}" not in _PAST_SIZES:
            _place(features.get(f"state/past/{name}", AGENTS * NOW), history[quantity, :, :NOW])
        else:
            _place(_ABSENT_PAST, history[quantity, :, :NOW])
    future = np.empty((AGENTS, FUTURE_STEPS, len(_FUTURE_QUANTITIES)), np.float32)
    for name, quantity in _FUTURE_QUANTITIES.items():
        _place(features.get(f"state/future/{name}", AGENTS * FUTURE_STEPS), future[:, :, quantity])
    count = len(features.get(_ROAD_FEATURES[0]))
    ids, types, valid = (features.get(name, count) for name in _ROAD_FEATURES)
    xyz = features.get("roadgraph_samples/xyz", 3 * count).reshape(count, 3)
    lights = np.array([features.get(name, scene.LIGHTS) for name in _LIGHT_FEATURES])
    return Scene(
        scenario_id=scene.decode_id(features.get("scenario/id")),
        ids=features.get("state/id", AGENTS).copy(),
        types=features.get("state/type", AGENTS).copy(),
        to_predict=features.get("state/tracks_to_predict", AGENTS).copy(),
        history=history,
        future=future,
        roads=scene.group_roads(xyz, ids, types, valid, lights),
    )


class _Features:
    """The decoded values of the features in `_KINDS`."""

    def __init__(self, payload: Array) -> None:
        floats = np.empty(min(len(payload) // 4, MOST_NUMBERS), np.float32)
        integers = np.empty(min(len(payload), MOST_NUMBERS), np.int64)
        found = np.zeros((len(_KINDS), 3), np.int64)
        if not _read_features(payload, _NAMES, _NAME_EDGES, floats, integers, found):
            raise SceneError(
                "This is neither a well-formed tf.Example nor a Scenario, or it holds more than "
                f"{MOST_NUMBERS:,} numbers of one type."
            )
        self._values: dict[int, Array] = {_BYTES: payload, _FLOATS: floats, _INTEGERS: integers}
        self._found = dict(zip(_KINDS, found.tolist(), strict=True))

    def get(self, name: str, count: int | None = None) -> Array:
        kind, start, stop = self._found[name]
        if kind == 0:
            raise SceneError(f"The feature {name!r} is missing. Is this Waymo motion data?")
        if kind != _KINDS[name] and start < stop:
            raise SceneError(
                f"The feature {name!r} holds {_KIND_NAMES[kind]} values; expected "
                f"{_KIND_NAMES[_KINDS[name]]}."
            )
        if count not in (None, stop - start):
            raise SceneError(f"The feature {name!r} has {stop - start} values; expected {count}.")
        return self._values[_KINDS[name]][start:stop]


@lean_jit(hold_gil=True)
def _place(values: Array, out: Array) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = values[unsigned(row * out.shape[1] + column)]


@lean_jit
def _read_features(
    data: Array, names: Array, name_edges: Array, floats: Array, integers: Array, found: Array
) -> bool:
    """Set each named feature's row of `found` to its kind and the range that holds its values."""
    outer = floats_used = integers_used = 0
    while outer < len(data):
        field, position, outer = next_field(data, outer, len(data))
        if field != _FIRST:
            continue
        while position < outer:
            field, start, position = next_field(data, position, outer)
            if field != _FIRST:
                continue
            feature, start, stop = _open_entry(data, start, position, names, name_edges)
            if stop == BROKEN:
                return False
            if feature >= 0:
                row = found[feature]
                if not _read_lists(
                    data, start, stop, floats[floats_used:], integers[integers_used:], row
                ):
                    return False
                if row[_KIND] == _FLOATS:
                    row[_START], row[_STOP] = floats_used, floats_used + row[_STOP]
                    floats_used = row[_STOP]
                elif row[_KIND] == _INTEGERS:
                    row[_START], row[_STOP] = integers_used, integers_used + row[_STOP]
                    integers_used = row[_STOP]
        if position != outer:
            return False
    return bool(outer == len(data))


@lean_jit
def _open_entry(data: Array, position: int, end: int, names: Array, name_edges: Array) -> Any:
    """Which of the names an entry has (or -1), and the range of its feature."""
    name = name_stop = start = stop = 0
    while position < end:
        field, content, position = next_field(data, position, end)
        if field == _FIRST:
            name, name_stop = content, position
        elif field == _SECOND:
            start, stop = content, position
    if position != end:
        return -1, 0, BROKEN
    size = name_stop - name
    for feature in range(len(name_edges) - 1):
        first, same = name_edges[feature], 0
        if name_edges[feature + 1] - first == size:
            while same < size and data[name + same] == names[first + same]:
                same += 1
            if same == size:
                return feature, start, stop
    return -1, start, stop


@lean_jit
def _read_lists(
    data: Array, outer: int, end: int, floats: Array, integers: Array, row: Array
) -> bool:
    """Decode one feature. Numbers may be packed, single, or both in several runs."""
    kind, first, count = _BYTES, 0, 0
    while outer < end:
        field, position, outer = next_field(data, outer, end)
        if field != _BYTES and field != _FLOATS and field != _INTEGERS:
            continue
        if field != kind:
            kind, first, count = field, 0, 0
        while position < outer:
            before = position
            field, start, position = next_field(data, position, outer)
            if kind == _BYTES and field == _FIRST:
                first, count = start, position
            elif kind == _FLOATS and (field == _FIRST or field == _ONE_FLOAT):  # noqa: SIM109
                count = _append_floats(data, start, position, floats, count)
            elif kind == _INTEGERS and (field == _FIRST or field == _ONE_INTEGER):  # noqa: SIM109
                start = start if field == _FIRST else varint(data, before, outer)[1]
                count = _append_integers(data, start, position, integers, count)
            if count == BROKEN:
                return False
        if position != outer:
            return False
    row[_KIND], row[_START], row[_STOP] = kind, first, count
    return outer == end


@lean_jit
def _append_floats(data: Array, start: int, stop: int, out: Array, count: int) -> int:
    added, spare = divmod(stop - start, 4)
    if spare or count + added > len(out):
        return BROKEN
    for step in range(added):
        out[unsigned(count + step)] = float32_at(data, start + 4 * step)
    return count + added


@lean_jit
def _append_integers(data: Array, position: int, stop: int, out: Array, count: int) -> int:
    while position < stop:
        has_room = position + 8 <= stop and count + 8 <= len(out)
        if has_room and not uint64_at(data, position) & _CONTINUATION_BITS:
            word = uint64_at(data, position)
            for step in range(8):
                out[unsigned(count + step)] = np.uint8(word >> np.uint64(8 * step))
            position += 8
            count += 8
        elif count < len(out):
            out[unsigned(count)], position = varint(data, position, stop)
            count += 1
        else:
            return BROKEN
    return count if position == stop else BROKEN
