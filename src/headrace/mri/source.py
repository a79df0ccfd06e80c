"""Whole scans or patches of them, as samples."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from headrace.base.errors import DataError, MismatchError, listing
from headrace.base.fingerprint import digest_arrays, digest_repr, plain
from headrace.base.kinds import options_of
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, field_in_layout
from headrace.core.order import Groups
from headrace.core.random import uniforms
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.io.files import fingerprint_files
from headrace.mri.bricks import store_scans
from headrace.mri.formats.scan import MriScan
from headrace.mri.options import STORED_AXES, MriOptions
from headrace.mri.sample import patches
from headrace.mri.sample.excerpt import Excerpt, PlacedScan
from headrace.mri.sample.survey import Survey
from headrace.mri.voxels import boxes
from headrace.mri.voxels.volume import Volume
from headrace.ops.geometry import draw_flips

# The first random slot of each draw from a sample's key. Corners and mirrors take one an axis.
_CORNER, _MIRROR, _CENTRED, _VOXEL = 0, 3, 6, 7
# A block shuffle keeps this many decoded scans in the cache at a time.
_SCANS_TOGETHER = 4


class MixedShapesError(MismatchError):
    """Whole scans differ in shape. `largest` is the shape that would hold them all."""

    largest: tuple[int, ...]


class MriSource(Source):
    """The source that `open` returns. It cuts samples from scans, and normalises them.

    Args:
        scans: Their volumes read files or prepared tables.
        values: The format's own options that shape the values, for the fingerprint.
        normalization: Gives a volume's shift and divisor. By default, they are measured.

    Attributes:
        classes: The name of each label from 0, if the format names them.
        categories: The name of each `box_category`.
    """

    _reads_files = True

    def __init__(
        self,
        scans: Sequence[MriScan],
        options: MriOptions,
        *,
        values: Mapping[str, object] | None = None,
        normalization: Callable[[Volume, Context], tuple[float, float]] | None = None,
        classes: Sequence[str] | None = None,
        categories: dict[int, str] | None = None,
    ) -> None:
        self._options = options
        self.classes = None if classes is None else list(classes)
        self._scans = scans
        self.categories = categories or {}
        self._placed = [_place(scan, options) for scan in scans]
        self._values = dict(values or {})
        self._shapes = np.array([placed.shape for placed in self._placed])
        self._size = np.array(options.patch or self._common_shape())
        self._overlap = np.array(options.overlap)
        self._edges = np.concatenate([[0], self._sample_counts().cumsum()])
        self._survey = Survey(options.normalize)
        self._normalization = normalization or self._survey.normalization
        self.spec = _fields(scans, options, self._size.tolist())

    def __len__(self) -> int:
        return int(self._edges[-1])

    def read(self, request: Request, out: Arrays) -> None:
        for row, excerpt in enumerate(self._excerpts(request)):
            if "image" in out:
                self._read_image(excerpt, out["image"][row], request.context)
            if "mask" in out:
                self._read_mask(excerpt, out["mask"][row], request.context)
            _write_details(excerpt, out, row)

    def fingerprint(self) -> Fingerprint:
        scans = self._scans
        details = [(s.id, s.spacing, s.orientation, s.labels is None) for s in scans]
        return {
            "domain": "mri",
            "options": plain({**self._values, **options_of(self._options)}),
            "files": fingerprint_files([file for scan in scans for file in scan.files()]),
            "scans": digest_repr(details),
            "boxes": digest_arrays(a for scan in scans for a in (scan.lesions or {}).values()),
        }

    def describe(self, index: int) -> str:
        number = int(self._scan_numbers(np.array(index)))
        name = f"scan {self._scans[number].id}"
        return f"patch {index - self._edges[number]} of {name}" if self._options.patch else name

    def groups(self) -> Groups | None:
        return Groups(self._edges, _SCANS_TOGETHER) if self._options.patch else None

    def summary(self) -> dict[str, str]:
        scans, axes = self._scans, self._placed[0].axes
        facts = {
            "scans": f"{len(scans)}: {listing((scan.id for scan in scans), 5)}",
            f"shapes ({', '.join(self._options.axes)})": self._shape_counts(),
            "spacing in mm": _counted([tuple(round(s.spacing[a], 4) for a in axes) for s in scans]),
            "orientation": _counted([" ".join(s.orientation[a] for a in axes) for s in scans]),
        }
        if self.classes:
            facts["classes"] = listing(self.classes)
        if repaired := [scan.lesions["box_repaired"] for scan in scans if scan.lesions]:
            facts["boxes"] = f"{sum(map(len, repaired))}, {sum(map(sum, repaired))} repaired"
        return facts

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        for excerpt in self._excerpts(request):
            scan = excerpt.placed.scan
            volumes = list(scan.channels) if "image" in names else []
            volumes += [scan.labels] if "mask" in names and scan.labels else []
            for volume in volumes:
                yield from volume.fetches(excerpt.stored_box, request.context)

    def _recipe(self) -> Recipe:
        axes = self._placed[0].axes.tolist()
        tables, scans = store_scans(self._scans, axes, self._options.normalize)
        return Recipe(
            "mri.source",
            tables=tables,
            axes=axes,
            scans=scans,
            options=self._options,
            classes=self.classes,
            categories=self.categories,
        )

    def _sample_counts(self) -> Array:
        """int64 (scans,): how many samples each scan gives."""
        if not self._options.grid:
            return np.full(len(self._placed), self._options.patches_per_scan)
        counts: Array = patches.grid_counts(self._shapes, self._size, self._overlap).prod(axis=1)
        return counts

    def _scan_numbers(self, indices: Array) -> Array:
        return np.asarray(np.searchsorted(self._edges, indices, side="right") - 1)

    def _excerpts(self, request: Request) -> list[Excerpt]:
        numbers = self._scan_numbers(request.indices)
        placements = [self._placed[number] for number in numbers]
        if self._options.grid:
            within = request.indices - self._edges[numbers]
            corners = patches.grid_corners(within, self._shapes[numbers], self._size, self._overlap)
        elif self._options.patch:
            corners = self._draw_corners(request, placements, self._shapes[numbers])
        else:
            corners = np.zeros((len(request), 3), np.int64)
        mirrored = np.zeros((len(request), 3), bool)
        for letter in self._options.mirror:
            slot = _MIRROR + STORED_AXES.index(letter)
            mirrored[:, self._options.axes.index(letter)] = draw_flips(request.keys, slot)
        if self._options.mirror:
            request.context.record({"flip": mirrored})
        return [
            Excerpt(placed, corner, self._size, flips)
            for placed, corner, flips in zip(placements, corners, mirrored, strict=True)
        ]

    def _draw_corners(
        self, request: Request, placements: Sequence[PlacedScan], shapes: Array
    ) -> Array:
        corners = patches.uniform_corners(request.keys, _CORNER, shapes, self._size)
        centred = uniforms(request.keys, _CENTRED) < self._options.foreground
        fractions = uniforms(request.keys, _VOXEL)
        for row in np.flatnonzero(centred).tolist():
            placed, voxel = placements[row], None
            if labels := placed.scan.labels:
                voxel = self._survey.labelled_voxel(labels, fractions[row], request.context)
            if voxel is None:
                centred[row] = False
            else:
                corners[row] = patches.centred_corner(
                    placed.position(voxel), placed.shape, self._size
                )
        request.context.record({"corner": corners, "centred": centred})
        return corners

    def _read_image(self, excerpt: Excerpt, out: Array, context: Context) -> None:
        channels = out if self._options.layout[0] == "C" else np.moveaxis(out, -1, 0)
        keep = self._options.patch is not None
        for volume, channel in zip(excerpt.placed.scan.channels, channels, strict=True):
            target = excerpt.padded_target(channel)
            if target.size:
                shift, divisor = self._normalization(volume, context)
                box = excerpt.stored_box
                volume.copy(box, target, context, shift=shift, divisor=divisor, keep=keep)

    def _read_mask(self, excerpt: Excerpt, out: Array, context: Context) -> None:
        labels, target = excerpt.placed.scan.labels, excerpt.padded_target(out)
        if labels is None:
            target[...] = 0
        elif target.size:
            labels.copy(excerpt.stored_box, target, context, keep=self._options.patch is not None)

    def _common_shape(self) -> Array:
        if (self._shapes != self._shapes[0]).any():
            largest = tuple(self._shapes.max(axis=0).tolist())
            error = MixedShapesError(
                f"The scans differ in shape ({', '.join(self._options.axes)}): "
                f"{self._shape_counts()}. Pass shape={largest} to pad them, a smaller shape to "
                "crop them, or patch= for patches."
            )
            error.largest = largest
            raise error
        shape: Array = self._shapes[0]
        return shape

    def _shape_counts(self) -> str:
        return _counted([tuple(placed.lengths.tolist()) for placed in self._placed])


def _place(scan: MriScan, options: MriOptions) -> PlacedScan:
    axes = np.array([STORED_AXES.index(letter) for letter in options.axes])
    lengths = np.array(scan.shape)[axes]
    turned = np.array([options.flip_rl and scan.orientation[axis] == "RL" for axis in axes])
    return PlacedScan(scan, axes, lengths, turned, np.array(options.shape or lengths))


def _fields(scans: Sequence[MriScan], options: MriOptions, size: list[int]) -> dict[str, Field]:
    first = scans[0]
    for scan in scans:
        if len(scan.channels) != len(first.channels):
            raise DataError(
                f"It has {len(scan.channels)} channels, but {first.path} has "
                f"{len(first.channels)}. Open scans with the same channels together.",
                scan.path,
            )
    lengths = dict(zip(options.axes, size, strict=True), C=len(first.channels))
    fields = {"image": field_in_layout(options.layout, lengths, options.dtype)}
    if any(scan.labels for scan in scans):
        fields["mask"] = field_in_layout(options.axes, lengths, options.mask_dtype)
    # Wide enough for most ids, so that sources of different scans can be joined.
    fields["scan_id"] = Field((), f"U{max(64, *(len(scan.id) for scan in scans))}")
    fields["spacing"] = Field((3,), np.float32)
    fields["orientation"] = Field((3,), "U2")
    if first.affine is not None:
        fields["affine"] = Field((4, 4), np.float64)
    if options.patch:
        fields["corner"] = Field((3,), np.int64)
    return fields if first.lesions is None else fields | boxes.FIELDS


def _write_details(excerpt: Excerpt, out: Arrays, row: int) -> None:
    """Fill a row of every field besides the image and the mask."""
    scan = excerpt.placed.scan
    details: dict[str, Callable[[], object]] = {
        "scan_id": lambda: scan.id,
        "spacing": lambda: [scan.spacing[axis] for axis in excerpt.placed.axes],
        "orientation": excerpt.orientation,
        "affine": excerpt.affine,
        "corner": lambda: excerpt.corner,
    }
    for name in details.keys() & out.keys():
        out[name][row] = details[name]()
    if wanted := boxes.FIELDS.keys() & out.keys():
        lesions = excerpt.lesions()
        for name in wanted:
            out[name][row] = lesions[name]


def _counted(values: Sequence[object]) -> str:
    counts = collections.Counter(values).most_common()
    return listing((f"{count} of {value}" for value, count in counts), 6)
