"""Polyline samples in vectorised NumPy, from a pickle of each parsed scene, as MTR keeps them.

All that does not depend on the target is in the pickle: the pieces, their means and unit steps.
"""

import pickle

import numpy as np

AGENTS, POLYLINES, POINTS, LIGHTS, OFFSET = 128, 768, 20, 16, 30
NOW = 10


def preprocess(scene):
    """The pickle of a scene from `tests.motion.polyline_reference.waymo`."""
    states = np.zeros((len(scene.tracks), scene.history + scene.future, 9))
    valid = np.zeros(states.shape[:2], bool)
    for row, track in enumerate(scene.tracks):
        for step, state in track.states.items():
            states[row, step], valid[row, step] = state, True
    pieces = []
    for kind, xyz in scene.roads:
        steps = np.diff(xyz, axis=0) if len(xyz) > 1 else np.zeros((1, 3))
        steps = np.vstack([steps[:1], steps])[: len(xyz)]
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
        for start in range(0, len(xyz), POINTS):
            pieces.append((kind, xyz[start : start + POINTS], steps[start : start + POINTS]))
    lights = [np.reshape(step, (-1, 3)) for step in scene.lights]
    most_lights = max(map(len, lights))
    return pickle.dumps(
        {
            "labels": np.array([track[:3] for track in scene.tracks]),
            "positions": states[..., :3].copy(),
            "rest": states[..., 3:].astype(np.float32),
            "valid": valid,
            "types": np.array([kind for kind, _, _ in pieces]),
            "means": np.array([xyz[:, :2].mean(axis=0) for _, xyz, _ in pieces]),
            "points": np.array([_padded(xyz, POINTS, float) for _, xyz, _ in pieces]),
            "steps": np.array([_padded(steps, POINTS) for _, _, steps in pieces]),
            "is_point": np.array([np.arange(POINTS) < len(xyz) for _, xyz, _ in pieces]),
            "lights": np.array([_padded(step, most_lights, float) for step in lights]),
            "is_light": np.array([np.arange(most_lights) < len(step) for step in lights]),
            "id": scene.id,
        },
        protocol=5,
    )


def sample(path, target):
    with open(path, "rb") as file:
        scene = pickle.load(file)
    origin, yaw = scene["positions"][target, NOW], float(scene["rest"][target, NOW, 3])
    cos, sin = np.cos(yaw), np.sin(yaw)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)

    def turned(vectors):
        size = vectors.shape[-1]
        flat = vectors.reshape(-1, size).astype(np.float32, copy=False)
        return (flat @ turn[:size, :size]).reshape(vectors.shape)

    def moved(points):
        # NumPy is slow on a last axis of three, so the origin is repeated along a longer one.
        flat = points.reshape(len(points), -1) - np.tile(origin, points.shape[1])
        return turned(flat.reshape(points.shape))

    history = scene["valid"][:, : NOW + 1]
    last = NOW - history[:, ::-1].argmax(axis=1)
    distances = _squared(scene["positions"][np.arange(len(last)), last, :2] - origin[:2])
    distances[target] = -1
    seen = np.flatnonzero(history.any(axis=1))
    rows = seen[distances[seen].argsort(kind="stable")[:AGENTS]]
    valid, rest = scene["valid"][rows], scene["rest"][rows]
    headings = rest[..., 3] - np.float32(yaw)
    rest[..., 3] = headings - np.float32(2 * np.pi) * np.rint(headings / np.float32(2 * np.pi))
    rest[..., 4:] = turned(rest[..., 4:])
    states = np.concatenate([moved(scene["positions"][rows]), rest], axis=2)
    states[~valid] = 0

    centre = origin[:2] + OFFSET * np.array([cos, sin])
    kept = _squared(scene["means"] - centre).argsort(kind="stable")[:POLYLINES]
    is_point = scene["is_point"][kept]
    polylines = np.concatenate([moved(scene["points"][kept]), turned(scene["steps"][kept])], axis=2)
    polylines[~is_point] = 0

    offsets = scene["lights"] - [*origin[:2], 0]
    nearest = np.where(scene["is_light"], _squared(offsets), np.inf).argsort(kind="stable")
    nearest = np.arange(NOW + 1)[:, None], nearest[:, :LIGHTS]
    is_light = scene["is_light"][nearest]
    lights = turned(offsets[nearest]) * is_light[..., None]

    ids, types, roles = _padded(scene["labels"][rows], AGENTS, np.int64).T
    return {
        "agents": _padded(states[:, : NOW + 1], AGENTS),
        "agents_valid": _padded(valid[:, : NOW + 1], AGENTS, bool),
        "agent_id": ids,
        "agent_type": types,
        "agent_role": roles,
        "futures": _padded(states[:, NOW + 1 :, [0, 1, 6, 7, 8]], AGENTS),
        "futures_valid": _padded(valid[:, NOW + 1 :], AGENTS, bool),
        "polylines": _padded(polylines, POLYLINES),
        "polylines_valid": _padded(is_point, POLYLINES, bool),
        "polyline_type": _padded(scene["types"][kept], POLYLINES, np.int64),
        "lights": _padded(lights.swapaxes(0, 1), LIGHTS).swapaxes(0, 1),
        "lights_valid": _padded(is_light.T, LIGHTS, bool).T,
        "shift": origin[None, :2].astype(np.float32),
        "yaw": np.float32(yaw),
        "scenario_id": scene["id"],
    }


def _squared(offsets):
    return offsets[..., 0] ** 2 + offsets[..., 1] ** 2


def _padded(values, rows, dtype=np.float32):
    if len(values) == rows:
        return values.astype(dtype, copy=False)
    out = np.zeros((rows, *values.shape[1:]), dtype)
    out[: len(values)] = values
    return out
