"""The raw source of images: decoded pixels and labels, with no random draws."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, Spec
from headrace.core.order import Groups
from headrace.core.request import Context, Request
from headrace.core.source import Source, plan_of
from headrace.formats.shards.table import StoredTable
from headrace.images.formats.decode import LazyImage

CLASS_LABEL = {"label": Field((), np.int64)}

_PIXEL_FIELDS = {"pixels": Field((None,), np.uint8), "shape": Field((3,), np.int64)}
_MASK_FIELD = {"mask": Field((None,), np.uint16)}


class RawImages(Source):
    """Images of any size: `pixels` is flat uint8, and `shape` its (height, width, channels).

    Attributes:
        size: The (height, width) of every image, or None if they may differ.
        fields: What a sample has beside its pixels and mask, such as `label` and `name`.
        has_classes: Whether `label` is a class number, which `labels` then gives.
    """

    size: tuple[int, int] | None = None

    def __init__(
        self,
        classes: Sequence[str],
        channels: int,
        fields: Spec = CLASS_LABEL,
        *,
        has_masks: bool = False,
    ) -> None:
        self.classes = list(classes)
        self.channels = channels
        self.fields = fields
        self.has_classes = fields.get("label") == CLASS_LABEL["label"]
        self.has_masks = has_masks
        # Prepared data keeps class numbers apart from its rows.
        rest = {name: field for name, field in fields.items() if field != CLASS_LABEL.get(name)}
        self.spec = _PIXEL_FIELDS | rest | (_MASK_FIELD if has_masks else {})

    def __len__(self) -> int:
        return len(self.labels())

    @abc.abstractmethod
    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        """The images in turn. Unlike `read`, it lets a crop decode only the part that it keeps."""

    def fill(self, request: Request, out: Arrays) -> None:
        """Write those of `fields` that are in `out`."""
        if "label" in out:
            out["label"][...] = self.labels()[request.indices]

    def mask(self, index: int, size: tuple[int, int], context: Context) -> Array:
        """The uint16 mask of an image of `size`, if `has_masks`. It is only for reading."""
        raise NotImplementedError

    def read(self, request: Request, out: Arrays) -> None:
        self.fill(request, {name: rows for name, rows in out.items() if name in self.fields})
        indices, context = request.indices.tolist(), request.context
        for row, image in enumerate(self.each(indices, context)):
            pixels = image.pixels()
            if "pixels" in out:
                out["pixels"][row] = pixels.ravel()
            if "shape" in out:
                out["shape"][row] = pixels.shape
            if "mask" in out:
                out["mask"][row] = self.mask(indices[row], image.size, context).ravel()


class ImagesFrom(RawImages):
    """The images that the function `each` gives for the rows of another source."""

    def __init__(
        self,
        rows: RawImages | StoredTable,
        channels: int,
        each: Callable[[Sequence[int], Context], Iterator[LazyImage]],
        fields: Spec = CLASS_LABEL,
    ) -> None:
        super().__init__(rows.classes, channels, fields, has_masks="mask" in rows.spec)
        self._rows = rows
        self._each = each

    def __len__(self) -> int:
        return len(self._rows)

    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        return self._each(indices, context)

    def fill(self, request: Request, out: Arrays) -> None:
        if isinstance(self._rows, RawImages):
            self._rows.fill(request, out)
            return
        if self.has_classes:
            super().fill(request, out)
        if stored := {name: out[name] for name in self.fields if name in out and name in self.spec}:
            self._rows.read(request, stored)

    def mask(self, index: int, size: tuple[int, int], context: Context) -> Array:
        if isinstance(self._rows, RawImages):
            return self._rows.mask(index, size, context)
        return self._rows.row("mask", index, context).reshape(size)

    def fingerprint(self) -> Fingerprint:
        return self._rows.fingerprint()

    def describe(self, index: int) -> str:
        return self._rows.describe(index)

    def labels(self) -> Array:
        return self._rows.labels()

    def groups(self) -> Groups | None:
        return self._rows.groups()

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        return plan_of(self._rows, request, self._rows.spec)
