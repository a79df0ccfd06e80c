"""The slices that one file holds: a picture, the tiles of a Siemens mosaic, or many frames."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from headrace.base.errors import DataError, import_extra
from headrace.base.types import Array
from headrace.io.files import File

MOST_SLICE_PIXELS = 1 << 26
MOST_FRAMES = 1 << 18

# The functional group in which an enhanced file keeps each attribute.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "ComplexImageComponent": "MRImageFrameTypeSequence",
    "TemporalPositionIndex": "FrameContentSequence",
    "FrameAcquisitionDateTime": "FrameContentSequence",
    "NominalCardiacTriggerDelayTime": "CardiacSynchronizationSequence",
}
# What orders the slices at one position, the weightiest first.
_ECHO = ("EchoNumbers", "EffectiveEchoTime")
_TIME = (
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "AcquisitionNumber",
    "NominalCardiacTriggerDelayTime",
    "TriggerTime",
    "FrameAcquisitionDateTime",
    "AcquisitionDate",
    "AcquisitionTime",
    "InstanceNumber",
)
_SIEMENS_GROUP, _TILE_COUNT = 0x0019, 0x0A


@dataclasses.dataclass(frozen=True)
class Slice:
    """What one slice says about itself, in LPS millimetres.

    Attributes:
        header: Its file's data set.
        number: Its place among the file's frames, or tiles.
        rescale: The slope and the intercept.
        doubts: What had to be assumed, for warnings.
    """

    file: File
    header: Any
    number: int
    size: tuple[int, int]
    dtype: str
    position: Array
    directions: Array
    spacing: Array
    thickness: float
    rescale: tuple[float, float]
    is_oriented: bool = True
    doubts: tuple[str, ...] = ()

    def contrast(self) -> tuple[object, ...]:
        """Its echo, and whether it is a magnitude or a phase, which a channel's slices share."""
        frame = _Frame(self.file, self.header, self.number)
        kind = frame.get("ComplexImageComponent") or list(self.header.get("ImageType") or ())[2:3]
        return (*map(frame.rank, _ECHO), str(kind))

    def time(self) -> tuple[float, ...]:
        """Sorts the slices at one position."""
        return (*map(_Frame(self.file, self.header, self.number).rank, _TIME), self.number)


@dataclasses.dataclass(frozen=True)
class _Frame:
    file: File
    header: Any
    number: int

    def get(self, keyword: str) -> Any:
        """An attribute of this frame, or else of all frames; None if it is absent or empty."""
        places = [self.header]
        if keyword in _GROUPS and "SharedFunctionalGroupsSequence" in self.header:
            shared = self.header.SharedFunctionalGroupsSequence or ()
            places[:0] = [item for groups in shared for item in groups.get(_GROUPS[keyword]) or ()]
        if keyword in _GROUPS and "PerFrameFunctionalGroupsSequence" in self.header:
            own = self.header.PerFrameFunctionalGroupsSequence or ()
            if self.number < len(own):
                places[:0] = own[self.number].get(_GROUPS[keyword]) or ()
        values = (place.get(keyword) for place in places)
        return next((value for value in values if value is not None and value != ""), None)

    def numbers(self, keyword: str, count: int, default: object = None) -> Array:
        value = self.get(keyword)
        found = np.array(default if value is None else value, np.float64)
        if found.size != count or not np.isfinite(found).all():
            raise DataError(
                f"Its {keyword} is {'missing' if value is None else value}, so it is not a "
                "slice of a volume. Move it out of the folder, or convert it to NIfTI.",
                self.file.path,
            )
        return found

    def rank(self, keyword: str) -> float:
        """A number, date or time as something to sort by; 0 if there is none."""
        with contextlib.suppress(ValueError):
            text = str(self.get(keyword)).replace(":", "").partition("+")[0]
            return float(np.nan_to_num(float(text)))
        return 0.0


def read_slices(file: File, header: Any, *, is_alone: bool) -> list[Slice]:
    """A file's slices. One that `is_alone` in its series need not say where they lie."""
    whole = _Frame(file, header, 0)
    colours = header.get("PhotometricInterpretation")
    if whole.numbers("SamplesPerPixel", 1, 1) != 1 or colours == "PALETTE COLOR":
        raise DataError("It is in colour, and a volume is grey. Leave it out.", file.path)
    if header.get("Modality") in ("SEG", "RTDOSE"):
        raise DataError(f"DICOM {header.Modality} is not read. Convert it to NIfTI.", file.path)
    size = int(whole.numbers("Rows", 1)), int(whole.numbers("Columns", 1))
    count = int(whole.numbers("NumberOfFrames", 1, 1)) or 1
    if not (0 < math.prod(size) <= MOST_SLICE_PIXELS and 0 < count <= min(MOST_FRAMES, file.size)):
        raise DataError(
            f"It has {count:,} frames of {size} pixels in {file.size:,} bytes; the limits are "
            f"{MOST_FRAMES:,} frames and {MOST_SLICE_PIXELS:,} pixels.",
            file.path,
        )
    has_places = count == 1 or bool(header.get("PerFrameFunctionalGroupsSequence"))
    has_places = has_places and whole.get("ImagePositionPatient") is not None
    is_stack = not has_places and is_alone and header.get("Modality") in ("MR", "CT")
    if count > 1 and not (has_places or is_stack):
        raise DataError(
            "It has several frames, and does not say where each lies. Convert it to NIfTI.",
            file.path,
        )
    slices = [_slice(_Frame(file, header, number), size, is_stack) for number in range(count)]
    is_mosaic = count == 1 and "MOSAIC" in (header.get("ImageType") or ())
    return _tiles(slices[0]) if is_mosaic else slices


def _slice(frame: _Frame, size: tuple[int, int], is_stack: bool) -> Slice:
    header, doubts = frame.header, []
    kind = "int" if header.get("PixelRepresentation") else "uint"
    bits = max(8, int(frame.numbers("BitsAllocated", 1)))
    thickness = abs(float(frame.numbers("SliceThickness", 1, 1))) or 1.0
    if is_stack:
        gap = abs(float(frame.numbers("SpacingBetweenSlices", 1, 0))) or thickness
        position, directions = np.array([0, 0, frame.number * gap]), np.eye(2, 3)
        doubts.append(
            "It does not say where its frames lie, so they are stacked as they are stored. The "
            "orientation is unknown, and a spacing that it does not give is 1 mm."
        )
    else:
        position = frame.numbers("ImagePositionPatient", 3)
        directions = frame.numbers("ImageOrientationPatient", 6).reshape(2, 3)
    if header.get("PhotometricInterpretation") == "MONOCHROME1":
        doubts.append("It is MONOCHROME1, whose lowest value is white. Values are not inverted.")
    dtype = np.dtype(f"{kind if 'PixelRepresentation' in header else 'float'}{bits}").name
    slope, intercept = frame.numbers("RescaleSlope", 1, 1), frame.numbers("RescaleIntercept", 1, 0)
    has_table = bool(header.get("ModalityLUTSequence"))
    return Slice(
        file=frame.file,
        header=header,
        number=frame.number,
        size=size,
        dtype="uint16" if has_table else dtype,
        position=position,
        directions=directions,
        spacing=frame.numbers("PixelSpacing", 2, (1, 1) if is_stack else None),
        thickness=thickness,
        rescale=(1.0, 0.0) if has_table else (float(slope), float(intercept)),
        is_oriented=not is_stack,
        doubts=tuple(doubts),
    )


def _tiles(mosaic: Slice) -> list[Slice]:
    """The slices of a Siemens mosaic, which fill a square of tiles row by row."""
    with warnings.catch_warnings(action="ignore"):  # Importing nibabel.nicom warns.
        csa = import_extra("nibabel.nicom.csareader", "mri")
    header = mosaic.header
    details = csa.get_csa_header(header, "image")
    count = (details and csa.get_n_mosaic(details)) or _stated_tile_count(header)
    across = math.ceil(math.sqrt(max(count, 1)))
    if not 0 < count <= MOST_FRAMES or mosaic.size[0] % across or mosaic.size[1] % across:
        raise DataError(
            f"It is a mosaic of {mosaic.size} pixels, whose Siemens fields give no number of tiles "
            "that fits. Export it again with its private fields.",
            mosaic.file.path,
        )
    size, doubts = (mosaic.size[0] // across, mosaic.size[1] // across), mosaic.doubts
    normal = np.cross(*mosaic.directions)
    stated = csa.get_slice_normal(details) if details else None
    if stated is None:
        stated = np.eye(3)[np.abs(normal).argmax()]
        doubts += (
            "The mosaic has no CSA header to say which way its tiles run, so they are taken to "
            "run to the left, the back or the head, as Siemens' do by default.",
        )
    gap = _Frame(mosaic.file, header, 0).numbers("SpacingBetweenSlices", 1, mosaic.thickness)
    step = normal * abs(gap) * (1 if normal @ stated > 0 else -1)
    # The stated position is the corner of the whole picture, were it centred on the first slice.
    margins = np.subtract(mosaic.size, size) / 2 * mosaic.spacing
    first = mosaic.position + margins @ mosaic.directions[::-1]
    return [
        dataclasses.replace(mosaic, number=n, size=size, position=first + n * step, doubts=doubts)
        for n in range(count)
    ]


def _stated_tile_count(header: Any) -> int:
    try:
        value = header.private_block(_SIEMENS_GROUP, "SIEMENS MR HEADER")[_TILE_COUNT].value
    except KeyError:
        return 0
    return int.from_bytes(value, "little") if isinstance(value, bytes) else int(value or 0)
