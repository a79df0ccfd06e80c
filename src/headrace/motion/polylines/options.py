"""The options that shape a sample of polylines."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_choice, check_int, check_names, check_number
from headrace.motion.polylines import scene

# The bit that makes a track a target, for each value of `agents`.
MODES = {
    "predict": scene.TO_PREDICT,
    "all": scene.HAS_FUTURE,
    "interest": scene.OF_INTEREST,
    "scene": scene.RECORDING_CAR,
}
AGENTS, POLYLINES, POINTS, MAP_OFFSET = 128, 768, 20, (30, 0)
MOST_AGENTS = 1 << 16
MOST_POLYLINE_POINTS = 1 << 24


@dataclasses.dataclass(frozen=True)
class PolylineOptions:
    """The keywords of `open`, checked and normalised. `agent_types` is checked by `types_among`."""

    agents: str = "predict"
    agent_types: Any = None
    max_agents: int = AGENTS
    max_polylines: int = POLYLINES
    polyline_points: int = POINTS
    map_offset: Any = MAP_OFFSET

    def __post_init__(self) -> None:
        check_choice("agents", self.agents, MODES)
        if np.shape(self.map_offset) != (2,):
            raise ValueError(f"map_offset must be (x, y) in metres; got {self.map_offset!r}.")
        vars(self).update(
            max_agents=check_int("max_agents", self.max_agents, 1, MOST_AGENTS),
            max_polylines=check_int("max_polylines", self.max_polylines, 1),
            polyline_points=check_int("polyline_points", self.polyline_points, 1),
            map_offset=tuple(check_number("map_offset", value) for value in self.map_offset),
        )
        if (points := self.max_polylines * self.polyline_points) > MOST_POLYLINE_POINTS:
            raise ValueError(
                f"max_polylines × polyline_points must be at most {MOST_POLYLINE_POINTS:,}; "
                f"got {points:,}."
            )

    def types_among(self, classes: Sequence[str]) -> tuple[str, ...]:
        """Those of a data set's agent types that may be targets."""
        given = classes if self.agent_types is None else self.agent_types
        if not (types := check_names("agent_types", given, classes)):
            raise ValueError("agent_types is empty. Name a type, or pass None for all of them.")
        return types
