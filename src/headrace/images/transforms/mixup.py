"""MixUp and CutMix, which join neighbouring rows of the global batch."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from headrace.base.checks import check_int, check_number
from headrace.base.errors import listing
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.core.field import Field, Spec
from headrace.images.transforms.base import Size, check_probability
from headrace.images.transforms.floats import FloatTransform
from headrace.jit.decorators import helper, jit

_MOST_CLASSES = 1 << 24


@stored_as("images.MixUp")
@dataclasses.dataclass(frozen=True)
class MixUp(FloatTransform):
    """Mix each normalised image with its partner's, and make `label` float32 (classes,).

    Rows 2k and 2k + 1 of the global batch are partners. They share the draws `applied`, `cutmix`,
    `weight` (a row's own share) and the centre `y`, `x` of CutMix's box. A row with no partner,
    such as `source[i]`, only gets its label smoothed.

    Attributes:
        classes: How many there are.
        alpha, cutmix_alpha: The weight is drawn from Beta(alpha, alpha). 0 turns that kind off;
            with both, half of the pairs take each.
        smoothing: The share of each label that is spread over all classes.

    Examples:
        >>> pixels = np.zeros((2, 3, 4, 4), np.uint8)
        >>> source = hr.from_arrays({"image": pixels, "label": np.array([0, 1])})
        >>> mixup = hr.images.MixUp(classes=2).fixed(weight=0.75)
        >>> mixed = source.transform(hr.images.Normalize(), mixup)
        >>> next(iter(hr.Loader(mixed, 2)))["label"].tolist()
        [[0.75, 0.25], [0.25, 0.75]]
    """

    classes: int
    alpha: float = 0.8
    cutmix_alpha: float = 0
    probability: float = 1
    smoothing: float = 0

    _view_kind = "images.mixed"
    _keeps_places = False

    def __post_init__(self) -> None:
        self._set(
            classes=check_int("classes", self.classes, 1, _MOST_CLASSES),
            alpha=check_number("alpha", self.alpha, 0),
            cutmix_alpha=check_number("cutmix_alpha", self.cutmix_alpha, 0),
            probability=check_probability(self.probability),
            smoothing=check_number("smoothing", self.smoothing, 0, 1),
        )

    def outputs(self, spec: Spec) -> Spec:
        images, label = super().outputs(spec), spec.get("label")
        if label is None:
            raise ValueError(f"MixUp needs the field 'label'; the fields are {listing(spec)}.")
        is_class = not label.shape and label.dtype.kind in "iu"
        if not (is_class or (label.shape == (self.classes,) and label.dtype.kind in "biuf")):
            raise ValueError(
                f"MixUp takes class numbers or vectors of {self.classes}, but 'label' is {label}."
            )
        return {**images, "label": Field((self.classes,), np.float32)}

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        height, width = self._size(spec)
        odds = self.probability if self.alpha or self.cutmix_alpha else 0
        cutmix = random.uniforms(keys, 1) < bool(self.cutmix_alpha) * (0.5 if self.alpha else 1)
        weights = np.ones(len(keys))
        _draw_betas(keys, 4, np.where(cutmix, self.cutmix_alpha, self.alpha), weights)
        return {
            "applied": random.uniforms(keys, 0) < odds,
            "cutmix": cutmix,
            "weight": weights,
            "y": random.integers(keys, 2, height),
            "x": random.integers(keys, 3, width),
        }

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        """Mix the rows of `batch` with each other, as if it were a whole batch."""
        rows = np.arange(len(batch["label"]))
        partners = np.where(rows ^ 1 < len(rows), rows ^ 1, rows)
        for name in self._field_names:
            out[name][...] = batch[name]
        shared = {name: each[rows & ~1] for name, each in draws.items()}
        self._mix(out, {}, batch["label"], partners, shared, spec)

    def _mix(
        self,
        out: Arrays,
        further: Arrays,
        labels: Array,
        partners: Array,
        draws: Arrays,
        spec: Spec,
    ) -> None:
        """Mix the n images of `out` in place, and write its labels.

        Args:
            further: The images of partners that are not in `out`. They are numbered from n on.
            labels: Those of the images of both.
            partners: int64 (n,). A row that names itself stays unmixed.
        """
        count, weights = len(partners), draws["weight"]
        if not ((weights >= 0) & (weights <= 1)).all():
            raise ValueError("The fixed weight must be from 0 to 1.")
        rows = np.arange(count)
        is_mixed = draws["applied"] & (partners != rows)
        size, is_cut = self._size(spec), is_mixed & draws["cutmix"]
        boxes = _boxes(draws, size) * is_cut[:, None]
        areas = (boxes[:, 1] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 2])
        blends = np.where(is_mixed & ~is_cut, weights, 1)
        is_mutual = (partners < count) & (partners[partners % count] == rows)
        pairs, lone = rows[is_mixed & is_mutual & (rows < partners)], rows[is_mixed & ~is_mutual]
        for name in self._field_names:
            images, form = np.ascontiguousarray(out[name], np.float32), self._form(spec, name)
            step = form.channels if form.layout == "HWC" else 1
            shape = -1, form.channels // step, size[0], size[1] * step
            planes, places = images.reshape(shape), boxes * (1, 1, step, step)
            if len(lone):  # The kernel changes both of a pair, so these get a copy of the other.
                others = [
                    images[at] if at < count else further[name][at - count] for at in partners[lone]
                ]
                copies = np.array(others, np.float32).reshape(shape)
                _mix_pairs(planes, lone, copies, np.arange(len(lone)), blends, places)
            _mix_pairs(planes, pairs, planes, partners[pairs], blends, places)
            if not np.may_share_memory(images, out[name]):
                out[name][...] = images
        shares = (blends - areas / math.prod(size))[:, None]
        vectors = self._smoothed(labels)
        out["label"][...] = vectors[:count] * shares + vectors[partners] * (1 - shares)

    def _smoothed(self, labels: Array) -> Array:
        if labels.ndim == 2:  # Each entry is then a yes or no of its own.
            return labels * (1 - self.smoothing) + self.smoothing / 2
        if len(outside := labels[(labels < 0) | (labels >= self.classes)]):
            raise ValueError(f"MixUp has {self.classes} classes, but a label is {outside[0]}.")
        vectors = np.full((len(labels), self.classes), self.smoothing / self.classes)
        vectors[np.arange(len(labels)), labels] += 1 - self.smoothing
        return vectors


def _boxes(draws: Arrays, size: Size) -> Array:
    """int64 (n, 4): the top, bottom, left and right of CutMix's boxes, clipped at the edges."""
    ends = []
    for centres, length in zip((draws["y"], draws["x"]), size, strict=True):
        sides = (length * np.sqrt(1 - draws["weight"])).astype(np.int64)
        ends += [centres - sides // 2, centres + (sides + 1) // 2]
    boxes: Array = np.stack(ends, 1).clip(0, np.repeat(size, 2))
    return boxes


@jit
def _mix_pairs(
    images: Array, rows: Array, others: Array, partners: Array, weights: Array, boxes: Array
) -> None:
    """Blend each of `images[rows]` and `others[partners]` with the other, or swap a box.

    Both are float32 (n, C, H, W). `weights` and `boxes` have a row for each of `images`.
    """
    for pair in range(len(rows)):
        row = rows[pair]
        one, other = images[row].reshape(-1), others[partners[pair]].reshape(-1)
        weight, rest = np.float32(weights[row]), np.float32(1 - weights[row])
        if weights[row] != 1:
            for at in range(one.size):
                first, second = one[at], other[at]
                one[at], other[at] = first * weight + second * rest, second * weight + first * rest
        for channel in range(images.shape[1]):
            for y in range(boxes[row, 0], boxes[row, 1]):
                start = (channel * images.shape[2] + y) * images.shape[3] + boxes[row, 2]
                own, theirs = one[start:], other[start:]
                for x in range(boxes[row, 3] - boxes[row, 2]):
                    own[x], theirs[x] = theirs[x], own[x]


@jit(hold_gil=True)
def _draw_betas(keys: Array, slot: int, alphas: Array, out: Array) -> None:
    """Beta(alpha, alpha) as a share of two gamma draws, in two slots. Alpha 0 is passed over."""
    for row in range(keys.shape[0]):
        if alphas[row] > 0:
            own = _log_gamma_draw(random.fold(keys[row], slot), alphas[row])
            other = _log_gamma_draw(random.fold(keys[row], slot + 1), alphas[row])
            out[row] = 1 / (1 + np.exp(other - own))


@helper
def _log_gamma_draw(key: Any, shape: float) -> Any:
    """By Marsaglia and Tsang's method. A logarithm does not underflow at small shapes."""
    middle, slot = shape + 2 / 3, 1
    while True:
        radius = np.sqrt(-2 * np.log(1 - random.uniform(key, slot)))
        normal = radius * np.cos(2 * np.pi * random.uniform(key, slot + 1))
        cube = (1 + normal / np.sqrt(9 * middle)) ** 3
        bound = normal * normal / 2 + middle * (1 - cube + np.log(cube))
        if cube > 0 and np.log(1 - random.uniform(key, slot + 2)) < bound:
            # That is a draw for shape + 1, which a power of a uniform draw brings down.
            return np.log(middle * cube) + np.log(1 - random.uniform(key, 0)) / max(shape, 1e-300)
        slot += 3
