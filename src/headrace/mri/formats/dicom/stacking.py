"""From a series' slices to a regular grid: their order, their channels and their matrix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import Array
from headrace.mri.formats.dicom.slices import Slice
from headrace.mri.formats.scan import LPS_TO_RAS, check_affine, check_channels

# Scanners write positions and directions as rounded decimals.
_COSINE_TOLERANCE = 1e-3
_UNIT_VECTOR_TOLERANCE = 0.05
_GAP_TOLERANCE = 0.01
_SAME_POSITION_MM = 1e-3
_ROUNDING_MM = 0.02


def stack(slices: Sequence[Slice]) -> tuple[list[Sequence[Slice]], Array]:
    """Each channel's slices in order, and the float64 (4, 4) matrix from voxel index to RAS."""
    first = slices[0]
    for other in slices:
        _require_alike(other, first)
    along_row, along_column = first.directions
    normal = np.cross(along_row, along_column)
    if abs(np.linalg.norm(normal) - 1) > _UNIT_VECTOR_TOLERANCE or first.spacing.min() <= 0:
        raise damaged(
            f"Its directions {first.directions.tolist()} and spacing {first.spacing.tolist()} "
            "describe no grid of pixels",
            first.file.path,
        )
    channels = _channels(sorted(slices, key=lambda one: float(normal @ one.position)), normal)
    ordered = channels[0]
    affine = np.eye(4)
    affine[:3, 0] = along_column * first.spacing[0]
    affine[:3, 1] = along_row * first.spacing[1]
    affine[:3, 2] = _even_step(ordered, normal) if len(ordered) > 1 else normal * first.thickness
    affine[:3, 3] = ordered[0].position
    return channels, check_affine(LPS_TO_RAS @ affine, first.file.path)


def _require_alike(one: Slice, first: Slice) -> None:
    agreements = {
        "orientation": np.allclose(one.directions, first.directions, atol=_COSINE_TOLERANCE),
        "size": one.size == first.size,
        "pixel spacing": np.allclose(one.spacing, first.spacing, rtol=_COSINE_TOLERANCE),
    }
    for quality, agrees in agreements.items():
        if not agrees:
            raise DataError(
                f"The series is mixed: this slice has another {quality} than {first.file.name}. "
                "Put each stack of slices in a folder of its own.",
                one.file.path,
            )


def _channels(ordered: Sequence[Slice], normal: Array) -> list[Sequence[Slice]]:
    """A series that visits every position several times has a channel for each visit."""
    places = [[ordered[0]]]
    for before, one in itertools.pairwise(ordered):
        if (one.position - before.position) @ normal >= _SAME_POSITION_MM:
            places.append([])
        places[-1].append(one)
    fullest = max(places, key=len)
    if len(fullest) == 1:
        return [ordered]
    check_channels(len(fullest), fullest[0].file.path)
    contrasts = sorted(one.contrast() for one in fullest)
    for place in places:
        if len(place) < len(fullest):
            raise _repeated(fullest, f"{place[0].file.name} has fewer repeats")
        keys = {(one.contrast(), one.time()): one for one in place}
        if len(keys) < len(place):
            raise _repeated(place, "no echo, time or instance number tells the repeats apart")
        if len({str(one.header.get("PatientID")) for one in place}) > 1:
            raise _repeated(place, "the repeats are of different patients")
        if np.ptp([one.position for one in place], axis=0).max() > _ROUNDING_MM:
            raise _repeated(place, "the repeats are shifted within their plane")
        if [contrast for contrast, _ in sorted(keys)] != contrasts:
            raise _repeated(place, f"its echoes are not those at {fullest[0].file.name}")
        place[:] = [keys[key] for key in sorted(keys)]
    return list(zip(*places, strict=True))


def _repeated(place: Sequence[Slice], fault: str) -> DataError:
    return DataError(
        f"This slice repeats the position of {place[0].file.name}, but {fault}. Look for missing "
        "slices, remove copies, or put each volume in a folder of its own.",
        place[1].file.path,
    )


def _even_step(slices: Sequence[Slice], normal: Array) -> Array:
    """The vector from each slice to the next."""
    steps = np.diff([one.position for one in slices], axis=0)
    gaps = steps @ normal
    departures = np.linalg.norm(steps - np.median(steps, axis=0), axis=1)
    if departures.max() > _GAP_TOLERANCE * gaps.min() + _ROUNDING_MM:
        before = int(departures.argmax())
        raise DataError(
            f"The gaps between slices are uneven: this one is {np.linalg.norm(steps[before]):.3f} "
            f"mm from {slices[before].file.name}, and the median gap is {np.median(gaps):.3f} mm. "
            "Look for missing slices.",
            slices[before + 1].file.path,
        )
    step: Array = steps.mean(axis=0)
    return step
