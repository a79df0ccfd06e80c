"""Type names used throughout the package."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Arrays: TypeAlias = dict[str, Array]
PathLike: TypeAlias = str | os.PathLike[str]
Fingerprint: TypeAlias = dict[str, Any]
"""Plain JSON values that identify a data set and its options."""
