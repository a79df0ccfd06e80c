"""Sources that only change which sample of another source is read."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import numpy.typing as npt

from headrace.base.checks import check_int
from headrace.base.fingerprint import digest_arrays
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, Spec, empty_rows
from headrace.core.order import Groups
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Request
from headrace.core.source import Derived, Source, read_into, recipe_of

# Samples this large are worth a call each; smaller ones are read together and then moved.
_IN_PLACE_BYTES = 1 << 17
# Interleaving multiplies two lengths in int64.
_LONGEST_MIX = 3_000_000_000


@stored_as("core.subset")
class Subset(Derived):
    """Chosen samples of a source."""

    def __init__(self, source: Source, indices: npt.ArrayLike | slice | range) -> None:
        self.source = source
        self.spec = source.spec
        self._chosen = _chosen_indices(indices, len(source))

    def __len__(self) -> int:
        return len(self._chosen)

    def read(self, request: Request, out: Arrays) -> None:
        self.source.read(request.mapped(lambda indices, keys: (self._inner(indices), keys)), out)

    def fingerprint(self) -> Fingerprint:
        chosen = self._chosen
        subset = str(chosen) if isinstance(chosen, range) else digest_arrays([chosen])
        return {"subset": subset, "source": self.source.fingerprint()}

    def describe(self, index: int) -> str:
        return self.source.describe(int(self._chosen[index]))

    def groups(self) -> Groups | None:
        inner = self.source.groups()
        if inner is None:
            return None
        group = np.searchsorted(inner.edges, self._inner(np.arange(len(self))), side="right")
        changes = np.flatnonzero(np.diff(group)) + 1
        return Groups(np.concatenate([[0], changes, [len(self)]]), inner.together)

    def labels(self) -> Array:
        labels: Array = self.source.labels()[self._inner(np.arange(len(self)))]
        return labels

    def _origins(self, indices: Array | None, field: str) -> list[tuple[Source, Array | None]]:
        return [(self.source, self._inner(np.arange(len(self)) if indices is None else indices))]

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        inner = request.mapped(lambda indices, keys: (self._inner(indices), keys))
        return self.source._plan(inner, names)

    def _recipe(self) -> Recipe | Table:
        if isinstance(inner := recipe_of(self.source), Table):
            return Table(self, row_bytes=inner.row_bytes)
        return Recipe("core.subset", source=inner, indices=self._chosen)

    def _inner(self, indices: Array) -> Array:
        chosen = self._chosen
        return (
            chosen.start + chosen.step * indices if isinstance(chosen, range) else chosen[indices]
        )


@stored_as("core.concat")
class Concat(Source):
    """Several sources, one after another."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.sources = list(sources)
        self.spec = _common_spec(self.sources)
        self._starts = np.cumsum([0] + [len(source) for source in self.sources])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, request: Request, out: Arrays) -> None:
        owners = self._locate(request.indices)[0]
        large = sum(self.spec[name].nbytes for name in out) >= _IN_PLACE_BYTES
        for owner in np.unique(owners).tolist():
            source = self.sources[owner]
            inner = request.mapped(functools.partial(self._share_of, owner))
            rows = np.flatnonzero(owners == owner)
            runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) > 1) + 1)
            has_shorter_text = any(source.spec[name].dtype != self.spec[name].dtype for name in out)
            if (large or len(runs) == 1) and not has_shorter_text:
                for run in runs:
                    span = slice(rows[run[0]], rows[run[-1]] + 1)
                    read_into(source, inner.rows(run), {name: out[name][span] for name in out})
            else:
                scratch = request.context.scratch
                gathered = {name: empty_rows(source.spec[name], len(rows), scratch) for name in out}
                read_into(source, inner, gathered)
                for name in out:
                    out[name][rows] = gathered[name]

    def fingerprint(self) -> Fingerprint:
        return {"concat": [source.fingerprint() for source in self.sources]}

    def describe(self, index: int) -> str:
        owners, inner = self._locate(np.array([index]))
        return f"part {owners[0]}, {self.sources[owners[0]].describe(int(inner[0]))}"

    def groups(self) -> Groups | None:
        declared = [source.groups() for source in self.sources]
        if not any(declared):
            return None
        edges = [
            start + (np.arange(len(source) + 1) if groups is None else groups.edges)
            for start, source, groups in zip(self._starts, self.sources, declared, strict=False)
        ]
        return Groups(np.unique(np.concatenate(edges)), min(g.together for g in declared if g))

    def labels(self) -> Array:
        owners, inner = self._locate(np.arange(len(self)))
        joined = np.concatenate([source.labels() for source in self.sources if len(source)])
        labels: Array = joined[self._starts[owners] + inner]
        return labels

    def _origins(self, indices: Array | None, field: str) -> list[tuple[Source, Array | None]]:
        owners, inner = self._locate(np.arange(len(self)) if indices is None else indices)
        return [(self.sources[owner], inner[owners == owner]) for owner in np.unique(owners)]

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        for owner in np.unique(self._locate(request.indices)[0]).tolist():
            inner = request.mapped(functools.partial(self._share_of, owner))
            yield from self.sources[owner]._plan(inner, names)

    def _recipe(self) -> Recipe:
        return Recipe("core.concat", sources=self.sources)

    def _locate(self, indices: Array) -> tuple[Array, Array]:
        """For each index, the position of its source and its index there."""
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        return owners, indices - self._starts[owners]

    def _share_of(self, owner: int, indices: Array, keys: Array) -> tuple[Array, Array]:
        owners, inner = self._locate(indices)
        if (own := owners == owner).any():
            return inner[own], keys[own]
        # The whole batch has none of this source's samples, so the row being read is a repeat or a
        # substitute. It is not valid, but must have a batch that is the same on every thread.
        count = min(len(keys), len(self.sources[owner]))
        return np.arange(count), keys[:count]


@stored_as("core.mix")
class Mix(Concat):
    """Several sources, interleaved evenly. `counts` says how many samples each gives."""

    def __init__(self, sources: Iterable[Source], counts: Sequence[int]) -> None:
        super().__init__(sources)
        self._counts = list(counts)

    def __len__(self) -> int:
        return sum(self._counts)

    def fingerprint(self) -> Fingerprint:
        return {"mix": [source.fingerprint() for source in self.sources], "counts": self._counts}

    def groups(self) -> Groups | None:
        return None

    def _recipe(self) -> Recipe:
        return Recipe("core.mix", sources=self.sources, counts=self._counts)

    def _locate(self, indices: Array) -> tuple[Array, Array]:
        # Each source takes evenly spaced positions from those that the earlier ones left.
        owners, inner = np.empty_like(indices), np.empty_like(indices)
        rows, positions, total = np.arange(len(indices)), indices, len(self)
        for owner, count in enumerate(self._counts):
            if count == 0:
                continue
            taken = positions * count // total
            mine = (positions + 1) * count // total > taken
            owners[rows[mine]] = owner
            # Spreads the repeats, or the samples left out, over the whole source.
            inner[rows[mine]] = taken[mine] * len(self.sources[owner]) // count
            rows, positions, total = rows[~mine], (positions - taken)[~mine], total - count
        return owners, inner


def concat(*sources: Source | Iterable[Source]) -> Source:
    """Join sources with equal fields end to end: `concat(a, b)` or `concat([a, b])`.

    A field of text takes the greatest width that it has in any of them.

    Examples:
        >>> both = hr.concat(hr.from_arrays({"x": [1, 2]}), hr.from_arrays({"x": [3]}))
        >>> [int(sample["x"]) for sample in both]
        [1, 2, 3]
    """
    parts = [[item] if isinstance(item, Source) else list(item) for item in sources]
    return Concat(source for part in parts for source in part)


def mix(
    sources: Iterable[Source], weights: Sequence[float] | None = None, *, length: int | None = None
) -> Source:
    """Interleave sources with equal fields in the proportions `weights` (equal by default).

    The mix is just long enough to hold every sample of every source; the sources that run short
    repeat, with other random draws each time. A smaller `length` thins them evenly, leaving out
    the same samples in every epoch.

    Examples:
        >>> common, rare = hr.from_arrays({"x": [1, 2, 3, 4]}), hr.from_arrays({"x": [-1]})
        >>> [int(sample["x"]) for sample in hr.mix([common, rare], weights=[2, 1])]
        [-1, 1, 2, -1, 3, 4]
    """
    parts = Concat(sources).sources
    lengths = np.array([len(source) for source in parts])
    shares = np.ones(len(lengths)) if weights is None else np.asarray(weights, np.float64)
    if shares.shape != lengths.shape or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"weights needs a number above zero for each source; got {weights}.")
    if not lengths.all():
        raise ValueError(f"Source {lengths.argmin()} of the mix has no samples.")
    shares = shares / shares.sum()
    if length is None:
        counts = np.maximum(np.rint(shares * (lengths / shares).max()), lengths)
    else:
        ends = np.rint(np.cumsum(shares) * check_int("length", length, 1))
        counts = np.diff(ends, prepend=0)
    check_int("The length of a mix", math.ceil(counts.sum()), high=_LONGEST_MIX)
    return Mix(parts, [int(count) for count in counts])


def _chosen_indices(indices: npt.ArrayLike | slice | range, length: int) -> Array | range:
    if isinstance(indices, slice):
        return range(length)[indices]
    if isinstance(indices, range) and all(0 <= i < length for i in (*indices[:1], *indices[-1:])):
        return indices
    chosen = np.asarray(indices)
    if chosen.dtype == bool and chosen.shape == (length,):
        return np.flatnonzero(chosen)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise ValueError(
            f"A subset takes a list of whole numbers, a slice or {length} booleans; "
            f"got {chosen.dtype} of shape {chosen.shape}."
        )
    outside = (chosen < -length) | (chosen >= length)
    if outside.any():
        raise ValueError(f"There is no sample {chosen[outside][0]} in a source of {length}.")
    return chosen.astype(np.int64) % max(length, 1)


def _common_spec(sources: Sequence[Source]) -> Spec:
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise ValueError("Give a list of one or more sources.")
    spec = dict(sources[0].spec)
    for position, source in enumerate(sources):
        for name in {**spec, **source.spec}:
            first, other = spec.get(name), source.spec.get(name)
            if first and other and _differ_in_width_at_most(first, other):
                spec[name] = first.replace(dtype=np.result_type(first.dtype, other.dtype))
            elif first != other:
                show = repr if str(first) == str(other) else str
                raise ValueError(
                    f"Sources must have equal fields, but {name!r} is {show(first or 'absent')} in "
                    f"source 0 and {show(other or 'absent')} in source {position}."
                )
    return spec


def _differ_in_width_at_most(first: Field, other: Field) -> bool:
    """Whether both are text, whose width only tells of the longest string in each source."""
    is_text = first.dtype.kind == other.dtype.kind and first.dtype.kind in "US"
    return is_text and first.variable_axis is None and first.replace(dtype=other.dtype) == other
