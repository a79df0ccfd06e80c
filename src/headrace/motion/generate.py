"""Seeded driving scenes in Waymo's two record layouts, for tests, benchmarks and demos."""

from __future__ import annotations

import gzip
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from headrace.base.types import Array, PathLike
from headrace.core.source import Source
from headrace.formats.records.tfrecord import framed
from headrace.motion import opening
from headrace.motion.formats import scene
from headrace.motion.formats.scene import AGENTS, NOW
from headrace.motion.generate_argoverse import write_argoverse
from headrace.motion.tools import encode
from headrace.motion.tools.encode import double, message, number, single
from headrace.motion.tools.traffic import STEP_SECONDS, STEPS, Traffic, detailed, traffic

_PERIODS = {"past": slice(NOW), "current": slice(NOW, NOW + 1), "future": slice(NOW + 1, None)}
_FIRST_LINE, _FIRST_EDGE = 5, 14


def example_features(world: Traffic, map_size: int = 20_000) -> dict[str, Array | bytes]:
    """A tf.Example's features, with the large unused ones that make up most of a real record."""
    states, is_valid = dict(world.states), world.states["valid"]
    states["speed"] = np.hypot(states["velocity_x"], states["velocity_y"])
    states["vel_yaw"] = np.arctan2(states["velocity_y"], states["velocity_x"])
    states["z"], states["height"] = states["x"] / 100, states["width"] * 0.8
    states["timestamp_micros"] = is_valid * np.arange(STEPS) * 100_000
    features: dict[str, Array | bytes] = {
        "scenario/id": world.scenario_id.encode(),
        "state/id": _padded(world.ids.astype(float), AGENTS),
        "state/type": _padded(world.types.astype(float), AGENTS),
        "state/tracks_to_predict": _padded(1 * (np.arange(len(is_valid)) < world.requests), AGENTS),
    }
    for name, values in states.items():
        rows = _padded(values if name == "valid" else np.where(is_valid, values, -1), AGENTS)
        features |= {f"state/{period}/{name}": rows[:, steps] for period, steps in _PERIODS.items()}
    ids, types, shapes = zip(*world.roads, strict=True)
    counts, xyz = [len(shape) for shape in shapes], np.concatenate(shapes)
    road_values = {
        "xyz": xyz,
        "dir": np.gradient(xyz, axis=0),
        "id": np.repeat(ids, counts),
        "type": np.repeat(types, counts),
        "valid": np.ones(len(xyz), bool),
    }
    for name, values in road_values.items():
        features[f"roadgraph_samples/{name}"] = _padded(values, map_size)
    light_values = (*world.lights.T, np.ones(len(world.lights), bool))
    for name, values in zip(("id", "state", "valid"), light_values, strict=True):
        features[f"traffic_light_state/current/{name}"] = _padded(values, scene.LIGHTS)
    return features


def _padded(values: Array, rows: int) -> Array:
    out = np.full((rows, *values.shape[1:]), 0 if values.dtype == bool else -1, values.dtype)
    out[: len(values)] = values[:rows]
    return out


def scenario_payload(world: Traffic) -> bytes:
    """A Scenario message."""
    lights = [number(1, lane) + number(2, state) for lane, state in world.lights]
    if world.stops is not None:
        stops = (message(3, *map(double, (1, 2, 3), stop)) for stop in world.stops.tolist())
        lights = [light + stop for light, stop in zip(lights, stops, strict=True)]
    parts = [
        *(double(1, step * STEP_SECONDS) for step in range(STEPS)),
        *(_track_message(world, agent) for agent in range(len(world.ids))),
        *(number(4, track_id) for track_id in world.interest),
        message(5, world.scenario_id.encode()),
        number(6, 0),
        message(7, *(message(1, light) for light in lights)) * STEPS,
        *(
            message(8, number(1, road), _shape_message(kind, xyz))
            for road, kind, xyz in world.roads
        ),
        number(10, NOW),
        *(message(11, number(1, agent)) for agent in range(world.requests)),
    ]
    return b"".join(parts)


def _track_message(world: Traffic, agent: int) -> bytes:
    names = ("x", "y", "length", "width", "bbox_yaw", "velocity_x", "velocity_y", "valid")
    steps = zip(*(world.states[name][agent].tolist() for name in names), strict=True)
    states = []
    for x, y, length, width, heading, vx, vy, valid in steps:
        position = map(double, (2, 3, 4), (x, y, x / 100))
        rest = map(single, range(5, 11), (length, width, width * 0.8, heading, vx, vy))
        states.append(message(3, *position, *rest, number(11, 1)) if valid else message(3))
    return message(2, number(1, world.ids[agent]), number(2, world.types[agent]), *states)


def _shape_message(road_type: int, xyz: Array) -> bytes:
    def points(field: int) -> list[bytes]:
        return [message(field, *map(double, (1, 2, 3), point)) for point in xyz.tolist()]

    if road_type < _FIRST_LINE:
        return message(3, number(2, road_type), *points(8))
    if road_type < _FIRST_EDGE:
        return message(4, number(1, road_type - _FIRST_LINE), *points(2))
    if road_type < scene.STOP_SIGN:
        return message(5, number(1, road_type - _FIRST_EDGE), *points(2))
    if road_type == scene.STOP_SIGN:
        return message(7, *points(2))
    return message(8 + road_type - scene.CROSSWALK, *points(1))


def write_records(path: PathLike, payloads: Iterable[bytes]) -> Path:
    """Write a TFRecord file, gzipped if its name ends in .gz."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.GzipFile(path, "wb", 6, mtime=0) if path.suffix == ".gz" else path.open("wb") as file:
        for payload in payloads:
            file.write(framed(payload))
    return path


def write_scenes(
    path: PathLike,
    count: int,
    *,
    seed: int = 0,
    scenario: bool = False,
    roads: int = 6,
    agents: int = AGENTS,
) -> Path:
    """Write `count` scenes to one file, as tf.Example records or as Scenarios."""
    scenes = (traffic(seed + step, roads=roads, agents=agents) for step in range(count))
    if scenario:
        return write_records(path, map(scenario_payload, scenes))
    return write_records(path, (encode.example(example_features(one)) for one in scenes))


def demo(folder: Path) -> Source:
    """Write 24 scenes in two files, and open them."""
    _sample(folder)
    return opening.open(folder)


def _sample(folder: Path) -> None:
    """24 driving scenes in two of Waymo's TFRecord files."""
    for shard in range(2):
        name = f"training_tfexample.tfrecord-{shard:05}-of-00002"
        write_scenes(folder / name, 12, seed=12 * shard, roads=3, agents=48)


def _scenario_sample(folder: Path) -> None:
    """Eight driving scenes as Waymo's Scenario records."""
    scenes = (detailed(traffic(seed, roads=2, agents=24)) for seed in range(8))
    write_records(folder / "training.tfrecord-00000-of-00001", map(scenario_payload, scenes))


def _argoverse_sample(folder: Path) -> None:
    """Four driving scenes in the layout of Argoverse 2 motion forecasting."""
    write_argoverse(folder, 4, roads=2, agents=24)


# What `headrace.sample_data` writes, by name.
SAMPLES = {
    "motion": _sample,
    "motion/scenario": _scenario_sample,
    "motion/argoverse": _argoverse_sample,
}
