"""A driving scene at full detail, and what each data set offers of its scenes."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch

# The last axis of `Tracks.states`, and of the field `agents`.
X, Y, Z, LENGTH, WIDTH, HEIGHT, HEADING, VX, VY = range(9)
QUANTITIES = VY + 1
# The last axis of `Tracks.futures`, and of the field `futures`.
FUTURE_QUANTITIES = (X, Y, HEADING, VX, VY)
# The bits of `Tracks.roles`. An index of tracks has the last one too.
TO_PREDICT, OF_INTEREST, RECORDING_CAR, HAS_FUTURE = 1, 2, 4, 8

ROAD_TYPES = (
    "lane_undefined",
    "lane_freeway",
    "lane_surface_street",
    "lane_bike",
    "unused",
    "line_unknown",
    "line_broken_single_white",
    "line_solid_single_white",
    "line_solid_double_white",
    "line_broken_single_yellow",
    "line_broken_double_yellow",
    "line_solid_single_yellow",
    "line_solid_double_yellow",
    "line_passing_double_yellow",
    "edge_unknown",
    "edge_boundary",
    "edge_median",
    "stop_sign",
    "crosswalk",
    "speed_bump",
    "driveway",
)

# A track that is valid now, and so may be a target.
CANDIDATE = np.dtype([("row", "u2"), ("type", "u1"), ("bits", "u1")])


class Tracks(NamedTuple):
    """A scene's agents, in the file's order.

    Attributes:
        ids, types, roles: int64 (tracks,).
        states: float64 (tracks, history steps, QUANTITIES), in the world's frame.
        futures: float64 (tracks, future steps, 5), likewise.
        valid: bool (tracks, history and future steps). The other steps hold arbitrary values.
    """

    ids: Array
    types: Array
    roles: Array
    states: Array
    futures: Array
    valid: Array

    def candidates(self) -> Array:
        """A `CANDIDATE` for each track that is valid now."""
        history_steps = self.states.shape[1]
        rows = np.flatnonzero(self.valid[:, history_steps - 1])
        found = np.empty(len(rows), CANDIDATE)
        found["row"], found["type"] = rows, self.types[rows]
        found["bits"] = self.roles[rows] | HAS_FUTURE * self.valid[rows, history_steps:].any(axis=1)
        return found


class FullScene(NamedTuple):
    """A scene with nothing thinned or cut, in C-contiguous arrays.

    Attributes:
        points: float64 (n, 3): the points of all map features.
        point_edges: int64 (features + 1,). Feature f has the points from entry f up to entry f + 1.
        road_types: int64 (features,), positions in `ROAD_TYPES`.
        lights: float64 (n, 3): each stop point's x and y, and its light's state.
        light_edges: int64 (history steps + 1,), which divide `lights` among the steps.
    """

    scenario_id: str
    tracks: Tracks
    points: Array
    point_edges: Array
    road_types: Array
    lights: Array
    light_edges: Array


class Scenes(abc.ABC):
    """The numbered scenes of one data set. Picklable; any thread may read them.

    Attributes:
        classes: The names of the agent types.
        id_length: Characters enough for any scenario id.
        has_focal_tracks: Whether each scene is known to have exactly one agent to predict.
    """

    title: str
    history_steps: int
    future_steps: int
    classes: tuple[str, ...]
    id_length: int
    has_focal_tracks = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def index(self, skip_damaged: bool) -> Iterable[Arrays]:
        """What `index_of` gives, for runs of scenes in order. Faults are raised or warned of."""

    @abc.abstractmethod
    def read(self, number: int) -> FullScene: ...

    @abc.abstractmethod
    def fetches(self, number: int) -> Iterable[Fetch]:
        """What `read` will fetch from storage."""

    @abc.abstractmethod
    def key(self, number: int) -> Hashable:
        """What identifies a scene in a cache."""

    @abc.abstractmethod
    def describe(self, number: int) -> str: ...

    @abc.abstractmethod
    def error(self, number: int, cause: str) -> DataError:
        """The error for a fault in a scene's tracks, naming their file."""

    @abc.abstractmethod
    def fingerprint(self) -> Fingerprint: ...

    @abc.abstractmethod
    def files(self, numbers: Array) -> Iterable[object]:
        """The files of these scenes, as a `Table` lists its inputs."""


def index_of(scenes: Sequence[Array], faults: Sequence[DataError]) -> Arrays:
    """Arrays to save, from the candidates of each scene and the faults that were met."""
    return {
        "counts": np.array([len(candidates) for candidates in scenes], np.int64),
        "candidates": np.concatenate([np.empty(0, CANDIDATE), *scenes]),
        "faults": np.array([(fault.path, fault.cause) for fault in faults], str),
    }
