"""Examples of recent frames and the frames that follow them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from headrace.base.errors import DataError, ignoring_damage
from headrace.base.fingerprint import plain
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
from headrace.ops import moments
from headrace.simulation.sample.arranger import Arranger
from headrace.simulation.sample.channels import joined_vectors
from headrace.simulation.sample.frames import FrameChanges, SimulationFrames, gather, pieces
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
    """The source that `open` returns. It cuts windows from raw frames, and arranges them.

    Args:
        frames: Has one raw frame in each row, as `values`. It reads files or a prepared table.
        frame: That field, with its vectors.
        statistics: Those of the training split, if they are known.
        measure: Finds them when they are first wanted.
        chunk_steps: How many frames are decoded together.
        summary: What `summary` returns.

    Attributes:
        variables: The names of one frame's channels.
        padding: Adds the ghost cells that `x` has.
        normalizer: Normalises as `x` is, and has the `inverse`.
    """

    def __init__(
        self,
        frames: Source,
        numbering: Numbering,
        *,
        names: tuple[str, ...],
        frame: Field,
        options: SimulationOptions,
        padding: Padding,
        normalizer: Normalizer,
        statistics: Statistics | None,
        measure: Callable[[], Statistics] | None = None,
        chunk_steps: int = 1,
        summary: Mapping[str, str] | None = None,
    ) -> None:
        self.variables = names
        self.padding = padding
        self.normalizer = normalizer
        self._options = options
        self._frames = frames
        self._numbering = numbering
        self._frame = frame
        self._statistics = statistics
        self._measure = measure
        self._chunk_steps = chunk_steps
        self._summary = summary or {}
        self._windows = numbering.windows(options.offsets)
        self._input_slots = np.arange(options.input_steps)[::-1].copy()
        self._target_slots = np.arange(options.target_steps)
        self._inputs = Arranger(frame, options.symmetries, padding)
        self._targets = Arranger(frame, options.symmetries, dataclasses.replace(padding, width=0))
        self._identity = object()
        # `stats=` matches by name, so only the raw values of one frame bear a variable's own name.
        inputs = [f"normalised {name}" for name in names] if normalizer.kind else names
        self._channel_names = {
            "x": _joined_names(inputs, options.input_steps, -options.stride),
            "y": _joined_names(names, options.target_steps, options.stride),
        }
        self.spec = {
            "x": self._joined(frame, options.input_steps, padding.width),
            "y": self._joined(frame, options.target_steps, 0),
            "frame": Field((), np.int64),
        }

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
            out["frame"][:] = self._numbering.locate(steps[:, inputs]).frames
        if "x" not in out and "y" not in out:
            return
        codes = self._draw(request.keys)
        if self._options.symmetries != (0,):
            context.record({"symmetry": codes})
        scaling = self._shared_scaling(request) if "x" in out else None
        steps = steps[:, 0 if "x" in out else inputs : None if "y" in out else inputs]
        label_slots = self._target_slots + (inputs if "x" in out else 0)
        for rows in pieces(len(request), steps.shape[1] * self._frame.nbytes):
            frames, places = self._place(steps[rows], context)
            with context.stage("arrange"):
                if "x" in out:
                    chosen = places.take(self._input_slots, axis=1)
                    own = scaling or self._frame_scaling(frames[chosen], codes[rows])
                    self._inputs.fill(out["x"][rows], frames, chosen, codes[rows], own, context)
                if "y" in out:
                    labels, chosen = out["y"][rows], places.take(label_slots, axis=1)
                    self._targets.fill(
                        labels, frames, chosen, codes[rows], ShiftAndScale(), context
                    )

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
        return self._windows.groups(self._frame.nbytes, self._chunk_steps)

    def summary(self) -> dict[str, str]:
        return dict(self._summary)

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        if "x" not in names and "y" not in names:
            return ()
        steps = np.unique(self._windows.steps(request.indices))
        frames = Request(steps, np.zeros(len(steps), np.uint64), request.context)
        return plan_of(self._frames, frames, ["values"])

    def _measured(self, indices: Array | None) -> Measured:
        ticks = self._numbering.ticks()
        steps = (
            np.arange(len(ticks)) if indices is None else np.unique(self._windows.steps(indices))
        )
        frames = FrameChanges(self._frames, steps, ticks[steps])
        return Measured(frames, "values", self.variables, change="change")

    def _recipe(self) -> Recipe:
        return Recipe(
            "simulation.source",
            table=recipe_of(self._frames),
            names=self.variables,
            spans=[tuple(segment) for segment in self._numbering.segments],
            frame=self._frame,
            options=self._options,
            padding=self.padding,
            normalizer=self.normalizer,
            statistics=self._statistics,
        )

    def _place(self, steps: Array, context: Context) -> tuple[Array, Array]:
        """Read-only (n, channels, cells) frames, and which of them each of `steps` is.

        Use them at once: they may be the file's own pages.
        """
        frames = self._frames
        mapped = frames.in_place(steps, context) if isinstance(frames, SimulationFrames) else None
        if mapped:
            return mapped
        values = gather(frames, steps.ravel(), context)
        values.flags.writeable = False
        return values, np.arange(steps.size).reshape(steps.shape)

    def _joined(self, frame: Field, count: int, ghost: int) -> Field:
        channels, *grid = stored_shape(frame)
        shape, axes = [channels * count, *(size + 2 * ghost for size in grid)], list(frame.axes)
        if self.padding.layout == "HWC":
            shape, axes = shape[1:] + shape[:1], axes[1:] + axes[:1]
        return Field(shape, self._options.dtype, axes, vectors=joined_vectors(frame, count))

    def _draw(self, keys: Array) -> Array:
        return symmetries.draw_codes(keys, 0, self._options.symmetries, self._options.rate)

    def _shared_scaling(self, request: Request) -> ShiftAndScale | None:
        """The shift and scale of all rows, unless each frame has its own."""
        if self.normalizer.kind in FRAME_KINDS:
            return None
        if self.normalizer.kind not in BATCH_KINDS:
            return self.normalizer._scaling()
        batch = request.whole_batch()
        key = (self._identity, batch.indices.tobytes(), batch.keys.tobytes())
        return request.context.cache.get(key, functools.partial(self._batch_scaling, batch))

    def _frame_scaling(self, frames: Array, codes: Array) -> ShiftAndScale:
        measured = moments.moments(frames)
        return self.normalizer._scaling(self._inputs.turned_moments(measured, codes))

    def _batch_scaling(self, batch: Request) -> ShiftAndScale:
        steps = self._windows.steps(batch.indices)[:, self._input_slots]
        measured = np.zeros((*steps.shape, len(self.variables), 5))

        def measure(rows: slice) -> None:
            measured[rows] = moments.moments(gather(self._frames, steps[rows], batch.context))

        try:
            for rows in pieces(len(steps), steps.shape[1] * self._frame.nbytes):
                measure(rows)
        except DataError:
            # A damaged example fails when its own row is read, and must not take the others along.
            for row in range(len(steps)):
                with ignoring_damage():
                    measure(slice(row, row + 1))
        return self.normalizer._scaling(
            self._inputs.turned_moments(measured, self._draw(batch.keys))
        )


def _joined_names(names: Sequence[str], count: int, stride: int) -> tuple[str, ...]:
    """The channels of `count` joined frames: "h" in the first, and such as "h (t-1)" after it."""
    suffixes = ["", *(f" (t{slot * stride:+})" for slot in range(1, count))]
    return tuple(name + suffix for suffix in suffixes for name in names)
