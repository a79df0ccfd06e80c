"""Examples of recent frames and the frames that follow them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.fingerprint import plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.order import Groups
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Measured, Source
from headrace.formats.statistics import Statistics
from headrace.grids import symmetries
from headrace.grids.windows import Windows
from headrace.ops import moments
from headrace.simulation.formats.runs import TIME
from headrace.simulation.sample.arranger import Arranger
from headrace.simulation.sample.channels import joined_vectors
from headrace.simulation.sample.frames import Frames, pieces
from headrace.simulation.sample.normalizer import BATCH_KINDS, FRAME_KINDS, Normalizer
from headrace.simulation.sample.padding import Padding
from headrace.simulation.sample.training_statistics import Training

_UNCHANGED = (0.0, 1.0)


@stored_as("simulation.Options")
@dataclasses.dataclass(frozen=True)
class Options:
    """What shapes an example, besides its frames, its padding and its normaliser.

    Attributes:
        symmetries: The codes that are drawn from; (0,) without augmentation.
    """

    split: str
    input_steps: int
    target_steps: int
    stride: int
    symmetries: tuple[int, ...]
    rate: float | None
    dtype: str

    @property
    def offsets(self) -> range:
        """An example's frames, oldest first, counted from its first label."""
        return range(-self.input_steps * self.stride, self.target_steps * self.stride, self.stride)


class SimulationSource(Source):
    """The source that `open` returns.

    Attributes:
        variables: The names of one frame's channels.
        padding: Adds the ghost cells that `x` has.
        normalizer: Normalises as `x` is, and has the `inverse`.
    """

    def __init__(
        self,
        frames: Frames,
        frame: Field,
        options: Options,
        padding: Padding,
        normalizer: Normalizer,
        training: Training,
    ) -> None:
        self.variables = frames.names
        self._channel_names = {
            "x": frames.names * options.input_steps,
            "y": frames.names * options.target_steps,
        }
        self.padding = padding
        self.normalizer = normalizer
        self._options = options
        self._frames = frames
        self._frame = frame
        self._training = training
        self._windows = example_windows(frames, options)
        self._input_slots = np.arange(options.input_steps)[::-1].copy()
        self._target_slots = np.arange(options.target_steps)
        self._inputs = Arranger(frame, options.symmetries, padding)
        self._targets = Arranger(frame, options.symmetries, dataclasses.replace(padding, width=0))
        self._identity = object()
        self.spec = {
            "x": self._joined(frame, options.input_steps, padding.width),
            "y": self._joined(frame, options.target_steps, 0),
            "frame": Field((), np.int64),
        }

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def statistics(self) -> Statistics:
        """Each channel's figures over the raw frames of the training split, whichever this is."""
        return self._training.statistics

    def input_statistics(self) -> tuple[Array, Array]:
        """The training mean and variance of each channel of `x`, for a normalisation layer.

        Both are float32 (input_steps × channels,), and describe raw values.
        """
        stats, count = self.statistics, self._options.input_steps
        mean, variance = np.tile([stats.mean, stats.std**2], count).astype(np.float32)
        return mean, variance

    def read(self, request: Request, out: Arrays) -> None:
        context, inputs = request.context, self._options.input_steps
        steps = self._windows.steps(request.indices)
        if "frame" in out:
            out["frame"][:] = self._frames.locate(steps[:, inputs])[2]
        if "x" not in out and "y" not in out:
            return
        codes = self._draw(request.keys)
        if self._options.symmetries != (0,):
            context.record({"symmetry": codes})
        figures = self._shared_figures(request) if "x" in out else None
        steps = steps[:, 0 if "x" in out else inputs : None if "y" in out else inputs]
        label_slots = self._target_slots + (inputs if "x" in out else 0)
        for rows in pieces(len(request), steps.shape[1] * self._frames.frame_bytes):
            frames, places = self._frames.place(steps[rows], context)
            with context.stage("arrange"):
                if "x" in out:
                    chosen = places.take(self._input_slots, axis=1)
                    own = figures or self._frame_figures(frames[chosen], codes[rows])
                    self._inputs.fill(out["x"][rows], frames, chosen, codes[rows], own, context)
                if "y" in out:
                    labels, chosen = out["y"][rows], places.take(label_slots, axis=1)
                    self._targets.fill(labels, frames, chosen, codes[rows], _UNCHANGED, context)

    def fingerprint(self) -> Fingerprint:
        settings = {
            "options": options_of(self._options),
            "padding": options_of(self.padding),
            "normalizer": options_of(self.normalizer),
            "vectors": [sorted(vector.items()) for vector in self.spec["y"].vectors],
        }
        return {"simulation": self._frames.fingerprint(), **plain(settings)}

    def describe(self, index: int) -> str:
        return self._frames.describe(int(self._windows.anchors[index]))

    def groups(self) -> Groups:
        variable = self._frames.spans[0].run.variables[0]
        chunks = dict(zip(variable.roles, variable.array.chunk_shape or (), strict=False))
        return self._windows.groups(self._frames.frame_bytes, chunks.get(TIME, 1))

    def summary(self) -> dict[str, str]:
        spans, grid = self._frames.spans, self._frames.grid
        first, stop = min(s.frames.start for s in spans), max(s.frames.stop for s in spans)
        drops = sum(
            int(((s.frames.start <= s.run.drops) & (s.run.drops < s.frames.stop)).sum())
            for s in spans
        )
        sides = (
            f"{axis} {' / '.join(dict.fromkeys(pair))}"
            for axis, pair in zip(grid.axes, self.padding.boundary, strict=True)
        )
        return {
            "format": spans[0].run.format,
            "split": self._options.split,
            "variables": listing(self.variables),
            "grid": str(grid),
            "boundaries": listing(sides) + ("" if grid.boundaries else " (not in the file)"),
            "trajectories": str(sum(len(span.trajectories) for span in spans)),
            "frames": f"{first} to {stop - 1}" + (f", with {drops} drop(s)" if drops else ""),
            "symmetries": listing(self._options.symmetries),
        }

    def _measured(self, indices: Array | None) -> Measured:
        return Measured(self._frames, "values", self.variables, change="change")

    def _recipe(self) -> Recipe:
        from headrace.simulation.prepared import recipe  # It builds on this module.

        return recipe(self)

    def _joined(self, frame: Field, count: int, ghost: int) -> Field:
        channels, *grid = self._frames.shape
        shape, axes = [channels * count, *(size + 2 * ghost for size in grid)], list(frame.axes)
        if self.padding.layout == "HWC":
            shape, axes = shape[1:] + shape[:1], axes[1:] + axes[:1]
        return Field(shape, self._options.dtype, axes, vectors=joined_vectors(frame, count))

    def _draw(self, keys: Array) -> Array:
        return symmetries.draw_codes(keys, 0, self._options.symmetries, self._options.rate)

    def _shared_figures(self, request: Request) -> tuple[Array, Array] | None:
        """The shift and scale of all rows, unless each frame has its own."""
        if self.normalizer.kind in FRAME_KINDS:
            return None
        if self.normalizer.kind not in BATCH_KINDS:
            return self.normalizer._figures()
        batch = request.whole_batch()
        key = (self._identity, batch.indices.tobytes(), batch.keys.tobytes())
        return request.context.cache.get(key, functools.partial(self._batch_figures, batch))

    def _frame_figures(self, frames: Array, codes: Array) -> tuple[Array, Array]:
        measured = moments.moments(frames)
        return self.normalizer._figures(self._inputs.turned_moments(measured, codes))

    def _batch_figures(self, batch: Request) -> tuple[Array, Array]:
        steps = self._windows.steps(batch.indices)[:, self._input_slots]
        measured = np.zeros((*steps.shape, len(self.variables), 5))

        def measure(rows: slice) -> None:
            measured[rows] = moments.moments(self._frames.gather(steps[rows], batch.context))

        try:
            for rows in pieces(len(steps), steps.shape[1] * self._frames.frame_bytes):
                measure(rows)
        except DataError:
            # A damaged example fails when its own row is read, and must not take the others along.
            for row in range(len(steps)):
                with contextlib.suppress(DataError):
                    measure(slice(row, row + 1))
        return self.normalizer._figures(
            self._inputs.turned_moments(measured, self._draw(batch.keys))
        )


def example_windows(frames: Frames, options: Options) -> Windows:
    """The examples that lie in one trajectory, with no drop after their newest input."""
    foreseeable = []
    for span in frames.spans:
        labels, drops = np.arange(span.frames.start, span.frames.stop), span.run.drops
        known = np.searchsorted(drops, labels - options.stride, side="right")
        needed = np.searchsorted(drops, labels + options.offsets[-1], side="right")
        foreseeable.append(np.tile(known == needed, len(span.trajectories)))
    return Windows(frames.ticks(), options.offsets, anchors=np.concatenate(foreseeable))
