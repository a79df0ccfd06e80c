"""Small pictures of one size, held in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.fingerprint import digest_arrays, spread
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.images.formats.decode import Picture
from headrace.images.transforms import spatial_kernels
from headrace.images.transforms.base import Form, flat

MOST_STORED_BYTES = 1 << 32

_PICTURES_PROBED = 256


class StoredPictures(Source):
    """All of a split, as `image` (uint8, channels first) and `label`.

    Args:
        images: C-contiguous uint8 (n, C, H, W).
        labels: int64, one for each picture.
        counts: How many pictures each file gave, by path and in order.
    """

    def __init__(
        self, images: Array, labels: Array, classes: Sequence[str], counts: Mapping[str, int]
    ) -> None:
        self.classes = list(classes)
        self._paths = list(counts)
        self._starts = np.cumsum([0, *counts.values()])
        self._images = images
        self._labels = labels
        if not len(self._images):
            raise damaged("The file holds no pictures", self._paths[0])
        self.channels, height, width = self._images.shape[1:]
        self.size = height, width
        image = Form("CHW", self.channels, self.size).field()
        self.spec = {"image": image, "label": Field((), np.int64)}

    def __len__(self) -> int:
        return len(self._labels)

    def read(self, request: Request, out: Arrays) -> None:
        if "image" in out:
            spatial_kernels.gather(flat(self._images), request.indices, flat(out["image"]))
        if "label" in out:
            out["label"][...] = self._labels[request.indices]

    def each(self, indices: Sequence[int], context: Context) -> Iterator[Picture]:
        """Pictures in turn, for steps that take them singly."""
        return (Picture(self._images[index].transpose(1, 2, 0).copy()) for index in indices)

    def fingerprint(self) -> Fingerprint:
        probed = self._images[spread(len(self), _PICTURES_PROBED)]
        return {"pictures": len(self), "content": digest_arrays([self._labels, probed])}

    def describe(self, index: int) -> str:
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        return f"picture {index - self._starts[part]} of {self._paths[part]}"

    def labels(self) -> Array:
        return self._labels

    def _recipe(self) -> Table:
        return Table(self, lambda: [self._images])


def check_labels(labels: Array, pictures: int, classes: int, path: str) -> Array:
    """Labels from a file as int64, once there is one for each picture and each names a class."""
    if labels.shape != (pictures,):
        raise damaged(
            f"It has {labels.size:,} labels for {pictures:,} pictures",
            path,
        )
    unknown = ~np.isin(labels, np.arange(classes))
    if unknown.any():
        raise DataError(
            f"Picture {unknown.argmax()} has the label {labels[unknown][0]}, but there are "
            f"{classes} classes. Check dataset=, or download the data again.",
            path,
        )
    return labels.astype(np.int64)
