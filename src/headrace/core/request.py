"""What a source is asked for, and what it may use while it reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from headrace.base.types import Array, Arrays
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.random import fold_keys
from headrace.core.timings import TimedStage, Timings

T = TypeVar("T")
R = TypeVar("R")

# Far above the slots from which a source makes its own draws.
_FIRST_STREAM = 1 << 40
_SHARED_CACHE_BYTES = 256 << 20
_SHARED_SCRATCH_BYTES = 32 << 20


class Context:
    """The cache, scratch memory, threads and clock of whoever is reading.

    Attributes:
        cache: Bounded memory for decoded data.
        draws: Collects random draws for `Source.draws`; None when nobody asks.
    """

    def __init__(self, cache: Cache, scratch: Pool) -> None:
        self.cache = cache
        self.draws: Arrays | None = None
        self.scratch_pool = scratch
        self.timings = Timings()

    def scratch(self, shape: Sequence[int], dtype: npt.DTypeLike) -> Array:
        """An uninitialised C-contiguous array, whose memory is reused once it is dropped."""
        return self.scratch_pool.empty(tuple(shape), np.dtype(dtype))

    def stage(self, name: str) -> TimedStage:
        """A context manager that charges its body to `name` in `Loader.report`."""
        return self.timings.stage(name)

    def parallel(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`[function(item) for item in items]`, shared with whichever threads are free.

        For the parts of one large sample. Each part should take a millisecond or more.
        """
        return [function(item) for item in items]

    def stream_keys(self, keys: Array, stream: int) -> Array:
        """The keys for a random step that has `stream` others beneath it, independent of theirs."""
        return fold_keys(keys, _FIRST_STREAM + stream)

    def record(self, draws: Mapping[str, Array]) -> None:
        """Note random draws, one row a sample, so that `Source.draws` can show them."""
        if self.draws is not None:
            for name, values in draws.items():
                while name in self.draws:
                    name += "'"
                self.draws[name] = values


@functools.cache
def shared_context() -> Context:
    """The context of reads that no loader makes, such as `source[i]`."""
    return Context(Cache(_SHARED_CACHE_BYTES), Pool(_SHARED_SCRATCH_BYTES))


class Request:
    """Some samples to read: a whole batch or a range of its rows.

    Attributes:
        indices: int64 (n,), C-contiguous, each within the source. They may repeat.
        keys: uint64 (n,), C-contiguous: all the randomness that each sample may use.
        context: The cache, scratch memory and threads.

    Examples:
        The loader makes requests, and a source's `read` answers them. This source reads another
        from back to front.

        >>> class Reversed(hr.Source):
        ...     def __init__(self, inner):
        ...         self.inner, self.spec = inner, inner.spec
        ...
        ...     def __len__(self):
        ...         return len(self.inner)
        ...
        ...     def fingerprint(self):
        ...         return {"reversed": self.inner.fingerprint()}
        ...
        ...     def read(self, request, out):
        ...         last = len(self) - 1
        ...         mirrored = request.mapped(lambda indices, keys: (last - indices, keys))
        ...         self.inner.read(mirrored, out)
        >>> [int(sample["x"]) for sample in Reversed(hr.from_arrays({"x": [1, 2, 3]}))]
        [3, 2, 1]
    """

    __slots__ = ("_batch", "context", "indices", "keys")

    def __init__(
        self,
        indices: Array,
        keys: Array,
        context: Context,
        batch: Callable[[], Request] | None = None,
    ) -> None:
        self.indices = indices
        self.keys = keys
        self.context = context
        self._batch = batch

    def __len__(self) -> int:
        return len(self.indices)

    def whole_batch(self) -> Request:
        """All samples of the batch that these belong to, over every rank.

        For values that depend on the batch, which must not depend on how it is divided.
        """
        return self if self._batch is None else self._batch()

    def rows(self, rows: Any) -> Request:
        """Some rows of this request, chosen by a slice, positions or a mask."""
        return Request(self.indices[rows], self.keys[rows], self.context, self.whole_batch)

    def mapped(self, change: Callable[[Array, Array], tuple[Array, Array]]) -> Request:
        """This request for an inner source; `change` turns (indices, keys) into its own."""
        indices, keys = change(self.indices, self.keys)
        return Request(indices, keys, self.context, lambda: self.whole_batch().mapped(change))
