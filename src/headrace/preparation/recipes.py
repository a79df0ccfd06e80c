"""The recipes of the engine's own views, and the fixed list of what a manifest may call."""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import headrace
from headrace.core.field import Field, Spec
from headrace.core.mapped import Mapped
from headrace.core.recipe import Recipe, Table
from headrace.core.source import Source
from headrace.core.transform import Fixed, Transformed
from headrace.core.views import Concat, Mix, Subset
from headrace.formats.shards.shard import Layout
from headrace.formats.statistics import Statistics
from headrace.grids.symmetries import Symmetry
from headrace.preparation.source import Prepared


def recipe_of(source: Source) -> Recipe | Table:
    """As much of a source as is deterministic as one table, or else its outermost step."""
    if isinstance(source, Prepared):
        raise ValueError("This source is prepared already. Prepare the one that it was made from.")
    if isinstance(source, Subset):
        if isinstance(inner := recipe_of(source.source), Table):
            return Table(source, row_bytes=inner.row_bytes)
        return Recipe("core.subset", source=inner, indices=source._chosen)
    if isinstance(source, Transformed):
        if isinstance(inner := recipe_of(source.source), Table) and _is_worth_storing(source):
            return Table(source, row_bytes=inner.row_bytes)
        return Recipe("core.transform", source=inner, transform=source.step)
    if isinstance(source, Mapped):
        return Recipe("core.map", source=source.source, function=source.function, spec=source.spec)
    if isinstance(source, Mix):
        return Recipe("core.mix", sources=source.sources, counts=source._counts)
    if isinstance(source, Concat):
        return Recipe("core.concat", sources=source.sources)
    return source._recipe()


def maker(kind: str) -> Callable[..., Any]:
    """The function or class of a kind. Raises `KeyError` for any that is not in the fixed list."""
    domain, _, name = kind.partition(".")
    return _kinds(domain)[name]


def kind_of(value: object) -> str | None:
    """The kind of a dataclass that `maker` can make again from its fields, if it is one."""
    package, domain, *_ = [*type(value).__module__.split("."), ""]
    if package != "headrace" or not dataclasses.is_dataclass(value):
        return None
    domain, name = domain if domain in headrace._DOMAINS else "core", type(value).__name__
    return f"{domain}.{name}" if _kinds(domain).get(name) is type(value) else None


def _kinds(domain: str) -> Mapping[str, Callable[..., Any]]:
    """A domain's exported dataclasses, and the `KINDS` of its `prepared` module if it has one."""
    if domain == "core":
        return _CORE_KINDS
    if domain not in headrace._DOMAINS:
        raise KeyError(domain)
    package = importlib.import_module(f"headrace.{domain}")
    exported = {name: getattr(package, name) for name in package.__all__}
    kinds: dict[str, Any] = {
        n: kind for n, kind in exported.items() if dataclasses.is_dataclass(kind)
    }
    if importlib.util.find_spec(f"headrace.{domain}.prepared"):
        kinds |= importlib.import_module(f"headrace.{domain}.prepared").KINDS
    return kinds


def _is_worth_storing(source: Transformed) -> bool:
    """A step of our own that only makes samples larger, as normalising does, is run on reading."""
    if source._random_stages > source.source._random_stages:
        return False
    return kind_of(source.step) is None or _bytes(source.spec) <= _bytes(source.source.spec)


def _bytes(spec: Spec) -> int:
    return sum(field.nbytes for field in spec.values())


def _mix(sources: Sequence[Source], counts: Sequence[int]) -> Mix:
    mixed = Mix(sources, None, None)
    mixed._counts = list(counts)
    return mixed


_CORE_KINDS: dict[str, Callable[..., Any]] = {
    "subset": Subset,
    "transform": Transformed,
    "map": Mapped,
    "mix": _mix,
    "concat": Concat,
    **{kind.__name__: kind for kind in (Field, Fixed, Layout, Statistics, Symmetry)},
}
