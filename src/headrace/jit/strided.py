"""Arrays of any strides as a few integers, so that one compiled kernel serves every layout."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from headrace.base.types import Array
from headrace.jit.decorators import inline_helper
from headrace.jit.intrinsics import LINE_BYTES, define_intrinsic, prefetch_later


def layout(array: Array) -> tuple[int, ...]:
    """The address of an array's first element, then the stride of each axis, in elements."""
    size = array.itemsize
    return array.ctypes.data, *[stride // size for stride in array.strides]


@inline_helper
def spanned(place: Any, shape: Any) -> tuple[int, int]:
    """How many elements a `layout` spans before its first one, and how many in all."""
    before = after = 0
    for axis in range(len(shape)):
        reach = (shape[axis] - 1) * place[1 + axis]
        before -= min(reach, 0)
        after += max(reach, 0)
    return before, before + after + 1


@define_intrinsic
def flat_at(typing_context: Any, address: Any, before: Any, length: Any, like: Any) -> Any:
    """The 1-D array, with the dtype of `like`, whose element `before` is at `address`."""
    kind = types.Array(like.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(like.dtype)
        size = context.get_constant(types.intp, context.get_abi_sizeof(element))
        start = builder.sub(arguments[0], builder.mul(arguments[1], size))
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(start, element.as_pointer())
        sizes = {"shape": [arguments[2]], "strides": [size], "itemsize": size}
        context.populate_array(array, data=data, meminfo=None, **sizes)
        return array._getvalue()

    return kind(types.intp, types.intp, types.intp, like), generate


@inline_helper
def fetch_ahead(flat: Array, start: int, count: int) -> None:
    """Prefetch `flat[start : start + count]`, which may lie outside the array."""
    address = np.intp(flat.ctypes.data) + start * flat.itemsize
    for line in range(address & -LINE_BYTES, address + count * flat.itemsize, LINE_BYTES):
        prefetch_later(line)
