"""Joining predictions for the patches of a grid into whole volumes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.base.checks import check_choice, check_switches
from headrace.base.errors import no_such
from headrace.base.tensors import as_numpy
from headrace.base.types import Array
from headrace.core.source import Source
from headrace.grids.resizing import resized
from headrace.mri.sample import patches
from headrace.mri.sample.excerpt import Excerpt
from headrace.mri.sample.placing import PlacedScan
from headrace.mri.source import MriSource
from headrace.mri.transforms.chain import moves_voxels

# As in MONAI: the standard deviation as a share of the patch's side, and the least weight.
_SIGMA, _LEAST_WEIGHT = 0.125, 1e-3


class Stitcher:
    """Collects predictions for the patches of a `grid=True` source, in any order.

    Where patches overlap, floats are averaged; of integers, the last one added stays. A volume has
    the whole example's shape, so the padding of `shape=` stays, and only what a patch has beyond
    that is cut off. Only unfinished scans are held in memory.

    A scan is returned once every one of its patches has been added. With several ranks, give each
    its own `scans` and a loader with `world_size=1`.

    Args:
        source: From `hr.mri.open` with `grid=True`, and with no mirroring or spatial transform.
        weights: "gaussian" lets a patch's centre count for more in the average, as MONAI does. The
            Gaussian's standard deviation is an eighth of the patch, and a weight is at least 0.001.
        original: Give volumes on the file's own grid, as (C, X, Y, Z) or (X, Y, Z). Floats are
            resampled trilinearly and integers by the nearest voxel, with 0 outside the crop.

    Examples:
        >>> folder = hr.sample_data("mri/nnunet")
        >>> grid = hr.mri.open(folder, scans=["knee_0"], patch=32, grid=True, overlap=8)
        >>> stitcher = hr.mri.Stitcher(grid, original=True)
        >>> for batch in hr.Loader(grid, 2):
        ...     for scan_id, labels in stitcher.add(batch, batch["mask"]).items():
        ...         print(scan_id, labels.shape)
        knee_0_0000 (56, 56, 32)
    """

    def __init__(
        self, source: Source, *, weights: str | None = None, original: bool = False
    ) -> None:
        scans = source.base
        if (
            not isinstance(scans, MriSource)
            or not scans._options.grid
            or scans._options.mirror
            or moves_voxels(scans._options.transform)
        ):
            raise ValueError(
                "Stitching needs hr.mri.open(patch=..., grid=True) without augment or a spatial "
                "transform."
            )
        check_choice("weights", weights, (None, "gaussian"))
        check_switches(original=original)
        assert scans._options.patch is not None
        self._patch, self._overlap = scans._options.patch, np.array(scans._options.overlap)
        self._weights = _gaussian(self._patch) if weights else None
        self._original = bool(original)
        self._channels_last = scans._options.layout[-1] == "C"
        self._scans = {
            placed.scan.id: (placed, count)
            for placed, count in zip(
                scans._placements(), scans._sample_counts().tolist(), strict=True
            )
        }
        self._unfinished: dict[str, _Canvas] = {}

    def affine(self, scan_id: str) -> Array:
        """The float64 (4, 4) matrix from a stitched volume's voxel index to RAS millimetres.

        Raises:
            ValueError: The scan is SKM-TEA's, whose files hold no matrix.
        """
        placed, _ = self._scan(scan_id)
        if placed.scan.affine is None:
            raise ValueError(f"The scan {scan_id} has no matrix: SKM-TEA's files hold none.")
        if not self._original:
            return Excerpt(placed, np.zeros(3, int), placed.shape, np.zeros(3, bool)).affine()
        affine = placed.scan.affine.copy()
        affine[:, 3] = affine @ (*-_margins(placed)[0], 1)
        return affine

    def add(self, batch: Mapping[str, Any], predictions: Any) -> dict[str, Array]:
        """Take a batch's predictions, and return the volumes that they complete, by scan id.

        Args:
            batch: A dict of this source's patches, with `scan_id` and `corner`. Rows that its
                `valid` marks as fillers are left out.
            predictions: An array or a tensor with a row for each sample, shaped like the mask or,
                with any number of channels, like the image.
        """
        if not isinstance(batch, Mapping) or not {"scan_id", "corner"} <= set(batch):
            raise ValueError(
                "Stitching needs the whole batch, a dict with scan_id and corner. Make the loader "
                "without fields=."
            )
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
        for row in np.flatnonzero(as_numpy(batch.get("valid", np.ones(count)))):
            name = str(batch["scan_id"][row])
            placed, patch_count = self._scan(name)
            if not patches.is_on_grid(
                corners[row], placed.shape, np.array(self._patch), self._overlap
            ):
                raise ValueError(
                    f"The patch of {name} at {corners[row].tolist()} is not on the grid. Take the "
                    "batches from the source that the Stitcher was given."
                )
            if name not in self._unfinished:
                self._unfinished[name] = _Canvas(tuple(placed.shape), rows[row], self._weights)
            self._unfinished[name].add(tuple(corners[row].tolist()), rows[row])
            if len(self._unfinished[name].corners) == patch_count:
                volume = self._unfinished.pop(name).volume()
                if self._original:
                    finished[name] = _on_file_grid(volume, placed)
                else:
                    finished[name] = np.moveaxis(volume, 0, -1) if channels_last else volume
        return finished

    def _scan(self, scan_id: str) -> tuple[PlacedScan, int]:
        """A scan, and the number of its patches."""
        if scan_id not in self._scans:
            raise ValueError(no_such("scan", scan_id, self._scans, 10))
        return self._scans[scan_id]


def _gaussian(patch: tuple[int, ...]) -> Array:
    """float32, of the patch's shape."""
    z, x, y = np.ix_(*((np.arange(side) - (side - 1) / 2) / (_SIGMA * side) for side in patch))
    weights: Array = np.maximum(np.exp(-0.5 * (z * z + x * x + y * y)), _LEAST_WEIGHT)
    return weights.astype(np.float32)


def _margins(placed: PlacedScan) -> Array:
    """(2, 3): the voxels that the crop cut from the start and the end of each stored axis."""
    return np.array(placed.scan.margins or np.zeros((2, 3), int))


def _on_file_grid(volume: Array, placed: PlacedScan) -> Array:
    """Undo `shape`, the resampling, the orientation and the crop of (..., *placed.shape)."""
    before, after = _margins(placed)
    out = np.zeros((*volume.shape[:-3], *(before + placed.scan.shape + after)), volume.dtype)
    kept = tuple(map(slice, before, before + placed.scan.shape))
    missing = [(0, count) for count in np.maximum(placed.lengths - placed.shape, 0)]
    for channel in np.ndindex(volume.shape[:-3]):
        values = np.pad(volume[channel][tuple(map(slice, placed.lengths))], missing)
        own = resized(values, placed.own_lengths.tolist(), nearest=volume.dtype.kind in "biu")
        out[channel][kept] = placed.stored_view(own)
    return out


class _Canvas:
    """One scan's volume so far, (..., *shape)."""

    def __init__(self, shape: tuple[int, ...], example: Array, weights: Array | None) -> None:
        self._weights = weights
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
        elif self._weights is None:
            target += inside
            self._counts[tuple(box)] += 1
        else:
            weights = self._weights[tuple(map(slice, target.shape[-3:]))]
            target += inside * weights
            self._counts[tuple(box)] += weights

    def volume(self) -> Array:
        if self._counts is not None:
            self._values /= self._counts
        return self._values
