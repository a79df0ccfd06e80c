"""Changes to samples, with the random draws kept apart from their effect."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any

import numpy as np

from headrace.base.errors import listing
from headrace.base.fingerprint import options_of, plain
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Spec, empty_rows, expanded_rows
from headrace.core.order import Groups
from headrace.core.random import fold_keys
from headrace.core.request import Request
from headrace.core.source import Derived, Source

# Far above the slots from which a source makes its own draws.
_FIRST_STREAM = 1 << 40


class Transform(abc.ABC):
    """Draws parameters from each sample's key, then applies them to many samples at once.

    Write one as a frozen dataclass of its options, and check them in `__post_init__`. Fields that
    it does not name in `outputs` pass through with no copy.
    """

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
        return {"name": type(self).__name__, "options": plain(options_of(self))}

    def fixed(self, **draws: Any) -> Transform:
        """This transform with the named draws set to the same value for every sample."""
        return Fixed(self, draws)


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


class Wrapper(Derived):
    """A source whose sample i is made from sample i of another."""

    def __len__(self) -> int:
        return len(self.source)

    def describe(self, index: int) -> str:
        return self.source.describe(index)

    def groups(self) -> Groups | None:
        return self.source.groups()

    def summary(self) -> dict[str, str]:
        return self.source.summary()


class Transformed(Wrapper):
    """A source with one transform applied."""

    def __init__(self, source: Source, transform: Transform) -> None:
        if not isinstance(transform, Transform):
            raise ValueError(
                f"{transform!r} is not a Transform. For a function of one sample, use "
                "source.map(function)."
            )
        self.source = source
        self.step = transform
        self._outputs = dict(transform.outputs(source.spec))
        self._inputs = transform.inputs(source.spec)
        self.spec = {**source.spec, **self._outputs}
        is_random = bool(transform.draw(np.zeros(1, np.uint64), source.spec))
        self._random_stages = source._random_stages + is_random
        self._stage = type(getattr(transform, "transform", transform)).__name__

    def read(self, request: Request, out: Arrays) -> None:
        if self._outputs.keys().isdisjoint(out):
            self.source.read(request, out)
            return
        spec, count, context = self.source.spec, len(request), request.context
        inner = {name: rows for name, rows in out.items() if name not in self._outputs}
        for name in self._inputs:
            if name not in inner:
                inner[name] = empty_rows(spec[name], count, context.scratch)
        self.source.read(request, inner)
        with context.stage(self._stage):
            draws = self.step.draw(stage_keys(request.keys, self.source), spec)
            context.record({f"{self._stage}.{name}": rows for name, rows in draws.items()})
            results = {
                name: out[name] if name in out else empty_rows(field, count, context.scratch)
                for name, field in self._outputs.items()
            }
            batch = {name: expanded_rows(spec[name], inner[name]) for name in self._inputs}
            self.step.apply(batch, draws, results, spec)

    def fingerprint(self) -> Fingerprint:
        return {"transform": self.step.fingerprint(), "source": self.source.fingerprint()}

    def labels(self) -> Array:
        return super().labels() if "label" in self._outputs else self.source.labels()


def stage_keys(keys: Array, source: Source) -> Array:
    """The keys for a random step on top of `source`, independent of every step below it."""
    return fold_keys(keys, _FIRST_STREAM + source._random_stages)
