"""Seeded driving scenes in the layout of Argoverse 2 motion forecasting."""

from __future__ import annotations

import json
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array, PathLike
from headrace.motion.formats.scene import CROSSWALK
from headrace.motion.polylines.argoverse_files import FUTURE_STEPS, HISTORY_STEPS
from headrace.motion.tools.traffic import Traffic, traffic

_STEPS = HISTORY_STEPS + FUTURE_STEPS
_STEP_NANOSECONDS = 1e8
_OBJECT_TYPES = {1: "vehicle", 2: "pedestrian", 3: "cyclist"}
_FRAGMENT, _UNSCORED, _SCORED, _FOCAL = range(4)
# The first tracks' categories. The second is the recording car.
_CATEGORIES = (_FOCAL, _UNSCORED, _SCORED)
_COLUMNS = {
    "position_x": "x",
    "position_y": "y",
    "heading": "bbox_yaw",
    "velocity_x": "velocity_x",
    "velocity_y": "velocity_y",
}
_LANE, _EDGE = 2, 15
_HALF_LANE_METRES = 2
_LONGEST_FRAGMENT = 60


def write_argoverse(
    folder: PathLike,
    count: int,
    *,
    seed: int = 0,
    roads: int = 4,
    agents: int = 58,
    future: bool = True,
) -> Path:
    """Write `count` scenarios' folders. The defaults give files of about the real size."""
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    for own_seed in range(seed, seed + count):
        world = traffic(own_seed, roads=roads, agents=agents)
        name = str(uuid.UUID(bytes=np.random.default_rng(own_seed).bytes(16), version=4))
        place = Path(folder, name)
        place.mkdir(parents=True, exist_ok=True)
        table = arrow.table(_columns(world, name, _STEPS if future else HISTORY_STEPS))
        parquet.write_table(table, place / f"scenario_{name}.parquet", use_dictionary=False)
        (place / f"log_map_archive_{name}.json").write_text(json.dumps(_map(world)))
    return Path(folder)


def _columns(world: Traffic, name: str, steps_kept: int) -> dict[str, Array]:
    stored = world.states["valid"].shape[1]
    times = np.linspace(0, stored - 1, _STEPS)
    valid = world.states["valid"][:, times.round().astype(int)]
    fragments = valid[world.requests :]
    fragments &= fragments.cumsum(axis=1) <= _LONGEST_FRAGMENT
    tracks, steps = np.nonzero(valid[:, :steps_kept])
    names = np.array(["AV" if row == 1 else str(n) for row, n in enumerate(world.ids)])
    categories = np.array([*_CATEGORIES, *[_FRAGMENT] * len(names)])
    columns = {
        "observed": steps < HISTORY_STEPS,
        "track_id": names[tracks],
        "object_type": np.array([_OBJECT_TYPES[kind] for kind in world.types])[tracks],
        "object_category": categories[tracks],
        "timestep": steps,
    }
    for column, quantity in _COLUMNS.items():
        values = np.array([np.interp(times, range(stored), row) for row in world.states[quantity]])
        slower = (stored - 1) / (_STEPS - 1) if quantity.startswith("velocity") else 1
        columns[column] = slower * values[tracks, steps]
    constants = {
        "scenario_id": name,
        "start_timestamp": 0.0,
        "end_timestamp": (_STEPS - 1) * _STEP_NANOSECONDS,
        "num_timestamps": _STEPS,
        "focal_track_id": names[0],
        "city": "austin",
    }
    return columns | {column: np.full(len(steps), value) for column, value in constants.items()}


def _map(world: Traffic) -> dict[str, Any]:
    def points(xyz: Array) -> list[dict[str, float]]:
        return [dict(zip("xyz", point, strict=True)) for point in xyz.round(2).tolist()]

    areas, lanes, crossings = {}, {}, {}
    for road, kind, xyz in world.roads:
        if kind == _LANE:
            ahead = np.gradient(xyz, axis=0)
            left = _HALF_LANE_METRES * np.cross([0, 0, 1], ahead) / np.linalg.norm(ahead[0])
            lanes[str(road)] = {
                "centerline": points(xyz[::6]),
                "id": road,
                "is_intersection": False,
                "lane_type": "BIKE" if road % 7 == 0 else "VEHICLE",
                "predecessors": [],
                "successors": [],
            }
            for side, line in (("left", xyz + left), ("right", xyz - left)):
                lanes[str(road)] |= {
                    f"{side}_lane_boundary": points(line[::24]),
                    f"{side}_lane_mark_type": "NONE",
                    f"{side}_neighbor_id": None,
                }
        elif kind == CROSSWALK:
            crossings[str(road)] = {"edge1": points(xyz[:2]), "edge2": points(xyz[2:]), "id": road}
        elif kind == _EDGE and road % 5 == 0:
            areas[str(road)] = {"area_boundary": points(xyz[::3]), "id": road}
    return {"drivable_areas": areas, "lane_segments": lanes, "pedestrian_crossings": crossings}
