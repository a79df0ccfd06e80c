"""SKM-TEA's annotation files, which list the scans of a split and their lesions."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, MismatchError
from headrace.base.types import Arrays
from headrace.io.files import read_file
from headrace.mri.formats.scan import DIRECTIONS, UNKNOWN_DIRECTION
from headrace.mri.voxels import boxes

MOST_BYTES = 1 << 28

_LARGEST_NUMBER = 2**31 - 1
_NO_TISSUE = -1
_KNOWN_DIRECTIONS = {*DIRECTIONS, *(direction[::-1] for direction in DIRECTIONS)}


@dataclasses.dataclass(frozen=True)
class AnnotatedScan:
    """One scan of a split, on the stored (X, Y, Z) axes.

    Attributes:
        lesions: Each one's id, category, tissue and confidence, and then its starts and sizes.
    """

    file_name: str
    scan_id: str
    spacing: tuple[float, ...]
    orientation: tuple[str, ...]
    lesions: list[tuple[float, ...]] = dataclasses.field(default_factory=list)

    def box_fields(self, shape: Sequence[int]) -> Arrays:
        """The fields of `boxes.FIELDS`, repaired to lie in a volume of this shape."""
        table = np.array(self.lesions, np.float64).reshape(-1, 10)
        bounds, changed = boxes.repaired(table[:, 4:], shape)
        columns = zip(boxes.FIELDS.items(), [bounds, *table[:, :4].T, changed], strict=True)
        return {name: values.astype(field.dtype) for (name, field), values in columns}


def read_annotations(path: str) -> tuple[list[AnnotatedScan], dict[int, str]]:
    """The scans in order of file name, and the name of each category of lesion by its id."""
    document = _Record(_parse(path), "the top level", path)
    entries: dict[int, AnnotatedScan] = {}
    for image in document.records("images"):
        if image.whole("id") in entries:
            raise image.error(f"repeats the id {image.whole('id')}")
        entries[image.whole("id")] = _entry(image)
    for lesion in document.records("annotations", []):
        if lesion.whole("image_id") not in entries:
            raise lesion.error(f"belongs to image {lesion.whole('image_id')}, which is not listed")
        entries[lesion.whole("image_id")].lesions.append(
            (
                lesion.whole("id"),
                lesion.whole("category_id"),
                lesion.whole("tissue_id", _NO_TISSUE),
                lesion.number("confidence", math.nan),
                *lesion.numbers("bbox", 6),
            )
        )
    if not entries:
        raise MismatchError("The split lists no scans. Choose another split.", path)
    if len({entry.scan_id for entry in entries.values()}) < len(entries):
        raise DataError("Two images have the same scan_id. Give each its own.", path)
    categories = {c.whole("id"): c.text("name") for c in document.records("categories", [])}
    return sorted(entries.values(), key=lambda entry: entry.file_name), categories


def _parse(path: str) -> Any:
    data = read_file(path, MOST_BYTES)
    try:
        try:
            return json.loads(data)
        except UnicodeDecodeError:  # Saved by a Windows program in its own code page.
            return json.loads(data.decode("cp1252"))
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"It is not valid JSON ({error}). Mend it or copy it again.", path
        ) from None


def _entry(image: _Record) -> AnnotatedScan:
    spacing = image.numbers("voxel_spacing", 3)
    if min(spacing) <= 0:
        raise image.error(f"has the voxel_spacing {spacing}, which must be positive")
    orientation: tuple[str, ...] = (UNKNOWN_DIRECTION,) * 3
    if image.values.get("orientation") is not None:
        orientation = tuple(str(code).strip().upper() for code in image.items("orientation", 3))
        if not _KNOWN_DIRECTIONS.issuperset(orientation):
            raise image.wrong("orientation", 'directions such as ["SI", "AP", "LR"]')
    file_name = image.text("file_name")
    return AnnotatedScan(
        file_name, image.text("scan_id", file_name.removesuffix(".h5")), spacing, orientation
    )


class _Record:
    """A JSON object whose values are checked as they are taken. `null` counts as absent."""

    def __init__(self, values: Any, place: str, path: str) -> None:
        self.values, self._place, self._path = values, place, path
        if not isinstance(values, dict):
            raise self.error("is not a JSON object")

    def error(self, fault: str) -> DataError:
        return DataError(f"In these annotations, {self._place} {fault}. Mend the file.", self._path)

    def wrong(self, key: str, wanted: str) -> DataError:
        return self.error(f"has {repr(self.values[key])[:80]} as {key!r}, which must be {wanted}")

    def records(self, key: str, default: list[Any] | None = None) -> list[_Record]:
        values = self._get(key, default)
        if not isinstance(values, list):
            raise self.wrong(key, "a list")
        return [_Record(item, f"{key}[{at}]", self._path) for at, item in enumerate(values)]

    def items(self, key: str, count: int) -> list[Any]:
        values = self._get(key, None)
        if not isinstance(values, list) or len(values) != count:
            raise self.wrong(key, f"a list of {count}")
        return values

    def text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str | int) or not str(value).strip().isprintable():
            raise self.wrong(key, "text")
        return str(value).strip()

    def number(self, key: str, default: float | None = None) -> float:
        if default is not None and self.values.get(key) is None:
            return default
        return self._as_number(key, self._get(key, None))

    def numbers(self, key: str, count: int) -> tuple[float, ...]:
        return tuple(self._as_number(key, value) for value in self.items(key, count))

    def whole(self, key: str, default: int | None = None) -> int:
        value = self.number(key, default)
        if value != int(value):
            raise self.wrong(key, "a whole number")
        return int(value)

    def _get(self, key: str, default: Any) -> Any:
        value = self.values.get(key)
        if value is None and default is None:
            raise self.error(f"has no {key!r}")
        return default if value is None else value

    def _as_number(self, key: str, value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not abs(number) <= _LARGEST_NUMBER:
            raise self.wrong(key, f"numeric and within ±{_LARGEST_NUMBER:,}")
        return number
