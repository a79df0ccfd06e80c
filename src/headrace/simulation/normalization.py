"""Finds the statistics and the normaliser of each of a source's fields."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from headrace.base.errors import MismatchError
from headrace.formats.statistics import Statistics
from headrace.grids.forecast import Horizon
from headrace.grids.scaling import difference_figures
from headrace.simulation.formats.runs import Run
from headrace.simulation.formats.splits import Span, Splitter, matched
from headrace.simulation.formats.well_statistics import read_statistics
from headrace.simulation.sample.frames import SimulationFrames
from headrace.simulation.sample.normalizer import TRAINED_KINDS, ZSCORE, Normalizer
from headrace.simulation.sample.training_statistics import of_channels, training_statistics


@dataclasses.dataclass(frozen=True)
class Normalization:
    """The options of `open` that scale values."""

    kind: str | None
    stats: Any
    target_stats: Any
    surface_level: float


class Fitted(NamedTuple):
    """What `Fitter.fit` finds.

    Attributes:
        statistics: Those of the training split, if they are given or needed.
        measure: Measures them.
    """

    normalizers: dict[str, Normalizer]
    statistics: Statistics | None
    measure: Callable[[], Statistics]


@dataclasses.dataclass(frozen=True)
class Fitter:
    """A `Normalization`, with the other options that decide its figures.

    Attributes:
        target_splitter: The files of `target_path`, if it is given.
        layout: That of one step: "CHW" or "HWC".
    """

    normalization: Normalization
    splitter: Splitter
    target_splitter: Splitter | None
    split: str
    horizon: Horizon
    thin: int
    layout: str

    def fit(self, run: Run, stored: Mapping[str, SimulationFrames]) -> Fitted:
        """For the raw frames of each field. It measures the training split if that is needed."""
        with _blaming(self.normalization.stats or self.normalization.target_stats, run.path):
            statistics, measure = self._statistics(run, stored)
            return Fitted(self._normalizers(stored, statistics), statistics, measure)

    def _statistics(
        self, run: Run, stored: Mapping[str, SimulationFrames]
    ) -> tuple[Statistics | None, Callable[[], Statistics]]:
        kind, stats = self.normalization.kind, self.normalization.stats
        apart = None if self.target_splitter is None else "y"
        used = (own.names for name, own in stored.items() if name != apart)
        names = tuple(dict.fromkeys(name for own in used for name in own))
        stride = self.horizon.stride if self.horizon.differences else None
        measure = functools.partial(
            training_statistics, self.splitter.training, names, self.thin, stride
        )
        if stats is not None:
            given = read_statistics(stats, run)
            # Only what is normalised needs figures, and that is checked for each field.
            has_all = given.names is None and len(given.mean) == len(names)
            known = {*(given.names or ()), *(names if has_all else stored["x"].names)}
            return of_channels(given, tuple(name for name in names if name in known)), measure
        return measure() if kind in TRAINED_KINDS else None, measure

    def _normalizers(
        self, stored: Mapping[str, SimulationFrames], statistics: Statistics | None
    ) -> dict[str, Normalizer]:
        found: dict[str, Normalizer] = {}
        for name, own in stored.items():
            kind, stats = self.normalization.kind, statistics
            if name == "y":
                kind, stats = self._target_scaling(own, statistics)
            first = own.runs[0].names[0]
            found[name] = Normalizer.fit(
                kind,
                len(own.names),
                own.runs[0].grid.thinned(self.thin).shape,
                of_channels(stats, own.names) if stats and kind in TRAINED_KINDS else None,
                depth=own.names.index(first) if first in own.names else None,
                surface_level=self.normalization.surface_level,
                layout=self.layout,
            )
            if kind == "train_ds":  # It gives every channel the same figures.
                shift, scale = (
                    [figures[0]] * len(own.names)
                    for figures in (found["x"].shift or (), found["x"].scale or ())
                )
                found[name] = dataclasses.replace(found[name], shift=shift, scale=scale)
        return found

    def _target_scaling(
        self, targets: SimulationFrames, statistics: Statistics | None
    ) -> tuple[str | None, Statistics | None]:
        """The kind that normalises `y`, and its statistics."""
        kind, names = ZSCORE if self.normalization.kind == ZSCORE else None, targets.names
        if self.horizon.differences and statistics is not None:
            rows, stride = range(len(names)), self.horizon.stride
            mean, std = difference_figures(of_channels(statistics, names), rows, names, stride).T
            return ZSCORE, Statistics(mean, std, names)
        if self.target_splitter is None:
            return kind, statistics
        if self.normalization.target_stats is not None:
            return ZSCORE, read_statistics(self.normalization.target_stats, targets.runs[0])
        if kind is None:
            return None, None
        return kind, training_statistics(self._training_targets, names, self.thin, None)

    def _training_targets(self) -> list[Span]:
        assert self.target_splitter is not None
        if self.target_splitter.has_split_folders:
            return self.target_splitter.training()
        if self.splitter.has_split_folders and self.split != "train":
            raise ValueError(
                "target_path has no folder for each split, so the training split's targets cannot "
                "be measured. Give target_stats."
            )
        return matched(self.splitter.training(), self.target_splitter.uncut("train"))


@contextlib.contextmanager
def _blaming(stats: object, path: str) -> Iterator[None]:
    """Make an error about figures name their file, or else the data's."""
    try:
        yield
    except MismatchError as error:
        error.path = error.path or (str(stats) if isinstance(stats, str | os.PathLike) else path)
        raise
