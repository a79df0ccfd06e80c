"""Changes to samples, with the random draws kept apart from their effect."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any

import numpy as np

from headrace.base.errors import listing
from headrace.base.fingerprint import plain
from headrace.base.kinds import class_name, options_of, stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Spec


class Transform(abc.ABC):
    """Draws parameters from each sample's key, then applies them to many samples at once.

    Write one as a frozen dataclass of its options, and check them in `__post_init__`. Fields that
    it does not name in `outputs` pass through with no copy.

    Examples:
        >>> class RandomSign(hr.Transform):
        ...     def outputs(self, spec):
        ...         return {"x": spec["x"]}
        ...
        ...     def draw(self, keys, spec):
        ...         return {"sign": np.where(keys % 2, 1, -1)}
        ...
        ...     def apply(self, batch, draws, out, spec):
        ...         out["x"][...] = batch["x"] * draws["sign"]
        >>> source = hr.from_arrays({"x": [5, 5, 5, 5]})
        >>> [int(sample["x"]) for sample in source.transform(RandomSign())]
        [-5, 5, -5, -5]
        >>> [int(sample["x"]) for sample in source.transform(RandomSign().fixed(sign=-1))]
        [-5, -5, -5, -5]
    """

    # The written name of the source that applies it.
    _view_kind = "core.transform"
    # Whether every pixel stays where it is, so that a field that `follows` the image still fits.
    _keeps_places = False

    @abc.abstractmethod
    def outputs(self, spec: Spec) -> Spec:
        """The fields that it adds or replaces. Raises `ValueError` if `spec` does not suit it."""

    def inputs(self, spec: Spec) -> list[str]:
        """The fields that it reads. By default, those that it replaces."""
        return [name for name in self.outputs(spec) if name in spec]

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        """Parameters by name, one row for each of the uint64 (n,) `keys`. By default, none."""
        return {}

    @abc.abstractmethod
    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        """Fill every array of `out` from `batch`, whose fields `spec` describes, and `draws`.

        Both have the form of `Source.read`'s `out`. `batch` must be left as it is.
        """

    def fingerprint(self) -> Fingerprint:
        """JSON values that change with its options. By default, its name and attributes."""
        return {"name": class_name(self), "options": plain(options_of(self))}

    def fixed(self, **draws: Any) -> Transform:
        """This transform with the named draws set to the same value for every sample."""
        return Fixed(self, draws)


@stored_as("core.Fixed")
@dataclasses.dataclass(frozen=True)
class Fixed(Transform):
    """A transform with some of its draws given."""

    transform: Transform
    values: dict[str, Any]

    def outputs(self, spec: Spec) -> Spec:
        outputs = self.transform.outputs(spec)
        self.draw(np.zeros(1, np.uint64), spec)
        return outputs

    def inputs(self, spec: Spec) -> list[str]:
        return self.transform.inputs(spec)

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        draws = self.transform.draw(keys, spec)
        for name, value in self.values.items():
            if name not in draws:
                raise ValueError(f"{self.transform} draws {listing(draws)}, not {name!r}.")
            draws[name] = np.full_like(draws[name], value)
        return draws

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        self.transform.apply(batch, draws, out, spec)


def unfixed(step: Any) -> Any:
    """The transform beneath any `fixed`. Anything else is returned as it is."""
    return unfixed(step.transform) if isinstance(step, Fixed) else step
