"""The raw frames of a split, numbered across its trajectories."""

from __future__ import annotations

import dataclasses
import math
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.errors import ignoring_damage
from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, stored_shape
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.arrays.base import ContiguousArray, c_strides
from headrace.grids.reading import Rows, mapped_whole, stretches
from headrace.io import paths
from headrace.io.files import File, fingerprint_files
from headrace.simulation.formats.runs import CHANNEL, TIME, TRAJECTORY, Mesh, Quantity
from headrace.simulation.formats.splits import Span
from headrace.simulation.sample import interleaving
from headrace.simulation.sample.numbering import Numbering, Segment

# Frames are read this many bytes at a time: enough that the GIL is rarely given up, and few
# enough to be in the processor's cache when they are used.
PIECE_BYTES = 12 << 20
# Using frames where they lie takes half the time of copying them, but only while their mapping is
# kept, and a mapping counts as resident memory. So only a run up to this size is mapped.
LARGEST_MAPPED_BYTES = 256 << 20


class SimulationFrames(Source):
    """Each stored frame once, as the field `values` of shape (channels, *grid).

    Args:
        channels: The positions, among the runs' channels, of those to read.
        dtype: float32 or float64.
        mmap: Whether a single small run may be used where it lies.
        thin: Keep every so many cells along each axis.

    Attributes:
        names: The name of each chosen channel.
        numbering: Which frame each row is.
        spans, runs: The span and the run behind each of the numbering's segments.
        files: Every file that the frames depend on.
    """

    _reads_files = True
    parents = ()

    def __init__(
        self,
        spans: Sequence[Span],
        channels: Sequence[int],
        dtype: DType,
        *,
        mmap: bool = False,
        thin: int = 1,
    ) -> None:
        grid = spans[0].run.grid
        field = Field((len(channels), *grid.thinned(thin).shape), dtype, (CHANNEL, *grid.axes))
        self.spec = {"values": field}
        self.names = tuple(spans[0].run.names[channel] for channel in channels)
        spans = [span for span in spans if span.trajectories and span.frames]
        self.numbering = Numbering([Segment(s.trajectories, s.frames, s.run.drops) for s in spans])
        self.runs = [span.run for span in spans]
        self.files = list({file.path: file for run in self.runs for file in run.files}.values())
        self.spans = spans
        self._thin = thin
        self._readers = [_readers(run.variables, channels, grid, thin) for run in self.runs]
        self._mapped = self._readers[0][0].mappable(field) if mmap and len(spans) == 1 else None

    def __len__(self) -> int:
        return len(self.numbering)

    def read(self, request: Request, out: Arrays) -> None:
        segments, trajectories, frames = self.numbering.locate(request.indices)
        for rows in stretches(segments[1:] != segments[:-1]):
            for reader in self._readers[segments[rows.start]]:
                reader.read(trajectories[rows], frames[rows], out["values"][rows], request.context)

    def in_place(self, steps: Array, context: Context) -> tuple[Array, Array] | None:
        """The file's own pages as (n, channels, cells) frames, and which each of `steps` is.

        Returns None unless the run is mapped and the cache has room to keep the mapping.
        """
        values = None if self._mapped is None else mapped_whole(self._mapped, context, smallest=0)
        if values is None:
            return None
        places, (channels, *grid) = self.numbering.locate(steps), stored_shape(self.spec["values"])
        rows = places.trajectories * self.runs[0].steps + places.frames
        return values.reshape(-1, channels, math.prod(grid)), rows

    def chunk_files(self) -> list[File]:
        """All that is in the runs' Zarr stores, which can change with no trace in `files`."""
        stores = dict.fromkeys(run.store for run in self.runs if run.store)
        listed = filter(paths.is_folder, stores)  # A web server need not show its folders.
        return [File(path) for store in listed for path in paths.walk(store)]

    def describe(self, index: int) -> str:
        segment, trajectory, frame = map(int, self.numbering.locate(np.array(index)))
        run = self.runs[segment]
        place = [f"frame {frame}"]
        if run.group or run.trajectories > 1:
            place.append(f"trajectory {run.group or trajectory}")
        return " of ".join(
            [*place, posixpath.basename(run.store) if run.store else run.files[0].name]
        )

    def fingerprint(self) -> Fingerprint:
        ranges = [self.numbering.corners, self.numbering.counts, self.numbering.lengths]
        stores = [
            readers[0] for run, readers in zip(self.runs, self._readers, strict=True) if run.store
        ]
        return {
            **({"thin": self._thin} if self._thin > 1 else {}),
            **({"stores": [r.some_values() for r in stores[:4]]} if stores else {}),
            "files": fingerprint_files(self.files),
            "variables": list(self.names),
            "stored_axes": list(self.runs[0].variables[0].roles),
            "frames": len(self),
            "ranges": digest_arrays(ranges + [run.drops for run in self.runs]),
        }

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        segments, trajectories, frames = self.numbering.locate(request.indices)
        for rows in stretches(segments[1:] != segments[:-1]):
            for reader in self._readers[segments[rows.start]]:
                yield from reader.fetches(trajectories[rows], frames[rows], request.context)

    def _recipe(self) -> Table:
        behind = [f for run in self.runs for v in run.variables for f in v.array.behind]
        return Table(self, lambda: [*self.files, *behind, *self.chunk_files(), *self._own_axes()])

    def _own_axes(self) -> list[bytes]:
        """The axes that the user gave each array, of which the fingerprint has the first's."""
        return [repr(v.roles).encode() for run in self.runs[:1] for v in run.variables if v.label]


def gather(frames: Source, steps: Array, context: Context, out: Array | None = None) -> Array:
    """Rows of a source of raw frames, as (*steps.shape, channels, cells).

    They are written to the C-contiguous `out`, or else to scratch memory.
    """
    field = frames.spec["values"]
    if out is None:
        out = context.scratch((steps.size, *stored_shape(field)), field.dtype)
    frames.read(Request(steps.ravel(), np.zeros(steps.size, np.uint64), context), {"values": out})
    return out.reshape(*steps.shape, out.shape[1], math.prod(out.shape[2:]))


class _VariableReader:
    """Copies the chosen channels of one variable into frames.

    Args:
        targets: For each chosen channel of the variable, its place in a frame.
    """

    def __init__(self, variable: Quantity, targets: dict[int, int], grid: Mesh, thin: int) -> None:
        self._variable = variable
        array, roles = variable.array, variable.roles
        self._outer = [role for role in (TRAJECTORY, TIME) if role in roles]
        inner = [role for role in roles if role not in self._outer]
        self._is_by_time = TIME in roles and list(roles) == self._outer + inner
        is_channels_first = CHANNEL not in inner[1:]
        box, first = list(array.box()), 0
        if inner[:1] == [CHANNEL] and is_channels_first:  # The other channels need not be read.
            first = min(targets)
            box[roles.index(CHANNEL)] = slice(first, max(targets) + 1)
        self._rows = Rows(array, [roles.index(role) for role in self._outer], tuple(box))
        sizes = [n for role, n in zip(inner, self._rows.shape, strict=True) if role == CHANNEL]
        self._absent = tuple(1 + at for at, axis in enumerate(grid.axes) if axis not in roles)
        self._picks, kept = {}, slice(None, None, thin)
        for channel, target in targets.items():
            digits = iter(np.unravel_index(channel - first, sizes or 1))
            self._picks[target] = [next(digits) if r == CHANNEL else kept for r in inner]
        self._is_in_order = (
            is_channels_first
            and thin == 1
            and not variable.is_packed
            and all(channel - first == target for channel, target in targets.items())
            and math.prod(self._rows.shape) == len(targets) * math.prod(grid.shape)
        )
        # A vector or tensor whose components lie side by side, and are all wanted in their order.
        count, self._first = len(variable.names), targets.get(0, -1)
        self._is_interleaved = (
            1 < count <= interleaving.FEW_CHANNELS
            and targets == {channel: self._first + channel for channel in range(count)}
            and thin == 1
            and not variable.is_packed
            and tuple(inner[: len(grid.axes)]) == grid.axes
            and self._rows.shape[: len(grid.axes)] == grid.shape
        )

    def mappable(self, frame: Field) -> ContiguousArray | None:
        """Its array, to be mapped, if that is small and holds just such frames, one by one."""
        array = self._rows.array
        if not isinstance(array, ContiguousArray) or array.file.size > LARGEST_MAPPED_BYTES:
            return None
        is_whole = array.shape[len(self._outer) :] == self._rows.shape == frame.shape
        is_native = array.dtype == frame.dtype and array.offset % array.dtype.itemsize == 0
        is_packed = array.strides == c_strides(array.shape, array.dtype.itemsize)
        is_usable = self._is_by_time and self._is_in_order and is_whole and is_native and is_packed
        return dataclasses.replace(array, mapped=True) if is_usable else None

    def some_values(self) -> str:
        """A digest of one row from the middle of its array."""
        array = self._rows.array
        with ignoring_damage():
            return digest_arrays([array.read(array.box(*(n // 2 for n in array.shape[:-1])))])
        return "damaged"

    def fetches(self, trajectories: Array, frames: Array, context: Context) -> Iterable[Fetch]:
        """What `read` will fetch from storage."""
        positions = [frames if role == TIME else trajectories for role in self._outer]
        return self._rows.fetches(positions, context)

    def read(self, trajectories: Array, frames: Array, out: Array, context: Context) -> None:
        """Fill its channels of the C-contiguous (n, channels, *grid) `out`."""
        shape, dtype = (len(out), *self._rows.shape), self._rows.array.dtype
        is_direct = self._is_in_order and (out.dtype, out.size) == (dtype, math.prod(shape))
        stored = out.reshape(shape) if is_direct else context.scratch(shape, dtype)
        positions = [frames if role == TIME else trajectories for role in self._outer]
        self._rows.fill(positions, stored, context)
        if self._is_interleaved and dtype == out.dtype:
            planes = out.reshape(*out.shape[:2], -1)
            interleaving.separate(
                stored.reshape(len(out), planes.shape[2], -1), planes, self._first
            )
        elif not is_direct:
            stored = self._variable.physical(stored)
            with np.errstate(over="ignore"):
                for target, pick in self._picks.items():
                    out[:, target] = np.expand_dims(stored[:, *pick], self._absent)


def pieces(count: int, item_bytes: int) -> Iterator[slice]:
    """Ranges that cover `count` items, about `PIECE_BYTES` at a time."""
    size = max(1, PIECE_BYTES // item_bytes)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _readers(
    variables: Sequence[Quantity], channels: Sequence[int], grid: Mesh, thin: int
) -> list[_VariableReader]:
    readers, first = [], 0
    for variable in variables:
        own = range(first, first + len(variable.names))
        targets = {channel - first: at for at, channel in enumerate(channels) if channel in own}
        if targets:
            readers.append(_VariableReader(variable, targets, grid, thin))
        first = own.stop
    return readers
