"""From files and checked options to the parts of a source."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_int
from headrace.base.errors import MismatchError, listing, warn
from headrace.base.types import Array
from headrace.core.field import Field
from headrace.grids.forecast import Horizon, StepLayout, state_channels
from headrace.grids.symmetries import check_rate
from headrace.grids.windows import RUN_GAP
from headrace.simulation.formats import layouts
from headrace.simulation.formats.runs import TIME, WALL, Mesh, Run, Vector, check_alike
from headrace.simulation.formats.splits import Span, Splitter, matched
from headrace.simulation.normalization import Fitter, Normalization
from headrace.simulation.sample import channels
from headrace.simulation.sample.frame_sets import FrameSet
from headrace.simulation.sample.frames import SimulationFrames
from headrace.simulation.sample.padding import Padding, check_boundary
from headrace.simulation.sample.scalars import scalar_names, scalar_table
from headrace.simulation.source import SimulationOptions, SimulationSource


@dataclasses.dataclass(frozen=True)
class FieldChoice:
    """The options of `open` that name channels. `scalars` is True for all, or their names."""

    variables: Any
    targets: Any
    constants: Any
    forcings: Any
    scalars: bool | tuple[str, ...]
    vectors: Any


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The options of `open` that keep, add or move cells. `symmetries` are codes."""

    thin: int
    ghost: int
    boundary: Any
    augment: bool | None
    symmetries: tuple[int, ...]
    augment_rate: float | None


@dataclasses.dataclass
class Assembly:
    """The keywords of `open`, by what they decide, and the source that they make.

    Attributes:
        target_splitter: The files of `target_path`, if it is given.
    """

    splitter: Splitter
    target_splitter: Splitter | None
    split: str
    choice: FieldChoice
    horizon: Horizon
    every: int
    geometry: Geometry
    normalization: Normalization
    dtype: str
    layout: StepLayout
    mmap: bool

    def source(self) -> SimulationSource:
        """Read the headers, and measure the training split if that is needed."""
        spans = self.splitter.spans(self.split)
        check_alike([span.run for span in spans], boundaries=self.geometry.boundary is None)
        run = spans[0].run
        grid = run.grid.thinned(self.geometry.thin)
        stored, frames = self._stored(spans)
        inputs = stored["x"]
        padding = self._padding(run, grid, frames["x"])
        announce = self._announce_walls(run, padding)
        options = self._options(run, stored, frames, padding)
        splits = self.splitter, self.target_splitter, self.split
        fitter = Fitter(
            self.normalization, *splits, self.horizon, self.geometry.thin, self.layout.of_one_step
        )
        normalizers, statistics, measure = fitter.fit(run, stored)
        rows = {"constants": inputs.numbering.trajectories()} if "constants" in stored else {}
        if self.target_splitter is not None:
            rows["y"] = _rows_by_frame(inputs, stored["y"])
        sets = {
            name: FrameSet(own, own.names, frames[name], normalizers[name], rows.get(name))
            for name, own in stored.items()
        }
        if stored["y"] is inputs and normalizers["y"].kind is None:
            del sets["y"]
        first = inputs.runs[0].variables[0]
        chunks = dict(zip(first.roles, first.array.chunk_shape or (), strict=False))
        source = SimulationSource(
            sets,
            inputs.numbering,
            options=options,
            padding=padding,
            statistics=statistics,
            measure=measure,
            chunk_steps=chunks.get(TIME, 1),
            summary=_summary(stored, grid, options, padding),
            before_padding=announce,
            **self._scalars(inputs),
        )
        if self.target_splitter is not None:
            self._report_left_out(source, inputs, stored["y"].runs[0].path)
        if not len(source):
            raise self._no_examples(spans)
        return source

    def _stored(self, spans: list[Span]) -> tuple[dict[str, SimulationFrames], dict[str, Field]]:
        """For each field on the grid, its raw frames, and one of those with its vectors."""
        run, choice = spans[0].run, self.choice
        constants = channels.constant_channels(run, choice.constants) if choice.constants else []
        forcings = []
        if choice.forcings:
            forcings = channels.chosen_channels(run, choice.forcings, "forcings")

        def state(wanted: Any, option: str) -> list[int]:
            chosen = channels.chosen_channels(run, wanted, option)
            return state_channels(chosen, wanted is not None, constants, forcings)

        inputs = state(choice.variables, "variables")
        parts = {"x": (spans, inputs), "y": (spans, inputs)}
        if not any(span.trajectories and span.frames for span in spans):
            raise self._no_examples(spans)
        if self.target_splitter is not None:
            parts["y"] = self._other_targets(spans, [run.names[channel] for channel in inputs])
        elif choice.targets is not None:
            parts["y"] = spans, state(choice.targets, "targets")
        if constants:
            for span in spans:
                channels.constant_channels(span.run, choice.constants)
            once = [dataclasses.replace(span, frames=span.frames[:1]) for span in spans]
            parts["constants"] = once, constants
        if forcings:
            parts["forcing"] = spans, forcings
        stored: dict[str, SimulationFrames] = {}
        frames: dict[str, Field] = {}
        for name, (own, chosen) in parts.items():
            # Small changes would drown in the rounding of float64 values to float32.
            is_exact = name == "y" and self.horizon.differences and _is_wide(own[0].run)
            dtype = np.dtype(np.float64 if self.dtype == "float64" or is_exact else np.float32)
            is_shared = name == "y" and own is spans and chosen == inputs
            if is_shared and dtype == frames["x"].dtype:
                stored[name], frames[name] = stored["x"], frames["x"]
                continue
            thin, vectors = self.geometry.thin, self._vectors(own[0].run, run) or ()
            stored[name] = SimulationFrames(own, chosen, dtype, mmap=self.mmap, thin=thin)
            kept = channels.kept_vectors(vectors, chosen)
            frames[name] = stored[name].spec["values"].replace(vectors=kept)
        return stored, frames

    def _other_targets(self, spans: list[Span], inputs: list[str]) -> tuple[list[Span], list[int]]:
        assert self.target_splitter is not None
        whole, choice = self.target_splitter.uncut(self.split), self.choice
        check_alike([span.run for span in whole], boundaries=False)
        run = whole[0].run
        if not (found := matched(spans, whole)):
            raise MismatchError(
                f"The targets and the {self.split!r} split have no time in common: they are "
                f"matched by trajectory and frame, and the targets have "
                f"{sum(len(span.trajectories) for span in whole)} trajectories of {run.steps}.",
                run.path,
            )
        if len(run.grid.axes) != len(spans[0].run.grid.axes):
            raise MismatchError(
                f"The targets lie on {run.grid}, and the inputs on {spans[0].run.grid}. They need "
                "the same number of axes.",
                run.path,
            )
        is_own = choice.variables is None and not set(inputs) <= set(run.names)
        wanted = (None if is_own else inputs) if choice.targets is None else choice.targets
        return found, channels.chosen_channels(run, wanted, "targets")

    def _vectors(self, run: Run, inputs: Run) -> Sequence[Vector] | None:
        """A run's vectors. The user's are named in the inputs' files, and hold in any other."""
        if self.choice.vectors is None:
            return run.vectors
        declared = channels.declared_vectors(inputs, self.choice.vectors)
        if run is inputs:
            return declared
        places = {name: channel for channel, name in enumerate(run.names)}
        found = [
            {key: places[inputs.names[at]] for key, at in own.items() if inputs.names[at] in places}
            for own in declared
        ]
        return found if any(found) or not declared else run.vectors

    def _padding(self, run: Run, grid: Mesh, frame: Field) -> Padding:
        ghost, boundary = self.geometry.ghost, self.geometry.boundary
        sides = check_boundary(
            (grid.boundaries or WALL) if boundary is None else boundary, len(grid.axes)
        )
        width = check_int(f"ghost, on a grid of {grid},", ghost, 0, min(grid.shape))
        negated = channels.negated_channels(frame)
        return Padding(width, frame.shape[0] or 0, negated, sides, self.layout.of_one_step)

    def _announce_walls(self, run: Run, padding: Padding) -> Callable[[], None] | None:
        """Warn of ghost cells from a boundary that is not stated, or return the call that will.

        A `.npy` file has no place to state one, so it is no fault to open it, as for its labels.
        """
        if not padding.width or self.geometry.boundary is not None or run.grid.boundaries:
            return None
        cause = (
            "It does not state its boundaries, so the ghost cells are those of walls. Give "
            "boundary='wall', 'periodic' or 'open', or ghost=0."
        )
        if run.format == layouts.NPY:
            return functools.partial(warn, cause, run.path)
        warn(cause, run.path)
        return None

    def _options(
        self,
        run: Run,
        stored: Mapping[str, SimulationFrames],
        frames: Mapping[str, Field],
        padding: Padding,
    ) -> SimulationOptions:
        geometry, horizon, augment = self.geometry, self.horizon, self.geometry.augment
        if augment is None:
            augment = self.split == "train" and run.format == layouts.MATTFLOW
        codes = geometry.symmetries if augment else (0,)
        sides = dict(zip(run.grid.axes, padding.boundary, strict=True))
        unknown: dict[str, None] = {}
        for name in stored if augment else ():
            own = stored[name].runs[0]
            grid = own.grid.thinned(geometry.thin)
            boundaries = [sides.get(axis, (WALL, WALL)) for axis in grid.axes]
            codes = _usable_codes(codes, frames[name], grid, boundaries)
            if self._vectors(own, run) is None and len(own.names) >= len(grid.axes):
                unknown[own.path] = None
        for path in unknown:
            warn(
                "It does not say which channels are vectors, so the symmetries treat all as "
                "scalars. Give vectors, such as vectors=[(1, 2)], or vectors=[] if there are none.",
                path,
            )
        return SimulationOptions(
            self.split,
            horizon.input_steps,
            horizon.target_steps,
            horizon.stride,
            codes,
            check_rate(
                "augment_rate", geometry.augment_rate, codes if augment else geometry.symmetries
            ),
            self.dtype,
            horizon.lead,
            horizon.differences,
            self.every,
            self.layout.has_step_axis,
            self.target_splitter is not None,
        )

    def _scalars(self, inputs: SimulationFrames) -> dict[str, Any]:
        if self.choice.scalars is False:
            return {}
        names = scalar_names(inputs.runs[0], self.choice.scalars)
        firsts = np.array([span.first for span in inputs.spans], np.int64)
        return {
            "scalars": scalar_table(inputs.spans, names),
            "scalar_names": names,
            "firsts": firsts,
        }

    def _report_left_out(
        self, source: SimulationSource, inputs: SimulationFrames, path: str
    ) -> None:
        lost = len(inputs.numbering.windows(self.horizon, self.every)) - len(source)
        if lost and not len(source):
            raise MismatchError("It lacks a target frame of every example.", path)
        if lost:
            warn(
                f"{lost} samples are left out because target_path lacks their trajectory or one of "
                "their frames.",
                path,
            )

    def _no_examples(self, spans: Sequence[Span]) -> MismatchError:
        count, offsets = sum(len(span.trajectories) for span in spans), self.horizon.offsets
        longest = max(len(span.frames) for span in spans)
        return MismatchError(
            f"The {self.split!r} split has no examples. It has {count} trajectories of up to "
            f"{longest} frames, and an example spans {offsets[-1] - offsets[0] + 1}, with no drop "
            "among its labels. Change split_ratio, split_by, frames, input_steps, target_steps, "
            "stride, lead or every, or use split='all'.",
            spans[0].run.path,
        )


def _is_wide(run: Run) -> bool:
    return any(variable.array.dtype.itemsize > 4 for variable in run.variables)


def _rows_by_frame(inputs: SimulationFrames, targets: SimulationFrames) -> Array:
    """int64 (inputs,): the row of `targets` with each one's trajectory and frame, or -1."""

    def keys(frames: SimulationFrames) -> Array:
        places = frames.numbering.locate(np.arange(len(frames)))
        firsts = np.array([span.first for span in frames.spans])
        return np.asarray((firsts[places.segments] + places.trajectories) * RUN_GAP + places.frames)

    wanted, stored = keys(inputs), keys(targets)
    rows = np.minimum(stored.searchsorted(wanted), len(stored) - 1)
    return np.where(stored[rows] == wanted, rows, -1)


def _usable_codes(asked: Sequence[int], frame: Field, grid: Mesh, sides: Any) -> tuple[int, ...]:
    codes = tuple(code for code in asked if channels.is_symmetry(code, frame, grid, sides))
    if not codes or (codes == (0,) and len(asked) > 1):
        raise ValueError(
            f"The symmetries {listing(filter(None, asked))} do not fit this grid, {grid}. A mirror "
            "needs a Cartesian axis x or y with equal sides. Codes 4 to 7 also need x and y to be "
            "alike, and both components of each vector. Set augment=False."
        )
    return codes


def _summary(
    stored: Mapping[str, SimulationFrames], grid: Mesh, options: SimulationOptions, padding: Padding
) -> dict[str, str]:
    inputs = stored["x"]
    segments = inputs.numbering.segments
    first, stop = min(s.frames.start for s in segments), max(s.frames.stop for s in segments)
    drops = sum(((s.frames.start <= s.drops) & (s.drops < s.frames.stop)).sum() for s in segments)
    sides = (
        f"{axis} {' / '.join(dict.fromkeys(pair))}"
        for axis, pair in zip(grid.axes, padding.boundary, strict=True)
    )
    return {
        "format": inputs.runs[0].format,
        "split": options.split,
        "variables": listing(inputs.names),
        **{
            {"y": "targets", "forcing": "forcings"}.get(name, name): listing(own.names)
            for name, own in stored.items()
            if own is not inputs
        },
        "grid": str(grid),
        "boundaries": listing(sides) + ("" if grid.boundaries else " (not in the file)"),
        "trajectories": str(inputs.numbering.counts.sum()),
        "frames": f"{first} to {stop - 1}" + (f", with {drops} drop(s)" if drops else ""),
        "symmetries": listing(options.symmetries),
    }
