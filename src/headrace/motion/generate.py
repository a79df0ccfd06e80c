"""Seeded driving scenes in Waymo's two record layouts, for tests, benchmarks and demos."""

from __future__ import annotations

import dataclasses
import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from headrace.base.types import Array, PathLike
from headrace.core.source import Source
from headrace.formats.records.tfrecord import framed
from headrace.motion import opening
from headrace.motion.formats import scene
from headrace.motion.formats.scene import AGENTS, NOW
from headrace.motion.tools import encode
from headrace.motion.tools.encode import double, message, number, single

_STEPS = scene.HISTORY_STEPS + scene.FUTURE_STEPS
_STEP_SECONDS = 0.1
_PERIODS = {"past": slice(NOW), "current": slice(NOW, NOW + 1), "future": slice(NOW + 1, None)}
_REQUESTS = 8
# About half of the agents in real scenes are parked or waiting.
_MOVING_SHARE = 0.55

_POINT_METRES = 0.5
_PIECE_POINTS, _PIECES = 72, 5
_LANE = 2
_FIRST_LINE, _FIRST_EDGE = 5, 14
# Each line across a road has an offset in metres and a road type.
_CROSS_SECTION = [(-8, 15), (-6, 2), (-4, 6), (-2, 2), (0, 12), (2, 2), (4, 6), (6, 2), (8, 15)]
# Vehicles, pedestrians and cyclists: their share, length, width and top speed.
_KINDS = np.array([[0.8, 4.7, 2.1, 12], [0.15, 0.9, 0.9, 1.6], [0.05, 1.8, 0.8, 5]])


@dataclasses.dataclass
class Traffic:
    """One scene, before it is encoded.

    Attributes:
        ids, types: int (agents,). The first `requests` agents are to be predicted.
        states: (agents, 91) arrays: x, y, bbox_yaw, length, width, velocity_x and _y, and valid.
        roads: Each map feature's id, road type and float64 (n, 3) points.
        lights: int (n, 2): each light's lane id and state.
        stops: float64 (n, 3): each light's stop point, if they have any.
        interest: The ids of the agents of interest.
    """

    scenario_id: str
    ids: Array
    types: Array
    requests: int
    states: dict[str, Array]
    roads: list[tuple[int, int, Array]]
    lights: Array
    stops: Array | None = None
    interest: Sequence[int] = ()


@dataclasses.dataclass(frozen=True)
class _Arc:
    """The middle of a road. Positions are complex numbers, x + iy."""

    middle: complex
    heading: float
    curvature: float

    def at(self, along: Array, left: Array | float) -> tuple[Array, Array]:
        """The positions and headings at these distances along it and to its left."""
        heading = self.heading + self.curvature * along
        travelled = (np.exp(1j * heading) - np.exp(1j * self.heading)) / (1j * self.curvature)
        return self.middle + travelled + 1j * left * np.exp(1j * heading), heading


def traffic(seed: int, *, roads: int = 6, agents: int = AGENTS) -> Traffic:
    """Agents that follow curved roads. The defaults are as crowded as a busy real scene."""
    rng = np.random.default_rng(seed)
    centre = complex(*rng.uniform(-5000, 5000, 2))
    arcs = [
        _Arc(
            centre + complex(*rng.uniform(-60, 60, 2)),
            rng.uniform(-np.pi, np.pi),
            rng.choice([-1, 1]) * rng.uniform(0.001, 0.012),
        )
        for _ in range(roads)
    ]
    shapes = [shape for arc in arcs for shape in _road_shapes(arc)]
    features = [
        (road_id, road_type, np.stack([at.real, at.imag, at.real / 100], axis=1))
        for road_id, (road_type, at) in enumerate(shapes, start=1)
    ]
    lanes = [road_id for road_id, road_type, _ in features if road_type == _LANE]
    lit = rng.permutation(lanes)[: 2 * min(roads, scene.LIGHTS // 2)]
    kinds = rng.choice(len(_KINDS), agents, p=_KINDS[:, 0])
    requests = min(_REQUESTS, agents)
    tracks = [
        _track(rng, arcs[rng.integers(roads)], kind, always_valid=agent < requests)
        for agent, kind in enumerate(kinds)
    ]
    return Traffic(
        scenario_id=rng.bytes(8).hex(),
        ids=np.cumsum(rng.integers(1, 12, agents)),
        types=kinds + 1,
        requests=requests,
        states={name: np.array([track[name] for track in tracks]) for name in tracks[0]},
        roads=features,
        lights=np.stack([lit, rng.integers(scene.LIGHT_STATES, size=len(lit))], axis=1),
    )


def detailed(world: Traffic) -> Traffic:
    """The scene with what only polylines use: stop points, and two agents of interest."""
    starts = {road: xyz[0] for road, _, xyz in world.roads}
    stops = np.array([starts[lane] for lane in world.lights[:, 0]])
    return dataclasses.replace(world, stops=stops, interest=world.ids[1:3].tolist())


def _road_shapes(arc: _Arc) -> list[tuple[int, Array]]:
    starts = (np.arange(_PIECES) - _PIECES / 2) * _PIECE_POINTS
    pieces = (starts[:, None] + np.arange(_PIECE_POINTS + 1)) * _POINT_METRES
    shapes = [(kind, arc.at(along, left)[0]) for left, kind in _CROSS_SECTION for along in pieces]
    across = np.array([-8, 8, 8, -8])
    return [
        *shapes,
        (scene.STOP_SIGN, arc.at(np.array([-3]), -9)[0]),
        (scene.CROSSWALK, arc.at(np.array([0, 0, 4, 4]), across)[0]),
        (scene.SPEED_BUMP, arc.at(np.array([40, 40, 41, 41]), across)[0]),
        (scene.DRIVEWAY, arc.at(np.array([-40, -40, -34, -34]), across / 4 + 11)[0]),
    ]


def _track(rng: np.random.Generator, arc: _Arc, kind: int, always_valid: bool) -> dict[str, Array]:
    _, length, width, top_speed = _KINDS[kind]
    direction, speed = (
        rng.choice([-1, 1]),
        rng.uniform(0, top_speed) * (rng.random() < _MOVING_SHARE),
    )
    steps = np.arange(_STEPS)
    along = rng.uniform(-60, 60) + direction * speed * _STEP_SECONDS * (steps - NOW)
    position, heading = arc.at(along, -direction * (rng.choice([2, 6]) if kind == 0 else 9))
    heading += np.pi * (direction < 0)
    appears, leaves = (0, _STEPS) if always_valid else (rng.integers(-40, 25), rng.integers(5, 200))
    return {
        "x": position.real,
        "y": position.imag,
        "bbox_yaw": heading + rng.normal(0, 0.005, _STEPS),
        "length": length + rng.normal(0, 0.05, _STEPS),
        "width": width + rng.normal(0, 0.03, _STEPS),
        "velocity_x": speed * np.cos(heading),
        "velocity_y": speed * np.sin(heading),
        "valid": (appears <= steps) & (steps < leaves),
    }


def example_features(world: Traffic, map_size: int = 20_000) -> dict[str, Array | bytes]:
    """A tf.Example's features, with the large unused ones that make up most of a real record."""
    states, is_valid = dict(world.states), world.states["valid"]
    states["speed"] = np.hypot(states["velocity_x"], states["velocity_y"])
    states["vel_yaw"] = np.arctan2(states["velocity_y"], states["velocity_x"])
    states["z"], states["height"] = states["x"] / 100, states["width"] * 0.8
    states["timestamp_micros"] = is_valid * np.arange(_STEPS) * 100_000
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
        *(double(1, step * _STEP_SECONDS) for step in range(_STEPS)),
        *(_track_message(world, agent) for agent in range(len(world.ids))),
        *(number(4, track_id) for track_id in world.interest),
        message(5, world.scenario_id.encode()),
        number(6, 0),
        message(7, *(message(1, light) for light in lights)) * _STEPS,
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


# What `headrace.sample_data` writes, by name.
SAMPLES = {"motion": _sample}
