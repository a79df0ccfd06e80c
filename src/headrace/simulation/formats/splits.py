"""Which files, trajectories and frames make up each split."""

from __future__ import annotations

import collections
import dataclasses
import math
import os
import posixpath
from collections.abc import Mapping, Sequence

from headrace.base.errors import DataError, listing, warn
from headrace.datasets.splits import missing_split, reached_split, split_folders, split_named
from headrace.grids.windows import MOST_STEPS
from headrace.io import paths
from headrace.simulation.formats import layouts, pdebench
from headrace.simulation.formats.runs import Run, check_times

SUFFIXES = (".npy", ".h5", ".hdf5", ".hdf")


@dataclasses.dataclass(frozen=True)
class Span:
    """The same frames of some trajectories of a run."""

    run: Run
    trajectories: range
    frames: range


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Finds the spans of any split of one data set.

    Attributes:
        files: The paths in each split's folder, or all under "" if `ratio` is to cut them.
        by: "time", "trajectory", or None for what is usual for the format.
        frames: The (start, stop) of each trajectory that is kept before splitting.
    """

    files: dict[str, list[str]]
    ratio: float
    by: str | None
    frames: tuple[int, int | None]
    stored_layout: str | None
    _runs: dict[str, list[Run]] = dataclasses.field(default_factory=dict, init=False)

    def spans(self, split: str) -> list[Span]:
        """The spans of a split, which may be empty."""
        if "" in self.files:
            return self._cut(self._whole(""), split)
        if split == "all":
            return [span for name in self.files for span in self._whole(name)]
        name = reached_split(split, self.files)
        if name not in self.files:
            raise missing_split(
                split,
                posixpath.dirname(next(iter(self.files.values()))[0]),
                f"It has {listing(self.files)}. Open the folder that holds every split's folder.",
            )
        return self._whole(name)

    def training(self) -> list[Span]:
        """The spans whose statistics serve every split."""
        run = self._whole("")[0].run if "" in self.files else None
        if run and self._is_split_by_folder(run) and _folder_split(run) in ("val", "test"):
            beside = split_files(posixpath.dirname(posixpath.dirname(run.path)))
            return dataclasses.replace(self, files=beside).spans("train")
        return self.spans("train")

    def _is_split_by_folder(self, run: Run) -> bool:
        return run.format == layouts.WELL and self.by is None

    def _whole(self, name: str) -> list[Span]:
        if name not in self._runs:
            self._runs[name] = self._read(self.files[name])
        return [Span(run, range(run.trajectories), self._kept(run)) for run in self._runs[name]]

    def _read(self, files: Sequence[str]) -> list[Run]:
        runs = [
            run
            for path, drops in _with_drops(files).items()
            for run in layouts.read_runs(path, self.stored_layout, drops)
        ]
        total = 0
        for run in runs:
            total += max(run.trajectories, 1) * max(run.steps, 1)
            if total > MOST_STEPS:
                raise run.error(f"It takes the data over the limit of {MOST_STEPS:,} frames.")
            check_times(run, self._kept(run))
        return runs

    def _kept(self, run: Run) -> range:
        return range(run.steps)[slice(*self.frames)]

    def _cut(self, whole: list[Span], split: str) -> list[Span]:
        run = whole[0].run
        if split == "all":
            return whole
        if self._is_split_by_folder(run):
            if split in ("train", _folder_split(run)):
                return whole
            raise missing_split(
                split,
                run.path,
                "The Well keeps its splits in the folders train, valid and test. Open the folder "
                "that holds those, or cut these files with split_by='trajectory' or 'time', for "
                "training too.",
            )
        count = sum(len(span.trajectories) for span in whole)
        is_pdebench = run.format in pdebench.FORMATS
        if (self.by or ("trajectory" if is_pdebench and count > 1 else "time")) == "time":
            return [
                dataclasses.replace(s, frames=s.frames[share(len(s.frames), self.ratio, split)])
                for s in whole
            ]
        wanted, spans, first = share(count, self.ratio, split), [], 0
        for span in whole:
            own = slice(max(wanted.start - first, 0), max(wanted.stop - first, 0))
            spans.append(dataclasses.replace(span, trajectories=span.trajectories[own]))
            first += len(span.trajectories)
        return spans


def share(count: int, ratio: float, split: str) -> slice:
    """A split's part of `count` frames or trajectories, rounded as SmartFlow rounds it."""
    train = math.floor((ratio * ratio) * count)
    val = train + math.floor(((1 - ratio) * ratio) * count)
    return {"train": slice(0, train), "val": slice(train, val), "test": slice(val, count)}[split]


def split_files(given: paths.Paths) -> dict[str, list[str]]:
    """The files of frames and drops that a path stands for, in the form of `Splitter.files`."""
    folders: Mapping[str, paths.Paths] = {}
    if isinstance(given, str | os.PathLike) and paths.is_folder(paths.resolve(given)):
        folders = _split_folders(paths.resolve(given))
    return {split: _frame_files(path) for split, path in (folders or {"": given}).items()}


def _split_folders(folder: str) -> dict[str, str]:
    """The folder of each split, directly below `folder` or, as in The Well, below its `data`."""
    for parent in (folder, paths.join(folder, "data")):
        entries = paths.list_folder(parent) if paths.is_folder(parent) else []
        if any(entry.name.startswith(layouts.FRAMES_PREFIX) for entry in entries):
            break
        if entries and (found := split_folders(parent)):
            return found
    return {}


def _folder_split(run: Run) -> str | None:
    return split_named(posixpath.basename(posixpath.dirname(run.path)))


def _frame_files(given: paths.Paths) -> list[str]:
    """Where there are mattflow runs, no other file is taken for frames."""
    found = paths.find_files(given, SUFFIXES)
    names = {path: posixpath.basename(path) for path in found}
    files = [path for path in found if names[path].startswith(layouts.FRAMES_PREFIX)]
    files = files or [path for path in found if not names[path].startswith(layouts.DROPS_PREFIX)]
    if not files:
        raise DataError(
            f"This is a list of drops. Its frames, {layouts.FRAMES_PREFIX}*.npy, are needed too.",
            found[0],
        )
    if repeated := [path for path, count in collections.Counter(files).items() if count > 1]:
        raise DataError("The file is given twice, so its frames would be too.", repeated[0])
    lists = [path for path in found if names[path].startswith(layouts.DROPS_PREFIX)]
    if others := sorted(set(found) - {*files, *lists}):
        warn(
            f"{len(others):,} file(s), such as this, are named neither as mattflow's runs "
            f"nor as its lists of drops ({layouts.DROPS_PREFIX}*), and were left out.",
            others[0],
        )
    return files + lists


def _with_drops(files: Sequence[str]) -> dict[str, str | None]:
    """Each file of frames, with the list of its name that was given from another folder."""
    lists = {path for path in files if posixpath.basename(path).startswith(layouts.DROPS_PREFIX)}
    beside = {path: layouts.drops_beside(path) for path in files if path not in lists}
    paired: dict[str, str | None] = dict.fromkeys(beside)
    for drops in sorted(lists - set(beside.values())):
        owners = [
            path
            for path, own in beside.items()
            if own not in lists and posixpath.basename(own) == posixpath.basename(drops)
        ]
        if len(owners) == 1 and paired[owners[0]] is None:
            paired[owners[0]] = drops
        else:
            warn(
                "This list of drops was not used, because its name does not single out a run. Put "
                f"it beside its run, and give both the same name after {layouts.DROPS_PREFIX} and "
                f"{layouts.FRAMES_PREFIX}.",
                drops,
            )
    return paired
