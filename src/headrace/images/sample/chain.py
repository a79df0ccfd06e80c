"""From a list of steps and the options for its result to a source."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.types import DType
from headrace.core.source import Source
from headrace.core.transform import Transform, unfixed
from headrace.images.formats.in_memory import ImageArray
from headrace.images.formats.raw import RawImages
from headrace.images.sample.per_image import MASK_FILL, PerImage, Step, count_single_steps
from headrace.images.transforms.base import form_of
from headrace.images.transforms.colour import Normalize, Relayout
from headrace.images.transforms.floats import Cast, FloatTransform
from headrace.images.transforms.mixup import MixUp


def check_steps(transform: Any, option: str = "transform") -> list[Step]:
    """Accept one step or a list of them."""
    steps = list(transform) if isinstance(transform, list | tuple) else [transform]
    for step in steps:
        if isinstance(step, type) or not (isinstance(step, Transform) or callable(step)):
            raise ValueError(
                f"{option} takes transforms such as RandomFlip(), and functions; got {step!r}."
            )
    if any(map(is_mixup, steps[:-1])):
        raise ValueError("MixUp must be the last step of its chain.")
    return steps


def is_mixup(step: Step) -> bool:
    """Whether a step mixes rows."""
    return isinstance(unfixed(step), MixUp)


def build_chain(
    images: RawImages,
    steps: Sequence[Any],
    normalize: Any,
    dtype: DType,
    layout: str,
    *,
    mask_fill: int = MASK_FILL,
    relabel: Transform | None = None,
) -> Source:
    """`steps` on `images`, with a step that turns their bytes into what was asked for.

    Args:
        normalize: (mean, std), or anything false.
        relabel: It changes the labels before they are mixed.
    """
    first = list(steps)
    last: list[Transform] = []
    while first and isinstance(unfixed(first[-1]), FloatTransform):
        last.insert(0, first.pop())
    mixup = [last.pop()] if last and is_mixup(last[-1]) else []
    own = first[-1] if first and isinstance(first[-1], Normalize) and dtype != np.uint8 else None
    if own is not None and own.dtype != "float32":
        dtype = np.dtype(own.dtype)
    # Mixing values that were rounded already would round them twice.
    working = np.dtype(np.float32) if mixup and dtype != np.uint8 else dtype
    if own is not None:
        first[-1] = dataclasses.replace(own, dtype=working, layout=own.layout or layout)
    chain = _finished(_chained(images, first, working, mask_fill), normalize, working, layout)
    chain = chain.transform(*last, *filter(None, [relabel]), *mixup)
    return chain if working == dtype else chain.transform(Cast(dtype.name))


def _chained(images: RawImages, steps: Sequence[Any], dtype: DType, mask_fill: int) -> Source:
    singles = count_single_steps(images, steps)
    if isinstance(images, ImageArray) and singles == 0:
        return images.transform(*steps)
    floats = np.dtype(np.float32) if dtype == np.uint8 else dtype
    start = PerImage(images, steps[:singles], floats, mask_fill=mask_fill)
    return start.transform(*steps[singles:])


def _finished(chain: Source, normalize: Any, dtype: DType, layout: str) -> Source:
    image = chain.spec["image"]
    form = form_of(image.shape, image.axes) if image.dtype == np.uint8 else None
    if normalize and (form is None or dtype == np.uint8):
        raise ValueError("normalize needs a chain that ends in bytes, and a float dtype.")
    if form is None:
        return chain
    if dtype == np.uint8:
        return chain if form.layout == layout else chain.transform(Relayout(layout))
    if normalize and not (isinstance(normalize, Sequence) and len(normalize) == 2):
        raise ValueError(f"normalize must be True, False or (mean, std); got {normalize!r}.")
    return chain.transform(Normalize(*(normalize or ()), dtype=dtype, layout=layout))
