"""A grid of images with their class names, views and masks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.base.errors import listing
from headrace.base.types import Array
from headrace.core.field import Field
from headrace.core.source import Source
from headrace.core.transformed import Transformed
from headrace.datasets.classes import label_name
from headrace.images.sample.views import Views
from headrace.images.source import image_fields
from headrace.images.transforms.base import form_of
from headrace.images.transforms.colour import Normalize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 24

_MOST_COLUMNS = 8
_CELL_INCHES = 1.6
_COLOURS = 20
_LONGEST_CAPTION = 18


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """Draw the samples as the model gets them, with normalising undone.

    Each view, and a mask, has a cell of its own beside the others of its sample.
    """
    names = image_fields(source)
    has_mask = "mask" in source.spec and source.spec["mask"].follows is not None
    cells = len(names) + has_mask
    columns = cells * min(len(indices), max(1, _MOST_COLUMNS // cells))
    rows = math.ceil(len(indices) * cells / columns)
    figure.set_size_inches(columns * _CELL_INCHES, rows * _CELL_INCHES * 1.15)
    places = itertools.count(1)

    def show(title: str, pixels: Array, **style: Any) -> None:
        axes = figure.add_subplot(rows, columns, next(places))
        axes.imshow(pixels, **style)
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()

    for index in indices:
        sample = source[index]
        title = f"{index}: {_caption(sample, getattr(source, 'classes', ()))}"
        for name in names:
            pixels = _channels_last(sample[name], source.spec[name])
            if pixels.dtype == np.uint8:
                pixels = pixels / 255
            else:
                step = _normalizing_step(source, name)
                pixels = pixels.astype(np.float32) * np.array(step.std) + np.array(step.mean)
            view = "" if name == "image" else f"\n{name}"
            show(title + view, pixels.clip(0, 1), cmap="gray", vmin=0, vmax=1)
        if has_mask:
            # A class has one colour in every cell.
            colours = {"cmap": "tab20", "vmin": 0, "vmax": _COLOURS - 1, "interpolation": "nearest"}
            show(f"{index}: mask", sample["mask"] % _COLOURS, **colours)


def _caption(sample: dict[str, Any], classes: Sequence[str]) -> str:
    if "label" not in sample:
        return str(sample.get("name", ""))[-_LONGEST_CAPTION:]
    label = sample["label"]
    if label.shape == (len(classes),):
        return listing([classes[at] for at in np.flatnonzero(label > 0.5).tolist()], 2)
    return label_name(label, classes)


def _channels_last(image: Array, field: Field) -> Array:
    image = image if field.repeated_axis is None else image[0]
    form = form_of(image.shape, field.axes)
    if form is None:
        raise ValueError(f"A field of {field} cannot be drawn as an image.")
    return image.transpose(1, 2, 0) if form.layout == "CHW" else image


def _normalizing_step(source: object, name: str) -> Normalize:
    """The outermost one in a field's chain, or one that changes nothing."""
    while source is not None:
        if isinstance(source, Views):
            return _normalizing_step(source.chains[name], "image")
        is_step = isinstance(source, Transformed) and name in source.outputs
        if is_step and isinstance(step := vars(source)["step"], Normalize):
            return step
        source = getattr(source, "source", None)
    return Normalize()
