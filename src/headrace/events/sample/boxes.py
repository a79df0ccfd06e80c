"""From stored boxes to those of a sample's frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.field import Field
from headrace.events.formats.events import EVENT, Sensor
from headrace.events.transforms.base import EventTransform, applied, is_ours

FIELDS = {
    "boxes": Field((None, 4), np.float32, ("box", "corner")),
    "box_labels": Field((None,), np.int64, ("box",)),
    "box_step": Field((None,), np.int64, ("box",)),
}
# Rows of x0, y0, x1, y1, the class and the step, before any augmentation.
RAW_FIELD = Field((None, 6), np.float64)

_TRIALS, _TRIAL_EVENTS = 16, 256


def scaled_boxes(rows: Array, min_diagonal: float, sensor: Sensor, size: tuple[int, int]) -> Array:
    """`RAW_FIELD` for frames of `size` (height, width), from the rows of a `BoxTable`."""
    kept: Array = rows[rows[:, 2] ** 2 + rows[:, 3] ** 2 >= min_diagonal**2]
    kept[:, 2:4] += kept[:, :2]
    sides = np.array(sensor[:2] * 2)
    kept[:, :4] = kept[:, :4].clip(0, sides) * (size[::-1] * 2) / sides
    return kept


def moved_boxes(rows: Array, move: Array, size: tuple[int, int]) -> Arrays:
    """`FIELDS` after a row of `FrameAugmentation.moves`, without the boxes that are left empty."""
    (top, left, flip, _), (height, width) = move, size
    corners = (rows[:, :4] - (left, top, left, top)).clip(0, (width, height, width, height))
    if flip:
        corners[:, [0, 2]] = width - corners[:, [2, 0]]
    corners = corners.astype(np.float32)
    kept = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    labels, steps = (rows[kept, column].astype(np.int64) for column in (4, 5))
    return {"boxes": corners[kept], "box_labels": labels, "box_step": steps}


def refuse_moving(transforms: Sequence[EventTransform], sensor: Sensor, window: int) -> None:
    """Refuse a transform after which events would no longer lie under their boxes."""
    for transform in transforms:
        after = Sensor(*transform.sensor_after(sensor))
        moves = transform._moves_scene or after[:2] != sensor[:2]
        if moves or (not is_ours(transform) and _is_seen_to_move(transform, sensor, after, window)):
            raise ValueError(
                f"The event transform {transform!r} moves events but not their boxes. Use size, "
                "and augment=['crop', 'flip'], which move both."
            )
        sensor = after


def _is_seen_to_move(transform: EventTransform, sensor: Sensor, after: Sensor, window: int) -> bool:
    """What a user's code does can only be told by trying it. It may drop or add events."""
    rng, events = np.random.default_rng(0), np.empty(_TRIAL_EVENTS, EVENT)
    events["t"] = np.sort(rng.integers(0, window, len(events)))
    for name, side in zip("xyp", sensor, strict=True):
        events[name] = rng.integers(0, side, len(events))
    pixels = set(events[["x", "y"]].tolist())
    for _ in range(_TRIALS):
        found = set(applied(transform, events, sensor, after, rng)[["x", "y"]].tolist())
        if 2 * len(found & pixels) < min(len(found), len(pixels)):
            return True
    return False
