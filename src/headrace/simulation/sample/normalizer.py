"""Z-scores and SmartFlow's eight normalisations, each a shift and a scale."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.base.checks import GRID_LAYOUTS, check_choice, check_int, check_number
from headrace.base.kinds import stored_as
from headrace.base.tensors import as_numpy
from headrace.base.types import Array
from headrace.formats.statistics import Statistics
from headrace.grids.scaling import z_score_figures
from headrace.ops import moments
from headrace.simulation.sample.joined_frames import along_channels, like, stack_shape

ZSCORE = "zscore"
_SMARTFLOW_TRAINED = ("train_ds", "channelwise_train_ds", "custom")
TRAINED_KINDS = (ZSCORE, *_SMARTFLOW_TRAINED)
FRAME_KINDS = ("frame", "channelwise_frame")
BATCH_KINDS = ("batch", "channelwise_batch")
KINDS = (*_SMARTFLOW_TRAINED, "zero_surface_level", *FRAME_KINDS, *BATCH_KINDS)
"""SmartFlow's eight."""

EPSILON = 0.001
# The "custom" kind scales depth by a constant, and a flux by this part of its largest size.
_CUSTOM_DEPTH_SCALE, _CUSTOM_FLUX_PARTS = 0.8, 15


class ShiftAndScale(NamedTuple):
    """The terms of (value - shift) / scale. Each broadcasts to (examples, frames, channels)."""

    shift: Array | float = 0.0
    scale: Array | float = 1.0


@stored_as("simulation.Normalizer", always=("shift", "scale", "layout"))
@dataclasses.dataclass(frozen=True)
class Normalizer:
    """Turns each value into `(value - shift) / scale`, as `open` does to its inputs.

    Call it on a NumPy array or PyTorch tensor of (..., frames × channels, *grid), with or without
    ghost cells. It returns a new one. Its attributes are plain values, so `dataclasses.asdict`
    stores it beside a model.

    Attributes:
        kind: A value of `open`'s `normalize`, or None to leave the values as they are.
        channels: How many channels one frame has.
        grid: The grid's shape without ghost cells, which no statistic includes.
        shift: One for each channel, or None for the kinds that measure the frames themselves.
        scale: One for each channel, or None for those kinds.
        layout: "CHW" for channels before the grid's axes, "HWC" for channels last.

    Examples:
        >>> normalizer = hr.simulation.Normalizer("zscore", 1, grid=(3,), shift=[10], scale=[2])
        >>> normalizer(np.array([[8.0, 10.0, 14.0]]))
        array([[-1.,  0.,  2.]])
        >>> normalizer.inverse(np.array([[-1.0, 0.0, 2.0]]))
        array([[ 8., 10., 14.]])
    """

    kind: str | None
    channels: int
    grid: Sequence[int]
    shift: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    layout: str = "CHW"

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, (None, ZSCORE, *KINDS))
        check_choice("layout", self.layout, GRID_LAYOUTS)
        check_int("channels", self.channels, 1)
        vars(self).update(grid=tuple(check_int("grid", size, 1) for size in self.grid))
        if self._measures:
            return
        for name in ("shift", "scale"):
            figures = getattr(self, name)
            if figures is None or len(figures) != self.channels:
                raise ValueError(f"{self.kind!r} needs a {name} for each channel. Use `fit`.")
            vars(self)[name] = tuple(check_number(name, figure) for figure in figures)

    @classmethod
    def fit(
        cls,
        kind: str | None,
        channels: int,
        grid: Sequence[int],
        stats: Statistics | None = None,
        *,
        depth: int | None = 0,
        surface_level: float = 1.0,
        layout: str = "CHW",
    ) -> Normalizer:
        """Make the normaliser of a kind from training statistics.

        Args:
            kind: A value of `open`'s `normalize`.
            channels: How many channels one frame has.
            grid: The grid's shape without ghost cells.
            stats: The statistics of those channels, for the kinds that use the training split's.
            depth: The channel that is the water's depth, if one is. The others count as fluxes.
            surface_level: The depth of still water.
            layout: "CHW" or "HWC".
        """
        if kind in FRAME_KINDS + BATCH_KINDS:
            return cls(kind, channels, grid, layout=layout)
        is_depth = np.arange(channels) == depth
        shift, scale = np.zeros(channels), np.ones(channels)
        if kind in TRAINED_KINDS:
            if stats is None or len(stats.mean) != channels:
                raise ValueError(f"{kind!r} needs training statistics of {channels} channel(s).")
            shift, scale = _trained_scaling(kind, stats, is_depth)
        elif kind == "zero_surface_level":
            shift[is_depth] = surface_level
        return cls(kind, channels, grid, shift.tolist(), scale.tolist(), layout)

    @property
    def _measures(self) -> bool:
        """Whether the shift and scale come from the frames that it is given."""
        return self.kind in FRAME_KINDS + BATCH_KINDS

    def __call__(self, frames: Any) -> Any:
        shift, scale = self._scaling_of(frames)
        return (frames - like(frames, shift)) / like(frames, scale)

    def inverse(self, values: Any, frames: Any = None) -> Any:
        """Convert normalised values to physical ones.

        Args:
            values: An array or a PyTorch tensor of (..., frames × channels, *grid).
            frames: For the frame and batch kinds: the physical frames that gave the shift and
                scale. If `values` has fewer frames, it takes those of the first, the newest.
        """
        if self._measures and frames is None:
            raise ValueError(f"To undo {self.kind!r}, also give the frames that were normalised.")
        count, _ = stack_shape(values, self.channels, len(self.grid), self.layout)
        shift, scale = self._scaling_of(frames if self._measures else values, count)
        return values * like(values, scale) + like(values, shift)

    def _scaling(self, measured: Array | None = None) -> ShiftAndScale:
        """The float64 shift and scale of this kind.

        Args:
            measured: The (examples, frames, channels, 5) moments, for the kinds that measure.
        """
        if measured is None:
            return ShiftAndScale(np.array(self.shift), np.array(self.scale))
        if self.kind in BATCH_KINDS:
            measured = moments.merged(measured.reshape(-1, 1, 1, *measured.shape[2:]))
        if self.kind in ("frame", "batch"):
            measured = moments.merged(np.moveaxis(measured, 2, 0))[:, :, None]
        return ShiftAndScale(measured[..., moments.MEAN], moments.deviation(measured) + EPSILON)

    def _scaling_of(self, frames: Any, count: int | None = None) -> tuple[Array, ...]:
        """The shift and scale of the first `count` of the joined frames, in their layout."""
        rank = len(self.grid)
        joined, _ = stack_shape(frames, self.channels, rank, self.layout)
        leading = tuple(frames.shape)[: -rank - 1] if self._measures else ()
        measured = self._measure(as_numpy(frames), joined) if self._measures else None
        shape = (math.prod(leading), joined, self.channels)
        spread = (np.broadcast_to(figure, shape)[:, :count] for figure in self._scaling(measured))
        return tuple(along_channels(f.reshape(*leading, -1), rank, self.layout) for f in spread)

    def _measure(self, frames: Array, joined: int) -> Array:
        rank = len(self.grid)
        if self.layout == "HWC":
            frames = np.moveaxis(frames, -1, -rank - 1)
        margins = np.subtract(frames.shape[-rank:], self.grid)
        if (margins < 0).any() or (margins % 2).any():
            raise ValueError(f"Expected a grid of {self.grid}; got {frames.shape[-rank:]}.")
        inside: list[Any] = [
            slice(m // 2, m // 2 + size) for m, size in zip(margins, self.grid, strict=True)
        ]
        cells = frames[(..., *inside)].reshape(-1, joined, self.channels, math.prod(self.grid))
        return moments.moments(cells)


def _trained_scaling(kind: str, stats: Statistics, is_depth: Array) -> tuple[Array, Array]:
    if kind == ZSCORE:
        rows = range(len(is_depth))
        mean, std = z_score_figures(stats, rows, stats.names or [f"channel_{n}" for n in rows]).T
        return mean, std
    if kind == "train_ds":
        ones = np.ones(len(is_depth))
        return ones * stats.mean.mean(), ones * (np.sqrt(np.mean(stats.std**2)) + EPSILON)
    if kind == "channelwise_train_ds":
        return stats.mean, stats.std + EPSILON
    if stats.minimum is None or stats.maximum is None:
        raise ValueError("'custom' needs statistics with each channel's minimum and maximum.")
    largest = np.maximum(abs(stats.minimum), abs(stats.maximum))
    scale = np.where(is_depth, _CUSTOM_DEPTH_SCALE, largest / _CUSTOM_FLUX_PARTS)
    return stats.mean, scale + EPSILON
