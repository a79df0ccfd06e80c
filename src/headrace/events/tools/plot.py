"""Event frames as a sheet or an animation: ON in red and OFF in blue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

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
_FULL_COLOUR_PERCENTILE = 95
# What a full count takes away from white.
_OFF_INK, _ON_INK = np.array([0.9, 0.6, 0.2]), np.array([0.15, 0.85, 0.85])


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """A row for each sample, with up to ten of its time steps."""
    films = [_film(source, index) for index in indices]
    columns = min(_MOST_STEPS, max(len(images) for _, images in films))
    figure.set_size_inches(columns * _CELL_INCHES + 0.6, len(films) * _CELL_INCHES * 1.15 + 0.4)
    figure.suptitle("ON events in red, OFF events in blue", fontsize=10)
    for row, (title, images) in enumerate(films):
        for column, step in enumerate(spread(len(images), columns)):
            axes = figure.add_subplot(len(films), columns, row * columns + column + 1)
            axes.imshow(images[step])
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
    for cell, (title, images) in enumerate(films):
        axes = figure.add_subplot(rows, columns, cell + 1, xticks=[], yticks=[])
        axes.set_title(title, fontsize=9, parse_math=False)
        artists.append(axes.imshow(images[0]))
    stills = []
    for step in range(max(len(images) for _, images in films)):
        for artist, (_, images) in zip(artists, films, strict=True):
            artist.set_data(images[min(step, len(images) - 1)])
        canvas.draw()
        stills.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    first, *rest = stills
    first.save(file, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)


def _film(source: Source, index: int) -> tuple[str, Array]:
    """A sample's title, and its RGB images (time, height, width, 3) from 0 to 1."""
    sample = source[index]
    if "frames" in sample:
        axes = source.spec["frames"].axes or ("time", "channel", "y", "x")
        order = [axes.index(name) for name in ("time", "y", "x", "channel")]
        frames = sample["frames"].astype(np.float32).transpose(order)
    else:
        events = dict(zip(COLUMNS, sample["events"].T, strict=True))
        frames = to_frames(events, n_time_bins=_MOST_STEPS, lossless=True).transpose(0, 2, 3, 1)
    if frames.shape[-1] == 1:  # A voxel grid is signed.
        frames = np.concatenate([-frames, frames], axis=-1)
    counts = frames[frames > 0]
    full = np.percentile(counts, _FULL_COLOUR_PERCENTILE) if len(counts) else 1
    ink = (frames / full).clip(0, 1)
    images = (1 - ink[..., :1] * _OFF_INK) * (1 - ink[..., 1:2] * _ON_INK)
    name = label_name(sample["label"], getattr(source, "classes", ()))
    return f"sample {index}\n{printable(name)}", images
