"""A user's function applied to one sample at a time."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from headrace.base.checks import check_switches
from headrace.base.fingerprint import callable_name
from headrace.base.kinds import stored_as
from headrace.base.locks import user_code
from headrace.base.types import Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Spec, empty_rows, expanded_rows
from headrace.core.generators import generators
from headrace.core.python_samples import first_readable, infer_spec, store_sample
from headrace.core.random import generator
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Sample, Source, Wrapper, random_stages


@stored_as("core.map")
class Mapped(Wrapper):
    """What `Source.map` returns."""

    _own_random_stages = 1

    def __init__(
        self,
        source: Source,
        function: Callable[[Sample, np.random.Generator], Mapping[str, Any]],
        spec: Spec | None,
        thread_safe: bool = False,
    ) -> None:
        check_switches(thread_safe=thread_safe)
        _check_function(function)
        self._thread_safe = bool(thread_safe)
        self.source = source
        self.function = function
        self._stream = random_stages(source)
        self._stage = f"map {callable_name(function)}"
        if spec is None:
            example = first_readable(source.sample, len(source))
            with user_code:
                spec = infer_spec(self._apply_function(example, generator(0)), source.spec)
        self.spec = dict(spec)

    def read(self, request: Request, out: Arrays) -> None:
        spec, context = self.source.spec, request.context
        inner = {name: empty_rows(spec[name], len(request), context.scratch) for name in spec}
        self.source.read(request, inner)
        # The results are copied under the lock too: they may be arrays that the function reuses.
        # Waiting for the lock is this function's cost, and must not show as time spent reading.
        with (
            context.stage(self._stage),
            contextlib.nullcontext() if self._thread_safe else user_code,
        ):
            for name, field in spec.items():
                if field.variable_axis is not None:
                    # The function may change its sample, and these may be a cache's own arrays.
                    for row, array in enumerate(inner[name]):
                        inner[name][row] = array.copy()
                elif field.repeated_axis is not None:
                    inner[name] = expanded_rows(field, inner[name]).copy()
            keys = context.stream_keys(request.keys, self._stream)
            for row, rng in enumerate(generators(keys)):
                sample = {name: rows[row] for name, rows in inner.items()}
                store_sample(self._apply_function(sample, rng), self.spec, out, row)

    def fingerprint(self) -> Fingerprint:
        return {"map": callable_name(self.function), "source": self.source.fingerprint()}

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        return self.source._plan(request, self.source.spec)

    def _recipe(self) -> Recipe:
        arguments = {"source": self.source, "function": self.function, "spec": self.spec}
        return Recipe(
            "core.map", **arguments, **({"thread_safe": True} if self._thread_safe else {})
        )

    def _apply_function(self, sample: Sample, rng: np.random.Generator) -> Mapping[str, Any]:
        result = self.function(sample, rng)
        if not isinstance(result, Mapping):
            raise ValueError(
                f"{callable_name(self.function)} must return the sample as a dict; "
                f"it returned {type(result).__name__}."
            )
        return result


def _check_function(function: Callable[..., object]) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind("sample", "rng")
    except ValueError:
        pass  # A compiled function may not tell its signature.
    except TypeError as error:
        raise ValueError(
            f"map calls function(sample, rng), which fails for {callable_name(function)}: {error}. "
            "If it takes the sample alone, pass lambda sample, rng: function(sample)."
        ) from None
