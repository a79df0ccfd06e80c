"""Prepared scans, whose volumes are read from tables of bricks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.base.kinds import stored_as
from headrace.core.request import Context
from headrace.formats.shards.table import StoredTable
from headrace.mri.bricks import BrickArray
from headrace.mri.formats.scan import MriScan
from headrace.mri.sample.figures import ChannelFigures
from headrace.mri.source import MriSource
from headrace.mri.voxels.volume import Volume


@stored_as("mri.source")
def _source(
    tables: Sequence[StoredTable],
    axes: tuple[int, ...],
    scans: Sequence[Mapping[str, Any]],
    **settings: Any,
) -> MriSource:
    def volume(table: int, first: int, shape: tuple[int, ...], **scaling: Any) -> Volume:
        stored = tables[table]
        array = BrickArray(
            path=stored.path,
            name=f"the volume from row {first}",
            shape=shape,
            dtype=stored.spec["values"].dtype,
            table=stored,
            first=first,
            axes=axes,
        )
        return Volume(array=array, files=(), **scaling)

    def scan(channels: Sequence[Any], labels: Any, **details: Any) -> MriScan:
        volumes = tuple(volume(**channel) for channel in channels)
        return MriScan(channels=volumes, labels=labels and volume(**labels), **details)

    return MriSource([scan(**one) for one in scans], figures=_figures, **settings)


def _figures(volume: Volume, context: Context) -> ChannelFigures:
    array = volume.array
    assert isinstance(array, BrickArray)
    return ChannelFigures(*array.table.row("normalization", array.first, context).tolist())
