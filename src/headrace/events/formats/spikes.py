"""The Heidelberg spiking data sets: one HDF5 file with a row of times and of units a sample."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array, Arrays
from headrace.events.formats.events import EVENT, EventBuffer, put, words_of, write_columns
from headrace.io.files import File
from headrace.io.index import saved_index
from headrace.jit.decorators import lean_jit
from headrace.jit.words import read_u16

_ROWS = ("spikes/times", "spikes/units")
_NO_TIME = np.iinfo(np.int64).min


class SpikeFile:
    """A file's samples as events: x is the unit, and y and p are 0.

    Attributes:
        labels: int64 (samples,).
        classes: The names in `extra/keys`, or none.
        spans: int64 (samples, 2, 2): the start and the stop in `file` of the times and the units.
    """

    def __init__(self, path: str) -> None:
        self.file = File(path)
        index = saved_index("spikes-1", path, self.file.stamp, self._build_index)
        self.labels, self.spans = index["labels"], index["spans"]
        self.classes = tuple(index["classes"].tolist())
        self._dtypes = tuple(np.dtype(name) for name in index["dtypes"].tolist())
        self._is_as_published = self._dtypes == (np.dtype("<f2"), np.dtype("<u2"))

    def read(self, rows: Sequence[int]) -> list[tuple[Array, Array]]:
        """The bytes of each row's times and units, fetched together."""
        spans = self.spans[rows].reshape(-1, 2).tolist()
        data = self.file.read_ranges([(start, stop) for start, stop in spans])
        return list(zip(data[::2], data[1::2], strict=True))

    def events(self, times: Array, units: Array) -> Array:
        """The events of a row from `read`, with times truncated to microseconds."""
        if self._is_as_published:
            events = np.empty(len(times) // 2, EVENT)
            if _decode(times, units, _microseconds(), words_of(events)):
                return events
        with np.errstate(all="ignore"):
            t = times.view(self._dtypes[0]).astype(np.float64) * 1e6
        zeros, buffer = np.zeros(len(t), np.int8), EventBuffer(len(t))
        write_columns({"t": t, "x": units.view(self._dtypes[1]), "y": zeros, "p": zeros}, buffer)
        return buffer.events()

    def _build_index(self) -> Arrays:
        # Importing these here spares the other formats the import of h5py.
        import h5py

        from headrace.formats.arrays.hdf5 import h5py_file
        from headrace.formats.arrays.hdf5_ragged import row_spans

        path = self.file.path
        with h5py_file(self.file) as root:
            for name in (*_ROWS, "labels"):
                if not isinstance(root.get(name), h5py.Dataset):
                    raise DataError(f"It has no array {name}, so it is not SHD or SSC.", path)
            dtypes = [h5py.check_vlen_dtype(root[name].dtype) for name in _ROWS]
            times, units = (getattr(dtype, "kind", "O") for dtype in dtypes)
            if times != "f" or units not in "iu":
                raise DataError(
                    "spikes/times must have rows of varying length with seconds as floats, and "
                    "spikes/units such rows of whole numbers.",
                    path,
                )
            spans = [row_spans(root[name], self.file) for name in _ROWS]
            counts = [np.diff(s)[:, 0] // t.itemsize for s, t in zip(spans, dtypes, strict=True)]
            labels = root["labels"]
            if labels.shape != counts[0].shape or not np.array_equal(*counts):
                raise DataError("Its times, units and labels differ in number.", path)
            if labels.dtype.kind not in "iu":
                raise DataError(f"Its labels are {labels.dtype}, not whole numbers.", path)
            keys = np.ravel(root["extra/keys"][()]).tolist() if "extra/keys" in root else []
            names = [k.decode(errors="replace") if isinstance(k, bytes) else str(k) for k in keys]
            return {
                "spans": np.stack(spans, axis=1),
                "labels": labels[()].astype(np.int64),
                "classes": np.array(names, str),
                "dtypes": np.array([dtype.str for dtype in dtypes]),
            }


@functools.cache
def _microseconds() -> Array:
    """The time of each float16, by its bits. It is widened first: a million is beyond float16."""
    with np.errstate(all="ignore"):
        seconds = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)
        return np.where(np.isfinite(seconds), (seconds * 1e6).astype(np.int64), _NO_TIME)


@lean_jit(hold_gil=True)
def _decode(times: Array, units: Array, microseconds: Array, out: Array) -> bool:
    """Returns whether every time was finite."""
    faults = 0
    for position in range(len(out) // 2):
        time = microseconds[read_u16(times, 2 * position)]
        put(out, position, time, read_u16(units, 2 * position), 0, 0)
        faults += time == _NO_TIME
    return faults == 0
