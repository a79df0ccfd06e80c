"""Plain NumPy versions of the kernels, and small inputs."""

import numpy as np

from headrace.events import generate
from headrace.events.formats.events import EVENT


def made_up(count=600, sensor=(34, 30), duration=50_000, start=0, seed=0):
    events = generate.recording(np.random.default_rng(seed), seed, count, sensor, duration)
    events["t"] += start
    return events


def events_of(*rows):
    """From (t, x, y, p) rows."""
    return np.array(list(rows), EVENT)


def table(events):
    return np.stack([events[name].astype("<i8") for name in "txyp"], axis=1)


def counts(events, sensor, masks):
    frames = np.zeros((len(masks), 2, sensor[1], sensor[0]), np.int64)
    for frame, mask in zip(frames, masks, strict=True):
        np.add.at(frame, (events["p"][mask], events["y"][mask], events["x"][mask]), 1)
    return frames


def resized(frames, height, width):
    def weights(source, target):
        places = np.linspace(0, source - 1, target)
        return np.maximum(0, 1 - abs(places[:, None] - np.arange(source)))

    return weights(frames.shape[-2], height) @ frames @ weights(frames.shape[-1], width).T


def augmented(frames, top=None, left=None, flip=False, angle=0.0):
    height, width = frames.shape[-2:]
    if top is not None:
        padded = np.pad(frames, [(0, 0), (0, 0), (height // 12,) * 2, (width // 12,) * 2])
        frames = padded[..., top : top + height, left : left + width]
    frames = frames[..., ::-1] if flip else frames
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = np.mgrid[:height, :width] - np.array([middle_y, middle_x])[:, None, None]
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    columns = np.rint(middle_x + x * cosine - y * sine).astype(int)
    rows = np.rint(middle_y + x * sine + y * cosine).astype(int)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return frames[..., rows % height, columns % width] * inside
