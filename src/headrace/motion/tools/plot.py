"""Plots of samples: the raster or polylines as the network gets them, with futures on top."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.base.types import Array
from headrace.core.source import Source
from headrace.motion.formats.scene import AGENT_TYPES, HISTORY_STEPS
from headrace.motion.options import MotionOptions
from headrace.motion.sample.paint import ROAD_CHANNELS
from headrace.motion.tools import plot_polylines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 6

_MOST_COLUMNS = 3
_PANEL_INCHES = 4
_TARGET, _OTHERS, _FUTURE = (0.95, 0.45, 0.0), (0.1, 0.4, 0.85), (0.75, 0.0, 0.75)
_ROAD_STRENGTH = 0.6


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """Draw a panel for each sample, from above in the target's frame. Older boxes are fainter."""
    from matplotlib.lines import Line2D

    base: Any = source.base
    columns = min(len(indices), _MOST_COLUMNS)
    rows = math.ceil(len(indices) / columns)
    figure.set_size_inches(_PANEL_INCHES * columns, _PANEL_INCHES * rows + 0.5)
    for panel, index in enumerate(indices):
        axes, sample = figure.add_subplot(rows, columns, panel + 1), source[index]
        if "polylines" in sample:
            plot_polylines.draw_sample(axes, sample, base.classes, (_TARGET, _OTHERS, _FUTURE))
        else:
            _draw_sample(axes, sample, base._options)
    names = {"target": _TARGET, "other agents": _OTHERS, "future path": _FUTURE}
    keys = [Line2D([], [], color=colour, linewidth=4, label=name) for name, colour in names.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)


def _draw_sample(axes: Any, sample: dict[str, Any], options: MotionOptions) -> None:
    raster = sample["raster"].transpose([options.layout.index(axis) for axis in "HWC"])
    raster = raster.astype(np.float32) / (255 if raster.dtype == np.uint8 else 1)
    (height, width), (row, column) = options.size, options.agent_position
    edges = np.array([-column, width - column, -row, height - row]) - 0.5
    left, right, bottom, top = edges * options.metres_per_pixel
    # The target's left is towards higher rows, so row 0 goes at the bottom.
    axes.imshow(_coloured(raster), origin="lower", extent=(left, right, bottom, top))
    path = sample["gt_marginal"][sample["future_val_marginal"] > 0]
    axes.plot(path[:, 0], path[:, 1], color=_FUTURE, linewidth=1.5)
    kind = AGENT_TYPES[max(0, int(sample["self_type"][0]))]
    axes.set_title(f"{kind} {sample['object_id']:.0f} in {sample['scenario_id']}", fontsize=10)
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="ahead (m)", ylabel="left (m)")


def _coloured(raster: Array) -> Array:
    image: Array = 1 - _ROAD_STRENGTH * (1 - raster[..., :ROAD_CHANNELS])
    target, others = np.split(raster[..., ROAD_CHANNELS:], 2, axis=-1)
    recency = np.linspace(0.25, 1, HISTORY_STEPS)
    for boxes, colour in ((others, _OTHERS), (target, _TARGET)):
        cover = (boxes * recency).max(axis=-1, keepdims=True)
        image = (1 - cover) * image + cover * colour
    return image.clip(0, 1)
