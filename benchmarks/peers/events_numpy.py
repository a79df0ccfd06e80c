"""Event frames in NumPy, a batch at a time: bincount, two matrix products and one gather."""

from __future__ import annotations

import numpy as np

from benchmarks.peers import events, vision
from headrace.events.datasets.named import DATASETS


class Frames(vision.WholeBatches):
    """The training frames of a tonic data set's files. `keep` holds them all in memory."""

    def __init__(self, dataset, name, time_bins, size, steps, keep=False):
        super().__init__(dataset.targets, (time_bins, 2, size, size))
        self.paths, self.read = dataset.data, _READERS[name]
        self.side = DATASETS[name].sensor_size[0]
        self.weights = _bilinear(self.side, size)
        self.padding = size // 12 if "crop" in steps else 0
        self.flip, self.degrees = "flip" in steps, 15 if "rotate" in steps else 0
        self.kept = [self.planes([row])[0] for row in range(len(self))] if keep else None

    def fill(self, indices, out):
        planes = self.planes(indices) if self.kept is None else [self.kept[i] for i in indices]
        size = self.shape[-1]
        if self.flip or self.degrees:
            maps = vision.pixel_maps(
                self.rng, len(out), size, self.padding, self.flip, self.degrees
            )
            for source, places, row in zip(planes, maps, out, strict=True):
                source.take(places, 1, row.reshape(len(source), -1), "clip")
            return
        out[...] = 0
        shifts = self.rng.integers(-self.padding, self.padding + 1, (len(out), 2)).tolist()
        for source, (y, x), row in zip(planes, shifts, out, strict=True):
            window = source[:, :-1].reshape(row.shape)[..., _kept(y, size), _kept(x, size)]
            row[..., _kept(-y, size), _kept(-x, size)] = window

    def planes(self, indices):
        """(n, time * 2, size² + 1). The last value is a zero, for pixels from outside."""
        steps, channels, size, _ = self.shape
        counts = np.empty((len(indices), steps * channels * self.side**2), np.float32)
        for index, row in zip(indices, counts, strict=True):
            t, x, y, p = self.read(self.paths[index])
            edges = np.searchsorted(t, t[0] + (t[-1] - t[0]) // steps * np.arange(steps + 1))
            cells = ((p.astype(np.int32) * self.side + y) * self.side + x)[: edges[-1]]
            firsts = np.repeat(np.arange(steps) * channels * self.side**2, np.diff(edges))
            firsts += cells
            row[:] = np.bincount(firsts, minlength=len(row))
        narrow = counts.reshape(-1, self.side) @ self.weights.T
        planes = np.zeros((len(indices) * steps * channels, size * size + 1), np.float32)
        resized = planes[:, :-1].reshape(-1, size, size)
        np.matmul(self.weights, narrow.reshape(-1, self.side, size), resized)
        return planes.reshape(len(indices), steps * channels, -1)


def _kept(shift, size):
    return slice(max(0, shift), size + min(0, shift))


def _bilinear(source, target):
    places = np.linspace(0, source - 1, target)[:, None]
    return np.maximum(0, 1 - abs(places - np.arange(source))).astype(np.float32)


def _read_atis(path):
    """Without the clock's overflows, which a recording of N-MNIST is too short for."""
    records = np.fromfile(path, [("x", "u1"), ("rest", ">u4")])
    rest = records["rest"].astype(np.int32)
    return rest & 0x7FFFFF, records["x"], (rest >> 24) & 0xFF, (rest >> 23) & 1


def _read_npy(path):
    x, y, p, milliseconds = np.load(path, "r").T
    return (milliseconds * 1000).astype(np.int64), x.astype(np.int16), y.astype(np.int16), p


def _read_aedat4(path):
    records = events.DECODERS["aedat4"]["aedat"](path)
    t, x, y, p = (records[name] for name in records.dtype.names)
    return t.astype(np.int64), x, y, p


_READERS = {"nmnist": _read_atis, "dvsgesture": _read_npy, "cifar10dvs": _read_aedat4}
