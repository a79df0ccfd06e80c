"""Input and label frames side by side, with flux arrows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.base.types import Array
from headrace.core.field import Field
from headrace.core.source import Source
from headrace.simulation.source import SimulationSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 3

_SYMMETRY_NAMES = (
    "as stored",
    "x mirrored",
    "y mirrored",
    "half turn",
    "x and y swapped",
    "x mirrored, then swapped",
    "y mirrored, then swapped",
    "half turn, then swapped",
)
_MOST_INPUTS, _MOST_LABELS = 3, 2
_ARROWS_ACROSS = 18
_PANEL_INCHES = 2.9
# Colours and arrows are scaled to most of the values, so that one splash does not hide the waves.
_PERCENTILE = 99


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """One row for each example: its inputs, oldest first, and then its labels."""
    base = source.base
    if not isinstance(base, SimulationSource):
        raise ValueError(f"Expected a source from hr.simulation.open; got {type(base).__name__}.")
    options = base._options
    inputs, labels = min(options.input_steps, _MOST_INPUTS), min(options.target_steps, _MOST_LABELS)
    figure.set_size_inches(_PANEL_INCHES * (inputs + labels) + 1, _PANEL_INCHES * len(indices))
    panels = figure.subplots(len(indices), inputs + labels, squeeze=False)
    for index, row in zip(indices, panels, strict=True):
        sample = source[index]
        names = {"x": base.variables, "y": base.targets}
        xs, ys = (_frames(sample[name], source.spec[name], len(names[name])) for name in "xy")
        frames = [*(xs if options.step_axis else xs[::-1])[-inputs:], *ys[:labels]]
        # Inputs that are normalised, or are other quantities, need a scale of their own.
        groups = {"x": slice(inputs), "y": slice(inputs, None)}
        if base.normalizer.kind is None and "y" not in base._others:
            groups = {"y": slice(None)}
        for name, group in groups.items():
            vector = _arrow_channels(source.spec[name])
            _draw_frames(figure, row[group], frames[group], vector, names[name][0])
        for step, panel in enumerate(row, -inputs):
            number = (
                int(sample["frame"]) + (step + (step < 0) * (1 - options.lead)) * options.stride
            )
            role = "input:" if step < 0 else "label: change to" if options.differences else "label:"
            panel.set_title(f"{role} frame {number}", fontsize=10)
            if step < 0 and base.padding.width and frames[0].ndim > 2:
                _outline(panel, frames[0].shape[1:], base.padding.width)
        code = int(source.draws(index).get("symmetry", 0))
        row[0].set_ylabel(f"example {index}: {_SYMMETRY_NAMES[code]}", fontsize=9)


def _frames(values: Array, field: Field, channels: int) -> Array:
    """float32 (frames, channels, y, x), or (frames, channels, x). Of a volume, the middle layer."""
    leading = [axis for axis in ("time", "channel") if axis in field.axes]
    names = [axis for axis in field.axes if axis not in leading]
    names.sort(key=lambda axis: {"y": 1, "x": 2}.get(axis, 0))
    ordered = values.transpose([field.axes.index(axis) for axis in (*leading, *names)])
    ordered = ordered.reshape(-1, *ordered.shape[len(leading) :])
    if len(names) > 2:
        ordered = ordered[:, ordered.shape[1] // 2]
    return ordered.reshape(-1, channels, *ordered.shape[1:]).astype(np.float32)


def _arrow_channels(field: Field) -> list[int]:
    """The x and y channels of the first vector, if there is one."""
    pairs = ([v[("x",)], v[("y",)]] for v in field.vectors if v.keys() >= {("x",), ("y",)})
    return next(pairs, [])


def _draw_frames(
    figure: Figure, panels: Any, frames: Sequence[Array], vector: list[int], name: str
) -> None:
    if frames[0].ndim == 2:
        for panel, frame in zip(panels, frames, strict=True):
            panel.plot(frame.T)
        return
    finite = np.nan_to_num(frames[-1], posinf=0, neginf=0)
    low, high = np.percentile(finite[0], [100 - _PERCENTILE, _PERCENTILE])
    strong = np.percentile(np.hypot(*finite[vector]), _PERCENTILE) if vector else 0
    for panel, frame in zip(panels, frames, strict=True):
        image = panel.imshow(frame[0], origin="lower", cmap="GnBu", vmin=low, vmax=high)
        panel.set(xticks=[], yticks=[])
        if strong:
            _draw_arrows(panel, frame[vector], strong, finite.shape[1:])
    figure.colorbar(image, ax=panels, label=name, shrink=0.85, pad=0.02)


def _draw_arrows(panel: Any, flux: Array, strong: float, inner: tuple[int, ...]) -> None:
    """Arrows at the same cells of an `inner` grid, whatever margin `flux` has around it."""
    gap = max(1, round(max(inner) / _ARROWS_ACROSS))
    rows, columns = (
        np.arange(min(gap, size) // 2, size, gap) + (padded - size) // 2
        for size, padded in zip(inner, flux.shape[1:], strict=True)
    )
    chosen = flux[:, rows[:, None], columns]
    arrows = chosen / np.maximum(np.hypot(*chosen), strong) * gap
    panel.quiver(
        columns, rows, *arrows, angles="xy", scale_units="xy", scale=0.9, pivot="mid", width=0.005
    )


def _outline(panel: Any, shape: tuple[int, ...], ghost: int) -> None:
    """Mark where the ghost cells begin."""
    low, top, right = ghost - 0.5, shape[0] - ghost - 0.5, shape[1] - ghost - 0.5
    xs, ys = [low, right, right, low, low], [low, low, top, top, low]
    panel.plot(xs, ys, color="tab:red", linewidth=0.7, linestyle="--")
