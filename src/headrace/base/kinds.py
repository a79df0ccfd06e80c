"""The written names of classes and functions, which stored formats use in place of Python's.

A class with a written name can be moved, renamed and given new options, and saved loader states
and prepared data still hold. Its fields cannot be renamed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T", bound=Callable[..., Any])


class _Kind(NamedTuple):
    name: str
    always: Collection[str]


_makers: dict[str, Callable[..., Any]] = {}
_kinds: dict[object, _Kind] = {}


def stored_as(name: str, *, always: Collection[str] = ()) -> Callable[[T], T]:
    """Give a class or function its written name, such as "weather.Augmentation".

    Args:
        name: It starts with "core", or with the public package whose import registers it.
        always: The fields of a dataclass that are written even at their default, because format
            version 1 wrote them. Never add to it: a new option must leave no trace at its default.
    """

    def register(make: T) -> T:
        _makers[name] = make
        _kinds[make] = _Kind(name, always)
        return make

    return register


def maker(name: str) -> Callable[..., Any]:
    """The class or function with that written name. Any other name raises `KeyError`."""
    return _makers[name]


def kind_of(value: object) -> str | None:
    """The written name of a dataclass that `maker` can make again from its fields, if it is one."""
    kind = _kinds.get(type(value))
    return kind.name if kind and dataclasses.is_dataclass(value) else None


def class_name(value: object) -> str:
    """What stands for an object's class in a fingerprint."""
    return (kind_of(value) or type(value).__name__).rpartition(".")[2]


def options_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields, or any other object's public attributes. Nothing is copied.

    A class with a written name leaves out the fields at their default, except its `always`.
    """
    if not dataclasses.is_dataclass(value):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    # A user's subclass inherits our new options too.
    ours = [kind for kind in type(value).__mro__ if kind in _kinds]
    newer = {f.name for c in ours for f in dataclasses.fields(c) if f.name not in _kinds[c].always}
    return {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if not (field.name in newer and _is_default(getattr(value, field.name), field))
    }


def _is_default(value: object, field: dataclasses.Field[Any]) -> bool:
    default = field.default_factory() if callable(field.default_factory) else field.default
    # Comparing the text also serves arrays and NaN.
    return type(value) is type(default) and repr(value) == repr(default)
