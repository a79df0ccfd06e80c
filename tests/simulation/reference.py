"""The pipeline in plain NumPy, and ways to make runs of random values."""

import numpy as np

import headrace as hr

RAW = {"ghost": 0, "augment": False}


def random_run(frames=40, rows=10, columns=10, seed=0):
    values = np.random.default_rng(seed).normal(size=(frames, 3, rows, columns))
    return (values * [[[0.5]], [[2]], [[3]]] + [[[1.5]], [[0.4]], [[-0.7]]]).astype(np.float32)


def random_states(count=3, frames=6, rows=5, columns=9):
    return np.stack([random_run(frames, rows, columns, seed) for seed in range(count)])


def save_run(folder, run, drops=None):
    ending = "x".join(map(str, run.shape)) + ".npy"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"mattflow_data_{ending}", run)
    if drops is not None:
        np.save(folder / f"drop_iters_list_{ending}", np.array(drops))
    return folder


def everything(source, **options):
    """All of a source as one batch."""
    with hr.Loader(source, len(source), threads=0, **options) as loader:
        return loader.batch(0, 0)


def turn(frames, code):
    """(..., 3, y, x) shallow-water frames under a symmetry."""
    h, hu, hv = np.moveaxis(frames, -3, 0)
    if code & 1:
        h, hu, hv = h[..., ::-1], -hu[..., ::-1], hv[..., ::-1]
    if code & 2:
        h, hu, hv = h[..., ::-1, :], hu[..., ::-1, :], -hv[..., ::-1, :]
    if code & 4:
        h, hu, hv = (values.swapaxes(-1, -2) for values in (h, hv, hu))
    return np.stack([h, hu, hv], axis=-3)


def pad(frames, width):
    """(..., 3, y, x) shallow-water frames between walls."""
    padded = np.pad(frames, [(0, 0)] * (frames.ndim - 2) + [(width, width)] * 2, "symmetric")
    for side in (slice(width), slice(-width, None)) if width else ():
        padded[..., 1, :, side] *= -1
        padded[..., 2, side, :] *= -1
    return padded


def figures(kind, inputs, training):
    """The shift and scale for (examples, frames, 3, y, x) inputs."""
    inputs, training = inputs.astype(float), training.astype(float)
    pooled = {
        "frame": (2, 3, 4),
        "channelwise_frame": (3, 4),
        "batch": (0, 1, 2, 3, 4),
        "channelwise_batch": (0, 1, 3, 4),
    }
    if kind in pooled:
        axes = pooled[kind]
        return inputs.mean(axes, keepdims=True), inputs.std(axes, keepdims=True) + 0.001
    mean, std = training.mean((0, 2, 3)), training.std((0, 2, 3))
    largest = abs(training).max((0, 2, 3))
    found = {
        "train_ds": (mean.mean(), np.sqrt((std**2).mean()) + 0.001),
        "channelwise_train_ds": (mean, std + 0.001),
        "custom": (mean, np.array([0.8, *largest[1:] / 15]) + 0.001),
        "zero_surface_level": ([1, 0, 0], 1),
    }
    return tuple(np.reshape(figure, (-1, 1, 1)) for figure in found[kind])


def joined(frames):
    """(examples, frames, channels, ...) with the frames on the channel axis."""
    return frames.reshape(len(frames), -1, *frames.shape[3:])
