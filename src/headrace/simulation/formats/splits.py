"""Which files, trajectories and frames make up each split."""

from __future__ import annotations

import bisect
import collections
import dataclasses
import itertools
import math
import os
import posixpath
from collections.abc import Mapping, Sequence

from headrace.base.errors import DataError, MismatchError, listing, warn
from headrace.datasets.splits import missing_split, reached_split, split_folders, split_named
from headrace.formats.arrays.zarr import is_zarr
from headrace.grids.windows import MOST_STEPS
from headrace.io import paths
from headrace.simulation.formats import layouts, pdebench
from headrace.simulation.formats.named_arrays import ArrayNames
from headrace.simulation.formats.runs import Run, check_times

SUFFIXES = (".npy", ".h5", ".hdf5", ".hdf")
_NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")


@dataclasses.dataclass(frozen=True)
class Span:
    """The same frames of some trajectories of a run.

    Attributes:
        first: How many trajectories the files before the run have.
    """

    run: Run
    trajectories: range
    frames: range
    first: int = 0


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Finds the spans of any split of one data set.

    Attributes:
        files: The paths in each split's folder, or all under "" if `ratio` is to cut them.
        by: "time", "trajectory", "pdebench", or None for what is usual for the format.
        frames: The (start, stop) of each trajectory that is kept before splitting.
        names: The arrays that the options name.
        drops: A list of drops for each run, in place of those that are found by name.
    """

    files: dict[str, list[str]]
    ratio: float
    by: str | None
    frames: tuple[int, int | None]
    stored_layout: str | Mapping[str, str] | None
    names: ArrayNames = dataclasses.field(default_factory=ArrayNames)
    drops: Sequence[str] = ()
    _runs: dict[str, list[Run]] = dataclasses.field(default_factory=dict, init=False)

    def spans(self, split: str) -> list[Span]:
        """The spans of a split, which may be empty."""
        if "" in self.files:
            return self._cut(self._whole(""), split)
        if split == "all":
            return _counted([span for name in self.files for span in self._whole(name)])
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

    def uncut(self, split: str) -> list[Span]:
        """All that the files hold, or all in the split's folder if there is one."""
        return self._whole("") if "" in self.files else self.spans(split)

    @property
    def has_split_folders(self) -> bool:
        """Whether a file's folder decides its split."""
        return "" not in self.files or self._is_split_by_folder(self._whole("")[0].run)

    def _is_split_by_folder(self, run: Run) -> bool:
        return run.format == layouts.WELL and self.by is None

    def _whole(self, name: str) -> list[Span]:
        if name not in self._runs:
            self._runs[name] = self._read(self.files[name])
        runs = self._runs[name]
        return _counted([Span(run, range(run.trajectories), self._kept(run)) for run in runs])

    def _read(self, files: Sequence[str]) -> list[Run]:
        runs = [
            run.with_scalars((*self.names.forcings, *self.names.constants))
            for path, drops in _with_drops(files).items()
            for run in layouts.read_runs(path, self.stored_layout, drops, self.names)
        ]
        if self.drops:
            if len(self.drops) != len(runs) or len(self.files) > 1:
                raise MismatchError(
                    f"drops names {len(self.drops)} list(s), and takes one for each run, in a "
                    f"path without the splits' folders. Here there are {len(runs)} run(s).",
                    runs[0].path,
                )
            runs = list(map(layouts.with_drops, runs, self.drops))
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
        is_own = self.by == "pdebench"
        wanted = _pdebench_share(count, run, split) if is_own else share(count, self.ratio, split)
        spans = []
        for span in whole:
            own = slice(max(wanted.start - span.first, 0), max(wanted.stop - span.first, 0))
            spans.append(dataclasses.replace(span, trajectories=span.trajectories[own]))
        return spans


def _counted(spans: Sequence[Span]) -> list[Span]:
    firsts = itertools.accumulate((span.run.trajectories for span in spans), initial=0)
    return [dataclasses.replace(s, first=first) for s, first in zip(spans, firsts, strict=False)]


def _pdebench_share(count: int, run: Run, split: str) -> slice:
    """The trajectories that PDEBench's own loaders give a split."""
    if split == "val":
        raise missing_split(
            split, run.path, "split_by='pdebench' makes only a training and a test split."
        )
    if run.group:
        return slice(9 * count // 10, count) if split == "test" else slice(0, 9 * count // 10)
    return slice(0, count // 10) if split == "test" else slice(count // 10, count)


def matched(spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    """The parts of `others` with the trajectories and frames of `spans`, in the order of those."""
    firsts, found = [other.first for other in others], []
    for span in spans:
        start, stop = (
            span.first + end for end in (span.trajectories.start, span.trajectories.stop)
        )
        lowest, highest = bisect.bisect_right(firsts, start) - 1, bisect.bisect_left(firsts, stop)
        for other in others[lowest:highest]:
            own = _shared(range(start - other.first, stop - other.first), other.trajectories)
            if own and (frames := _shared(span.frames, other.frames)):
                found.append(Span(other.run, own, frames, other.first))
    return found


def _shared(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def share(count: int, ratio: float, split: str) -> slice:
    """A split's part of `count` frames or trajectories, rounded as SmartFlow rounds it."""
    train = math.floor((ratio * ratio) * count)
    val = train + math.floor(((1 - ratio) * ratio) * count)
    return {"train": slice(0, train), "val": slice(train, val), "test": slice(val, count)}[split]


def split_files(
    given: paths.Paths, *, any_format: bool = False, drops: Sequence[str] = ()
) -> dict[str, list[str]]:
    """The files of frames and drops that a path stands for, in the form of `Splitter.files`.

    Args:
        any_format: Also take the NetCDF files and Zarr stores in a folder.
        drops: Files that hold no frames, whatever their names.
    """
    folders: Mapping[str, paths.Paths] = {}
    if isinstance(given, str | os.PathLike) and paths.is_folder(paths.resolve(given)):
        if is_zarr(paths.resolve(given)):
            return {"": [paths.resolve(given)]}
        folders = _split_folders(paths.resolve(given))
    found = (folders or {"": given}).items()
    return {split: _frame_files(path, any_format, drops) for split, path in found}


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


def _frame_files(given: paths.Paths, any_format: bool, drops: Sequence[str]) -> list[str]:
    """Where there are mattflow runs, no other file is taken for frames."""
    suffixes = SUFFIXES + _NETCDF_SUFFIXES * any_format
    found = paths.find_files(given, suffixes, is_item=_is_store if any_format else None)
    found = [path for path in found if path not in drops] or found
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


def _is_store(path: str) -> bool:
    return not paths.is_file(path) and is_zarr(path)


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
