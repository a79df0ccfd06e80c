"""A source with a transform applied."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from headrace.base.kinds import kind_of, stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Spec, empty_rows, expanded_rows
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Request
from headrace.core.source import (
    Source,
    Wrapper,
    random_stages,
    read_into,
    recipe_of,
    require_in_place,
)
from headrace.core.transform import Transform, unfixed


@stored_as("core.transform")
class Transformed(Wrapper):
    """A source with one transform applied.

    Attributes:
        step: The transform.
        inputs, outputs: The fields that it reads, and those that it adds or replaces.
    """

    def __init__(self, source: Source, transform: Transform) -> None:
        if not isinstance(transform, Transform):
            raise ValueError(
                f"{transform!r} is not a Transform. For a function of one sample, use "
                "source.map(function)."
            )
        self.source = source
        self.step = transform
        self.outputs = dict(transform.outputs(source.spec))
        _refuse_parting(unfixed(transform), source.spec, self.outputs)
        self.inputs = transform.inputs(source.spec)
        self.spec = {**source.spec, **self.outputs}
        self._own_random_stages = int(bool(transform.draw(np.zeros(1, np.uint64), source.spec)))
        self._stream = random_stages(source)
        self._stage = type(getattr(transform, "transform", transform)).__name__

    def read(self, request: Request, out: Arrays) -> None:
        if self.outputs.keys().isdisjoint(out):
            self.source.read(request, out)
            return
        spec, count, context = self.source.spec, len(request), request.context
        inner = {name: rows for name, rows in out.items() if name not in self.outputs}
        for name in self.inputs:
            if name not in inner:
                inner[name] = empty_rows(spec[name], count, context.scratch)
        read_into(self.source, request, inner)
        with context.stage(self._stage):
            draws = self.draw(request)
            results = {
                name: out[name] if name in out else empty_rows(field, count, context.scratch)
                for name, field in self.outputs.items()
            }
            batch = {name: expanded_rows(spec[name], inner[name]) for name in self.inputs}
            self.step.apply(batch, draws, given := dict(results), spec)
            require_in_place(self.step, given, results)

    def draw(self, request: Request) -> Arrays:
        """The transform's draws for these samples, which are noted for `Source.draws`."""
        if not self._own_random_stages:
            return {}
        keys = request.context.stream_keys(request.keys, self._stream)
        draws = self.step.draw(keys, self.source.spec)
        request.context.record({f"{self._stage}.{name}": rows for name, rows in draws.items()})
        return draws

    def fingerprint(self) -> Fingerprint:
        return {"transform": self.step.fingerprint(), "source": self.source.fingerprint()}

    def labels(self) -> Array:
        return super().labels() if "label" in self.outputs else self.source.labels()

    def _origins(self, indices: Array | None, field: str) -> list[tuple[Source, Array | None]]:
        return [] if field in self.outputs else [(self.source, indices)]

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        is_applied = not self.outputs.keys().isdisjoint(names)
        return self.source._plan(request, {*names, *self.inputs} if is_applied else names)

    def _recipe(self) -> Recipe | Table:
        inner = recipe_of(self.source)
        # A step of our own that only makes samples larger, as normalising does, is run on reading.
        enlarges = kind_of(self.step) is not None and _bytes(self.spec) > _bytes(self.source.spec)
        if isinstance(inner, Table) and not (self._own_random_stages or enlarges):
            return Table(self, row_bytes=inner.row_bytes)
        return Recipe("core.transform", source=inner, transform=self.step)


def _bytes(spec: Spec) -> int:
    return sum(field.nbytes for field in spec.values())


def _refuse_parting(step: Transform, spec: Spec, outputs: Spec) -> None:
    for name, field in spec.items():
        if field.follows in outputs and name not in outputs and not step._keeps_places:
            raise ValueError(
                f"{type(step).__name__} may move the pixels of {field.follows!r}, and would leave "
                f"{name!r} behind. Geometric steps go into open(transform=[...]), before "
                "Normalize. For any other, change both fields with source.map."
            )
