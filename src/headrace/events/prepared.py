"""Prepared recordings: their frames, or their events if a transform of those is random."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.datasets.windows import SampleEnds
from headrace.events.formats.events import Sensor
from headrace.events.sample.pipeline import EventPipeline
from headrace.events.source import EventSource
from headrace.formats.shards.table import StoredTable


@stored_as("events.source")
def _source(
    table: StoredTable,
    names: Array,
    spans: dict[int, tuple[int, int]],
    labels: Array,
    classes: Sequence[str],
    pipeline: dict[str, Any],
    windows: dict[str, Array] | None = None,
    **unchanged: Any,
) -> EventSource:
    paths = names.tobytes().decode(errors="surrogatepass").split("\0")
    recordings = [
        Recording(path, label, span=spans.get(row))
        for row, (path, label) in enumerate(zip(paths, labels.tolist(), strict=True))
    ]
    pipeline["sensor"] = pipeline["sensor"] and Sensor(*pipeline["sensor"])
    found = Listing("", tuple(classes), recordings)
    cut = SampleEnds(**windows) if windows else None
    return EventSource(table, found, EventPipeline(**pipeline), windows=cut, **unchanged)
