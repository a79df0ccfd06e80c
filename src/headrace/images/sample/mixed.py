"""The sources that apply `RandomErasing` and `MixUp`, in the memory of the batch itself."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from headrace.base.errors import ignoring_damage
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core.fetch import Fetch
from headrace.core.field import empty_rows
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Source, recipe_of
from headrace.core.transform import Transform, unfixed
from headrace.core.transformed import Transformed
from headrace.images.transforms.mixup import MixUp


@stored_as("images.in_place")
class InPlace(Transformed):
    """For a transform that can write over its input, which spares a copy of large floats."""

    def read(self, request: Request, out: Arrays) -> None:
        if self.outputs.keys().isdisjoint(out):
            self.source.read(request, out)
            return
        results = self._results(request, out)
        self.source.read(request, out | results)
        with request.context.stage(self._stage):
            self.step.apply(results, self.draw(request), results, self.source.spec)

    def _results(self, request: Request, out: Arrays) -> Arrays:
        """The rows of every output: those of `out`, or scratch memory."""
        scratch = request.context.scratch
        return {
            name: out[name] if name in out else empty_rows(field, len(request), scratch)
            for name, field in self.outputs.items()
        }

    def _recipe(self) -> Recipe:
        kind = unfixed(self.step)._view_kind
        return Recipe(kind, source=recipe_of(self.source), transform=self.step)


@stored_as("images.mixed")
class Mixed(InPlace):
    """Finds each row's partner in the global batch, however that is divided among readers."""

    _reads_pairs = True

    def __init__(self, source: Source, transform: Transform) -> None:
        super().__init__(source, transform)
        self._mixup: MixUp = unfixed(transform)
        count = self._mixup.classes
        has_more = not source.spec["label"].shape and len(getattr(source, "classes", ())) > count
        if has_more and (largest := source.labels().max()) >= count:
            raise ValueError(
                f"MixUp has {count} classes, but a label is {largest}. Give it len(source.classes)."
            )

    def read(self, request: Request, out: Arrays) -> None:
        if self.outputs.keys().isdisjoint(out) or not len(request):
            self.source.read(request, {n: r for n, r in out.items() if n not in self.outputs})
            return
        spec, count, context = self.source.spec, len(request), request.context
        whole = request.whole_batch()
        own, other = _positions(request, whole)
        absent = np.setdiff1d(other[other >= 0], own)
        further = {
            name: empty_rows(spec[name], len(absent), context.scratch) for name in self.inputs
        }
        labels = empty_rows(spec["label"], count + len(absent), np.zeros)
        further["label"], results = labels[count:], self._results(request, out)
        self.source.read(request, out | results | {"label": labels[:count]})
        row_of = {position: row for row, position in enumerate(own.tolist()) if position >= 0}
        for row, position in enumerate(absent.tolist()):
            # A damaged partner is reported, or replaced, where it is read as a row of its own.
            with ignoring_damage():
                rows = {name: each[row : row + 1] for name, each in further.items()}
                self.source.read(whole.rows(slice(position, position + 1)), rows)
                row_of[position] = count + row
        with context.stage(self._stage):
            partners = np.array([row_of.get(at, row) for row, at in enumerate(other.tolist())])
            keys = (
                np.where(other >= 0, whole.keys[own & ~1], request.keys)
                if len(whole) > 1
                else request.keys
            )
            draws = self.draw(Request(request.indices, keys, context))
            self._mixup._mix(results, further, labels, partners, draws, spec)

    def labels(self) -> Array:
        """Each sample's own class, so that classes can still be balanced."""
        return self.source.labels()

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        whole = request.whole_batch()
        own, other = _positions(request, whole)
        absent = np.setdiff1d(other[other >= 0], own)
        yield from super()._plan(request, names)
        if len(absent):
            yield from super()._plan(whole.rows(absent), names)


def _positions(request: Request, whole: Request) -> tuple[Array, Array]:
    """Each row's position in the whole batch, and its partner's, or -1 where there is none.

    A row that fills the last step has a key of its own, and a substitute has another index.
    """
    order = whole.keys.argsort(kind="stable")
    own = order[np.searchsorted(whole.keys[order], request.keys).clip(max=len(whole) - 1)]
    is_in = (whole.keys[own] == request.keys) & (whole.indices[own] == request.indices)
    return np.where(is_in, own, -1), np.where(is_in & (own ^ 1 < len(whole)), own ^ 1, -1)
