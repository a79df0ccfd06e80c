"""A grid of images with their class names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace.base.types import Array
from headrace.core.field import Field
from headrace.core.source import Source
from headrace.core.transformed import Transformed
from headrace.datasets.classes import label_name
from headrace.images.transforms.base import form_of
from headrace.images.transforms.colour import Normalize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 24

_MOST_COLUMNS = 8
_CELL_INCHES = 1.6


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """Draw the samples as the model gets them, with normalising undone."""
    columns = min(len(indices), _MOST_COLUMNS)
    rows = math.ceil(len(indices) / columns)
    figure.set_size_inches(columns * _CELL_INCHES, rows * _CELL_INCHES * 1.15)
    classes, step = getattr(source, "classes", ()), _normalizing_step(source)
    for cell, index in enumerate(indices):
        sample = source[index]
        pixels = _channels_last(sample["image"], source.spec["image"])
        if pixels.dtype == np.uint8:
            pixels = pixels / 255
        else:
            pixels = pixels.astype(np.float32) * np.array(step.std) + np.array(step.mean)
        axes = figure.add_subplot(rows, columns, cell + 1)
        axes.imshow(pixels.clip(0, 1), cmap="gray", vmin=0, vmax=1)
        name = label_name(sample["label"], classes)
        axes.set_title(f"{index}: {name}", fontsize=9, parse_math=False)
        axes.set_axis_off()


def _channels_last(image: Array, field: Field) -> Array:
    image = image if field.repeated_axis is None else image[0]
    form = form_of(image.shape, field.axes)
    if form is None:
        raise ValueError(f"A field of {field} cannot be drawn as an image.")
    return image.transpose(1, 2, 0) if form.layout == "CHW" else image


def _normalizing_step(source: object) -> Normalize:
    """The outermost one in the chain, or one that changes nothing."""
    while source is not None:
        if isinstance(source, Transformed) and isinstance(source.step, Normalize):
            return source.step
        source = getattr(source, "source", None)
    return Normalize()
