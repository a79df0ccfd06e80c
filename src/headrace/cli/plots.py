"""Saves a domain's plot of some samples."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from headrace.base.errors import listing
from headrace.base.fingerprint import spread
from headrace.base.storage import write_atomically
from headrace.base.text import printable
from headrace.cli.arguments import domain_module
from headrace.core.source import Source

_DOTS_AN_INCH = 110


def default_indices(domain: str, source: Source) -> list[int]:
    """A few samples from all over the source."""
    return spread(len(source), domain_module(domain, "tools.plot").SAMPLES)


def save_plot(domain: str, source: Source, indices: Sequence[int], path: Path) -> None:
    """Draw the samples, in the format that the suffix of `path` names."""
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    plot = domain_module(domain, "tools.plot")
    figure = Figure(layout="constrained")
    kind = path.suffix.lower().lstrip(".")
    if kind == "gif" and hasattr(plot, "animate"):
        with write_atomically(path) as file:
            plot.animate(source, indices, file)
        return
    kinds = sorted(set(figure.canvas.get_supported_filetypes()) - {"gif"})
    if kind not in kinds:
        raise ValueError(f"{path}: the name must end in one of {listing(kinds)}.")
    plot.draw(source, indices, figure)
    for label in figure.findobj(Text):
        if text := label.get_text():  # Matplotlib's own labels of ticks are filled in later.
            lines = map(printable, text.split("\n"))
            label.set(text="\n".join(lines), parse_math=False, usetex=False)
    with write_atomically(path) as file:
        figure.savefig(file, format=kind, dpi=_DOTS_AN_INCH)
