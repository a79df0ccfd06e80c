"""Converted data read the plain way: a NumPy memory map, and a batch that is reused."""

import h5py
import numpy as np


class MappedRows:
    """Shuffled batches of rows and labels, each gathered by one call. Nothing is verified."""

    def __init__(self, path, width, size):
        values = np.asarray(np.load(path, mmap_mode="r"))
        self.rows = values[: len(values) // width * width].reshape(-1, width)
        self.labels = np.arange(len(self.rows))
        self.order = np.random.default_rng(0).permutation(len(self.rows))
        self.out = np.empty((size, width), np.uint8)

    def __len__(self):
        return len(self.rows) // len(self.out)

    def __getitem__(self, step):
        indices = self.order[step * len(self.out) : (step + 1) * len(self.out)]
        # The default mode would gather into a buffer first.
        return self.rows.take(indices, 0, self.out, "clip"), self.labels[indices]

    def epoch(self):
        return sum(len(self[step][1]) for step in range(len(self)))


class MappedPairs:
    """Two neighbouring ERA5 steps, normalised a channel at a time while that is in the cache."""

    def __init__(self, path, statistics):
        with h5py.File(path) as file:
            fields = file["fields"]
            place = fields.dtype, "r", fields.id.get_offset(), fields.shape
        self.steps = np.asarray(np.memmap(path, *place))[:, :20, :720]
        self.mean, self.std = statistics.mean.astype("f4"), statistics.std.astype("f4")
        self.out = np.empty((2, *self.steps.shape[1:]), np.float32)

    def __getitem__(self, index):
        for step, channel in np.ndindex(self.out.shape[:2]):
            out = self.out[step, channel]
            np.subtract(self.steps[index + step, channel], self.mean[channel], out=out)
            out /= self.std[channel]
        return self.out

    def epoch(self):
        return len([self[index] for index in range(len(self.steps) - 1)])
