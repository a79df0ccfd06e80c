"""Seeded, made-up driving scenes, before they are written in any data set's layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.motion.formats import scene
from headrace.motion.formats.scene import AGENTS, NOW

STEPS = scene.HISTORY_STEPS + scene.FUTURE_STEPS
STEP_SECONDS = 0.1

_REQUESTS = 8
# About half of the agents in real scenes are parked or waiting.
_MOVING_SHARE = 0.55

_POINT_METRES = 0.5
_PIECE_POINTS, _PIECES = 72, 5
_LANE = 2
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
    steps = np.arange(STEPS)
    along = rng.uniform(-60, 60) + direction * speed * STEP_SECONDS * (steps - NOW)
    position, heading = arc.at(along, -direction * (rng.choice([2, 6]) if kind == 0 else 9))
    heading += np.pi * (direction < 0)
    appears, leaves = (0, STEPS) if always_valid else (rng.integers(-40, 25), rng.integers(5, 200))
    return {
        "x": position.real,
        "y": position.imag,
        "bbox_yaw": heading + rng.normal(0, 0.005, STEPS),
        "length": length + rng.normal(0, 0.05, STEPS),
        "width": width + rng.normal(0, 0.03, STEPS),
        "velocity_x": speed * np.cos(heading),
        "velocity_y": speed * np.sin(heading),
        "valid": (appears <= steps) & (steps < leaves),
    }
