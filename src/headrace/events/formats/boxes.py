"""Prophesee's `_bbox.npy` tables of labelled boxes."""

from __future__ import annotations

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.types import Array
from headrace.formats.arrays.npy import open_npy
from headrace.io.files import File

_PLACE = ("x", "y", "w", "h")


class BoxTable:
    """One recording's boxes, which stay in their file.

    Attributes:
        times: int64 (n,), rising: each distinct labelled time.
        counts: int64 (n,): how many boxes each has.
    """

    def __init__(self, path: str) -> None:
        self.file = File(path)
        array = open_npy(self.file, mapped=False)
        self._dtype, self._offset, names = array.dtype, array.offset, array.dtype.names or ()
        self._time = "t" if "t" in names else "ts"
        needed = (self._time, *_PLACE, "class_id")
        has_all = all(name in names and array.dtype[name].kind in "iuf" for name in needed)
        if len(array.shape) != 1 or not has_all:
            raise DataError(
                "A table of boxes has records with the numbers t (or ts), x, y, w, h and class_id. "
                f"This has the shape {array.shape} and the fields {listing(names)}.",
                path,
            )
        rows = self.file.read(self._offset, array.shape[0] * array.dtype.itemsize).view(array.dtype)
        for name in needed:
            fits = np.abs(rows[name].astype(np.float64)) < 2**53
            if name not in _PLACE:
                fits &= rows[name] == np.trunc(rows[name].astype(np.float64))
            if not fits.all():
                row = int(fits.argmin())
                raise DataError(f"Row {row} has {name} = {rows[name][row]}. Correct it.", path)
        times = rows[self._time].astype(np.int64)
        self.times, firsts, self.counts = np.unique(times, return_index=True, return_counts=True)
        stops = len(times) - np.unique(times[::-1], return_index=True)[1]
        self._spans = self._offset + np.stack([firsts, stops], axis=1) * array.dtype.itemsize

    def spans(self, end: int, window: int, steps: int) -> Array:
        """The starts and stops in `file` of what `read` takes."""
        spans: Array = self._spans[self._labelled(end, window, steps)[1]]
        return spans

    def read(self, end: int, window: int, steps: int) -> Array:
        """The boxes of each of `steps` adjoining windows' last labelled time in (start, end].

        Returns float64 (n, 6): x, y, w, h, the class and the step, by step and in stored order.
        """
        found, places = self._labelled(end, window, steps)
        parts = [np.empty((0, 6))]
        stored = self.file.read_ranges(self._spans[places].tolist())
        for step, time, data in zip(found, self.times[places], stored, strict=True):
            rows = data.view(self._dtype)
            rows = rows[rows[self._time] == time]
            parts.append(np.full((len(rows), 6), step, np.float64))
            for column, name in enumerate((*_PLACE, "class_id")):
                parts[-1][:, column] = rows[name]
        return np.concatenate(parts)

    def _labelled(self, end: int, window: int, steps: int) -> tuple[Array, Array]:
        """The steps that have a labelled time, and its position in `times`."""
        passed = self.times.searchsorted(end + np.arange(-steps, 1) * window, "right")
        found = np.flatnonzero(passed[1:] > passed[:-1])
        return found, passed[found + 1] - 1
