"""The loader's `normalize` option: compact values travel, and become floats where they arrive."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.base.checks import check_dtype
from headrace.base.errors import listing, no_such
from headrace.base.types import Array
from headrace.core.field import Field, Spec
from headrace.loader.delivery.base import Delivery

Normalize: TypeAlias = bool | Mapping[str, tuple[Any, Any]] | None

# float32 that broadcasts against a batch, or the name of the field that holds each sample's.
_Statistic: TypeAlias = Array | str


class DeviceNormalizer:
    """Replaces fields of a delivered batch by `(value - mean) / std`, computed in float32.

    Attributes:
        extra_names: The fields that it needs besides `names`.
    """

    def __init__(self, spec: Spec, names: Sequence[str], normalize: Normalize, dtype: Any) -> None:
        if normalize is True:
            normalize = declared_statistics(spec)
            if not normalize:
                raise ValueError(
                    "normalize=True needs fields named <field>_mean and <field>_std; the source "
                    f"has {listing(spec)}. Give the numbers: normalize={{'x': (mean, std)}}."
                )
        if not isinstance(normalize, Mapping):
            raise ValueError(
                f"normalize takes True or a dict such as {{'x': (mean, std)}}; got {normalize!r}."
            )
        checked = {name: _check_pair(spec, name, pair) for name, pair in normalize.items()}
        self._statistics = {name: pair for name, pair in checked.items() if name in names}
        self._dtype = check_dtype("float32" if dtype is None else dtype)
        self.extra_names = [
            statistic
            for pair in self._statistics.values()
            for statistic in pair
            if isinstance(statistic, str) and statistic not in names
        ]

    def outputs(self, spec: Spec) -> dict[str, Field]:
        """The fields of `spec` as they are delivered."""
        changed = {name: spec[name].replace(dtype=self._dtype) for name in self._statistics}
        return {**spec, **changed}

    def apply(self, batch: dict[str, Any], delivery: Delivery) -> None:
        """Change `batch`, which `delivery` has converted."""
        for name, pair in self._statistics.items():
            mean, std = (batch[item] if isinstance(item, str) else item for item in pair)
            batch[name] = delivery.normalized(batch[name], mean, std, self._dtype)


def choose_normalizer(
    spec: Spec, names: Sequence[str], normalize: Normalize, dtype: Any
) -> DeviceNormalizer | None:
    """The normalizer for the loader's options of those names, if they ask for one."""
    if normalize is not None and normalize is not False:
        return DeviceNormalizer(spec, names, normalize, dtype)
    if dtype is not None:
        raise ValueError(
            "The loader's dtype is that of the fields in normalize=. To read other fields as "
            f"{dtype}, pass dtype to the function that opens the data."
        )
    return None


def declared_statistics(spec: Spec) -> dict[str, tuple[str, str]]:
    """The fields that have a mean and a std beside them, and the names of those."""
    pairs = {name: (f"{name}_mean", f"{name}_std") for name in spec}
    return {name: pair for name, pair in pairs.items() if spec.keys() >= set(pair)}


def _check_pair(spec: Spec, name: str, pair: Any) -> tuple[_Statistic, _Statistic]:
    field = _field(spec, name)
    if field.variable_axis is not None or not np.can_cast(field.dtype, np.float32):
        raise ValueError(
            f"normalize takes fields of a fixed shape whose values float32 holds, such as uint8 "
            f"or int16; {name!r} is {field}."
        )
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"normalize[{name!r}] must be (mean, std); got {pair!r}.")
    mean, std = (
        _per_sample(spec, name, item) if isinstance(item, str) else _constant(name, field, item)
        for item in pair
    )
    if not isinstance(std, str) and not std.all():
        raise ValueError(f"The std of {name!r} must not be zero.")
    return mean, std


def _constant(name: str, field: Field, value: Any) -> Array:
    array = np.array(value, np.float32)
    shape = [1] * len(field.shape)
    if array.ndim == len(shape):
        shape = list(array.shape)
    elif array.ndim == 1 and "channel" in field.axes:
        shape[field.axes.index("channel")] = array.size
    if np.prod(shape) != array.size or not _broadcasts(shape, field):
        raise ValueError(
            f"A mean or std of {name!r}, which is {field}, must be one number, one for each entry "
            f"of an axis named 'channel', or an array with {len(shape)} axes that broadcasts to a "
            f"sample; got shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"The mean and std of {name!r} must be finite.")
    return np.expand_dims(array.reshape(shape), field.batch_axis)


def _per_sample(spec: Spec, name: str, statistic: str) -> str:
    field, found = spec[name], _field(spec, statistic)
    fits = found.batch_axis == field.batch_axis and _broadcasts(found.shape, field)
    if found.dtype != np.float32 or not fits:
        raise ValueError(
            f"To normalise {name!r}, which is {field}, {statistic!r} must be float32 with the "
            f"same axes, each of the same length or of length 1; it is {found}."
        )
    return statistic


def _broadcasts(shape: Sequence[int | None], field: Field) -> bool:
    return len(shape) == len(field.shape) and all(
        size in (1, full) for size, full in zip(shape, field.shape, strict=True)
    )


def _field(spec: Spec, name: str) -> Field:
    if name not in spec:
        raise ValueError(f"In normalize: {no_such('field', name, spec)}")
    return spec[name]
