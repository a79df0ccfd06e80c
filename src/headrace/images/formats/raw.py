"""The raw source of images: decoded pixels and labels, with no random draws."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.request import Context, Request
from headrace.core.source import Source, plan_of
from headrace.formats.shards.table import StoredTable
from headrace.images.formats.decode import LazyImage


class RawImages(Source):
    """Images of any size: `pixels` is flat uint8, and `shape` its (height, width, channels).

    Attributes:
        size: The (height, width) of every image, or None if they may differ.
    """

    size: tuple[int, int] | None = None

    def __init__(self, classes: Sequence[str], channels: int) -> None:
        self.classes = list(classes)
        self.channels = channels
        self.spec = {"pixels": Field((None,), np.uint8), "shape": Field((3,), np.int64)}

    def __len__(self) -> int:
        return len(self.labels())

    @abc.abstractmethod
    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        """The images in turn. Unlike `read`, it lets a crop decode only the part that it keeps."""

    def read(self, request: Request, out: Arrays) -> None:
        for row, image in enumerate(self.each(request.indices.tolist(), request.context)):
            pixels = image.pixels()
            for name, rows in out.items():
                rows[row] = pixels.ravel() if name == "pixels" else pixels.shape


class ImagesFrom(RawImages):
    """The images that the function `each` gives for the rows of another source."""

    def __init__(
        self,
        rows: RawImages | StoredTable,
        channels: int,
        each: Callable[[Sequence[int], Context], Iterator[LazyImage]],
    ) -> None:
        super().__init__(rows.classes, channels)
        self._rows = rows
        self._each = each

    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        return self._each(indices, context)

    def fingerprint(self) -> Fingerprint:
        return self._rows.fingerprint()

    def describe(self, index: int) -> str:
        return self._rows.describe(index)

    def labels(self) -> Array:
        return self._rows.labels()

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        return plan_of(self._rows, request, self._rows.spec)
