"""What one array of a sample looks like, known before anything is read."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from headrace.base.dtypes import as_dtype
from headrace.base.kinds import stored_as
from headrace.base.types import Array, DType

Allocate: TypeAlias = Callable[[tuple[int, ...], DType], Array]

_AXIS_NAMES = {"T": "time", "C": "channel", "H": "y", "W": "x", "X": "x", "Y": "y", "Z": "z"}


@stored_as("core.Field")
@dataclasses.dataclass(frozen=True, init=False)
class Field:
    """The shape, dtype and axis names of one array of a sample.

    Attributes:
        shape: Without the batch axis. One entry may be None: that axis varies between samples,
            and a batch pads it with zeros to its longest.
        dtype: A NumPy dtype in native byte order. Text has a fixed width, as in "U64".
        axes: A name for each axis, such as ("channel", "y", "x"), or () for none.
        vectors: Channels that are components of a vector or tensor, so that flips can fix their
            signs. One entry a quantity, mapping its components' directions to their channels:
            `{("x",): 1, ("y",): 2}` is a vector, and a tensor has keys such as `("x", "y")`.
        batch_axis: Where a batch puts its samples: 0, or 1 for time-first batches.
        repeated_axis: An axis along which all values are equal. It is stored once, and delivered
            as a view with stride 0.
        follows: The image whose pixels this field labels. A transform that would move those alone
            is refused.

    Examples:
        >>> print(hr.Field((3, 32, 32), "uint8", ("channel", "y", "x")))
        uint8(channel=3, y=32, x=32)
        >>> hr.Field((None, 2), "float32").variable_axis
        0
    """

    shape: tuple[int | None, ...]
    dtype: DType
    axes: tuple[str, ...]
    vectors: tuple[Mapping[tuple[str, ...], int], ...] = dataclasses.field(hash=False)
    batch_axis: int
    repeated_axis: int | None
    follows: str | None = dataclasses.field(default=None, compare=False, repr=False)

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: npt.DTypeLike,
        axes: Sequence[str] = (),
        *,
        vectors: Sequence[Mapping[tuple[str, ...], int]] = (),
        batch_axis: int = 0,
        repeated_axis: int | None = None,
        follows: str | None = None,
    ) -> None:
        sizes = tuple(None if size is None else int(size) for size in shape)
        if sizes.count(None) > 1 or any(size is not None and size < 0 for size in sizes):
            raise ValueError(f"A shape takes sizes of 0 or more and at most one None; got {sizes}.")
        if axes and len(axes) != len(sizes):
            raise ValueError(f"The shape {sizes} needs {len(sizes)} axis names; got {axes}.")
        if as_dtype(dtype).hasobject:
            raise ValueError("A field holds numbers or fixed-width text, not Python objects.")
        if as_dtype(dtype).kind in "US" and not as_dtype(dtype).itemsize:
            raise ValueError('A field of text needs a width, such as "U64" for 64 characters.')
        if not 0 <= batch_axis <= min(1, len(sizes)):
            raise ValueError(
                f"batch_axis must be 0, or 1 for an array with axes; got {batch_axis}."
            )
        if repeated_axis is not None and (None in sizes or not 0 <= repeated_axis < len(sizes)):
            raise ValueError(
                f"repeated_axis must be an axis of a fixed shape; the shape is {sizes}."
            )
        vars(self).update(
            shape=sizes,
            dtype=as_dtype(dtype).newbyteorder("="),
            axes=tuple(axes),
            vectors=tuple(dict(vector) for vector in vectors),
            batch_axis=batch_axis,
            repeated_axis=repeated_axis,
            follows=follows,
        )

    def __str__(self) -> str:
        sizes = ["*" if size is None else str(size) for size in self.shape]
        if self.axes:
            sizes = [f"{axis}={size}" for axis, size in zip(self.axes, sizes, strict=True)]
        return f"{self.dtype}({', '.join(sizes)})"

    @property
    def variable_axis(self) -> int | None:
        """The axis whose length differs between samples, if there is one."""
        return self.shape.index(None) if None in self.shape else None

    @property
    def nbytes(self) -> int:
        """Bytes that one sample takes, counting a variable axis as one long."""
        return math.prod(stored_shape(self)) * self.dtype.itemsize

    def replace(self, **changes: Any) -> Field:
        """A copy with some attributes changed."""
        return dataclasses.replace(self, **changes)


Spec: TypeAlias = Mapping[str, Field]


def field_in_layout(
    layout: str, lengths: Mapping[str, int | None], dtype: npt.DTypeLike, batch_axis: int = 0
) -> Field:
    """The field whose axes the letters of a `layout` option name, with `lengths` by letter."""
    shape, axes = [lengths[letter] for letter in layout], [_AXIS_NAMES[letter] for letter in layout]
    return Field(shape, dtype, axes, batch_axis=batch_axis)


def stored_shape(field: Field, length: int = 1) -> tuple[int, ...]:
    """The shape of one sample in memory, with `length` along the variable axis."""
    return tuple(
        length if size is None else 1 if axis == field.repeated_axis else size
        for axis, size in enumerate(field.shape)
    )


def empty_rows(field: Field, count: int, allocate: Allocate = np.empty) -> Array:
    """Room for `count` samples, in the form that `Source.read` fills."""
    if None in field.shape:
        return np.empty(count, object)
    return _rows_first(field, count, stored_shape(field), allocate)


def padded_rows(field: Field, rows: Array, allocate: Allocate) -> tuple[Array, Array]:
    """Join the arrays of a variable field; returns them zero-padded, and their int64 lengths."""
    axis = field.shape.index(None)
    lengths = np.array([row.shape[axis] for row in rows], np.int64)
    padded = empty_padded(field, len(rows), int(lengths.max()), allocate)
    pad_rows(field, rows, padded)
    return padded, lengths


def empty_padded(field: Field, count: int, length: int, allocate: Allocate) -> Array:
    """Room for `count` samples of a variable field, each with that length along its axis."""
    return _rows_first(field, count, stored_shape(field, length), allocate)


def pad_rows(field: Field, rows: Iterable[Array], targets: Iterable[Array]) -> None:
    """Copy each array of a variable field into a longer one, and fill the rest with zeros."""
    axis = field.shape.index(None)
    before, zero = (slice(None),) * axis, np.zeros((), field.dtype)
    for target, row in zip(targets, rows, strict=True):
        target[(*before, slice(row.shape[axis]))] = row
        target[(*before, slice(row.shape[axis], None))] = zero


def expanded_rows(field: Field, rows: Array) -> Array:
    """Rows as they were read, viewed at the full length of a repeated axis."""
    if field.repeated_axis is None:
        return rows
    shape: Any = (len(rows), *field.shape)
    strides = list(rows.strides)
    strides[field.repeated_axis + 1] = 0
    # `broadcast_to` would be read-only, which PyTorch does not support.
    as_bytes = rows.view(f"V{rows.itemsize}")
    return np.lib.stride_tricks.as_strided(as_bytes, shape, strides).view(rows.dtype)


def _rows_first(field: Field, count: int, shape: tuple[int, ...], allocate: Allocate) -> Array:
    if field.batch_axis == 0:
        return allocate((count, *shape), field.dtype)
    return allocate((shape[0], count, *shape[1:]), field.dtype).swapaxes(0, 1)
