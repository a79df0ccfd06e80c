"""The default chains of small images in NumPy, a whole batch at a time."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.peers import vision
from headrace.images.datasets.named import DATASETS
from headrace.images.transforms.autoaugment import MAGNITUDES
from headrace.images.transforms.policies import POLICIES

PADDING, HOLE, FILL = 4, 16, 128
NAMES = list(MAGNITUDES)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Images(vision.WholeBatches):
    """The samples of a torchvision data set. They are padded once, beforehand."""

    def __init__(self, dataset, name):
        images = np.asarray(dataset.data)
        images = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
        super().__init__(dataset.targets, images.shape[1:])
        self.name, self.side = name, images.shape[-1]
        if name == "fashionmnist":
            self.pixels = np.pad(images.reshape(len(images), -1), [(0, 0), (0, 1)])
        else:
            padded = np.pad(np.ascontiguousarray(images), [(0, 0)] * 2 + [(PADDING, PADDING)] * 2)
            self.windows = sliding_window_view(padded, self.shape[1:], (2, 3))
        mean, std = np.array([DATASETS[name].mean, DATASETS[name].std], np.float32)
        self.scale, self.offset = (1 / (255 * std))[:, None, None], (mean / std)[:, None, None]
        steps = [step for pair in POLICIES["cifar10"] for step in pair]
        self.codes = np.reshape([NAMES.index(name) for name, _, _ in steps], (-1, 2))
        self.odds = np.reshape([odds for _, odds, _ in steps], (-1, 2))
        amounts = [0 if level is None else MAGNITUDES[name][level] for name, _, level in steps]
        self.amounts = np.reshape(amounts, (-1, 2)).astype(np.float32)

    def fill(self, indices, out):
        count = len(indices)
        if self.name == "fashionmnist":
            places = vision.pixel_maps(self.rng, count, self.side, PADDING, True, 10)
            places += indices[:, None] * self.pixels.shape[1]
            images = self.pixels.take(places, mode="clip").reshape(out.shape)
        else:
            top, left = self.rng.integers(0, 2 * PADDING + 1, (2, count))
            images = self.windows[indices, :, top, left]
        if self.name == "cifar10":
            flipped = self.rng.random(count) < 0.5
            images[flipped] = images[flipped][..., ::-1]
            self._auto_augment(images)
            first = self.rng.integers(0, self.side, (2, count, 1)) - HOLE // 2
            rows, columns = (np.arange(self.side) - first).astype(np.uint8) < HOLE
            images *= ~(rows[:, None, :, None] & columns[:, None, None, :])
        np.multiply(images, self.scale, out)
        if self.offset.any():
            out -= self.offset

    def _auto_augment(self, images):
        chosen = self.rng.integers(0, len(self.codes), len(images))
        for step in range(2):
            applied = self.rng.random(len(images)) < self.odds[chosen, step]
            codes = np.where(applied, self.codes[chosen, step], -1)
            amounts = self.amounts[chosen, step] * self.rng.choice(np.float32([-1, 1]), len(images))
            for code in np.unique(codes[applied]):
                rows = np.flatnonzero(codes == code)
                amount = amounts[rows, None, None, None]
                images[rows] = operation(images[rows], NAMES[code], amount)


def operation(images, name, amount):
    """One of AutoAugment's operations on (n, 3, side, side), with amounts (n, 1, 1, 1)."""
    if name in ("color", "contrast", "brightness", "sharpness"):
        base = _neutral(images, name)
        return (base + (1 + amount) * (images - base)).clip(0, 255)
    if name == "posterize":
        return images & (256 - (256 >> abs(amount).astype(int))).astype(np.uint8)
    if name == "solarize":
        return images ^ (images >= np.ceil(abs(amount)).astype(np.int16)) * np.uint8(255)
    if name == "invert":
        return ~images
    if name == "autocontrast":
        low, high = images.min((2, 3), keepdims=True), images.max((2, 3), keepdims=True)
        return (images - low) * (np.float32(255) / np.maximum(high - low, 1))
    if name == "equalize":
        return _equalized(images)
    return _moved(images, name, amount)


def _neutral(images, name):
    """What an enhancement moves the image away from."""
    if name == "brightness":
        return np.float32(0)
    if name == "sharpness":
        base = images.astype(np.float32)
        rows = base[..., :-2, :] + base[..., 1:-1, :] + base[..., 2:, :]
        around = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
        base[..., 1:-1, 1:-1] = (around + 4 * base[..., 1:-1, 1:-1]) / 13
        return base
    grey = (LUMA @ images.reshape(len(images), 3, -1).astype(np.float32))[:, None]
    if name == "contrast":
        return grey.mean(2)[..., None, None]
    return grey.reshape(len(images), 1, *images.shape[2:])


def _equalized(images):
    planes = images.reshape(3 * len(images), -1)
    cells = planes + 256 * np.arange(len(planes))[:, None]
    counts = np.bincount(cells.ravel(), minlength=256 * len(planes)).reshape(-1, 256)
    highest = np.take_along_axis(counts, planes.max(1, keepdims=True), 1)
    step = np.maximum((planes.shape[1] - highest) // 255, 1)
    tables = np.minimum((counts.cumsum(1) - counts + step // 2) / step, 255).astype(np.uint8)
    return tables.take(cells, mode="clip").reshape(images.shape)


def _moved(images, name, amount):
    """Even a shear takes the nearest pixel, which is less work than the usual bicubic one."""
    side = images.shape[-1]
    x = np.arange(side, dtype=np.float32) + 0.5
    y = x[:, None]
    if name == "rotate":
        cosine, sine = np.cos(np.radians(amount)), np.sin(np.radians(amount))
        x, y = x - side / 2, y - side / 2
        x, y = side / 2 + x * cosine - y * sine, side / 2 + x * sine + y * cosine
    elif name.endswith("x"):
        x = x + amount * (y if name == "shear_x" else side)
    else:
        y = y + amount * (x if name == "shear_y" else side)
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    firsts = np.arange(0, images.size, side * side).reshape(-1, 3, 1, 1)
    picked = images.take(y.astype(np.intp) * side + x.astype(np.intp) + firsts, mode="clip")
    return np.where(inside, picked, np.uint8(FILL))
