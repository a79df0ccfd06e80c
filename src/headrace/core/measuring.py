"""What the statistics of a source are taken over, through any views and wrappers."""

from __future__ import annotations

import dataclasses

import numpy as np

from headrace.base.errors import listing
from headrace.base.types import Array
from headrace.core.source import Measured, Source, lineage
from headrace.core.views import Concat


def what_to_measure(source: Source, field: str | None) -> Measured:
    """The raw frames behind a source of time windows, or else a field as it is delivered.

    If a wrapper has changed such windows, their channels may have moved. Their `names` are then
    empty, so that the figures are never matched with stored channels by position.
    """
    name = field or _first_array(source)
    if not any(each._channel_names for each in lineage(source)):
        return Measured(source, name)
    makers = _makers(source, None, name)
    if not makers:
        return Measured(source, name, names=())
    if field is not None:
        parts = [Measured(source, name, maker._channel_names.get(name)) for maker, _ in makers]
    else:
        parts = [maker._measured(indices) for maker, indices in _joined(makers)]
    first = parts[0]
    for part in parts:
        if part.names != first.names or part.source.spec != first.source.spec:
            raise ValueError(
                f"One part has the channels {listing(first.names or ())} as "
                f"{first.source.spec[first.field]}, and another {listing(part.names or ())} as "
                f"{part.source.spec[part.field]}. Compute the statistics of each by itself."
            )
    if field is not None or len(parts) == 1:
        return first
    stride = first.stride if all(part.stride == first.stride for part in parts) else None
    return dataclasses.replace(first, source=Concat(part.source for part in parts), stride=stride)


def _first_array(source: Source) -> str:
    names = [name for name, field in source.spec.items() if field.dtype.kind not in "USM"]
    arrays = [name for name in names if source.spec[name].shape]
    return (arrays or names or list(source.spec))[0]


def _makers(source: Source, indices: Array | None, field: str) -> list[tuple[Source, Array | None]]:
    """The sources of time windows whose `field` these samples deliver unchanged; else none."""
    if source._channel_names:
        return [(source, indices)]
    found = [_makers(*origin, field) for origin in source._origins(indices, field)]
    return [maker for makers in found for maker in makers] if all(found) else []


def _joined(makers: list[tuple[Source, Array | None]]) -> list[tuple[Source, Array | None]]:
    """Each source once, with all its indices, so that no frame is counted twice."""
    joined: dict[int, tuple[Source, Array | None]] = {}
    for source, indices in makers:
        _, earlier = joined.get(id(source), (source, indices))
        both = None if indices is None or earlier is None else np.union1d(earlier, indices)
        joined[id(source)] = source, None if both is None or len(both) == len(source) else both
    return list(joined.values())
