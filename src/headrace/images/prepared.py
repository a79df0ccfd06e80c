"""Prepared images: decoded, and through every step that comes before the first random one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.base.kinds import stored_as
from headrace.core.request import Context
from headrace.formats.shards.table import StoredTable
from headrace.images.formats.decode import LazyImage
from headrace.images.formats.raw import ImagesFrom
from headrace.images.sample.per_image import PerImage


@stored_as("images.singly")
def _per_image(table: StoredTable, channels: int, **unchanged: Any) -> PerImage:
    return PerImage(ImagesFrom(table, channels, functools.partial(_stored, table)), **unchanged)


def _stored(table: StoredTable, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
    for index in indices:
        pixels, shape = (table.row(name, index, context) for name in ("pixels", "shape"))
        yield LazyImage(pixels.reshape(shape.tolist()))
