"""Cutting recordings into samples: at even steps, or at their labelled times."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.errors import DataError, MismatchError, warn
from headrace.base.types import Array, Arrays
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.formats.base import Decoder
from headrace.events.formats.boxes import BoxTable
from headrace.events.formats.columns import Hints
from headrace.events.formats.reading import open_unknown
from headrace.events.formats.time_index import WindowReader, read_range, time_index
from headrace.io.index import build_each

MOST_WINDOWS = 1 << 26
# One damaged time can stretch a short recording over days.
MOST_EMPTY_WINDOWS = 1 << 20
LATEST_TIME = 1 << 53

# A label at a round time may lie just beyond the first or the last event.
_SLACK_MICROSECONDS = 1000


class SampleEnds(NamedTuple):
    """The samples, by recording and then by time.

    Attributes:
        owners: int64 (samples,): positions among the recordings, each of which has some.
        ends: int64 (samples,): the time after each sample's last.
    """

    owners: Array
    ends: Array


class Cut(NamedTuple):
    """One recording, ready for its windows to be read.

    Attributes:
        strays: How many of its boxes lie outside its time.
    """

    reader: WindowReader
    ends: Array
    boxes: BoxTable | None
    strays: int


def cut_recordings(
    found: Listing, hints: Hints, length: int, window: int, step: int
) -> tuple[Listing, SampleEnds, list[Cut]]:
    """Index the recordings, and keep those that have a sample. A sample lasts for `length` µs."""
    by_path: dict[str, list[Recording]] = {}
    for recording in found.recordings:
        by_path.setdefault(recording.path, []).append(recording)

    def cut_file(path: str) -> dict[Recording, Cut]:
        decoder = open_unknown(path, hints)
        index = time_index(decoder, hints, for_windows=True)
        return {own: _cut(own, decoder, index, length, window, step) for own in by_path[path]}

    files = build_each(cut_file, list(by_path), "Indexing recordings")
    cuts = {recording: cut for file in files for recording, cut in file.items()}
    kept = [recording for recording in found.recordings if len(cuts[recording].ends)]
    _report(found, cuts, kept, window)
    own = [cuts[recording] for recording in kept]
    owners = np.repeat(np.arange(len(own)), [len(cut.ends) for cut in own])
    windows = SampleEnds(owners, np.concatenate([cut.ends for cut in own]))
    return dataclasses.replace(found, recordings=kept), windows, own


def _cut(
    recording: Recording, decoder: Decoder, index: Arrays, length: int, window: int, step: int
) -> Cut:
    if recording.span is None:
        times = np.concatenate([index["first"], index["last"]])
    else:
        times = read_range(decoder, index, *recording.span)["t"]
    first, last = (int(times.min()), int(times.max())) if len(times) else (0, -LATEST_TIME)
    if first < -LATEST_TIME or last > LATEST_TIME:
        cause = f"Its times run from {first} to {last}; they should be microseconds."
        raise DataError(cause, recording.path)
    boxes, strays = None, 0
    if recording.boxes is not None:
        boxes = BoxTable(recording.boxes)
        ends = boxes.times
        outside = (ends < first - _SLACK_MICROSECONDS) | (ends > last + _SLACK_MICROSECONDS)
        strays = int(boxes.counts[outside].sum())
    else:
        count = max(0, (last - first - window) // step + 1)
        if count > MOST_WINDOWS:
            raise MismatchError(
                f"It would give {count:,} windows; the limit is {MOST_WINDOWS:,}. Choose a longer "
                "sample_step, which is in microseconds, or check its times.",
                recording.path,
            )
        if (last - first) // max(window, step) > max(MOST_EMPTY_WINDOWS, decoder.content.size):
            raise MismatchError(
                f"Its times run from {first:,} to {last:,} µs, so nearly all of its {count:,} "
                "windows would be empty. Check it for a stray time, and check time_unit and "
                "sample_window, which is in microseconds.",
                recording.path,
            )
        ends = first + window + step * np.arange(count)
    return Cut(WindowReader(decoder, index, ends - length, ends), ends, boxes, strays)


def _report(
    found: Listing, cuts: dict[Recording, Cut], kept: Sequence[Recording], window: int
) -> None:
    has_boxes = found.recordings[0].boxes is not None
    fault = "have no boxes" if has_boxes else f"are shorter than sample_window ({window:,} µs)"
    if not kept:
        raise MismatchError(f"All recordings {fault}, so there is no sample.", found.folder)
    if empty := [recording.path for recording, cut in cuts.items() if not len(cut.ends)]:
        warn(f"{len(empty):,} recording(s) {fault} and give no sample, such as {empty[0]}.")
    if strays := [(recording.boxes, cut.strays) for recording, cut in cuts.items() if cut.strays]:
        warn(
            f"{sum(count for _, count in strays):,} box(es) in {len(strays):,} file(s) lie outside "
            f"the time of their recording, such as in {strays[0][0]}. Their samples are kept, and "
            "may have no events. Check that the files are whole and belong together."
        )
