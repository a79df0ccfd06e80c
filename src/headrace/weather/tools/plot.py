"""Maps of samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.base.types import Array
from headrace.core.source import Source
from headrace.weather.source import WeatherSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 3

_MOST_CHANNELS = 3
_PANEL_INCHES = 3.6


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """A row for each sample: the first few channels of its newest input, and its first target."""
    base = source.base
    assert isinstance(base, WeatherSource)
    inputs = base._stacks["x"]
    newest = 0 if "time" in base.spec["x"].axes else (inputs.steps - 1) * inputs.width
    channels = list(enumerate(base.input_channels))[newest : newest + _MOST_CHANNELS]
    panels = [("x", *pair) for pair in channels]
    panels += [("y", *pair) for pair in enumerate(base.target_channels[:1])]
    figure.set_size_inches(_PANEL_INCHES * len(panels), 0.62 * _PANEL_INCHES * len(indices))
    grid = figure.subplots(len(indices), len(panels), squeeze=False)
    for row, index in zip(grid, indices, strict=True):
        sample = source[index]
        when = source.describe(index).partition(" in ")[0]
        for axes, (name, channel, label) in zip(row, panels, strict=True):
            names = source.spec[name].axes
            values = sample[name].take(channel, names.index("channel")).astype(np.float32)
            values = values[-1 if name == "x" else 0] if "time" in names else values
            figure.colorbar(_map(axes, values, base, name), ax=axes, shrink=0.85)
            label = f"change of {label}" if base._stacks[name].differences else label
            role = f"input {label}, {when}" if name == "x" else f"target {label}"
            axes.set_title(role, fontsize=9)
            axes.tick_params(labelsize=7)


def _map(axes: Any, values: Array, source: WeatherSource, name: str) -> Any:
    latitude, longitude = source._place_of(name).positions() or (None, None)
    finite = values[np.isfinite(values)]
    style: dict[str, Any] = {"cmap": "viridis"}
    if finite.size and finite.min() < 0 < finite.max():
        reach = float(np.abs(finite).max())
        style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    if values.ndim == 1:
        if latitude is None or longitude is None:
            return axes.scatter(np.arange(len(values)), values, c=values, s=4, **style)
        return axes.scatter(longitude, latitude, c=values, s=max(0.2, 4000 / len(values)), **style)
    if latitude is None or longitude is None:
        return axes.imshow(values, aspect="auto", **style)
    if latitude.ndim == 1 and source._augmentation.is_identity:
        east = np.unwrap(longitude, period=360)
        return axes.pcolormesh(east, latitude, values, shading="nearest", **style)
    is_ascending = np.mean(latitude[0]) < np.mean(latitude[-1])
    return axes.imshow(values, aspect="auto", origin="lower" if is_ascending else "upper", **style)
