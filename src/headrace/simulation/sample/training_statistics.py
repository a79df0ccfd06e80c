"""The statistics of the training split, which every split is normalised with."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.base.errors import DataError, MismatchError, listing
from headrace.base.progress import progress_bar
from headrace.base.types import Arrays
from headrace.core.field import stored_shape
from headrace.core.source import Source, read_rows
from headrace.formats.statistics import Statistics, statistics_of
from headrace.grids.changes import StepChanges
from headrace.io.index import saved_index
from headrace.ops import moments
from headrace.simulation.formats.runs import check_alike
from headrace.simulation.formats.splits import Span
from headrace.simulation.sample.channels import chosen_channels
from headrace.simulation.sample.frames import SimulationFrames, pieces


def training_statistics(
    find_spans: Callable[[], list[Span]], names: tuple[str, ...], thin: int, stride: int | None
) -> Statistics:
    """The statistics of the named channels. They are saved, so the frames are read only once.

    Args:
        find_spans: Gives the training split.
        stride: If given, the changes over so many steps are measured too.
    """
    spans = find_spans()
    if not any(span.trajectories and span.frames for span in spans):
        raise ValueError(
            "The training split has no frames to take statistics from. Raise split_ratio, or "
            "give stats."
        )
    runs = [span.run for span in spans]
    check_alike(runs, boundaries=False)
    is_wide = any(v.array.dtype.itemsize > 4 for run in runs for v in run.variables)
    dtype = np.dtype(np.float64 if is_wide else np.float32)
    frames = SimulationFrames(spans, chosen_channels(runs[0], names), dtype, thin=thin)
    path, files = frames.runs[0].path, [*frames.files, *frames.chunk_files()]
    stamps, what = [file.stamp for file in files], repr((path, dtype.name, frames.fingerprint()))
    found = saved_index("simulation-moments-1", what, stamps, lambda: _moments(frames))["moments"]
    for name, std in zip(names, moments.deviation(found), strict=True):
        if not np.isfinite(std):
            raise DataError(
                f"The training frames of {name!r} hold infinity or only NaN, so they have no "
                "statistics. Leave that part out with variables or frames.",
                path if len(frames.runs) == 1 else None,
            )
    if stride is None:
        return statistics_of(found, names)
    changes = StepChanges(frames, np.arange(len(frames)), frames.numbering.ticks(), stride)
    measure = functools.partial(_moments, changes, "stride_change")
    sums = saved_index("simulation-changes-1", f"{what} {stride}", stamps, measure)["moments"]
    return statistics_of(found, names, stride=stride, stride_diff_std=moments.deviation(sums))


def _moments(frames: Source, name: str = "values") -> Arrays:
    # `headrace.statistics` merges in another order. That changes the last bits of the result, and
    # so would change the bytes of normalised batches.
    field = frames.spec[name]
    channels = stored_shape(field)[0]
    total = np.empty((0, channels, 5))
    with progress_bar("Measuring", len(frames)) as advance, np.errstate(invalid="ignore"):
        for piece in pieces(len(frames), field.nbytes):
            rows = read_rows(frames, np.arange(piece.start, piece.stop), [name])[name]
            values = rows.reshape(len(rows), channels, -1)
            total = moments.merged(np.concatenate([total, moments.moments(values)]))[None]
            advance(len(values))
    return {"moments": total[0]}


def of_channels(stats: Statistics, names: tuple[str, ...]) -> Statistics:
    """The entries of `stats` for the named channels. Unnamed entries are taken in order."""
    known = stats.names or (names if len(names) == len(stats.mean) else ())
    if not set(names) <= set(known):
        found = (
            listing(stats.names)
            if stats.names is not None
            else f"{len(stats.mean)} unnamed channel(s)"
        )
        raise MismatchError(f"stats is for {found}, but the variables are {listing(names)}.")
    chosen = [known.index(name) for name in names]
    figures: dict[str, Any] = {
        n: v[chosen] for n, v in vars(stats).items() if isinstance(v, np.ndarray)
    }
    return dataclasses.replace(stats, names=names, **figures)
