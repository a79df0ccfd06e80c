"""The simulation workload as others do it: NumPy by example and by batch, and The Well."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

GHOST, INPUT_STEPS, EPSILON = 2, 2, 0.001


class NumpyExamples:
    """One example at a time from a memory-mapped run. It also serves as a PyTorch data set.

    It is written for speed: each step works on both input frames at once, in place where it can.
    """

    def __init__(self, path, labels, mean, std):
        self.run = np.asarray(np.load(path, mmap_mode="r"))
        self.labels = labels
        self.shift = mean.astype(np.float32)[:, None, None]
        self.scale = (std + EPSILON).astype(np.float32)[:, None, None]
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.example(index, int(self.rng.integers(8)))

    def example(self, index, code):
        label = self.labels[index]
        frames = turn(self.run[label - INPUT_STEPS : label + 1], code)
        x = self.model_input(frames[-2::-1])
        return x.reshape(-1, *x.shape[2:]), frames[-1]

    def model_input(self, frames):
        margins = [(0, 0)] * (frames.ndim - 2) + [(GHOST, GHOST)] * 2
        x = np.pad(frames, margins, mode="symmetric")
        for side in (slice(GHOST), slice(-GHOST, None)):
            x[..., 1, :, side] *= -1
            x[..., 2, side, :] *= -1
        x -= self.shift
        x /= self.scale
        return x

    def batch_by_example(self, indices, codes):
        xs, ys = zip(*map(self.example, indices, codes), strict=True)
        return np.stack(xs), np.stack(ys)

    def batch_at_once(self, indices, codes):
        frames = self.run[self.labels[indices, None] + np.arange(-INPUT_STEPS, 1)]
        for code in np.unique(codes):
            frames[codes == code] = turn(frames[codes == code], code)
        x = self.model_input(frames[:, -2::-1])
        return x.reshape(len(x), -1, *x.shape[3:]), frames[:, -1].copy()

    def epoch(self, batch, size):
        order = self.rng.permutation(len(self))
        pieces = np.split(order, range(size, len(order), size))
        return sum(len(batch(rows, self.rng.integers(8, size=len(rows)))[0]) for rows in pieces)


class NumpyBatches:
    """`batch_at_once` as a PyTorch data set, whose items are batches."""

    def __init__(self, examples):
        self.examples = examples

    def __getitem__(self, indices):
        codes = self.examples.rng.integers(8, size=len(indices))
        return self.examples.batch_at_once(np.array(indices), codes)


def turn(frames, code):
    """A new array of (..., 3, y, x) frames under one of the eight symmetries."""
    signs = np.array([1, -1 if code & 1 else 1, -1 if code & 2 else 1], np.float32)
    frames = frames[..., :: int(signs[2]), :: int(signs[1])]
    if not code & 4:
        return np.multiply(frames, signs[:, None, None], order="C")
    out = np.empty(frames.shape, np.float32)
    for channel, origin in enumerate((0, 2, 1)):
        swapped = frames[..., origin, :, :].swapaxes(-1, -2)
        np.multiply(swapped, signs[origin], out=out[..., channel, :, :])
    return out


def well_dataset(folder: Path, mean, std, *, augment: bool):
    """The Well's data set, normalised, without the grids and boundaries that it can leave out."""
    from the_well.data import WellDataset, augmentation, normalization

    figures = {
        name: {"height": float(values[0]), "momentum": values[1:].tolist()}
        for name, values in {"mean": mean, "std": std + EPSILON}.items()
    }
    stats = folder.resolve() / "stats.yaml"
    stats.write_text(json.dumps(figures | {f"{name}_delta": figures[name] for name in figures}))
    symmetries = augmentation.Compose(
        augmentation.RandomAxisFlip(), augmentation.RandomAxisPermute()
    )
    return WellDataset(
        path=str(folder),
        n_steps_input=INPUT_STEPS,
        use_normalization=True,
        normalization_type=normalization.ZScoreNormalization,
        normalization_path=str(stats),
        return_grid=False,
        boundary_return_type=None,
        transform=symmetries if augment else None,
    )


def delta_dataset(folder: Path, inputs: int):
    """The Well's z-scored differences, without the grids and boundaries that it can leave out."""
    from the_well.data import datasets, normalization

    return datasets.DeltaWellDataset(
        path=str(folder),
        n_steps_input=inputs,
        use_normalization=True,
        normalization_type=normalization.ZScoreNormalization,
        normalization_path=str(folder.resolve() / "stats.yaml"),
        return_grid=False,
        boundary_return_type=None,
    )
