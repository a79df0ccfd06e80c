"""Samples of polylines in plain Python and NumPy, with parsers of their own."""

import collections
import json
import struct

import numpy as np

# A map feature's field: its first road type, and the fields of its subtype and its points.
KINDS = {3: (0, 2, 8), 4: (5, 1, 2), 5: (14, 1, 2), 7: (17, 0, 2)}
KINDS |= {8: (18, 0, 1), 9: (19, 0, 1), 10: (20, 0, 1)}
CLASSES = ["vehicle", "pedestrian", "motorcyclist", "cyclist", "bus", "static", "background"]
CLASSES += ["construction", "riderless_bicycle", "unknown"]
Track = collections.namedtuple("Track", "id type role states")
Scene = collections.namedtuple("Scene", "id history future tracks roads lights")


def _varint(data, at):
    value = shift = 0
    while not shift or data[at - 1] > 127:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value - (value >> 63 << 64), at


def fields(data):
    found, at = collections.defaultdict(list), 0
    while at < len(data):
        tag, at = _varint(data, at)
        if code := {1: "<d", 5: "<f"}.get(tag & 7):
            (value,), at = struct.unpack_from(code, data, at), at + struct.calcsize(code)
        else:
            value, at = _varint(data, at)
            if tag & 7 == 2:
                value, at = data[at : at + value], at + value
        found[tag >> 3].append(value)
    return found


def _values(data, *numbers):
    found = fields(data)
    return [(found[number] or [0])[-1] for number in numbers]


def waymo(payload):
    top, tracks, roads = fields(payload), [], []
    requested = [_values(request, 1)[0] for request in top[11]]
    for row, track in enumerate(top[2]):
        track_id, kind = _values(track, 1, 2)
        states = [_values(state, *range(2, 12)) for state in fields(track)[3]]
        role = (row in requested) + 2 * (track_id in top[4]) + 4 * (row == (top[6] or [0])[-1])
        tracks.append(Track(track_id, kind, role, {t: s[:9] for t, s in enumerate(states) if s[9]}))
    for feature in map(fields, top[8]):
        for field, (first, subtype, points) in KINDS.items():
            for shape in feature[field]:
                xyz = [_values(point, 1, 2, 3) for point in fields(shape)[points]]
                roads.append((first + _values(shape, subtype)[0], np.array(xyz, float)))
    lights = [[_values(light, 3, 2) for light in fields(step)[1]] for step in top[7][:11]]
    lights = [[(*_values(stop or b"", 1, 2), state) for stop, state in step] for step in lights]
    return Scene(top[5][-1].decode(), 11, 80, tracks, roads, lights)


def argoverse(folder):
    import pyarrow.parquet

    tracks = {}
    for row in pyarrow.parquet.read_table(next(folder.glob("*.parquet"))).to_pylist():
        role = [0, 0, 2, 3][row["object_category"]] + 4 * (row["track_id"] == "AV")
        new = Track(len(tracks), CLASSES.index(row["object_type"]), role, {})
        names = ("position_x", "position_y", *"....", "heading", "velocity_x", "velocity_y")
        states = tracks.setdefault(row["track_id"], new).states
        states[row["timestep"]] = [row.get(name, 0) for name in names]
    found, lines = json.loads(next(folder.glob("*.json")).read_bytes()), []
    for lane in found["lane_segments"].values():
        lines.append((2 + (lane["lane_type"] == "BIKE"), lane["centerline"]))
        lines += [(5, lane["left_lane_boundary"]), (5, lane["right_lane_boundary"])]
    for crossing in found.get("pedestrian_crossings", {}).values():
        lines += [(18, crossing["edge1"]), (18, crossing["edge2"])]
    lines += [(15, area["area_boundary"]) for area in found["drivable_areas"].values()]
    roads = [(kind, np.array([(p["x"], p["y"], 0) for p in line])) for kind, line in lines]
    return Scene(folder.name, 50, 60, list(tracks.values()), roads, [])


def targets(scene, agents="predict"):
    now, bit = scene.history - 1, {"predict": 1, "interest": 2, "scene": 4}.get(agents)
    present = [track for track in scene.tracks if now in track.states]
    return [track for track in present if (track.role & bit if bit else max(track.states) > now)]


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def sample(
    scene, target, max_agents=128, max_polylines=768, polyline_points=20, map_offset=(30, 0)
):
    history = scene.history
    origin, yaw = np.array(target.states[history - 1][:3]), target.states[history - 1][6]
    turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])

    def distance(point):
        return np.hypot(*(point[:2] - origin[:2]))

    def rank(track):
        last = max(step for step in track.states if step < history)
        return track is not target, distance(track.states[last])

    states = np.zeros((max_agents, history + scene.future, 9))
    valid, labels = np.zeros(states.shape[:2], bool), np.zeros((3, max_agents), np.int64)
    seen = [track for track in scene.tracks if min(track.states, default=history) < history]
    for row, track in enumerate(sorted(seen, key=rank)[:max_agents]):
        labels[:, row] = track[:3]
        steps, values = list(track.states), np.array(list(track.states.values()))
        values[:, :3], values[:, 6] = (values[:, :3] - origin) @ turn, wrap(values[:, 6] - yaw)
        values[:, 7:] = values[:, 7:] @ turn[:2, :2]
        states[row, steps], valid[row, steps] = values, True

    pieces = []
    for kind, xyz in (road for road in scene.roads if len(road[1])):
        steps = np.diff(xyz, axis=0) if len(xyz) > 1 else np.zeros((1, 3))
        steps = np.vstack([steps[:1], steps])[: len(xyz)]
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
        for start in range(0, len(xyz), polyline_points):
            own = slice(start, start + polyline_points)
            far = np.hypot(*(((xyz[own].mean(axis=0) - origin) @ turn)[:2] - map_offset))
            pieces.append((far, kind, np.hstack([(xyz[own] - origin) @ turn, steps[own] @ turn])))
    polylines = np.zeros((max_polylines, polyline_points, 6))
    is_point, kinds = np.zeros(polylines.shape[:2], bool), np.zeros(max_polylines, np.int64)
    for row, (_, kind, piece) in enumerate(sorted(pieces, key=lambda p: p[0])[:max_polylines]):
        polylines[row, : len(piece)], is_point[row, : len(piece)], kinds[row] = piece, True, kind

    lights, is_light = np.zeros((history, 16, 3)), np.zeros((history, 16), bool)
    for step, own in enumerate(scene.lights):
        for row, light in enumerate(sorted(own, key=distance)[:16]):
            lights[step, row] = *((light[:2] - origin[:2]) @ turn[:2, :2]), light[2]
            is_light[step, row] = True
    return {
        "agents": states[:, :history],
        "agents_valid": valid[:, :history],
        **dict(zip(("agent_id", "agent_type", "agent_role"), labels, strict=True)),
        "futures": states[:, history:, [0, 1, 6, 7, 8]],
        "futures_valid": valid[:, history:],
        "polylines": polylines,
        "polylines_valid": is_point,
        "polyline_type": kinds,
        "lights": lights,
        "lights_valid": is_light,
        "shift": origin[None, :2],
        "yaw": np.array(yaw),
        "scenario_id": np.array(scene.id),
    }


def check(source, scenes, agents="predict", **sizes):
    """Every sample of `source` is the reference's, but for the rounding to float32."""
    wanted = [(scene, target) for scene in scenes for target in targets(scene, agents)]
    assert len(source) == len(wanted) > 0
    for found, place in zip(source, wanted, strict=True):
        expected = sample(*place, **sizes)
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            assert found[name].shape == values.shape, name
            if values.dtype == float:
                assert found[name].dtype == np.float32
                # A unit step is rounded twice: before it is turned, and after.
                near = 1e-7 * np.array([0, 0, 0, 1, 1, 1]) if name == "polylines" else 0
                assert (abs(found[name] - values) <= 1e-7 * abs(values) + near + 1e-9).all(), name
            else:
                np.testing.assert_array_equal(found[name], values, name)
