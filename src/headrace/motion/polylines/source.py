"""Samples of polylines with their augmentation, as `open` returns them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_names
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import empty_rows
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Source, Wrapper
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned
from headrace.motion.polylines.kernels import wrapped
from headrace.motion.polylines.scene import HEADING, ROAD_TYPES, VX
from headrace.ops.geometry import draw_angles, draw_flips

AUGMENTATIONS = ("flip", "rotate")

_MOST_DEGREES = 15.0
_FLIP_SLOT, _ANGLE_SLOT = range(2)
_NONE = -1
# Each field starts with x and y. These are the columns of its heading and of its other vector.
_COLUMNS = {
    "agents": (HEADING, VX),
    "futures": (2, 3),
    "polylines": (_NONE, 3),
    "lights": (_NONE, _NONE),
}


def check_augment(augment: object) -> tuple[str, ...]:
    """The names of the steps that `augment` turns on."""
    if augment is None or isinstance(augment, bool | np.bool_):
        return AUGMENTATIONS if augment else ()
    return check_names("augment", augment, AUGMENTATIONS)


@stored_as("motion.polylines")
class PolylineSource(Wrapper):
    """The source that `hr.motion.open` returns with `representation="polylines"`.

    It has the methods of every source. It mirrors and turns the samples that it gets from files or
    from prepared data. After `subset`, `map` or `hr.prepare`, `road_types` is on `source.base`.

    Attributes:
        classes: The names of the values of `agent_type`.
        road_types: The names of the values of `polyline_type`.
    """

    def __init__(self, samples: Source, augment: Sequence[str]) -> None:
        self.source = samples
        self.spec = samples.spec
        self.road_types = list(ROAD_TYPES)
        self._augment = tuple(augment)

    @property
    def base(self) -> Source:
        return self

    def read(self, request: Request, out: Arrays) -> None:
        if not self._augment:
            self.source.read(request, out)
            return
        context, count = request.context, len(request)
        moved = [name for name in _COLUMNS if name in out]
        masks = (f"{name}_valid" for name in moved if f"{name}_valid" not in out)
        out = {**out, **{n: empty_rows(self.spec[n], count, context.scratch) for n in masks}}
        self.source.read(request, out)
        with context.stage("augment"):
            flips, degrees = np.zeros(count, bool), np.zeros(count)
            if "flip" in self._augment:
                flips = draw_flips(request.keys, _FLIP_SLOT)
            if "rotate" in self._augment:
                degrees = draw_angles(request.keys, _ANGLE_SLOT, _MOST_DEGREES)
            context.record({"flip": flips, "angle": degrees})
            for name in moved:
                _mirror_and_turn(out[name], out[f"{name}_valid"], *_COLUMNS[name], flips, degrees)

    def fingerprint(self) -> Fingerprint:
        return {**self.source.fingerprint(), "augment": list(self._augment)}

    def labels(self) -> Array:
        """Each target's type, so that `weights="balanced"` evens out the types."""
        return self.source.labels()

    def _recipe(self) -> Recipe:
        return Recipe("motion.polylines", samples=self.source, augment=self._augment)


@lean_jit
def _mirror_and_turn(
    values: Array, valid: Array, heading: int, vector: int, flips: Array, degrees: Array
) -> None:
    """Change the valid cells of a float32 (samples, n, m, columns) field."""
    for sample in range(len(values)):
        angle, sign = math.radians(degrees[sample]), -1.0 if flips[sample] else 1.0
        turn = math.cos(angle), math.sin(angle), sign
        for row in range(values.shape[1]):
            for step in range(values.shape[2]):
                if valid[sample, row, step]:
                    cell = values[sample, row, step]
                    _turn_pair(cell, 0, turn)
                    if vector != _NONE:
                        _turn_pair(cell, vector, turn)
                    if heading != _NONE:
                        cell[unsigned(heading)] = wrapped(sign * cell[unsigned(heading)] + angle)


@lean_jit(inline=True)
def _turn_pair(cell: Array, column: int, turn: Any) -> None:
    cos, sin, sign = turn
    x, y = np.float64(cell[unsigned(column)]), sign * cell[unsigned(column + 1)]
    cell[unsigned(column)], cell[unsigned(column + 1)] = x * cos - y * sin, x * sin + y * cos
