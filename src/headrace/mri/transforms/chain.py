"""The steps of `transform=` and `augment="nnunet"`, as a source runs them while it reads."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.field import Spec
from headrace.core.request import Context, Request
from headrace.core.transform import Transform
from headrace.mri.sample.warp import Warp
from headrace.mri.transforms import intensity
from headrace.mri.transforms.base import unfixed
from headrace.mri.transforms.intensity import IntensityStep
from headrace.mri.transforms.spatial import RandomAffine, SpatialStep

NNUNET = (
    RandomAffine(degrees=30, probability=0.2),
    RandomAffine(scale=(0.7, 1.4), probability=0.2),
    intensity.RandomNoise((0, 0.1), probability=0.1),
    intensity.RandomBlur((0.5, 1), probability=0.2, channel_probability=0.5),
    intensity.RandomBrightness((0.75, 1.25), probability=0.15),
    intensity.RandomContrast((0.75, 1.25), probability=0.15),
    intensity.RandomLowResolution((0.5, 1), probability=0.25, channel_probability=0.5),
    intensity.RandomGamma((0.7, 1.5), invert=True, balanced=True, probability=0.1),
    intensity.RandomGamma((0.7, 1.5), balanced=True, probability=0.3),
)

ChannelSteps = list[tuple[IntensityStep, Arrays]]
"""The intensity steps that are applied to one channel of one sample, each with its draws."""


def checked_steps(transform: object) -> tuple[Transform, ...]:
    """Accept None, one of this package's steps or a list of them."""
    given = [] if transform is None else transform
    steps = tuple(given) if isinstance(given, list | tuple) else (given,)
    for step in steps:
        inner = unfixed(step)
        if not isinstance(inner, SpatialStep | IntensityStep):
            raise ValueError(
                f"transform takes steps such as hr.mri.RandomAffine(30); got {step!r}. For others, "
                "use source.transform(...) or source.map(...)."
            )
        if isinstance(inner, IntensityStep) and inner.field != "image":
            raise ValueError(f"transform changes the image. Pass {step!r} to source.transform.")
    return steps


def moves_voxels(steps: Sequence[Transform]) -> bool:
    """Whether any step is spatial."""
    return any(isinstance(unfixed(step), SpatialStep) for step in steps)


class Draws:
    """What each step drew for the samples of a request. Step i takes stream i of their keys."""

    def __init__(self, steps: Sequence[Transform], request: Request, spec: Spec) -> None:
        context = request.context
        self._drawn: list[tuple[object, Arrays]] = []
        for stream, step in enumerate(steps):
            draws, inner = step.draw(context.stream_keys(request.keys, stream), spec), unfixed(step)
            context.record({f"{type(inner).__name__}.{name}": rows for name, rows in draws.items()})
            self._drawn.append((inner, draws))

    def warp(self, row: int, size: Array) -> Warp | None:
        """All of a sample's spatial draws as one, or None if they move nothing."""
        warp = None
        for step, draws in self._drawn:
            if isinstance(step, SpatialStep) and draws["applied"][row]:
                own = {name: rows[row] for name, rows in draws.items()}
                warp = step._warped(warp or Warp(size, np.eye(3)), own)
        return warp if warp and (warp.turns or warp.scale != 1 or warp.grids) else None

    def channel_steps(self, row: int, channel: int) -> ChannelSteps:
        """What is applied to a channel of a sample."""
        return [
            (step, {name: rows[row, channel] for name, rows in draws.items()})
            for step, draws in self._drawn
            if isinstance(step, IntensityStep) and draws["applied"][row, channel]
        ]


def changed(values: Array, steps: ChannelSteps, context: Context) -> Array:
    """A C-contiguous float32 channel after its steps. `values` is used up."""
    for step, draws in steps:
        with context.stage(type(step).__name__):
            values = step._changed(values, draws, context.scratch)
    return values
