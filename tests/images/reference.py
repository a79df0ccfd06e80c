"""Each operation in plain NumPy, on uint8 (H, W, C), and a way to run ours on one image."""

import math

import numpy as np

import headrace as hr


def run(pixels, *transforms):
    """(H, W) or (H, W, C) through `transforms`."""
    axes = ("y", "x", "channel")[: pixels.ndim]
    spec = {"image": hr.Field(pixels.shape, np.uint8, axes)}
    source = hr.from_dataset([{"image": pixels}], spec=spec)
    return source.transform(*transforms)[0]["image"]


def operations(*steps, **options):
    """AutoAugment that always applies these (name, level, sign) steps."""
    policy = [[(name, 1.0, level) for name, level, _ in steps]]
    return hr.images.AutoAugment(policy, **options).fixed(sign=[sign for *_, sign in steps])


def noise(height, width, channels=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(20, 240, (height, width, channels), np.uint8)


def pick(pixels, rows, columns, fill):
    height, width = pixels.shape[:2]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside[..., None], pixels[rows % height, columns % width], np.uint8(fill))


def window(pixels, top, left, size, fill=0):
    y, x = np.indices(size)
    return pick(pixels, y + top, x + left, fill)


def rotate(pixels, degrees, fill=0):
    def fixed(value):
        return math.floor(65536 * value + 0.5)

    height, width = pixels.shape[:2]
    c, s = (round(f(math.radians(degrees)), 15) for f in (math.cos, math.sin))
    p, q = 0.5 - width / 2, 0.5 - height / 2
    y, x = np.indices((height, width))
    columns = fixed(c * p - s * q + width / 2) + x * fixed(c) + y * fixed(-s)
    rows = fixed(s * p + c * q + height / 2) + x * fixed(s) + y * fixed(c)
    return pick(pixels, rows >> 16, columns >> 16, fill)


def resize(pixels, size):
    def along(values, axis):
        inputs, scale = values.shape[axis], values.shape[axis] / size[axis]
        distance = np.arange(inputs) + 0.5 - (np.arange(size[axis])[:, None] + 0.5) * scale
        weights = np.maximum(0, 1 - abs(distance) / max(scale, 1))
        weights = (weights / weights.sum(1, keepdims=True) * 2**22 + 0.5).astype(np.int64)
        mixed = (np.tensordot(weights, values, (1, axis)) + 2**21) >> 22
        return np.moveaxis(mixed, 0, axis).astype(np.uint8)

    shrink = np.subtract(pixels.shape[:2], size)
    first = 0 if shrink[0] > max(0, 2 * shrink[1]) else 1
    return along(along(pixels, first), 1 - first)


def shear_x(pixels, slope, fill):
    y, x = np.indices(pixels.shape[:2])
    width, u = pixels.shape[1], x + 0.5 + slope * (y + 0.5)
    whole = np.floor(u - 0.5).astype(int)
    t = (u - 0.5 - whole)[..., None]
    a, b, c, d = (pixels[y, (whole + k).clip(0, width - 1)].astype(float) for k in (-1, 0, 1, 2))
    level = b + t * ((c - a) + t * ((2 * (a - b) + c - d) + t * (b - a - c + d)))
    return np.where(((u >= 0) & (u < width))[..., None], level.clip(0, 255), fill).astype(np.uint8)


def blend(base, pixels, factor):
    base = np.float32(base)
    return (base + np.float32(factor) * (pixels - base)).clip(0, 255).astype(np.uint8)


def luma(pixels):
    if pixels.shape[2] == 1:
        return pixels
    return (pixels @ np.array([19595, 38470, 7471]) + 32768)[..., None] >> 16


def blurred(pixels):
    height, width = pixels.shape[:2]
    result = pixels.astype(int)
    around = sum(result[y : height - 2 + y, x : width - 2 + x] for y, x in np.ndindex(3, 3))
    result[1:-1, 1:-1] = (around + 4 * result[1:-1, 1:-1] + 6) // 13
    return result


def autocontrast(plane):
    low, high = int(plane.min()), int(plane.max())
    scale = 255 / max(high - low, 1)
    return plane if low == high else (plane * scale - low * scale).astype(np.uint8)


def equalize(plane):
    counts = np.bincount(plane.ravel())
    step = (plane.size - counts[-1]) // 255
    below = np.cumsum(counts) - counts
    return np.minimum(255, (step // 2 + below) // step).astype(np.uint8)[plane] if step else plane


def operation(pixels, name, amount, fill=128):
    """One of AutoAugment's operations, with its signed magnitude."""
    size = pixels.shape[:2]
    if name in ("autocontrast", "equalize"):
        change = autocontrast if name == "autocontrast" else equalize
        return np.dstack([change(plane) for plane in pixels.transpose(2, 0, 1)])
    return {
        "shear_x": lambda: shear_x(pixels, amount, fill),
        "shear_y": lambda: shear_x(pixels.swapaxes(0, 1), amount, fill).swapaxes(0, 1),
        "translate_x": lambda: window(pixels, 0, math.floor(amount * size[1] + 0.5), size, fill),
        "translate_y": lambda: window(pixels, math.floor(amount * size[0] + 0.5), 0, size, fill),
        "rotate": lambda: rotate(pixels, amount, fill),
        "color": lambda: blend(luma(pixels), pixels, 1 + amount),
        "contrast": lambda: blend(int(luma(pixels).mean() + 0.5), pixels, 1 + amount),
        "sharpness": lambda: blend(blurred(pixels), pixels, 1 + amount),
        "brightness": lambda: blend(0, pixels, 1 + amount),
        "posterize": lambda: pixels >> 8 - int(abs(amount)) << 8 - int(abs(amount)),
        "solarize": lambda: np.where(pixels < abs(amount), pixels, 255 - pixels),
        "invert": lambda: 255 - pixels,
    }[name]()


def normalize(pixels, mean, std):
    return (pixels / np.float32(255) - np.float32(mean)) / np.float32(std)
