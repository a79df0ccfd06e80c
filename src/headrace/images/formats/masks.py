"""Files whose pixels are class numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.images.formats.decode import PNG_DEPTH_AT, opened_with_pillow, unturned

_LARGEST = 0xFFFF
_ADVICE = "Save it as a PNG that is grey or has a palette, with one number for each class."


def decode_mask(data: bytes, path: str) -> Array:
    """uint16 (height, width). A palette is not looked up, and 16 bits are all kept."""
    with opened_with_pillow(data, path) as image:
        is_scaled = image.format == "PPM" and image.tile[0][0] != "raw"
        depth = data[PNG_DEPTH_AT] if image.format == "PNG" else 8
        values = _numbers(unturned(image) if image.format == "TIFF" else image)
    if is_scaled or (values.ndim == 3 and depth > 8):
        raise DataError(f"The mask's numbers would be rescaled in decoding. {_ADVICE}", path)
    if values.ndim == 3:
        if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
            raise DataError(f"The mask has colours, and not class numbers. {_ADVICE}", path)
        values = values[..., 0]
    if image.mode == "L" and depth < 8:  # Pillow spreads these few levels from 0 to 255.
        values = values // (255 // (2**depth - 1))
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > _LARGEST:
        raise DataError(f"A mask holds whole numbers from 0 to {_LARGEST:,}. {_ADVICE}", path)
    return values.astype(np.uint16)


def _numbers(image: Any) -> Array:
    values = np.asarray(image)
    # Pillow's true is the byte 255.
    return values.view(np.uint8) > 0 if values.dtype == bool else values
