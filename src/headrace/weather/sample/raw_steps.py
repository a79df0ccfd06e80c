"""The raw source: each step of some channels, with no windows, draws or normalising."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.weather.index.channels import full_label
from headrace.weather.sample.area import Area
from headrace.weather.sample.frames import ChannelReader, Job, Target
from headrace.weather.sample.packed import packed_mean_std, write_packed


class RawSteps(Protocol):
    """What samples are made from: the user's files, or a table of prepared data.

    Attributes:
        channels: How many channels a step has.
        names: The channels' full labels, or None if their raw values are no longer known.
        fill_levels: Whether cells below the ground are filled as they are read.
    """

    channels: int
    names: tuple[str, ...] | None
    fill_levels: bool

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        """Calls that together write one step as floats. They may run in any order."""

    def write_packed(self, step: int, target: Target) -> None:
        """Write one step as the int16 values that are stored."""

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
        moments: int64 (steps,), by which the reader's tracks find each step.
        mean_std: float64 (channels, 2), the statistics that `packed_mean_std` takes into account.
    """

    reader: ChannelReader
    moments: Array
    area: Area
    is_packed: bool = False
    mean_std: Array | None = None

    def __post_init__(self) -> None:
        self.channels = len(self.reader.channels)
        self.fill_levels = self.reader.fill_levels
        self.names: tuple[str, ...] | None = tuple(map(full_label, self.reader.channels))
        shape, dtype = (self.channels, *self.area.shape), np.int16 if self.is_packed else np.float32
        self.spec = spec = {"values": Field(shape, dtype, ("channel", "y", "x"))}
        if self.is_packed:
            spec["scores"] = Field((self.channels, 2), np.float64)

    def __len__(self) -> int:
        return len(self.moments)

    def read(self, request: Request, out: Arrays) -> None:
        for row, step in enumerate(request.indices.tolist()):
            if "scores" in out:
                out["scores"][row] = self.packed_mean_std(step, request.context)
            if "values" in out:
                target = Target(out["values"][row], self.area, request.context)
                if self.is_packed:
                    self.write_packed(step, target)
                else:
                    self.reader.read(self.moments[step], target)

    def fingerprint(self) -> Fingerprint:
        reader, area = self.reader, self.area
        places = [a for t in reader.tracks for a in (t.inputs, t.rows, np.array(t.moments is None))]
        return {
            "channels": str(reader.channels),
            "selected": self._selected(),
            "places": digest_arrays([self.moments, np.array(area.rows), area.columns, *places]),
            "fill_levels": reader.fill_levels,
        }

    def describe(self, index: int) -> str:
        return ", ".join(self.paths(index))

    def jobs(self, step: int, target: Target) -> Iterator[Job]:
        return self.reader.jobs(self.moments[step], target)

    def write_packed(self, step: int, target: Target) -> None:
        write_packed(self.reader, self.moments[step], target)

    def packed_mean_std(self, step: int, context: Context) -> Array:
        return packed_mean_std(self.reader, self.moments[step], self.mean_std)

    def read_raw(self, step: int, channels: Sequence[int], out: Array, context: Context) -> None:
        moment, tracks = self.moments[step], self.reader.tracks
        if all(track.has(moment) for track in tracks):
            reader = ChannelReader([self.reader.channels[index] for index in channels], tracks)
            reader.read(moment, Target(out, self.area, context))
        else:
            out[...] = np.nan

    def paths(self, step: int) -> list[str]:
        return [track.path(track.entry(self.moments[step])) for track in self.reader.tracks]

    def origin(self) -> Fingerprint:
        return self.reader.archive.fingerprint()

    def selection(self) -> Fingerprint:
        return {
            "selected": digest_arrays([np.array(self._selected())]),
            "stored": digest_arrays(a for t in self.reader.tracks for a in (t.inputs, t.rows)),
        }

    def table(self, steps: Array) -> Table:
        return dataclasses.replace(self, moments=self.moments[steps])._recipe()

    def _recipe(self) -> Table:
        return Table(self, self._inputs)

    def _inputs(self) -> Iterator[object]:
        yield [track.moments for track in self.reader.tracks]
        yield self.mean_std if self.is_packed else None
        yield from self.reader.archive.contents()

    def _selected(self) -> str:
        """The index that `select` chose along each further axis of each channel."""
        return str([sorted(variable.axes.fixed.items()) for variable in self.reader.examples])
