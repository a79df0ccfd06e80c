"""Event frames as a sheet or an animation: ON in red and OFF in blue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import numpy as np

from headrace.base.fingerprint import spread
from headrace.base.text import printable
from headrace.base.types import Array
from headrace.core.source import Source
from headrace.datasets.classes import label_name
from headrace.events.formats.events import COLUMNS
from headrace.events.sample.frames import to_frames

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 4

_MOST_STEPS = 10
_MOST_COLUMNS = 4
_CELL_INCHES = 1.3
_FRAME_MILLISECONDS = 150
_BOX_COLOUR = "darkgreen"
_FULL_COLOUR_PERCENTILE = 95
# What a full count takes away from white.
_OFF_INK, _ON_INK = np.array([0.9, 0.6, 0.2]), np.array([0.15, 0.85, 0.85])


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """A row for each sample, with up to ten of its time steps."""
    films = [_film(source, index) for index in indices]
    columns = min(_MOST_STEPS, max(len(images) for _, images, _ in films))
    figure.set_size_inches(columns * _CELL_INCHES + 0.6, len(films) * _CELL_INCHES * 1.15 + 0.4)
    figure.suptitle("ON events in red, OFF events in blue", fontsize=10)
    for row, (title, images, boxes) in enumerate(films):
        for column, step in enumerate(spread(len(images), columns)):
            axes = figure.add_subplot(len(films), columns, row * columns + column + 1)
            axes.imshow(images[step], aspect=_aspect(images))
            _outline(axes, boxes[step])
            axes.set(xticks=[], yticks=[])
            axes.set_title(f"step {step}", fontsize=8, pad=2)
            if column == 0:
                axes.set_ylabel(title, fontsize=8, parse_math=False)


def animate(source: Source, indices: Sequence[int], file: BinaryIO) -> None:
    """Write a GIF of the samples side by side, playing in a loop."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image  # Matplotlib depends on it.

    canvas: Any = FigureCanvasAgg(figure := Figure(layout="constrained"))
    films = [_film(source, index) for index in indices]
    columns = min(len(films), _MOST_COLUMNS)
    rows = math.ceil(len(films) / columns)
    figure.set_size_inches(2 * columns * _CELL_INCHES, 2.2 * rows * _CELL_INCHES)
    artists = []
    for cell, (title, images, _) in enumerate(films):
        axes = figure.add_subplot(rows, columns, cell + 1, xticks=[], yticks=[])
        axes.set_title(title, fontsize=9, parse_math=False)
        artists.append(axes.imshow(images[0], aspect=_aspect(images)))
    stills = []
    for step in range(max(len(images) for _, images, _ in films)):
        for artist, (_, images, boxes) in zip(artists, films, strict=True):
            artist.set_data(images[min(step, len(images) - 1)])
            _outline(artist.axes, boxes[min(step, len(images) - 1)])
        canvas.draw()
        stills.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    first, *rest = stills
    first.save(file, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)


def _aspect(images: Array) -> Literal["auto", "equal"]:
    """Square pixels, unless the picture would be a thin strip."""
    return "auto" if max(images.shape[1:3]) > 4 * min(images.shape[1:3]) else "equal"


def _outline(axes: Any, boxes: Sequence[tuple[Array, str]]) -> None:
    """Draw named boxes in place of any earlier ones."""
    from matplotlib.patches import Rectangle

    for artist in [*axes.patches, *axes.texts]:
        artist.remove()
    for corners, name in boxes:
        left, top, right, bottom = (corners - 0.5).tolist()  # A pixel's centre is a whole number.
        box = Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor=_BOX_COLOUR)
        axes.add_patch(box)
        axes.text(left, top, name, fontsize=6, color=_BOX_COLOUR, va="bottom", parse_math=False)


def _film(source: Source, index: int) -> tuple[str, Array, list[list[tuple[Array, str]]]]:
    """A sample's title, its RGB images (time, height, width, 3) from 0 to 1, and their boxes."""
    sample, classes, steps = source[index], getattr(source, "classes", ()), 1
    if "frames" in sample:
        axes = source.spec["frames"].axes or ("time", "channel", "y", "x")
        order = [axes.index(name) for name in ("step", "time", "y", "x", "channel") if name in axes]
        frames = sample["frames"].astype(np.float32).transpose(order)
        steps = len(frames) if "step" in axes else 1
        frames = frames.reshape(-1, *frames.shape[-3:])
        if frames.shape[1] == 1:  # Spiking audio is one picture, of units over time.
            frames = frames.transpose(1, 2, 0, 3)[:, ::-1]
    else:
        events = dict(zip(COLUMNS, sample["events"].T, strict=True))
        frames = to_frames(events, n_time_bins=_MOST_STEPS, lossless=True).transpose(0, 2, 3, 1)
    if frames.shape[-1] == 1:  # A voxel grid is signed.
        frames = np.concatenate([-frames, frames], axis=-1)
    counts = frames[frames > 0]
    full = np.percentile(counts, _FULL_COLOUR_PERCENTILE) if len(counts) else 1
    ink = (frames / full).clip(0, 1)
    images = (1 - ink[..., :1] * _OFF_INK) * (1 - ink[..., 1:2] * _ON_INK)
    boxes: list[list[tuple[Array, str]]] = [[] for _ in range(steps)]
    for row, corners in enumerate(sample.get("boxes", ())):
        step = sample["box_step"][row] if "box_step" in sample else 0
        boxes[step].append((corners, printable(label_name(sample["box_labels"][row], classes))))
    name = f"to {sample['time']:,} µs" if "time" in sample else ""
    name = label_name(sample["label"], classes) if "label" in sample else name
    shown = [boxes[step * steps // len(images)] for step in range(len(images))]
    return f"sample {index}\n{printable(name)}", images, shown
