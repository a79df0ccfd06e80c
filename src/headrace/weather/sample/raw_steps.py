"""The raw source: each step of some channels, with no windows, draws or normalising."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.grids.reading import stretches
from headrace.weather.formats.variable import Channel
from headrace.weather.index.channels import full_label
from headrace.weather.index.tracks import Track
from headrace.weather.sample.area import Area
from headrace.weather.sample.frames import (
    ChannelRun,
    Job,
    Target,
    run_fetches,
    run_jobs,
    stored_planes,
    write_filled,
)
from headrace.weather.sample.packed import packed_mean_std, write_packed


class RawSteps(Protocol):
    """What samples are made from: the user's files, or a table of prepared data.

    Attributes:
        names: The channels' full labels, or None if their raw values are no longer known.
        fill_levels: Whether cells below the ground are filled as they are read.
    """

    channel_count: int
    names: tuple[str, ...] | None
    fill_levels: bool

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        """Calls that together write one step. They may be made in any order."""

    def planes(self, step: int, spare: Target) -> list[Array]:
        """One step's physical values, as float32 (some channels, rows, columns) arrays in order.

        They are views of where the values lie, or else are decoded into `spare`. Use them at once.
        """

    def fetches(self, step: int, area: Area, context: Context) -> Iterable[Fetch]:
        """What writing an area of one step will fetch from storage."""

    def packed_mean_std(self, step: int, context: Context) -> Array:
        """float64 (channels, 2) such that `(packed - mean) / std` is what float32 would give."""

    def read_raw(self, step: int, channels: Sequence[int], out: Array, context: Context) -> None:
        """Write some channels to float32 `out`, with no level filled. An absent step is NaN."""

    def paths(self, step: int) -> list[str]:
        """The user's files that hold a step."""

    def origin(self) -> Fingerprint:
        """Identifies the files."""

    def selection(self) -> Fingerprint:
        """Identifies what is read from the files."""

    def table(self, steps: Array) -> Table:
        """What `prepare` stores for these rising steps."""


@dataclasses.dataclass(eq=False, repr=False)
class FileSteps(Source):
    """`RawSteps` in the user's files.

    As a source it delivers `values`, float32 (channel, y, x) over the area. If `is_packed`, they
    are int16 and come with their `packed_mean_std` as `scores`.

    Attributes:
        tracks: Where the channels are stored, all in one archive.
        moments: int64 (steps,), by which the tracks find each step.
        mean_std: float64 (channels, 2), the statistics that `packed_mean_std` takes into account.
    """

    channels: list[Channel]
    tracks: Sequence[Track]
    moments: Array
    area: Area
    fill_levels: bool = False
    is_packed: bool = False
    mean_std: Array | None = None

    def __post_init__(self) -> None:
        self.channel_count = count = len(self.channels)
        self.names: tuple[str, ...] | None = tuple(map(full_label, self.channels))
        dtype = np.int16 if self.is_packed else np.float32
        self.spec = spec = {
            "values": Field((count, *self.area.shape), dtype, ("channel", "y", "x"))
        }
        if self.is_packed:
            spec["scores"] = Field((count, 2), np.float64)
        self._archive = self.tracks[0].archive
        self._track_of = {c: n for n, track in enumerate(self.tracks) for c in track.channels}
        self._lowest_holes: dict[str, int] = {}
        self._latest_spans: tuple[list[int], object, list[slice]] = [], None, []

    def __len__(self) -> int:
        return len(self.moments)

    def read(self, request: Request, out: Arrays) -> None:
        for row, step in enumerate(request.indices.tolist()):
            if "scores" in out:
                out["scores"][row] = self.packed_mean_std(step, request.context)
            if "values" in out:
                for job in self.jobs(step, Target(out["values"][row], self.area, request.context)):
                    job()

    def fingerprint(self) -> Fingerprint:
        places = [a for t in self.tracks for a in (t.inputs, t.rows, np.array(t.moments is None))]
        area = [np.array(self.area.rows), self.area.columns]
        return {
            "channels": str(self.channels),
            "selected": self._selected(),
            "places": digest_arrays([self.moments, *area, *places]),
            "fill_levels": self.fill_levels,
        }

    def describe(self, index: int) -> str:
        return ", ".join(self.paths(index))

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        for run, span in self._runs(step, self.channels):
            yield from self._run_jobs(run, target.channels(span))

    def planes(self, step: int, spare: Target) -> list[Array]:
        found = []
        for run, span in self._runs(step, self.channels):
            views = None if self._fills(run) else stored_planes(run, spare.area, spare.context)
            if views is None:
                views = [spare.out[span]]
                for job in self._run_jobs(run, spare.channels(span)):
                    job()
            found += views
        return found

    def fetches(self, step: int, area: Area, context: Context) -> Iterator[Fetch]:
        for run, _ in self._runs(step, self.channels):
            yield from run_fetches(run, area, context)

    def packed_mean_std(self, step: int, context: Context) -> Array:
        given = (
            np.full((self.channel_count, 2), (0.0, 1.0)) if self.mean_std is None else self.mean_std
        )
        runs = self._runs(step, self.channels)
        return np.concatenate([packed_mean_std(run.variable, given[span]) for run, span in runs])

    def read_raw(self, step: int, channels: Sequence[int], out: Array, context: Context) -> None:
        if not all(track.has(self.moments[step]) for track in self.tracks):
            out[...] = np.nan
            return
        for run, span in self._runs(step, [self.channels[index] for index in channels]):
            for job in run_jobs(run, Target(out[span], self.area, context)):
                job()

    def paths(self, step: int) -> list[str]:
        return [self._archive.inputs[t.locate(self.moments[step]).input].path for t in self.tracks]

    def origin(self) -> Fingerprint:
        return self._archive.fingerprint()

    def selection(self) -> Fingerprint:
        return {
            "selected": digest_arrays([np.array(self._selected())]),
            "stored": digest_arrays(a for t in self.tracks for a in (t.inputs, t.rows)),
            **({} if self._archive.reading.valid_range else {"valid_range": False}),
        }

    def table(self, steps: Array) -> Table:
        return dataclasses.replace(self, moments=self.moments[steps])._recipe()

    def _recipe(self) -> Table:
        return Table(self, self._inputs)

    def _inputs(self) -> Iterator[object]:
        yield [track.moments for track in self.tracks]
        yield self.mean_std if self.is_packed else None
        yield from self._archive.contents()

    def _fills(self, run: ChannelRun) -> bool:
        variable = run.variable
        has_levels = not (variable.is_stack or variable.is_series) and len(variable.channels) > 1
        return self.fill_levels and has_levels

    def _run_jobs(self, run: ChannelRun, target: Target) -> Iterable[Job]:
        if self.is_packed:
            return [functools.partial(write_packed, run, target)]
        if self._fills(run):
            return [functools.partial(write_filled, run, target, self._lowest_holes)]
        return run_jobs(run, target)

    def _selected(self) -> str:
        """The index that `select` chose along each further axis of each channel."""
        return str([sorted(self._archive.examples[c].axes.fixed.items()) for c in self.channels])

    def _runs(self, step: int, channels: Sequence[Channel]) -> Iterator[tuple[ChannelRun, slice]]:
        """Channels that are neighbours in a variable too, with their span among `channels`."""
        places = [track.locate(self.moments[step]) for track in self.tracks]
        inputs = [place.input for place in places]
        headers = list(map(self._archive.places, inputs))
        known_inputs, known_channels, spans = self._latest_spans
        # Most steps lie in the same files as the one before, and so have the same runs.
        if known_inputs != inputs or known_channels is not channels:
            found = [headers[self._track_of[channel]][channel] for channel in channels]
            follows = [b == (a[0], a[1] + 1) for a, b in itertools.pairwise(found)]
            spans = list(stretches(~np.array(follows, bool)))
            self._latest_spans = inputs, channels, spans
        for span in spans:
            channel = channels[span.start]
            track = self._track_of[channel]
            variable, start = headers[track][channel]
            yield (
                ChannelRun(variable, places[track].row, start, start + span.stop - span.start),
                span,
            )
