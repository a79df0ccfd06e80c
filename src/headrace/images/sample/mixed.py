"""A source with `MixUp` applied, which finds each row's partner in the global batch."""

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


@stored_as("images.mixed")
class Mixed(Transformed):
    """A row depends on its partner, but not on how the batch is divided among threads or ranks."""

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
        inner = {n: empty_rows(spec[n], count + len(absent), context.scratch) for n in self.inputs}
        rest = {name: rows for name, rows in out.items() if name not in self.outputs}
        self.source.read(request, rest | {name: rows[:count] for name, rows in inner.items()})
        row_of = {position: row for row, position in enumerate(own.tolist()) if position >= 0}
        for row, position in enumerate(absent.tolist(), count):
            inner["label"][row] = 0
            # A damaged partner is reported, or replaced, where it is read as a row of its own.
            with ignoring_damage():
                rows = {name: each[row : row + 1] for name, each in inner.items()}
                self.source.read(whole.rows(slice(position, position + 1)), rows)
                row_of[position] = row
        with context.stage(self._stage):
            partners = np.array([row_of.get(at, row) for row, at in enumerate(other.tolist())])
            keys = (
                np.where(other >= 0, whole.keys[own & ~1], request.keys)
                if len(whole) > 1
                else request.keys
            )
            draws = self.draw(Request(request.indices, keys, context))
            results = {
                name: out[name] if name in out else empty_rows(field, count, context.scratch)
                for name, field in self.outputs.items()
            }
            self._mixup._mix(inner, partners, draws, results, spec)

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

    def _recipe(self) -> Recipe:
        return Recipe("images.mixed", source=recipe_of(self.source), transform=self.step)


def _positions(request: Request, whole: Request) -> tuple[Array, Array]:
    """Each row's position in the whole batch, and its partner's, or -1 where there is none.

    A row that fills the last step has a key of its own, and a substitute has another index.
    """
    order = whole.keys.argsort(kind="stable")
    own = order[np.searchsorted(whole.keys[order], request.keys).clip(max=len(whole) - 1)]
    is_in = (whole.keys[own] == request.keys) & (whole.indices[own] == request.indices)
    return np.where(is_in, own, -1), np.where(is_in & (own ^ 1 < len(whole)), own ^ 1, -1)
