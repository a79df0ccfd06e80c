"""Events in HDF5: DSEC, MVSEC, and other groups of columns, tables or records."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.types import Array
from headrace.core.fetch import Fetch
from headrace.core.request import Context, shared_context
from headrace.events.formats import columns
from headrace.events.formats.base import OFFSET, Content, Decoder
from headrace.events.formats.events import COLUMNS, EVENT, EventBuffer
from headrace.formats.arrays.base import Container, StoredArray
from headrace.io.files import File

SUFFIXES = (".h5", ".hdf5")
SIGNATURE = b"\x89HDF"
MOST_EVENTS = 1 << 36

_MVSEC, _PROPHESEE = "davis/left/events", "CD/events"
_PREFERRED = ("events", "raw_events", _MVSEC, _PROPHESEE)
_PROPHESEE_FILTER = 36559


class Hdf5Decoder(Decoder):
    """The cursor's offset is no place in the file: it counts the bytes of decoded events."""

    format = "HDF5"
    bytes_per_event = EVENT.itemsize
    _held: tuple[int, list[Array]] | None = None

    def __init__(self, content: Content, hints: columns.Hints) -> None:
        container = _open(content.path)
        name, self._arrays = _find_events(container)
        first = self._arrays[0]
        if name == _PROPHESEE:
            _refuse_prophesee_codec(container.files[0])
        if any(array.shape != first.shape for array in self._arrays):
            shapes = listing(array.shape for array in self._arrays)
            raise DataError(f"t, x, y and p must be equally long; they are {shapes}.")
        if first.shape[0] > MOST_EVENTS:
            raise first.error(f"has {first.shape[0]:,} events; the limit is {MOST_EVENTS:,}.")
        self.content, self.start, self.end = content, 0, first.shape[0] * self.bytes_per_event
        self._order = hints.columns or ("xytp" if name == _MVSEC else "txyp")
        self._is_named = len(first.shape) == 1
        rows = min(first.shape[0], columns.SAMPLE_ROWS)
        if not self._is_named:
            columns.check_order(first.read(first.box(slice(rows))), self._order, not hints.columns)
        named = columns.find_named(first.dtype.names or map(_own_name, self._arrays))
        stated = hints.time_unit or (named.unit if named else None)
        times = self._columns(0, rows)[0]
        if times.ndim != 1 or times.dtype.kind not in "iuf":
            raise first.error(f"holds {first.dtype}, but times must be numbers.")
        if stated is None and name == _MVSEC and times.dtype.kind == "f":
            stated = "s"
        self._unit = stated or columns.usual_unit(times, content.path)
        self._must_be_whole = stated is None and self._unit == "us"
        self._time_offset = _time_offset(container, name)
        resolution = np.ravel(container.attrs[""].get("sensor_resolution", ()))
        if resolution.shape == (2,) and resolution.dtype.kind in "iu":
            self.sensor_size = int(resolution[1]), int(resolution[0])

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        first, last = int(cursor[OFFSET]) // self.bytes_per_event, -(-stop // self.bytes_per_event)
        table, before = self._columns(first, last), buffer.count
        if self._must_be_whole:
            columns.refuse_fractions(table[0])
        columns.write_table(table, self._unit, buffer, is_named=self._is_named)
        buffer.events()["t"][before:] += self._time_offset
        cursor[OFFSET] = last * self.bytes_per_event

    def hold(self, start: int, stop: int) -> None:
        first, last = start // self.bytes_per_event, -(-stop // self.bytes_per_event)
        self._held = (first, self._columns(first, last)) if start < stop else None

    def fetches(self, start: int, stop: int, context: Context) -> Iterable[Fetch]:
        rows = slice(start // self.bytes_per_event, -(-stop // self.bytes_per_event))
        for array in self._arrays:  # Their chunks are kept in the shared cache.
            yield from array.fetches(array.parts(array.box(rows)), shared_context())

    def _columns(self, first: int, last: int) -> list[Array]:
        if self._held and 0 <= first - self._held[0] <= len(self._held[1][0]) - (last - first):
            return [held[first - self._held[0] : last - self._held[0]] for held in self._held[1]]
        values = [array.read(array.box(slice(first, last))) for array in self._arrays]
        if not self._is_named:
            return [values[0][:, place] for place in columns.places_in(self._order)]
        return columns.fields_of(values[0]) if len(values) == 1 else values


def has_events(path: str) -> bool:
    """Whether an HDF5 file may be a recording. A damaged one may, and is refused when read."""
    try:
        container = _open(path)
    except DataError:
        return True
    return bool(_streams(container))


def _open(path: str) -> Container:
    # Importing it here spares the other formats the import of h5py.
    from headrace.formats.arrays.hdf5 import open_hdf5

    return open_hdf5(File(path), mapped=False)


def _own_name(array: StoredArray) -> str:
    return array.name.rpartition("/")[2]


def _streams(container: Container) -> dict[str, list[StoredArray]]:
    """By its path, each group's arrays t, x, y and p, or an array that has all four."""
    found: dict[str, list[StoredArray]] = {}
    groups: dict[str, list[StoredArray]] = {}
    for name, array in container.arrays.items():
        is_table = array.shape[1:] == (len(COLUMNS),) and array.dtype.kind in "iuf"
        if len(array.shape) == 1 and columns.find_named(array.dtype.names or ()):
            found[name] = [array]
        elif len(array.shape) == 1:
            groups.setdefault(name.rpartition("/")[0], []).append(array)
        elif is_table and "event" in _own_name(array).lower():
            found[name] = [array]
    for group, arrays in groups.items():
        if named := columns.find_named(map(_own_name, arrays)):
            found[group] = [arrays[place] for place in named.places]
    return found


def _find_events(container: Container) -> tuple[str, list[StoredArray]]:
    streams = _streams(container)
    if not streams:
        raise DataError(
            f"This HDF5 file holds {listing(container.arrays, 20)}. Events are read from a group "
            "of t, x, y and p (or ts, xs, ys and ps), or from an (N, 4) array named events."
        )
    names = [name for name in _PREFERRED if name in streams][:1] or list(streams)
    if len(names) > 1:
        raise DataError(
            f"It has events in {listing(names, 10)}. Link the one that you want as /events."
        )
    return names[0], streams[names[0]]


def _time_offset(container: Container, group: str) -> int:
    """DSEC's microseconds before the first stored time."""
    array = container.arrays.get(f"{group}/t_offset") or container.arrays.get("t_offset")
    if array is None:
        return 0
    if array.shape in ((), (1,)) and array.dtype.kind in "iuf":
        value = array.read()
        if abs(value.item()) < 2**62 and not columns.has_fractions(value):
            return int(value.item())
    raise array.error("should be one whole number of microseconds.")


def _refuse_prophesee_codec(file: File) -> None:
    from headrace.formats.arrays.hdf5 import h5py_file

    with h5py_file(file) as root:
        settings = root[_PROPHESEE].id.get_create_plist()
        filters = [settings.get_filter(order)[0] for order in range(settings.get_nfilters())]
    if _PROPHESEE_FILTER in filters:
        raise DataError(
            f"Its events are compressed with Prophesee's ECF codec (filter {_PROPHESEE_FILTER}), "
            "which is not read. Use the .raw recording, or convert it with metavision_file_to_dat."
        )
