"""Prepared simulations, which store each raw frame once. Examples are arranged on top."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.base.kinds import stored_as
from headrace.core.source import Source
from headrace.simulation.sample.numbering import Numbering, Segment
from headrace.simulation.source import SimulationSource


@stored_as("simulation.source")
def _source(table: Source, spans: Sequence[Any], **settings: Any) -> SimulationSource:
    return SimulationSource(table, Numbering([Segment(*span) for span in spans]), **settings)
