"""Prepared simulations, which store each raw frame once. Examples are arranged on top."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.base.kinds import stored_as
from headrace.core.field import Field
from headrace.core.source import Source
from headrace.simulation.sample.frame_sets import FrameSet
from headrace.simulation.sample.normalizer import Normalizer
from headrace.simulation.sample.numbering import Numbering, Segment
from headrace.simulation.source import SimulationSource


@stored_as("simulation.source")
def _source(
    table: Source,
    spans: Sequence[Any],
    names: tuple[str, ...],
    frame: Field,
    normalizer: Normalizer,
    others: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> SimulationSource:
    """The source that `SimulationSource._recipe` describes. A set with no table has that of `x`."""
    sets = {"x": FrameSet(table, names, frame, normalizer)}
    for name, parts in (others or {}).items():
        own = {"frames": table, **parts}
        sets[name] = FrameSet(**own)
    return SimulationSource(sets, Numbering([Segment(*span) for span in spans]), **settings)
