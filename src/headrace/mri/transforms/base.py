"""What the random steps share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from headrace.base.checks import check_number
from headrace.core.transform import Fixed, Transform


@dataclasses.dataclass(frozen=True)
class Step(Transform):
    """A transform that is applied with some `probability`. Its draw `applied` says when."""

    probability: float = dataclasses.field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        self._set(probability=check_number("probability", self.probability, 0, 1))

    def _set(self, **options: object) -> None:
        vars(self).update(options)


def unfixed(transform: object) -> object:
    """The transform beneath any `fixed`."""
    while isinstance(transform, Fixed):
        transform = transform.transform
    return transform


def check_range(
    name: str, value: object, low: float | None = None, high: float | None = None
) -> tuple[float, float]:
    """Accept (low, high) in rising order, with both ends from `low` to `high`."""
    if not is_list(value) or len(value) != 2:  # type: ignore[arg-type]
        raise ValueError(f"{name} must be (low, high); got {value!r}.")
    first, last = (check_number(name, end, low, high) for end in value)  # type: ignore[attr-defined]
    if first > last:
        raise ValueError(f"{name} must be (low, high), in that order; got {value!r}.")
    return first, last


def check_numbers(
    name: str, value: object, count: int, low: float | None = None
) -> tuple[float, ...]:
    """Accept `count` numbers, or one that stands for them all."""
    items: Sequence[object] = value if is_list(value) else [value] * count  # type: ignore[assignment]
    if len(items) != count:
        raise ValueError(f"{name} must be one number or {count} of them; got {value!r}.")
    return tuple(check_number(name, item, low) for item in items)


def is_list(value: object) -> bool:
    """Whether an option has several values."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
