"""One picture of workloads, each beside its fastest peer and its physical limit."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import Row

_INCHES_A_ROW = 0.19
_FASTER, _SLOWER, _LIMIT = "#1f6fb2", "#d9822b", "#7d8b99"
_PEER_TICKS = (0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 500)


def draw(groups: Sequence[Sequence[Row]], path: Path) -> None:
    """Save a PNG with a line for each row, and a gap after each group of rows."""
    rows, places, gaps = [], [], 0
    for group in groups:
        for row in group:
            places.append(len(rows) + gaps)
            rows.append(row)
        gaps += 0.7
    figure = Figure((9, 1 + _INCHES_A_ROW * places[-1]), layout="constrained")
    peers, limits = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))

    ratios = np.array([row.peers[0].ratio for row in rows])
    colours = np.where(ratios >= 1, _FASTER, _SLOWER)
    peers.barh(places, ratios - 1, left=1, color=colours)
    for place, ratio in zip(places, ratios.tolist(), strict=True):
        label = f" {ratio:,.{(ratio < 10) + (ratio < 2)}f}×"
        peers.text(max(ratio, 1), place, label, va="center", fontsize=8)
    peers.axvline(1, color="black", linewidth=0.6)
    peers.set(xscale="log", title="Beside the fastest peer")
    peers.set_xticks(_PEER_TICKS, [f"{tick:g}×" for tick in _PEER_TICKS])
    peers.set_xlim(0.9 * min(1, ratios.min()), 2 * ratios.max())
    peers.minorticks_off()

    shares = [row.limits[0].ratio if row.limits else np.nan for row in rows]
    bars = limits.barh(places, shares, color=_LIMIT)
    limits.bar_label(bars, fmt=" %.2f", fontsize=8)
    limits.axvline(1, color="black", linewidth=0.6, linestyle=":")
    limits.set(title="Beside a bare copy or codec", xlim=(0, 1.15 * np.nanmax([1, *shares])))

    peers.set_yticks(places, [row.title.replace("`", "") for row in rows], fontsize=8)
    peers.set_ylim(places[-1] + 1, -1)
    for axes in (peers, limits):
        axes.title.set_fontsize(10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
