"""Prepared images: decoded, and through every step that comes before the first random one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.base.kinds import stored_as
from headrace.core.field import Spec
from headrace.core.request import Context
from headrace.formats.shards.table import StoredTable
from headrace.images.formats.decode import LazyImage
from headrace.images.formats.raw import CLASS_LABEL, ImagesFrom
from headrace.images.sample.per_image import PerImage
from headrace.images.sample.views import Views


@stored_as("images.singly")
def _per_image(
    table: StoredTable, channels: int, fields: Spec = CLASS_LABEL, **unchanged: Any
) -> PerImage:
    images = ImagesFrom(table, channels, functools.partial(_stored, table), fields)
    return PerImage(images, **unchanged)


@stored_as("images.views")
def _views(
    table: StoredTable, channels: int, size: tuple[int, int] | None, fields: Spec, **unchanged: Any
) -> Views:
    images = ImagesFrom(table, channels, functools.partial(_stored, table), fields)
    images.size = size  # It decides which steps run on whole batches, and so what they draw.
    return Views(images, **unchanged)


def _stored(table: StoredTable, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
    for index in indices:
        pixels, shape = (table.row(name, index, context) for name in ("pixels", "shape"))
        yield LazyImage(pixels.reshape(shape.tolist()))
