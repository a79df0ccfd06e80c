"""Plots of polyline samples: the map, with each agent's history and future on top."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.types import Array

_LANE, _LINE, _EDGE, _OTHER = "0.8", "0.55", "0.2", (0.2, 0.6, 0.3)
_ROAD_COLOURS = [_LANE] * 5 + [_LINE] * 9 + [_EDGE] * 3 + [_OTHER] * 4
_LEAST_REACH_METRES = 60


def draw_sample(
    axes: Any, sample: dict[str, Any], classes: Sequence[str], colours: Sequence[Any]
) -> None:
    """Draw one sample. `colours` are those of the target, the other agents and futures."""
    target, others, future = colours
    roads = [_ROAD_COLOURS[kind] for kind in sample["polyline_type"]]
    _lines(axes, sample["polylines"], sample["polylines_valid"], colors=roads, linewidths=0.7)
    is_lone = sample["polylines_valid"].sum(axis=1) == 1
    axes.scatter(*sample["polylines"][is_lone, 0, :2].T, s=2, color=_LINE)
    widths = [2.0] + [0.7] * (len(sample["agents"]) - 1)
    _lines(axes, sample["futures"], sample["futures_valid"], colors=[future], linewidths=widths)
    for rows, colour in ((slice(1, None), others), (slice(1), target)):
        states, valid = sample["agents"][rows], sample["agents_valid"][rows]
        _lines(axes, states, valid, colors=[colour], linewidths=2)
        axes.scatter(*states[valid[:, -1], -1, :2].T, s=12, color=colour, zorder=3)
    path = sample["futures"][0, :, :2]
    reach = max(_LEAST_REACH_METRES, 1.1 * np.abs(path[np.isfinite(path)]).max(initial=0))
    kind, name = classes[sample["agent_type"][0]], sample["scenario_id"]
    axes.set_title(f"{kind} {sample['agent_id'][0]} in {name}", fontsize=8)
    axes.set(xlim=(-0.5 * reach, 1.5 * reach), ylim=(-reach, reach), aspect="equal")
    axes.set(xlabel="ahead (m)", ylabel="left (m)")


def _lines(axes: Any, values: Array, valid: Array, **style: Any) -> None:
    from matplotlib.collections import LineCollection

    lines = [line[is_valid, :2] for line, is_valid in zip(values, valid, strict=True)]
    axes.add_collection(LineCollection(lines, **style))
