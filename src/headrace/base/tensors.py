"""Arrays that users hand back, which may be a framework's."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array


def as_numpy(values: Any) -> Array:
    """The values of an array or tensor, off any device and outside any gradient.

    A PyTorch tensor of 16-bit floats gives float32, because NumPy cannot take its bfloat16.
    """
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
        values = values.numpy()
    return np.asarray(values)
