"""The one interface between data and the loader."""

from __future__ import annotations

import abc
import dataclasses
import html
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.errors import DataError, listing
from headrace.base.fingerprint import spread
from headrace.base.kinds import maker
from headrace.base.text import printable
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Spec, empty_rows, expanded_rows, padded_rows
from headrace.core.order import Groups, sample_keys
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request, shared_context
from headrace.core.transform import Transform, unfixed

Sample = dict[str, Any]

_LABELS_AT_ONCE = 4096
_SAMPLES_COMPARED = 8
_CONTAINERS = (list, tuple, set, frozenset, dict)


class Source(abc.ABC):
    """Random access to samples whose fields are known in advance.

    A subclass sets `spec` and defines `__len__`, `read` and `fingerprint`. It must be picklable
    and safe to read from several threads; `headrace.testing.check_source` checks all of this.

    Attributes:
        spec: The fields of one sample, by name.

    Examples:
        >>> class Squares(hr.Source):
        ...     spec = {"square": hr.Field((), "int64")}
        ...
        ...     def __len__(self):
        ...         return 100
        ...
        ...     def fingerprint(self):
        ...         return {"length": 100}
        ...
        ...     def read(self, request, out):
        ...         out["square"][...] = request.indices**2
        >>> next(iter(hr.Loader(Squares(), 4)))["square"]
        array([0, 1, 4, 9])
    """

    spec: Spec

    # How many streams of each key this source draws from, after those of its parents.
    _own_random_stages = 0
    # Only a source of time windows sets this: the names of the channels of each field that it makes
    # from raw frames. It then defines `_measured` too.
    _channel_names: Mapping[str, tuple[str, ...]] = {}
    # Whether it keeps each sample in the reader's cache, so that one process should always read it.
    _caches_samples = False
    # Whether it reads files itself, and so has a `_plan` that a loader should ask for.
    _reads_files = False
    # Whether rows 2k and 2k + 1 of a batch need each other, and so are best read together.
    _reads_pairs = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, request: Request, out: Arrays) -> None:
        """Write the samples `request.indices` into the rows of `out`.

        `out` holds only the fields that are wanted. Each is (n, *shape), of the field's dtype,
        full of stale values, and C-contiguous unless its `batch_axis` is 1. A field with a
        variable axis is an object array (n,) instead: put one array in each entry.

        A row's values depend on its index and its key alone. Bad data raises `DataError`.
        """

    @abc.abstractmethod
    def fingerprint(self) -> Fingerprint:
        """JSON values that change with the data or the options, but not when files are moved."""

    def describe(self, index: int) -> str:
        """Where a sample comes from, in a few words, for messages."""
        return f"row {index}"

    def groups(self) -> Groups | None:
        """The runs of samples that share a read, for `shuffle="block"`; None if none do."""
        return None

    def labels(self) -> Array:
        """Every sample's class, (len,), for `weights="balanced"`. By default, the `label` field."""
        if "label" not in self.spec or self.spec["label"].shape:
            raise ValueError(
                f"Balancing needs a scalar 'label' field; the fields are {listing(self.spec)}. "
                "Pass an array of weights instead."
            )
        starts = range(0, len(self), _LABELS_AT_ONCE)
        pieces = (np.arange(start, min(start + _LABELS_AT_ONCE, len(self))) for start in starts)
        return np.concatenate([read_rows(self, rows, ["label"])["label"] for rows in pieces])

    @property
    def parents(self) -> Sequence[Source]:
        """The sources that this one reads from.

        By default they are the sources among its attributes, also inside lists, tuples and dicts.
        Assign a list if they are held elsewhere, or to spare that search, which adds seconds to a
        loader's start for a million tuples. Through them, a random step on top avoids the draws
        of the steps beneath, and `headrace.statistics` finds the channels' names.
        """
        own: dict[str, Sequence[Source]] = vars(self)
        return own["parents"] if "parents" in own else _sources_held(self)

    @parents.setter
    def parents(self, parents: Sequence[Source]) -> None:
        vars(self)["parents"] = parents

    @property
    def base(self) -> Source:
        """The source beneath any subsets, transforms and maps, with its domain's attributes."""
        return self

    def summary(self) -> dict[str, str]:
        """Facts worth showing besides the fields, such as classes or the time range, by title."""
        return {}

    def sample(self, index: int, *, seed: int = 0, epoch: int = 0) -> Sample:
        """One sample, with the random draws that a loader gives it at that seed and epoch.

        `source[index]` is this sample at seed 0 and epoch 0.

        Examples:
            >>> noise = hr.from_arrays({"x": [0.0]}).map(lambda sample, rng: {"x": rng.random()})
            >>> noise.sample(0, epoch=0) == noise[0], noise.sample(0, epoch=1) == noise[0]
            (True, False)
        """
        rows = read_rows(self, self._one_index(index), self.spec, seed=seed, epoch=epoch)
        # The entries of a variable field may be the source's or a cache's own arrays.
        return {
            name: values[0].copy() if values.dtype == object else expanded_rows(field, values)[0]
            for (name, field), values in zip(self.spec.items(), rows.values(), strict=True)
        }

    def draws(self, index: int, *, seed: int = 0, epoch: int = 0) -> Sample:
        """The random parameters behind `sample(index, seed=seed, epoch=epoch)`, by name.

        Examples:
            >>> images = hr.from_arrays({"image": np.zeros((4, 3, 8, 8), np.uint8)})
            >>> images.transform(hr.images.RandomFlip()).draws(0)
            {'RandomFlip.flip': np.True_}
        """
        shared = shared_context()
        context = Context(shared.cache, shared.scratch_pool)
        context.draws = {}
        read_rows(self, self._one_index(index), self.spec, seed=seed, epoch=epoch, context=context)
        return {name: values[0] for name, values in context.draws.items()}

    def subset(self, indices: npt.ArrayLike | slice | range) -> Source:
        """The samples chosen by a list of indices (in that order), a slice or a boolean mask.

        Examples:
            >>> source = hr.from_arrays({"x": np.arange(10)})
            >>> train, held_out = source.subset(slice(8)), source.subset([9, 8])
            >>> len(train), held_out[0]
            (8, {'x': np.int64(9)})
        """
        return _view("core.subset", self, indices)

    def transform(self, *transforms: Transform) -> Source:
        """This source with `transforms` applied in turn to every sample."""
        source = self
        for transform in transforms:
            is_transform = isinstance(transform, Transform)
            kind = unfixed(transform)._view_kind if is_transform else "core.transform"
            source = _view(kind, source, transform)
        return source

    def map(
        self,
        function: Callable[[Sample, np.random.Generator], Mapping[str, Any]],
        *,
        spec: Spec | None = None,
        thread_safe: bool = False,
    ) -> Source:
        """This source with `function(sample, rng)` applied to every sample.

        `rng` is the sample's own generator, new each epoch. The function may change the sample it
        is given. It is called once now to find the fields that it returns, unless `spec` gives
        them. It runs on the loader's threads, one at a time unless `thread_safe` is True.

        Examples:
            >>> def add_total(sample, rng):
            ...     return {**sample, "total": sample["x"].sum()}
            >>> hr.from_arrays({"x": np.ones((5, 3))}).map(add_total)[0]
            {'x': array([1., 1., 1.]), 'total': np.float64(3.0)}
        """
        return _view("core.map", self, function, spec, thread_safe)

    def __getitem__(self, index: int) -> Sample:
        return self.sample(index)

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """Samples that PyTorch's `DataLoader` can stack: padded, and with text in lists."""
        samples = [self[index] for index in indices]
        for name, field in self.spec.items():
            values: Any = [sample[name] for sample in samples]
            if field.variable_axis is not None:
                values, lengths = padded_rows(field, values, np.empty)
                for sample, length in zip(samples, lengths, strict=True):
                    sample[f"{name}_length"] = length
            for sample, value in zip(samples, values, strict=True):
                sample[name] = value.tolist() if field.dtype.kind in "US" else value
        return samples

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {field}" for name, field in self.spec.items())
        return f"<{type(self).__name__} of {len(self)} samples; {fields}>"

    def _repr_html_(self) -> str:
        facts = {"samples": len(self), **self.spec, **self.summary()}
        rows = "".join(
            f"<tr><th>{html.escape(title)}</th>"
            f'<td style="text-align:left">{html.escape(str(value))}</td></tr>'
            for title, value in facts.items()
        )
        return f"<table><caption>{type(self).__name__}</caption>{rows}</table>"

    def _measured(self, indices: Array | None) -> Measured:
        """The raw frames that the samples `indices` use, each once. None stands for the data set.

        Args:
            indices: int64 (n,), rising, with at least one.
        """
        raise NotImplementedError

    def _origins(self, indices: Array | None, field: str) -> list[tuple[Source, Array | None]]:
        """The parents and their indices whose `field` these samples deliver unchanged, if any do.

        None stands for all samples. What a user's code does can only be told by trying it.
        """
        if len(parents := _parents(self)) != 1:
            return []
        (parent,) = parents
        if len(parent) != len(self) or parent.spec.get(field) != self.spec[field]:
            return []
        for index in spread(len(self), _SAMPLES_COMPARED):
            own, theirs = (read_rows(s, np.array([index]), [field])[field] for s in (self, parent))
            if own[0].tobytes() != theirs[0].tobytes():
                return []
        return [(parent, indices)]

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        """What `read` will fetch from storage for these fields. By default, nothing is known.

        A loader asks long before it reads, from another thread. Values that the context's cache
        has are left out.
        """
        return ()

    def _recipe(self) -> Recipe | Table:
        """What `headrace.prepare` stores, and how it makes this source again. By default, all."""
        return Table(self)

    def _one_index(self, index: int) -> Array:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position} in a source of {len(self)}.")
        return np.array([position % len(self)], np.int64)


class Derived(Source):
    """A source made from one other."""

    source: Source

    @property
    def base(self) -> Source:
        return self.source.base

    @property
    def classes(self) -> Any:
        """The class names of the source beneath, if it has any."""
        return self.source.classes  # type: ignore[attr-defined]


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

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        return self.source._plan(request, names)


@dataclasses.dataclass(frozen=True)
class Measured:
    """A field whose statistics stand for a data set: for time windows, each raw frame once.

    Attributes:
        names: The channels' names, if they have any. Empty if a wrapper has made them unknown.
        change: A field with the difference from the step before, and NaN where there is none.
        per_cell: Whether the mean at each cell is wanted too.
        stride: The steps between a sample's frames. The field `stride_change` is as `change`,
            over that many.
    """

    source: Source
    field: str
    names: tuple[str, ...] | None = None
    change: str | None = None
    per_cell: bool = False
    stride: int | None = None


def lineage(source: Source) -> list[Source]:
    """A source and all those beneath it, each once."""
    found, seen = [source], {id(source)}
    for each in found:
        for parent in _parents(each):
            if id(parent) not in seen:
                seen.add(id(parent))
                found.append(parent)
    return found


def random_stages(source: Source) -> int:
    """How many random steps lie in and beneath a source. The next one takes the next stream."""
    counts: dict[int, int] = {}

    def count(each: Source) -> int:
        if id(each) not in counts:
            counts[id(each)] = 0  # A source may keep a view of itself.
            counts[id(each)] = each._own_random_stages + max(map(count, _parents(each)), default=0)
        return counts[id(each)]

    return count(source)


def caches_samples(source: Source) -> bool:
    """Whether a source, or one beneath it, keeps single samples in the reader's cache."""
    return any(each._caches_samples for each in lineage(source))


def reads_pairs(source: Source) -> bool:
    """Whether a batch should be cut only before even rows, so that no sample is read twice."""
    return any(each._reads_pairs for each in lineage(source))


def plan_of(source: Source, request: Request, names: Collection[str]) -> Iterable[Fetch]:
    """What reading some fields of these samples will fetch from storage, as far as is known."""
    return source._plan(request, names)


def plans_reads(source: Source) -> bool:
    """Whether a source beneath any views reads files, and can tell what it will fetch."""
    return any(each._reads_files for each in lineage(source))


def recipe_of(source: Source) -> Recipe | Table:
    """As much of a source as is deterministic as one table, or else its outermost step."""
    return source._recipe()


def read_into(source: Source, request: Request, out: Arrays) -> None:
    """`source.read`, for a source that may be a user's."""
    source.read(request, given := dict(out))
    require_in_place(source, given, out)


def require_in_place(writer: object, given: Arrays, out: Arrays) -> None:
    """Refuse code that replaced an array in its copy of `out`, which leaves stale values."""
    for name in out:
        if given.get(name, out[name]) is not out[name]:
            raise ValueError(
                f"The code of {type(writer).__name__}, or of a source beneath it, replaced "
                f"out[{name!r}] instead of filling it. Write out[{name!r}][...] = values."
            )


def read_rows(
    source: Source,
    indices: Array,
    names: Iterable[str],
    *,
    seed: int = 0,
    epoch: int = 0,
    context: Context | None = None,
) -> Arrays:
    """Read the fields `names` of some samples into new arrays, on the calling thread."""
    indices = np.array(indices, np.int64)
    out = {name: empty_rows(source.spec[name], len(indices)) for name in names}
    request = Request(indices, sample_keys(indices, seed, epoch), context or shared_context())
    try:
        read_into(source, request, out)
    except DataError as error:
        if len(indices) == 1:
            name_sample(error, source, int(indices[0]))
        raise
    return out


def name_sample(error: BaseException, source: Source, index: int) -> None:
    """Make an error say which sample was being read."""
    sample = f"sample {index}: {source.describe(index)}"
    if isinstance(error, DataError):
        error.sample = sample
    else:
        error.add_note(printable(f"Raised while reading {sample}."))


def _view(kind: str, *arguments: Any) -> Source:
    """Views are subclasses of `Source`, so this module cannot import them."""
    view: Source = maker(kind)(*arguments)
    return view


def _parents(source: Source) -> Sequence[Source]:
    # A user's class may use the name `parents` for something else.
    given: object = source.parents
    if isinstance(given, list | tuple) and all(isinstance(each, Source) for each in given):
        return given
    return _sources_held(source)


def _sources_held(source: Source) -> tuple[Source, ...]:
    found: dict[int, Source] = {}
    # This gives the attributes in `__slots__` too.
    containers: list[Any] = [[object.__getstate__(source)]]
    seen = {id(source)}
    while containers:
        # One depth at a time, so that a million paths or (path, label) pairs are mostly left to C.
        contents = [each.values() if isinstance(each, dict) else each for each in containers]
        kinds = set(map(type, chain.from_iterable(contents)))
        wanted = {kind for kind in kinds if issubclass(kind, (Source, *_CONTAINERS))}
        containers = []
        for item in chain.from_iterable(contents if wanted else ()):
            if type(item) in wanted and id(item) not in seen:
                seen.add(id(item))
                if isinstance(item, _CONTAINERS):
                    containers.append(item)
                else:
                    found[id(item)] = item
    return tuple(found.values())
