"""Choosing a split's samples from all that a data set has."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence

import numpy as np

from headrace.base.checks import refuse_given
from headrace.base.errors import DataError, listing
from headrace.datasets.splits import is_training, missing_split, split_by_share
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.datasets.named import DATASETS
from headrace.io import paths

SPLIT_RULES = ("share", "spikingjelly", "tebn")

_PUBLIC_SHARE = 0.9
_TEBN_TEST_FILES = 100


def choose_split(
    found: Listing, dataset: str, split: str, ratio: float | None, rule: str
) -> list[Recording]:
    """The samples of "train", "val", "test" or "all", in the listing's order."""
    recordings = list(found.recordings)
    has_splits = recordings[0].trains is not None
    if has_splits:
        own_rule = None if rule == "share" else rule
        refuse_given("on data with splits of its own", split_ratio=ratio, split_rule=own_rule)
    if split == "all":
        return recordings
    if has_splits:
        trains = is_training(split)
        chosen = [recording for recording in recordings if recording.trains == trains]
    else:
        usual = 1 if DATASETS[dataset].is_own else _PUBLIC_SHARE
        chosen = _by_rule(recordings, split, usual if ratio is None else ratio, rule)
    if not chosen:
        advice = "Choose another, such as 'all'" + ("." if has_splits else ", or set split_ratio.")
        raise missing_split(
            split, found.folder, f"None of its {len(recordings)} samples is in it. {advice}"
        )
    return chosen


def choose_files(found: Listing, names: Sequence[str | os.PathLike[str]]) -> list[Recording]:
    """The samples of the files named, in that order. A name is any unambiguous end of a path."""
    by_file_name: dict[str, list[Recording]] = {}
    for recording in found.recordings:
        by_file_name.setdefault(recording.path.rpartition("/")[2], []).append(recording)
    chosen = []
    for given in names:
        name = "/" + os.fspath(given).strip().replace("\\", "/").removeprefix("./").lstrip("/")
        namesakes = by_file_name.get(name.rpartition("/")[2], [])
        matches = [recording for recording in namesakes if recording.path.endswith(name)]
        matches = matches or [r for r in namesakes if r.path == paths.resolve(given)]
        files = sorted({recording.path for recording in matches})
        if len(files) != 1:
            fault = f"could be {listing(files, 3)}" if files else "is not among the recordings"
            raise DataError(f"The split names {os.fspath(given)!r}, which {fault}.", found.folder)
        chosen += matches
    return chosen


def _by_rule(recordings: list[Recording], split: str, ratio: float, rule: str) -> list[Recording]:
    trains = is_training(split)
    if rule == "tebn":
        return [r for r in recordings if (_file_number(r.path) >= _TEBN_TEST_FILES) == trains]
    ranked = recordings if rule == "share" else sorted(recordings, key=lambda r: r.path)
    labels = np.array([recording.label for recording in ranked])
    positions = split_by_share(labels, split, ratio, round if rule == "share" else math.ceil)
    chosen = {ranked[position] for position in positions}
    return [recording for recording in recordings if recording in chosen]


def _file_number(path: str) -> int:
    number = re.search(r"([0-9]+)\.\w+$", path)
    if number is None:
        raise DataError("split_rule='tebn' needs file names that end in a number.", path)
    return int(number[1])
