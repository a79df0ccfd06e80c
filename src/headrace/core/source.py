"""The one interface between data and the loader."""

from __future__ import annotations

import abc
import dataclasses
import html
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from headrace.base.errors import DataError, listing
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Spec, empty_rows, expanded_rows, padded_rows
from headrace.core.order import Groups, sample_keys
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request, shared_context

if TYPE_CHECKING:
    from headrace.core.transform import Transform

Sample = dict[str, Any]

_LABELS_AT_ONCE = 4096


class Source(abc.ABC):
    """Random access to samples whose fields are known in advance.

    A subclass sets `spec` and defines `__len__`, `read` and `fingerprint`. It must be picklable
    and safe to read from several threads; `headrace.testing.check_source` checks all of this.

    Attributes:
        spec: The fields of one sample, by name.
    """

    spec: Spec

    # Random transforms applied so far. The next one takes the next stream of each key.
    _random_stages = 0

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
    def base(self) -> Source:
        """The source beneath any subsets, transforms and maps, with its domain's attributes."""
        return self

    def summary(self) -> dict[str, str]:
        """Facts worth showing besides the fields, such as classes or the time range, by title."""
        return {}

    def sample(self, index: int, *, seed: int = 0, epoch: int = 0) -> Sample:
        """One sample, with the random draws that a loader gives it at that seed and epoch."""
        rows = read_rows(self, self._one_index(index), self.spec, seed=seed, epoch=epoch)
        # The entries of a variable field may be the source's or a cache's own arrays.
        return {
            name: values[0].copy() if values.dtype == object else expanded_rows(field, values)[0]
            for (name, field), values in zip(self.spec.items(), rows.values(), strict=True)
        }

    def draws(self, index: int, *, seed: int = 0, epoch: int = 0) -> Sample:
        """The random parameters behind `sample(index, seed=seed, epoch=epoch)`, by name."""
        shared = shared_context()
        context = Context(shared.cache, shared.scratch_pool)
        context.draws = {}
        read_rows(self, self._one_index(index), self.spec, seed=seed, epoch=epoch, context=context)
        return {name: values[0] for name, values in context.draws.items()}

    def subset(self, indices: npt.ArrayLike | slice | range) -> Source:
        """The samples chosen by a list of indices (in that order), a slice or a boolean mask."""
        from headrace.core.views import Subset

        return Subset(self, indices)

    def transform(self, *transforms: Transform) -> Source:
        """This source with `transforms` applied in turn to every sample."""
        from headrace.core.transform import Transformed

        source = self
        for transform in transforms:
            source = Transformed(source, transform)
        return source

    def map(
        self,
        function: Callable[[Sample, np.random.Generator], Mapping[str, Any]],
        *,
        spec: Spec | None = None,
    ) -> Source:
        """This source with `function(sample, rng)` applied to every sample.

        `rng` is the sample's own generator, new each epoch. The function runs on the loader's
        threads and may change the sample it is given. It is called once now to find the fields
        that it returns, unless `spec` gives them.
        """
        from headrace.core.mapped import Mapped

        return Mapped(self, function, spec)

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

    def _measured(self) -> Measured:
        """What `headrace.statistics` reduces when it is given this source and no field."""
        names = [name for name, field in self.spec.items() if field.dtype.kind not in "USM"]
        arrays = [name for name in names if self.spec[name].shape]
        return Measured(self, (arrays or names or list(self.spec))[0])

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


@dataclasses.dataclass(frozen=True)
class Measured:
    """A field whose statistics stand for a data set: for time windows, each raw frame once.

    Attributes:
        names: Of the channels, if they have any.
        change: A field with the difference from the step before, and NaN where there is none.
        per_cell: Whether the mean at each cell is wanted too.
    """

    source: Source
    field: str
    names: tuple[str, ...] | None = None
    change: str | None = None
    per_cell: bool = False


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
        source.read(request, out)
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
        error.add_note(f"Raised while reading {sample}.")
