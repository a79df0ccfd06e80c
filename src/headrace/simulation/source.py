"""Examples of recent frames and the frames that follow them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from headrace.base.checks import check_choice
from headrace.base.errors import DataError, ignoring_damage
from headrace.base.fingerprint import digest_arrays, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, stored_shape
from headrace.core.order import Groups
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request
from headrace.core.source import Measured, Source, plan_of, recipe_of
from headrace.formats.statistics import Statistics
from headrace.grids import symmetries
from headrace.grids.changes import StepChanges
from headrace.grids.forecast import Horizon, StepLayout
from headrace.grids.scaling import denormalized
from headrace.ops import moments
from headrace.simulation.sample.arranger import Arranger
from headrace.simulation.sample.channels import joined_vectors, negated_channels
from headrace.simulation.sample.frame_sets import FrameSet, JoinedSets
from headrace.simulation.sample.frames import SimulationFrames, gather, pieces
from headrace.simulation.sample.normalizer import (
    BATCH_KINDS,
    FRAME_KINDS,
    Normalizer,
    ShiftAndScale,
)
from headrace.simulation.sample.numbering import Numbering
from headrace.simulation.sample.padding import Padding


@stored_as("simulation.Options")
@dataclasses.dataclass(frozen=True)
class SimulationOptions:
    """What shapes an example, besides its frames, its padding and its normaliser.

    Attributes:
        symmetries: The codes that are drawn from; (0,) without augmentation.
        rate: The `augment_rate` of `open`.
        step_axis: Whether steps have an axis of their own.
        other_targets: Whether `y` comes from files of its own.
    """

    split: str
    input_steps: int
    target_steps: int
    stride: int
    symmetries: tuple[int, ...]
    rate: float | None
    dtype: str
    lead: int = 1
    differences: bool = False
    every: int = 1
    step_axis: bool = False
    other_targets: bool = False

    @property
    def horizon(self) -> Horizon:
        """The steps of an example."""
        return Horizon(
            self.input_steps, self.target_steps, self.stride, self.lead, self.differences
        )


@dataclasses.dataclass(frozen=True, eq=False)
class _GridField:
    """How one field is made.

    Attributes:
        slots: int64, the steps of a window that it reads, in the order in which it joins them.
        differences: Whether it delivers the changes between those.
    """

    raw: FrameSet
    slots: Array
    arranger: Arranger
    differences: bool


class SimulationSource(Source):
    """The source that `hr.simulation.open` returns. It has all the methods of `hr.Source`.

    Beneath a subset, a transform, a map or prepared data, it is `source.base`.

    Attributes:
        variables: The names of one frame's channels in `x`.
        targets: The same for `y`.
        constants: The same for `constants`.
        forcings: The same for `forcing`.
        scalar_names: The names of the entries of `scalars`.
        padding: A `Padding`, which adds to any frames the ghost cells that `x` has.
        normalizer: A `Normalizer`, which normalises any frames as `x` is, and can undo that.
    """

    def __init__(
        self,
        sets: Mapping[str, FrameSet],
        numbering: Numbering,
        *,
        options: SimulationOptions,
        padding: Padding,
        statistics: Statistics | None,
        measure: Callable[[], Statistics] | None = None,
        scalars: Array | None = None,
        scalar_names: tuple[str, ...] = (),
        firsts: Array | None = None,
        chunk_steps: int = 1,
        summary: Mapping[str, str] | None = None,
        before_padding: Callable[[], None] | None = None,
    ) -> None:
        """Cut windows from raw frames, and arrange them.

        Args:
            sets: The raw frames of each field on the grid. If `y` is not among them, it has those
                of `x`, and is not normalised.
            statistics: Those of the training split, if they are known.
            measure: Finds them when they are first wanted.
            scalars: float32 (steps, scalars), to deliver with the trajectory's number.
            firsts: int64 (segments,): what to add to the number of a trajectory within its run.
            chunk_steps: How many frames are decoded together.
            summary: What `summary` returns.
            before_padding: Called once, when ghost cells are first made.
        """
        self._inputs = inputs = sets["x"]
        self._others = {name: each for name, each in sets.items() if name != "x"}
        raw = Normalizer.fit(None, len(inputs.names), inputs.normalizer.grid)
        sets = {"x": inputs, "y": dataclasses.replace(inputs, normalizer=raw), **sets}
        self.variables, self.targets, self.constants, self.forcings = (
            sets[name].names if name in sets else () for name in ("x", "y", "constants", "forcing")
        )
        self.scalar_names = scalar_names
        self.padding = padding
        self.normalizer = inputs.normalizer
        self._options = options
        self._numbering = numbering
        self._statistics = statistics
        self._measure = measure
        self._scalars = scalars
        self._firsts = firsts
        self._chunk_steps = chunk_steps
        self._summary = summary or {}
        self._before_padding = before_padding
        self._identity = object()
        rows = sets["y"].rows
        has_targets = None if rows is None else rows >= 0
        self._windows = numbering.windows(options.horizon, options.every, has_targets)
        self._makers = {name: self._grid_field(name, each) for name, each in sets.items()}
        self.parents = list({id(each.frames): each.frames for each in sets.values()}.values())
        self._channel_names = {name: self._names(name) for name in sets}
        self.spec = spec = {name: self._joined(name) for name in sets}
        spec["frame"] = Field((), np.int64)
        if scalars is not None:
            spec["scalars"] = Field(scalars.shape[1:], np.float32)
            spec["trajectory"] = Field((), np.int64)

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def statistics(self) -> Statistics:
        """Each channel's statistics over the raw training frames, whichever split this is."""
        if self._statistics is None:
            if self._measure is None:
                raise ValueError(
                    "The training split's statistics were not known when this was prepared. Read "
                    "source.statistics before calling prepare, or open the data with stats."
                )
            self._statistics = self._measure()
        return self._statistics

    def input_statistics(self) -> tuple[Array, Array]:
        """Return the training mean and variance of each channel of `x`, for a normalisation layer.

        Both are float32, are as long as its channel axis, and describe raw values.

        Examples:
            >>> source = hr.simulation.open(hr.sample_data("simulation/well"), input_steps=2)
            >>> mean, variance = source.input_statistics()
            >>> mean.shape
            (6,)
        """
        stats, count = self.statistics, 1 if self._options.step_axis else self._options.input_steps
        figures = np.array([stats.mean, stats.std**2])[:, : len(self.variables)]
        mean, variance = np.tile(figures, count).astype(np.float32)
        return mean, variance

    def denormalize(self, values: Any, field: str = "y") -> Any:
        """Convert delivered or predicted values to physical units.

        The frame and batch kinds of `normalize` are undone by `normalizer.inverse` instead.

        Args:
            values: An array or a PyTorch tensor in the field's layout, with any leading axes and
                any number of steps. Gradients flow through.
            field: "x", "y", "constants" or "forcing".

        Returns:
            A new array or tensor, in which 16-bit floats have become float32. With `differences`,
                the values of `y` are physical changes.

        Examples:
            >>> well = hr.sample_data("simulation/well")
            >>> raw, scaled = hr.simulation.open(well), hr.simulation.open(well, normalize="zscore")
            >>> np.allclose(scaled.denormalize(scaled[0]["y"]), raw[0]["y"], atol=1e-6)
            True
        """
        normalizer = self._makers[check_choice("field", field, self._makers)].raw.normalizer
        if normalizer.kind in FRAME_KINDS + BATCH_KINDS:
            raise ValueError(
                f"{normalizer.kind!r} takes its figures from the frames themselves, so undoing it "
                "needs those too. Use source.normalizer.inverse(values, frames)."
            )
        figures = np.array([normalizer.shift, normalizer.scale]).T
        return denormalized(values, self.spec[field], figures, len(figures))

    def read(self, request: Request, out: Arrays) -> None:
        steps, inputs = self._windows.steps(request.indices), self._options.input_steps
        if "frame" in out or "trajectory" in out:
            places = self._numbering.locate(steps[:, inputs])
            if "frame" in out:
                out["frame"][:] = places.frames
            if "trajectory" in out and self._firsts is not None:
                out["trajectory"][:] = self._firsts[places.segments] + places.trajectories
        if "scalars" in out and self._scalars is not None:
            out["scalars"][:] = self._scalars[steps[:, inputs - 1]]
        if self._makers.keys().isdisjoint(out):
            return
        if (announce := self._before_padding) is not None and "x" in out:
            announce()
            self._before_padding = None
        codes = self._draw(request.keys)
        if self._options.symmetries != (0,):
            request.context.record({"symmetry": codes})
        for names, window in self._reads(out):
            self._fill(names, window, steps, codes, request, out)

    def fingerprint(self) -> Fingerprint:
        settings = {
            "options": options_of(self._options),
            "padding": options_of(self.padding),
            "normalizer": options_of(self.normalizer),
            "vectors": [sorted(vector.items()) for vector in self.spec["y"].vectors],
        }
        if self._others:
            settings["vectors of x"] = [sorted(v.items()) for v in self._inputs.frame.vectors]
        for name, each in self._others.items():
            settings[name] = {
                "frames": each.frames.fingerprint(),
                "normalizer": options_of(each.normalizer),
                "vectors": [sorted(vector.items()) for vector in each.frame.vectors],
            }
        if self._scalars is not None and self._firsts is not None:
            settings["scalars"] = [*self.scalar_names, digest_arrays([self._scalars, self._firsts])]
        return {"simulation": self._inputs.frames.fingerprint(), **plain(settings)}

    def describe(self, index: int) -> str:
        return self._inputs.frames.describe(int(self._windows.anchors[index]))

    def groups(self) -> Groups:
        return self._windows.groups(self._inputs.frame.nbytes, self._chunk_steps)

    def summary(self) -> dict[str, str]:
        return dict(self._summary)

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        steps = self._windows.steps(request.indices)
        for fields, window in self._reads(names):
            raw = self._makers[fields[0]].raw
            rows = np.unique(raw.rows_of(steps[:, window]))
            frames = Request(rows, np.zeros(len(rows), np.uint64), request.context)
            yield from plan_of(raw.frames, frames, ["values"])

    def _measured(self, indices: Array | None) -> Measured:
        ticks = self._numbering.ticks()
        steps = (
            np.arange(len(ticks)) if indices is None else np.unique(self._windows.steps(indices))
        )
        apart = "y" if self._options.other_targets else None
        frames = JoinedSets(field.raw for name, field in self._makers.items() if name != apart)
        return StepChanges(frames, steps, ticks[steps], self._options.stride).measured(frames.names)

    def _recipe(self) -> Recipe:
        inputs, statistics = self._inputs, self._statistics
        if statistics is not None and not self._options.differences:
            # They decide no batch, so they must not change the prepared data's fingerprint.
            statistics = dataclasses.replace(statistics, stride=None, stride_diff_std=None)
        more: dict[str, Any] = {}
        for name, each in self._others.items():
            parts = more.setdefault("others", {})[name] = dict(vars(each))
            if each.frames is inputs.frames:
                del parts["frames"]
        if self._scalars is not None:
            more.update(scalars=self._scalars, scalar_names=self.scalar_names, firsts=self._firsts)
        return Recipe(
            "simulation.source",
            table=recipe_of(inputs.frames),
            names=self.variables,
            spans=[tuple(segment) for segment in self._numbering.segments],
            frame=inputs.frame,
            options=self._options,
            padding=self.padding,
            normalizer=self.normalizer,
            statistics=statistics,
            **more,
        )

    def _grid_field(self, name: str, raw: FrameSet) -> _GridField:
        options, horizon = self._options, self._options.horizon
        window = np.arange(horizon.whole.stop)
        slots = {
            "x": window[horizon.inputs][:: 1 if options.step_axis else -1],
            "y": window[horizon.targets],
            "constants": window[:1],
            "forcing": window,
        }
        padding = dataclasses.replace(
            self.padding,
            width=0 if name == "y" else self.padding.width,
            channels=len(raw.names),
            negated=negated_channels(raw.frame),
        )
        arranger = Arranger(raw.frame, options.symmetries, padding)
        return _GridField(raw, slots[name].copy(), arranger, name == "y" and options.differences)

    def _joined(self, name: str) -> Field:
        field, options = self._makers[name], self._options
        frame, count = field.raw.frame, len(field.slots) - field.differences
        (channels, *sizes), ghost = stored_shape(frame), 0 if name == "y" else self.padding.width
        grid = {axis: size + 2 * ghost for axis, size in zip(frame.axes[1:], sizes, strict=True)}
        layout = StepLayout(self.padding.layout == "HWC", options.step_axis)
        steps = None if name == "constants" else count
        joined = layout.field(steps, channels * count, grid, options.dtype)
        return joined.replace(vectors=joined_vectors(frame, 1 if options.step_axis else count))

    def _names(self, name: str) -> tuple[str, ...]:
        """Those of a field's channels: "h" in its first frame, and such as "h (t-1)" after it.

        `stats=` matches by name, so only the raw values of one frame bear a variable's own name.
        """
        field = self._makers[name]
        prefix = "normalised " * bool(field.raw.normalizer.kind) + "change of " * field.differences
        times = np.array(self._options.horizon.offsets)[field.slots[field.differences :]]
        later = [] if self._options.step_axis else (times[1:] - times[0]).tolist()
        suffixes = ["", *(f" (t{distance:+})" for distance in later)]
        return tuple(prefix + own + suffix for suffix in suffixes for own in field.raw.names)

    def _reads(self, wanted: Collection[str]) -> Iterator[tuple[list[str], slice]]:
        """The wanted fields that share their raw frames, with the steps of a window they need."""
        sharing: dict[int, list[str]] = {}
        for name, field in self._makers.items():
            if name in wanted:
                sharing.setdefault(id(field.raw.frames), []).append(name)
        for names in sharing.values():
            ends = [int(self._makers[name].slots[end]) for name in names for end in (0, -1)]
            yield names, slice(min(ends), max(ends) + 1)

    def _fill(
        self,
        names: list[str],
        window: slice,
        steps: Array,
        codes: Array,
        request: Request,
        out: Arrays,
    ) -> None:
        """Write some fields from one read of their raw frames."""
        context, raw = request.context, self._makers[names[0]].raw
        scalings = [self._shared_scaling(name, request) for name in names]
        stored = raw.rows_of(steps[:, window])
        for rows in pieces(len(request), stored.shape[1] * raw.frame.nbytes):
            frames, places = _place(raw.frames, stored[rows], context)
            with context.stage("arrange"):
                for name, scaling in zip(names, scalings, strict=True):
                    field, values = self._makers[name], frames
                    chosen = places.take(field.slots - window.start, axis=1)
                    if field.differences:
                        values, chosen = _changes(frames, chosen, context)
                    own = scaling or _scaling(field, moments.moments(values[chosen]), codes[rows])
                    field.arranger.fill(out[name][rows], values, chosen, codes[rows], own, context)

    def _draw(self, keys: Array) -> Array:
        return symmetries.draw_codes(keys, 0, self._options.symmetries, self._options.rate)

    def _shared_scaling(self, name: str, request: Request) -> ShiftAndScale | None:
        """The shift and scale of all rows of a field, unless each frame has its own."""
        field = self._makers[name]
        if field.raw.normalizer.kind in FRAME_KINDS:
            return None
        if field.raw.normalizer.kind not in BATCH_KINDS:
            return field.raw.normalizer._scaling()
        batch = request.whole_batch()
        key = (self._identity, name, batch.indices.tobytes(), batch.keys.tobytes())
        return request.context.cache.get(key, functools.partial(self._batch_scaling, field, batch))

    def _batch_scaling(self, field: _GridField, batch: Request) -> ShiftAndScale:
        raw = field.raw
        steps = raw.rows_of(self._windows.steps(batch.indices)[:, field.slots])
        measured = np.zeros((*steps.shape, len(raw.names), 5))

        def measure(rows: slice) -> None:
            measured[rows] = moments.moments(gather(raw.frames, steps[rows], batch.context))

        try:
            for rows in pieces(len(steps), steps.shape[1] * raw.frame.nbytes):
                measure(rows)
        except DataError:
            # A damaged example fails when its own row is read, and must not take the others along.
            for row in range(len(steps)):
                with ignoring_damage():
                    measure(slice(row, row + 1))
        return _scaling(field, measured, self._draw(batch.keys))


def _scaling(field: _GridField, measured: Array, codes: Array) -> ShiftAndScale:
    """The shift and scale from the moments of a field's frames, before their symmetries."""
    return field.raw.normalizer._scaling(field.arranger.turned_moments(measured, codes))


def _place(frames: Source, rows: Array, context: Context) -> tuple[Array, Array]:
    """Read-only (n, channels, cells) frames, and which of them each of `rows` is.

    Use them at once: they may be the file's own pages.
    """
    mapped = frames.in_place(rows, context) if isinstance(frames, SimulationFrames) else None
    if mapped:
        return mapped
    values = gather(frames, rows.ravel(), context)
    values.flags.writeable = False
    return values, np.arange(rows.size).reshape(rows.shape)


def _changes(frames: Array, places: Array, context: Context) -> tuple[Array, Array]:
    """As `_place`, for the differences between the neighbours in each row of `places`."""
    after, before = places[:, 1:], places[:, :-1]
    changes = context.scratch((after.size, *frames.shape[1:]), frames.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        for change, new, old in zip(changes, after.flat, before.flat, strict=True):
            np.subtract(frames[new], frames[old], out=change)
    changes.flags.writeable = False
    return changes, np.arange(after.size).reshape(after.shape)
