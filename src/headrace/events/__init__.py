"""Event cameras: recordings in every common format, and public data sets, as frames."""

import headrace.events.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.events.formats.reading import read, read_pieces
from headrace.events.opening import open
from headrace.events.sample.frames import to_frames, to_voxel_grid
from headrace.events.transforms.base import EventTransform
from headrace.events.transforms.fixed import (
    CenterCrop,
    CropTime,
    Denoise,
    Downsample,
    FirstSaccade,
    HotPixels,
    MergePolarities,
    Refractory,
    Stabilize,
    TimeAlignment,
)
from headrace.events.transforms.random import (
    DropEvent,
    DropEventByArea,
    DropEventByTime,
    EventDrop,
    RandomCrop,
    RandomFlip,
    RandomTimeReversal,
    SpatialJitter,
    TimeJitter,
)

__all__ = [
    "CenterCrop",
    "CropTime",
    "Denoise",
    "Downsample",
    "DropEvent",
    "DropEventByArea",
    "DropEventByTime",
    "EventDrop",
    "EventTransform",
    "FirstSaccade",
    "HotPixels",
    "MergePolarities",
    "RandomCrop",
    "RandomFlip",
    "RandomTimeReversal",
    "Refractory",
    "SpatialJitter",
    "Stabilize",
    "TimeAlignment",
    "TimeJitter",
    "open",
    "read",
    "read_pieces",
    "to_frames",
    "to_voxel_grid",
]
