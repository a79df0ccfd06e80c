"""The statistics of the training split, which every split is normalised with."""

from __future__ import annotations

import dataclasses

import numpy as np

from headrace.base.errors import listing
from headrace.base.types import PathLike
from headrace.formats.statistics import Statistics, given_statistics
from headrace.simulation.formats.runs import check_alike
from headrace.simulation.formats.splits import Splitter
from headrace.simulation.sample.channels import chosen_channels
from headrace.simulation.sample.frames import Frames


class Training:
    """Finds the statistics when they are first wanted, unless they were `given`."""

    def __init__(
        self, splitter: Splitter, names: tuple[str, ...], given: Statistics | PathLike | None
    ) -> None:
        self._splitter = splitter
        self._names = names
        self._found = None if given is None else _of_channels(given_statistics(given), names)

    @property
    def statistics(self) -> Statistics:
        """One entry for each chosen channel."""
        if self._found is None:
            self._found = self._measure()
        return self._found

    def _measure(self) -> Statistics:
        spans = self._splitter.training()
        runs = [span.run for span in spans]
        check_alike(runs, boundaries=False)
        is_wide = any(v.array.dtype.itemsize > 4 for run in runs for v in run.variables)
        dtype = np.dtype(np.float64 if is_wide else np.float32)
        frames = Frames(spans, chosen_channels(runs[0], self._names), dtype)
        if not len(frames):
            raise ValueError(
                "The training split has no frames to take statistics from. Raise split_ratio, or "
                "give stats."
            )
        return frames.statistics()


def _of_channels(stats: Statistics, names: tuple[str, ...]) -> Statistics:
    known = stats.names or (names if len(names) == len(stats.mean) else ())
    if not set(names) <= set(known):
        found = listing(stats.names) if stats.names else f"{len(stats.mean)} unnamed channel(s)"
        raise ValueError(f"stats is for {found}, but the variables are {listing(names)}.")
    chosen = [known.index(name) for name in names]
    figures = {n: v[chosen] for n, v in vars(stats).items() if isinstance(v, np.ndarray)}
    return dataclasses.replace(stats, names=names, **figures)
