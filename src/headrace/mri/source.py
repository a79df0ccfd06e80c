"""Whole scans or patches of them, as samples."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from headrace.base.errors import MismatchError, listing
from headrace.base.fingerprint import digest_arrays, digest_repr, plain
from headrace.base.kinds import options_of
from headrace.base.progress import progress_bar
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.order import Groups
from headrace.core.random import uniforms
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Source
from headrace.formats.arrays.base import box_shape
from headrace.io.files import fingerprint_files
from headrace.mri.bricks import store_scans
from headrace.mri.formats.scan import MriScan
from headrace.mri.options import STORED_AXES, MriOptions
from headrace.mri.sample import cutting, fields, patches
from headrace.mri.sample.excerpt import Excerpt
from headrace.mri.sample.figures import ChannelFigures, Gauge, levels
from headrace.mri.sample.placing import PlacedScan, turning
from headrace.mri.sample.survey import Survey
from headrace.mri.transforms.chain import Draws, changed
from headrace.mri.voxels import kernels
from headrace.mri.voxels.volume import Volume
from headrace.ops.geometry import draw_flips

# The first random slot of each draw from a sample's key. Corners and mirrors take one an axis.
_CORNER, _MIRROR, _CENTRED, _VOXEL, _CLASS = 0, 3, 6, 7, 8
# A block shuffle keeps this many decoded scans in the cache at a time.
_SCANS_TOGETHER = 4


class MixedShapesError(MismatchError):
    """Whole scans differ in shape. `largest` is the shape that would hold them all."""

    largest: tuple[int, ...]


class MriSource(Source):
    """The source that `hr.mri.open` returns: whole scans, or patches of them.

    It has the methods of every source. After `subset`, `map`, `transform` or `hr.prepare`, these
    attributes are on `source.base`.

    Attributes:
        scans: The ids of its scans, in the order of their samples.
        classes: The name of each `label`, with a table of labels. Otherwise the name of each value
            of the mask, or None if the data set does not give them.
        categories: The name of each of SKM-TEA's `box_category` numbers.
    """

    _reads_files = True

    def __init__(
        self,
        scans: Sequence[MriScan],
        options: MriOptions,
        *,
        values: Mapping[str, object] | None = None,
        figures: Callable[[Volume, Context], ChannelFigures] | None = None,
        classes: Sequence[str] | None = None,
        categories: dict[int, str] | None = None,
    ) -> None:
        """Use `open`, or `hr.open_prepared`.

        Args:
            scans: Their volumes read files or prepared tables.
            values: The format's own options that shape the values, for the fingerprint.
            figures: Gives what clips and normalises a volume. By default, it is measured.
        """
        self._options = options
        self.classes = None if classes is None else list(classes)
        self._scans = scans
        self.categories = categories or {}
        self.scans = [scan.id for scan in scans]
        self._values = dict(values or {})
        self._own_random_stages = len(options.transform)
        self._survey, self._gauge = Survey(), Gauge.of(options)
        self._figures = figures or functools.partial(self._gauge.figures, self._survey)
        # A crop takes a pass, which random patches put off until they first meet the scan.
        self._placed: dict[int, PlacedScan] = {}
        placements = [PlacedScan.of(scan, options) for scan in scans]
        if options.crop is None:
            self._placed = dict(enumerate(placements))
        elif options.shape is None and (options.grid or options.patch is None):
            placements = self._placements()
        self._shapes = np.array([placed.shape for placed in placements])
        self._size = np.array(options.patch or self._common_shape())
        self._overlap = np.array(options.overlap)
        self._edges = np.concatenate([[0], self._sample_counts().cumsum()])
        self.spec = fields.of_samples(scans, options, self._size.tolist())
        for step in options.transform:  # This refuses a name that `fixed` does not know.
            step.draw(np.zeros(1, np.uint64), self.spec)

    def __len__(self) -> int:
        return int(self._edges[-1])

    def read(self, request: Request, out: Arrays) -> None:
        draws = Draws(self._options.transform, request, self.spec)
        for row, excerpt in enumerate(self._excerpts(request, draws)):
            if "image" in out or "mask" in out:
                self._read_voxels(excerpt, draws, out, row, request.context)
            fields.write_details(excerpt, out, row)

    def fingerprint(self) -> Fingerprint:
        scans = self._scans
        details = [(s.id, s.spacing, s.orientation, s.labels is None) for s in scans]
        table = [self.classes, [scan.label for scan in scans]]
        return {
            "domain": "mri",
            "options": plain({**self._values, **options_of(self._options)}),
            "files": fingerprint_files([file for scan in scans for file in scan.files()]),
            "scans": digest_repr(details),
            "boxes": digest_arrays(a for scan in scans for a in (scan.lesions or {}).values()),
            **({"labels": digest_repr(table)} if "label" in self.spec else {}),
        }

    def labels(self) -> Array:
        """Each sample's class from the table of labels, which `weights="balanced"` evens out."""
        if "label" not in self.spec:
            return super().labels()
        return np.repeat(np.array([scan.label for scan in self._scans]), np.diff(self._edges))

    def describe(self, index: int) -> str:
        number = int(self._scan_numbers(np.array(index)))
        name = f"scan {self._scans[number].id}"
        return f"patch {index - self._edges[number]} of {name}" if self._options.patch else name

    def groups(self) -> Groups | None:
        return Groups(self._edges, _SCANS_TOGETHER) if self._options.patch else None

    def summary(self) -> dict[str, str]:
        """The shapes, spacings and orientations are the files' own, in the order of `layout`."""
        scans, options = self._scans, self._options
        axes = [STORED_AXES.index(letter) for letter in options.axes]
        facts = {
            "scans": f"{len(scans)}: {listing((scan.id for scan in scans), 5)}",
            f"shapes ({', '.join(options.axes)})": _counted(
                [tuple(s.shape[a] for a in axes) for s in scans]
            ),
            "spacing in mm": _counted([tuple(round(s.spacing[a], 4) for a in axes) for s in scans]),
            "orientation": _counted([" ".join(s.orientation[a] for a in axes) for s in scans]),
        }
        if options.spacing:
            facts["resampled to mm"] = str(tuple(round(step, 4) for step in options.spacing))
        if self.classes:
            facts["classes"] = listing(self.classes)
        if repaired := [scan.lesions["box_repaired"] for scan in scans if scan.lesions]:
            facts["boxes"] = f"{sum(map(len, repaired))}, {sum(map(sum, repaired))} repaired"
        return facts

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        for excerpt in self._excerpts(request, Draws(self._options.transform, request, self.spec)):
            scan, box = excerpt.placed.scan, cutting.stored_box(excerpt)
            if 0 in box_shape(box):
                continue
            volumes = list(scan.channels) if "image" in names else []
            volumes += [scan.labels] if "mask" in names and scan.labels else []
            for volume in volumes:
                yield from volume.fetches(box, request.context)

    def _recipe(self) -> Recipe:
        placements = self._placements()
        axes = placements[0].axes.tolist()
        tables, scans = store_scans([placed.scan for placed in placements], axes, self._gauge)
        return Recipe(
            "mri.source",
            tables=tables,
            axes=axes,
            scans=scans,
            options=self._options,
            classes=self.classes,
            categories=self.categories,
        )

    def _place(self, number: int, context: Context) -> PlacedScan:
        if number not in self._placed:
            scan = self._scans[number]
            if scan.margins is None:  # A prepared scan was stored cropped.
                scan = scan.cropped(*self._survey.nonzero_box(scan.channels, context))
            self._placed[number] = PlacedScan.of(scan, self._options)
        return self._placed[number]

    def _placements(self) -> list[PlacedScan]:
        """Every scan's, which takes a pass over those whose crop is not known yet."""
        missing = [number for number in range(len(self._scans)) if number not in self._placed]
        with progress_bar("Cropping", len(missing), show=len(missing) > 1) as advance:
            for number in missing:
                self._place(number, shared_context())
                advance(1)
        return [self._placed[number] for number in range(len(self._scans))]

    def _sample_counts(self) -> Array:
        """int64 (scans,): how many samples each scan gives."""
        if not self._options.grid:
            return np.full(len(self._scans), self._options.patches_per_scan)
        counts: Array = patches.grid_counts(self._shapes, self._size, self._overlap).prod(axis=1)
        return counts

    def _scan_numbers(self, indices: Array) -> Array:
        return np.asarray(np.searchsorted(self._edges, indices, side="right") - 1)

    def _excerpts(self, request: Request, draws: Draws) -> list[Excerpt]:
        numbers = self._scan_numbers(request.indices)
        placements = [self._place(number, request.context) for number in numbers.tolist()]
        shapes = np.array([placed.shape for placed in placements]).reshape(-1, 3)
        if self._options.grid:
            within = request.indices - self._edges[numbers]
            corners = patches.grid_corners(within, shapes, self._size, self._overlap)
        elif self._options.patch:
            corners = self._draw_corners(request, placements, shapes)
        else:
            corners = np.zeros((len(request), 3), np.int64)
        mirrored = np.zeros((len(request), 3), bool)
        for letter in self._options.mirror:
            slot = _MIRROR + STORED_AXES.index(letter)
            mirrored[:, self._options.axes.index(letter)] = draw_flips(request.keys, slot)
        if self._options.mirror:
            request.context.record({"flip": mirrored})
        return [
            Excerpt(placed, corners[row], self._size, mirrored[row], draws.warp(row, self._size))
            for row, placed in enumerate(placements)
        ]

    def _draw_corners(
        self, request: Request, placements: Sequence[PlacedScan], shapes: Array
    ) -> Array:
        corners = patches.uniform_corners(request.keys, _CORNER, shapes, self._size)
        centred = uniforms(request.keys, _CENTRED) < self._options.foreground
        fractions = uniforms(request.keys, _VOXEL)
        for row in np.flatnonzero(centred).tolist():
            placed, voxel = placements[row], None
            if (labels := placed.shown_labels) and self._options.foreground_by == "class":
                which = uniforms(request.keys, _CLASS)[row]
                voxel = self._survey.class_voxel(labels, which, fractions[row], request.context)
            elif labels:
                voxel = self._survey.labelled_voxel(labels, fractions[row], request.context)
            if voxel is None:
                centred[row] = False
            else:
                corners[row] = patches.centred_corner(
                    placed.position(voxel), placed.shape, self._size
                )
        request.context.record({"corner": corners, "centred": centred})
        return corners

    def _read_voxels(
        self, excerpt: Excerpt, draws: Draws, out: Arrays, row: int, context: Context
    ) -> None:
        options, scan, unmirrored = self._options, excerpt.placed.scan, turning(excerpt.mirrored)
        is_interpolated = excerpt.warp is not None or excerpt.placed.is_resampled
        layers, unfinished = [], []
        for number, volume in enumerate(scan.channels if "image" in out else ()):
            image = out["image"][row]
            target = (image[number] if options.layout[0] == "C" else image[..., number])[unmirrored]
            steps, values = draws.channel_steps(row, number), target
            if steps or (is_interpolated and target.dtype != np.float32):
                values = context.scratch(target.shape, np.float32)
                unfinished.append((values, steps, target))
            figures = self._figures(volume, context)
            layers.append(cutting.Layer(volume, values, *levels(figures, options, number)))
        if "mask" in out and scan.labels:
            layers.append(cutting.Layer(scan.labels, out["mask"][row][unmirrored]))
        elif "mask" in out:
            out["mask"][row] = 0
        cutting.cut(excerpt, layers, context, keep=options.patch is not None)
        for values, steps, target in unfinished:
            kernels.place(changed(values, steps, context), target, kernels.Scaling())

    def _common_shape(self) -> Array:
        if (self._shapes != self._shapes[0]).any():
            largest = tuple(self._shapes.max(axis=0).tolist())
            error = MixedShapesError(
                f"The scans differ in shape ({', '.join(self._options.axes)}): "
                f"{_counted(list(map(tuple, self._shapes.tolist())))}. Pass shape={largest} to "
                "pad them, a smaller shape to crop them, or patch= for patches."
            )
            error.largest = largest
            raise error
        shape: Array = self._shapes[0]
        return shape


def _counted(values: Sequence[object]) -> str:
    counts = collections.Counter(values).most_common()
    return listing((f"{count} of {value}" for value, count in counts), 6)
