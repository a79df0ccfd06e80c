"""The usual chains of small images in one kernel, which takes each image through every step.

It gives the bytes that the steps give one after the other. It passes through memory once, and
leaves the GIL to other threads meanwhile.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.request import Request
from headrace.core.source import Source
from headrace.core.transformed import Transformed
from headrace.images.formats.in_memory import ImageArray
from headrace.images.transforms import convert, spatial_kernels
from headrace.images.transforms.autoaugment import AutoAugment, augment
from headrace.images.transforms.base import flat
from headrace.images.transforms.colour import Normalize
from headrace.images.transforms.spatial import Cutout, RandomCrop, RandomFlip, RandomRotation
from headrace.jit.decorators import lean_jit
from headrace.jit.vectors import copy_span
from headrace.ops.cast import storage

# Any of the first five may be absent.
_ORDER = (RandomCrop, RandomFlip, RandomRotation, AutoAugment, Cutout, Normalize)


class Fused:
    """Reads a chain that `of` has accepted."""

    def __init__(self, chain: Source, layers: list[Transformed], stored: ImageArray) -> None:
        self._chain = chain
        self._layers = layers
        self._stored = stored
        self._stage = " + ".join(type(layer.step).__name__ for layer in layers)

    @classmethod
    def of(cls, chain: Source) -> Fused | None:
        """None unless `chain` has steps of `_ORDER` on stored images, and ends in planes."""
        layers: list[Transformed] = []
        source = chain
        while isinstance(source, Transformed):
            if "image" in source.inputs or "image" in source.outputs:
                layers.insert(0, source)
            source = source.source
        kinds = [type(layer.step) for layer in layers]
        is_usual = Normalize in kinds and kinds == [kind for kind in _ORDER if kind in kinds]
        is_usual &= all(list(layer.outputs) == ["image"] for layer in layers)
        is_usual &= all(vars(layer.step).get("axis", "x") == "x" for layer in layers)
        if is_usual and type(source) is ImageArray and chain.spec["image"].axes[0] == "channel":
            return cls(chain, layers, source)
        return None

    def read(self, request: Request, out: Arrays) -> None:
        """As the chain's own `read`, which fills the other fields."""
        self._chain.read(request, {name: rows for name, rows in out.items() if name != "image"})
        with request.context.stage(self._stage):
            arguments: dict[type, Any] = dict.fromkeys(_ORDER)
            for layer in self._layers:
                step: Any = layer.step
                spec = layer.source.spec
                draws = layer.draw(request)
                arguments[type(step)] = step._arguments(draws, spec["image"].shape[1:])
            channels, *size = out["image"].shape[1:]
            image, other = np.empty((2, channels, math.prod(size)), np.uint8)
            stored = flat(self._stored.array), self._stored.size[1], request.indices
            target = flat(storage(out["image"]))
            _run(stored, image, other, size[1], target, *arguments.values())


@lean_jit
def _run(
    stored: tuple[Array, int, Array],
    image: Array,
    other: Array,
    width: int,
    out: Array,
    crop: Any,
    flip: Any,
    rotation: Any,
    policy: Any,
    cutout: Any,
    statistics: Any,
) -> None:
    """Each step gets its `_arguments`, or None, for which no code is compiled.

    Args:
        stored: All images, their width, and the indices of the chosen ones.
        image, other: Scratch memory for one image of `out`, whose rows have `width` pixels.
    """
    images, stored_width, indices = stored
    means, stds = statistics
    for row in range(len(indices)):
        spatial_kernels.fetch_upcoming(images, indices, row)
        if crop is None:
            copy_span(images[indices[row]], 0, image, 0, image.size)
        else:
            tops, lefts, fill = crop
            source = images[indices[row]]
            spatial_kernels.cut_window(
                source, stored_width, tops[row], lefts[row], fill, image, width
            )
        if flip is not None and flip[row]:
            spatial_kernels.mirror(image, width, other)
            image, other = other, image
        if rotation is not None:
            angles, fill, spare = rotation
            spatial_kernels.rotate(image, width, angles[row], fill, spare, other)
            image, other = other, image
        if policy is not None:
            codes, magnitudes, fill, spare = policy
            augment(image, width, codes[row], magnitudes[row], fill, other, spare)
        if cutout is not None:
            ys, xs, length = cutout
            spatial_kernels.cut_holes(image, width, ys[row], xs[row], length)
        convert.normalize(image, means, stds, out[row])
