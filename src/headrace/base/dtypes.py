"""bfloat16, which NumPy knows only once ml_dtypes is imported. That can take most of a second."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from headrace.base.types import DType


def as_dtype(value: Any) -> DType:
    """`np.dtype(value)`, which here also takes the names of ml_dtypes, such as "bfloat16"."""
    try:
        dtype: DType = np.dtype(value)
    except TypeError:
        importlib.import_module("ml_dtypes")
        dtype = np.dtype(value)
    return dtype


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"
