"""The targets of a data set's scenes, each with the tracks and polylines around it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterator

import numpy as np

from headrace.base.fingerprint import plain
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, empty_rows
from headrace.core.order import Groups
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.motion.formats.scene import LIGHTS
from headrace.motion.polylines.kernels import cut_pieces, write_sample
from headrace.motion.polylines.options import MODES, PolylineOptions
from headrace.motion.polylines.scene import HEADING, QUANTITIES, TO_PREDICT, FullScene, Scenes

# A parsed scene takes about 1.2 MB, and a batch should seldom hold two agents of one.
_SCENES_MIXED = 64
# The fields that are made together, in the order in which `write_sample` takes them.
_GROUPS = (
    ("agent_id", "agent_type", "agent_role"),
    ("agents", "agents_valid"),
    ("futures", "futures_valid"),
    ("polylines", "polylines_valid", "polyline_type"),
    ("lights", "lights_valid"),
)


class _CutScene:
    """A scene with its map in pieces: all that its samples have in common.

    Attributes:
        arrays: The tracks, roads and lights, as `write_sample` takes them.
        room: The most tracks, pieces or lights that a sample ranks.
    """

    def __init__(self, scene: FullScene, piece_points: int) -> None:
        cut = cut_pieces(scene.points, scene.point_edges, scene.road_types, piece_points)
        self.scene = scene
        self.arrays = tuple(scene.tracks), (scene.points, *cut), (scene.lights, scene.light_edges)
        self.room = max(len(scene.tracks.ids), len(cut[0]), len(scene.lights))
        self.nbytes = sum([array.nbytes for group in self.arrays for array in group])


class PolylineSamples(Source):
    """Samples with no randomness, in the order of scenes and their tracks."""

    _reads_files = True

    def __init__(self, scenes: Scenes, options: PolylineOptions, skip_damaged: bool) -> None:
        self.classes = list(scenes.classes)
        self._scenes = scenes
        self._options = dataclasses.replace(options, agent_types=options.types_among(self.classes))
        self._faults = 0
        # None stands for each scene's focal track, which is found when the scene is read.
        self._targets: Array | None = None
        self._first_samples = np.arange(len(scenes) + 1)
        is_plain = options.agents == "predict" and self._options.agent_types == scenes.classes
        if skip_damaged or not (is_plain and scenes.has_focal_tracks):
            self._targets, self._first_samples, self._faults = self._find_targets(skip_damaged)
        self.spec = _spec(scenes, options)

    def __len__(self) -> int:
        return int(self._first_samples[-1])

    def read(self, request: Request, out: Arrays) -> None:
        context, now = request.context, self._scenes.history_steps - 1
        groups = []
        for group in _GROUPS:
            count = 0 if out.keys().isdisjoint(group) else len(request)
            scratch = functools.partial(empty_rows, count=count, allocate=context.scratch)
            groups.append(tuple(out[n] if n in out else scratch(self.spec[n]) for n in group))
        indices, numbers = request.indices.tolist(), self._numbers(request.indices)
        by_scene: dict[int, list[int]] = {}
        for sample, number in enumerate(numbers):
            by_scene.setdefault(number, []).append(sample)
        frames, names = np.empty((len(request), QUANTITIES)), [""] * len(request)
        offset = self._options.map_offset
        with context.stage("polylines"):
            # A scene is used while the processor's cache has it. Its memory then serves the next.
            for number, samples in by_scene.items():
                load = functools.partial(self._load, number, context)
                cut = context.cache.get(self._key(number), load)
                work = np.empty(cut.room), np.empty((3, cut.room), np.int64)
                for sample in samples:
                    row = self._row(indices[sample], number, cut.scene)
                    write_sample(row, now, *cut.arrays, offset, work, sample, *groups)
                    frames[sample] = cut.scene.tracks.states[row, now]
                    names[sample] = cut.scene.scenario_id
        own = {"shift": frames[:, None, :2], "yaw": frames[:, HEADING], "scenario_id": names}
        with np.errstate(over="ignore"):
            for name in own.keys() & out.keys():
                out[name][...] = own[name]

    def fingerprint(self) -> Fingerprint:
        return {
            "domain": "motion",
            "representation": "polylines",
            "files": self._scenes.fingerprint(),
            "samples": len(self),
            "options": plain(vars(self._options)),
        }

    def describe(self, index: int) -> str:
        track = "focal track" if self._targets is None else f"track {self._targets['row'][index]}"
        return f"{self._scenes.describe(self._numbers(np.array([index]))[0])}, {track}"

    def groups(self) -> Groups | None:
        edges = np.unique(self._first_samples)
        return Groups(edges, _SCENES_MIXED) if len(edges) <= len(self) else None

    def labels(self) -> Array:
        """Each target's type, so that `weights="balanced"` evens out the types."""
        targets = self._targets
        if targets is None:
            targets, firsts, _ = self._find_targets(skip_damaged=False)
            for number in np.flatnonzero(np.diff(firsts) == 0).tolist():
                self._row(number, number, self._scenes.read(number))
        types: Array = targets["type"].astype(np.int64)
        return types

    def summary(self) -> dict[str, str]:
        facts = {"data set": self._scenes.title, "scenes": f"{len(self._scenes):,}"}
        if self._targets is None:
            facts["targets"] = "each scene's focal track"
        else:
            counts = zip(self.classes, np.bincount(self.labels()).tolist(), strict=False)
            facts["targets"] = ", ".join(f"{n:,} {name}" for name, n in counts if n) or "none"
        if self._faults:
            facts["left out"] = f"{self._faults:,} damaged records or files"
        return facts

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        for number in dict.fromkeys(self._numbers(request.indices)):
            if self._key(number) not in request.context.cache:
                yield from self._scenes.fetches(number)

    def _recipe(self) -> Table:
        return Table(self, lambda: self._scenes.files(np.flatnonzero(np.diff(self._first_samples))))

    def _find_targets(self, skip_damaged: bool) -> tuple[Array, Array, int]:
        """The candidates that are targets, each scene's first among them, and how many faults."""
        is_taken = np.array([name in self._options.agent_types for name in self.classes])
        targets, counts, faults = [], [np.zeros(1, np.int64)], 0
        for index in self._scenes.index(skip_damaged):
            found, scenes = index["candidates"], len(index["counts"])
            chosen = (found["bits"] & MODES[self._options.agents] > 0) & is_taken[found["type"]]
            owners = np.repeat(np.arange(scenes), index["counts"])
            targets.append(found[chosen])
            counts.append(np.bincount(owners[chosen], minlength=scenes))
            faults += len(index["faults"])
        return np.concatenate(targets), np.concatenate(counts).cumsum(), faults

    def _numbers(self, indices: Array) -> list[int]:
        """Each sample's scene."""
        numbers: list[int] = (self._first_samples.searchsorted(indices, side="right") - 1).tolist()
        return numbers

    def _key(self, number: int) -> Hashable:
        return "motion polylines", self._scenes.key(number), self._options.polyline_points

    def _load(self, number: int, context: Context) -> _CutScene:
        with context.stage("parse"):
            return _CutScene(self._scenes.read(number), self._options.polyline_points)

    def _row(self, index: int, number: int, scene: FullScene) -> int:
        """The track that is a sample's target."""
        if self._targets is None:
            row = int(np.argmax(scene.tracks.roles & TO_PREDICT))
            cause = (
                "The focal track has no state at the current step. To leave out such scenes, "
                "pass on_error='skip'."
            )
        else:
            row = int(self._targets["row"][index])
            cause = "The file has been changed since it was opened. Open the data again."
        valid = scene.tracks.valid
        if row >= len(valid) or not valid[row, self._scenes.history_steps - 1]:
            raise self._scenes.error(number, cause)
        return row


def _spec(scenes: Scenes, options: PolylineOptions) -> dict[str, Field]:
    spec: dict[str, Field] = {}

    def add(name: str, shape: tuple[int, int], columns: int, *axes: str) -> None:
        spec[name] = Field((*shape, columns), np.float32, (*axes, "column"))
        spec[f"{name}_valid"] = Field(shape, bool, axes)

    agents, polylines = options.max_agents, options.max_polylines
    add("agents", (agents, scenes.history_steps), QUANTITIES, "agent", "step")
    spec |= dict.fromkeys(_GROUPS[0], Field((agents,), np.int64, ("agent",)))
    add("futures", (agents, scenes.future_steps), 5, "agent", "step")
    add("polylines", (polylines, options.polyline_points), 6, "polyline", "point")
    spec["polyline_type"] = Field((polylines,), np.int64, ("polyline",))
    add("lights", (scenes.history_steps, LIGHTS), 3, "step", "light")
    return spec | {
        "shift": Field((1, 2), np.float32),
        "yaw": Field((), np.float32),
        "scenario_id": Field((), f"U{scenes.id_length}"),
    }
