"""Joining predictions for the patches of a grid into whole volumes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.base.tensors import as_numpy
from headrace.base.types import Array
from headrace.core.source import Source
from headrace.mri.source import MriSource


class Stitcher:
    """Collects predictions for the patches of a `grid=True` source, in any order.

    Where patches overlap, floats are averaged; of integers, the last one added stays. A volume has
    the whole example's shape, so the padding of `shape=` stays, and only what a patch has beyond
    that is cut off. Only unfinished scans are held in memory.
    """

    def __init__(self, source: Source) -> None:
        scans = source.base
        if not isinstance(scans, MriSource) or not scans._options.grid or scans._options.mirror:
            raise ValueError("Stitching needs hr.mri.open(patch=..., grid=True) without augment.")
        assert scans._options.patch is not None
        self._patch = scans._options.patch
        self._channels_last = scans._options.layout[-1] == "C"
        self._scans = {
            placed.scan.id: (tuple(placed.shape.tolist()), count)
            for placed, count in zip(scans._placed, scans._sample_counts().tolist(), strict=True)
        }
        self._unfinished: dict[str, _Canvas] = {}

    def add(self, batch: Mapping[str, Any], predictions: Any) -> dict[str, Array]:
        """Take a batch's predictions, and return the volumes that they complete, by scan id.

        Args:
            batch: From the loader, with `scan_id`, `corner` and `valid`.
            predictions: An array or a tensor with a row for each sample, shaped like the mask or,
                with any number of channels, like the image.
        """
        values = as_numpy(predictions)
        channels_last = self._channels_last and values.ndim == 5
        rows = np.moveaxis(values, -1, 1) if channels_last else values
        count = len(batch["corner"])
        if rows.ndim not in (4, 5) or len(rows) != count or rows.shape[-3:] != self._patch:
            raise ValueError(
                f"Expected predictions for {count} patches of {self._patch}, laid out like the "
                f"mask or the image; got the shape {values.shape}."
            )
        corners, finished = as_numpy(batch["corner"]), {}
        for row in np.flatnonzero(as_numpy(batch["valid"])):
            name = str(batch["scan_id"][row])
            shape, patch_count = self._scans[name]
            if name not in self._unfinished:
                self._unfinished[name] = _Canvas(shape, rows[row])
            self._unfinished[name].add(tuple(corners[row].tolist()), rows[row])
            if len(self._unfinished[name].corners) == patch_count:
                volume = self._unfinished.pop(name).volume()
                finished[name] = np.moveaxis(volume, 0, -1) if channels_last else volume
        return finished


class _Canvas:
    """One scan's volume so far, (..., *shape)."""

    def __init__(self, shape: tuple[int, ...], example: Array) -> None:
        self.corners: set[tuple[int, ...]] = set()
        is_float = example.dtype.kind not in "biu"
        dtype = np.promote_types(example.dtype, np.float32) if is_float else example.dtype
        self._values = np.zeros((*example.shape[:-3], *shape), dtype)
        self._counts = np.zeros(shape, np.float32) if is_float else None

    def add(self, corner: tuple[int, ...], patch: Array) -> None:
        self.corners.add(corner)
        box = [slice(at, at + size) for at, size in zip(corner, patch.shape[-3:], strict=True)]
        target = self._values[..., box[0], box[1], box[2]]
        inside = patch[tuple(map(slice, target.shape))]
        if self._counts is None:
            target[...] = inside
        else:
            target += inside
            self._counts[tuple(box)] += 1

    def volume(self) -> Array:
        if self._counts is not None:
            self._values /= self._counts
        return self._values
