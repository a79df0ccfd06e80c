"""Small images of one size, held in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.fingerprint import digest_arrays, spread
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.images.formats.decode import LazyImage
from headrace.images.formats.raw import RawImages
from headrace.images.transforms import spatial_kernels
from headrace.images.transforms.base import Form, flat

MOST_STORED_BYTES = 1 << 32

_IMAGES_PROBED = 256


class ImageArray(RawImages):
    """A whole split. Being of one size, it has the fields `image` (uint8, CHW) and `label`.

    Args:
        images: C-contiguous uint8 (n, C, H, W).
        labels: int64, one for each image.
        counts: How many images each file gave, by path and in order.
    """

    size: tuple[int, int]

    def __init__(
        self, images: Array, labels: Array, classes: Sequence[str], counts: Mapping[str, int]
    ) -> None:
        super().__init__(classes, channels=images.shape[1])
        self._paths = list(counts)
        self._starts = np.cumsum([0, *counts.values()])
        self.array = images
        self._labels = labels
        if not len(self.array):
            raise damaged("The file holds no images", self._paths[0])
        self.size = images.shape[2], images.shape[3]
        image = Form("CHW", self.channels, self.size).field()
        self.spec = {"image": image, "label": Field((), np.int64)}

    def read(self, request: Request, out: Arrays) -> None:
        if "image" in out:
            spatial_kernels.gather(flat(self.array), request.indices, flat(out["image"]))
        if "label" in out:
            out["label"][...] = self._labels[request.indices]

    def each(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        return (LazyImage(self.array[index].transpose(1, 2, 0).copy()) for index in indices)

    def fingerprint(self) -> Fingerprint:
        probed = self.array[spread(len(self), _IMAGES_PROBED)]
        return {"pictures": len(self), "content": digest_arrays([self._labels, probed])}

    def describe(self, index: int) -> str:
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        return f"image {index - self._starts[part]} of {self._paths[part]}"

    def labels(self) -> Array:
        return self._labels

    def _recipe(self) -> Table:
        return Table(self, lambda: [self.array])


def check_labels(labels: Array, images: int, classes: int, path: str) -> Array:
    """Labels from a file as int64, once there is one for each image and each names a class."""
    if labels.shape != (images,):
        raise damaged(f"It has {labels.size:,} labels for {images:,} images", path)
    unknown = ~np.isin(labels, np.arange(classes))
    if unknown.any():
        raise DataError(
            f"Image {unknown.argmax()} has the label {labels[unknown][0]}, but there are "
            f"{classes} classes. Check dataset=, or download the data again.",
            path,
        )
    return labels.astype(np.int64)
