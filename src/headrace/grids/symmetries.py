"""The eight symmetries of a square grid, with the signs and swaps of vectors and tensors.

A symmetry's *code* is `a + 2b + 4m`: mirror x if a, mirror y if b, then swap x and y if m. The
directions are found by their names in `Field.axes`; any other axis, such as z, stays as it is.
"""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Sequence

import numpy as np

from headrace.base.checks import check_choice, check_int, check_number
from headrace.base.errors import listing
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core.field import Field, Spec
from headrace.core.random import uniforms
from headrace.core.transform import Transform

MIRROR_X, MIRROR_Y, SWAP = 1, 2, 4
CODES = 8

_NAMED_CODES = {"all": range(CODES), "mirrors": range(SWAP)}
_OTHER = {"x": "y", "y": "x"}


def check_codes(name: str, value: object) -> tuple[int, ...]:
    """Accept "all", "mirrors", a code or several."""
    if isinstance(value, str):
        return tuple(_NAMED_CODES[check_choice(name, value, _NAMED_CODES)])
    codes = [value] if isinstance(value, numbers.Integral) else value
    if not isinstance(codes, Sequence | np.ndarray) or len(codes) == 0:
        raise ValueError(f"{name} must be 'all', 'mirrors' or codes from 0 to 7; got {value!r}.")
    return tuple(sorted({check_int(name, code, 0, CODES - 1) for code in codes}))


def mirrored_axes(code: int) -> list[str]:
    """The directions that a symmetry mirrors before it swaps."""
    return [axis for axis, bit in (("x", MIRROR_X), ("y", MIRROR_Y)) if code & bit]


def fits(code: int, field: Field) -> bool:
    """Whether a symmetry keeps a field's shape and needs no component that it lacks."""
    sizes = dict(zip(field.axes, field.shape, strict=False))
    if not sizes.keys() >= set(mirrored_axes(code)):
        return False
    if not code & SWAP:
        return True
    is_square = "x" in sizes and sizes["x"] == sizes.get("y")
    return is_square and all(_swapped(key) in vector for vector in field.vectors for key in vector)


def moved_cells(values: Array, axes: Sequence[str], code: int) -> Array:
    """A view of `values`, whose last axes are named `axes`, with its cells moved."""
    place = {name: position - len(axes) for position, name in enumerate(axes)}
    mirrored = np.flip(values, tuple(place[name] for name in mirrored_axes(code)))
    return mirrored.swapaxes(place["x"], place["y"]) if code & SWAP else mirrored


def channel_rule(field: Field, code: int) -> tuple[Array, Array]:
    """For each channel after a symmetry: the int64 channel that it comes from, and its sign."""
    count = field.shape[field.axes.index("channel")] or 0
    origins, signs = np.arange(count), np.ones(count, np.int8)
    mirrored = mirrored_axes(code)
    for vector in field.vectors:
        for directions, channel in vector.items():
            before = _swapped(directions) if code & SWAP else directions
            origins[channel] = vector[before]
            signs[channel] = (-1) ** sum(direction in mirrored for direction in before)
    return origins, signs


def turned(values: Array, field: Field, code: int) -> Array:
    """`values`, whose last axes `field` describes, under one symmetry. It may be a view."""
    moved = moved_cells(values, field.axes, code)
    if not field.vectors:
        return moved
    axis = field.axes.index("channel") - len(field.axes)
    origins, signs = channel_rule(field, code)
    result: Array = np.take(moved, origins, axis)
    negated = (signs < 0).reshape(-1, *[1] * (-1 - axis))
    return np.negative(result, out=result, where=negated)


def draw_codes(keys: Array, slot: int, codes: Sequence[int], rate: float | None) -> Array:
    """int64 (n,): one of `codes` for each key, with equal odds unless `rate` is given."""
    bounds = np.cumsum(odds(codes, rate))
    chosen = np.searchsorted(bounds[:-1] / bounds[-1], uniforms(keys, slot), side="right")
    return np.array(codes, np.int64)[chosen]


def odds(codes: Sequence[int], rate: float | None) -> Array:
    """The relative odds of `codes`.

    With a `rate`, each mirror and a quarter turn either way happen with that probability.
    """
    if rate is None:
        return np.ones(len(codes))
    neither, one, both = (1 - rate) ** 2, rate * (1 - rate), rate**2
    unturned = np.array([neither, one, one, both])
    # A quarter turn is a swap after one more mirror, which is either of the two.
    quarter = np.array([one, (neither + both) / 2, (neither + both) / 2, one])
    if max(codes) < SWAP:
        return unturned[list(codes)]
    return np.concatenate([(1 - rate) * unturned, rate * quarter])[list(codes)]


def check_rate(name: str, rate: float | None, codes: Sequence[int]) -> float | None:
    """Accept None, or a probability that leaves one of `codes` a chance."""
    if rate is None:
        return None
    if not odds(codes, check_number(name, rate, 0, 1)).any():
        raise ValueError(f"With {name}={rate}, none of the symmetries {listing(codes)} can occur.")
    return float(rate)


@stored_as("core.Symmetry", always=("codes", "rate"))
@dataclasses.dataclass(frozen=True)
class Symmetry(Transform):
    """Applies one random symmetry to every field of a sample that has an axis named "x".

    The channels in `Field.vectors` change sign and place. Symmetries that some field does not
    allow, such as quarter turns of an oblong grid, are never drawn. Its one draw is `code`.

    Attributes:
        codes: Those to draw from: "all", "mirrors", or numbers from 0 to 7.
        rate: The probability of each mirror and of a quarter turn. None gives equal odds.

    Examples:
        Code 1 mirrors x, which is The Well's first axis, so the momentum along x changes sign:

        >>> source = hr.simulation.open(hr.sample_data("simulation/well"))
        >>> mirrored = source.transform(hr.simulation.Symmetry(codes=1))
        >>> np.array_equal(mirrored[0]["y"][1], -source[0]["y"][1, ::-1])
        True
    """

    codes: str | int | Sequence[int] = "all"
    rate: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(codes=check_codes("codes", self.codes))

    def outputs(self, spec: Spec) -> Spec:
        fields = {name: field for name, field in spec.items() if "x" in field.axes}
        if not fields:
            raise ValueError("A symmetry needs a field with an axis named 'x'; there is none.")
        for name, field in fields.items():
            if None in field.shape or field.repeated_axis is not None:
                raise ValueError(f"A symmetry needs a fixed, stored shape; {name!r} is {field}.")
            if field.vectors and ("channel" not in field.axes or field.dtype.kind in "bu"):
                raise ValueError(f"The vectors of {name!r} need a 'channel' axis and a sign.")
        return fields

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        codes = self._fitting(check_codes("codes", self.codes), spec)
        return {"code": draw_codes(keys, 0, codes, check_rate("rate", self.rate, codes))}

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        for code in np.unique(draws["code"]).tolist():
            self._fitting([check_int("code", code, 0, CODES - 1)], spec)
            rows = np.flatnonzero(draws["code"] == code)
            for name, target in out.items():
                target[rows] = turned(batch[name][rows], spec[name], code)

    def _fitting(self, codes: Sequence[int], spec: Spec) -> list[int]:
        fields = self.outputs(spec).values()
        fitting = [code for code in codes if all(fits(code, field) for field in fields)]
        if not fitting:
            raise ValueError(
                f"None of the symmetries {listing(codes)} fits {listing(fields)}. Codes 4 to 7 "
                "need a square grid and both components of each vector."
            )
        return fitting


def _swapped(directions: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_OTHER.get(direction, direction) for direction in directions)
