"""What the sources that turn raw images into samples have in common."""

from __future__ import annotations

from headrace.base.types import Array
from headrace.core.order import Groups
from headrace.core.source import Source
from headrace.images.formats.raw import RawImages


class MadeFromImages(Source):
    """A source whose sample i is made from image i of `images`."""

    images: RawImages

    def __len__(self) -> int:
        return len(self.images)

    def describe(self, index: int) -> str:
        return self.images.describe(index)

    def labels(self) -> Array:
        return self.images.labels() if self.images.has_classes else super().labels()

    def groups(self) -> Groups | None:
        return self.images.groups()
