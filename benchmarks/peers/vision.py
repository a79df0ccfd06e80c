"""What the benchmarks of pictures and of event frames share."""

from __future__ import annotations

import math
import sys
import time

import numpy as np
import torch
from torch.utils import data

from benchmarks import harness
from benchmarks.results import Comparison, Role

OURS = "headrace"
# What each of PyTorch's workers makes ahead.
_BATCHES_AHEAD = 2


class WholeBatches(data.Dataset):
    """A NumPy baseline. Subclasses write the samples of some indices into `out` in `fill`."""

    def __init__(self, labels, shape):
        self.labels = np.asarray(labels)
        self.shape = shape
        self.rng = np.random.default_rng(0)
        self._reused = torch.empty(0)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, indices):
        shape = (len(indices), *self.shape)
        if data.get_worker_info() is None:
            out = self._reused.resize_(shape)
        else:  # Straight into shared memory, as PyTorch's own collation does it.
            memory = torch.UntypedStorage._new_shared(math.prod(shape) * self._reused.itemsize)
            out = torch.empty(0).set_(memory).view(shape)
        self.fill(indices, out.numpy())
        return out, self.labels[indices]

    def fill(self, indices, out):
        raise NotImplementedError


def batches(dataset, batch_size, workers=0):
    """Shuffled batches from PyTorch's loader, with no pause between epochs."""
    torch.set_num_threads(1)
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    if not isinstance(dataset, WholeBatches):
        sampler = data.RandomSampler(dataset, num_samples=sys.maxsize)
        loaded = iter(data.DataLoader(dataset, batch_size, sampler=sampler, **options))
    elif workers:
        sampler = _index_batches(len(dataset), batch_size)
        loaded = iter(data.DataLoader(dataset, None, sampler=sampler, **options))
    else:
        loaded = map(dataset.__getitem__, _index_batches(len(dataset), batch_size))
    return lambda: next(loaded)[0]


def pixel_maps(rng, count, side, padding, flip, degrees):
    """(count, side²) flat places for a random crop, flip and rotation; side² lies outside."""
    middle = (side - 1) / 2
    offsets = np.arange(side, dtype=np.float32) - middle
    angles = np.radians(rng.uniform(-degrees, degrees, (count, 1, 1))).astype(np.float32)
    cosine, sine = np.cos(angles), np.sin(angles)
    x = np.rint(offsets * cosine + (middle - offsets[:, None] * sine)).astype(np.int16)
    y = np.rint(offsets * sine + (middle + offsets[:, None] * cosine)).astype(np.int16)
    outside = np.maximum(x.view(np.uint16), y.view(np.uint16)) >= side
    top, left = rng.integers(-padding, padding + 1, (2, count, 1, 1), np.int16)
    flipped = (rng.random((count, 1, 1)) < 0.5) & flip
    x *= np.where(flipped, -1, 1).astype(np.int16)
    x += left + flipped * np.int16(side - 1)
    y += top
    outside |= np.maximum(x.view(np.uint16), y.view(np.uint16)) >= side
    return np.where(outside, side * side, y * side + x).reshape(count, -1).astype(np.intp)


def for_seconds(next_batch, seconds, least=1):
    """Work for `harness.rates`: batches for so long, and at least `least` of them."""

    def work():
        sizes, end = [], time.perf_counter() + seconds
        while len(sizes) < least or time.perf_counter() < end:
            sizes.append(len(next_batch()))
        return sum(sizes)

    return work


def rates(ours, datasets, others, cores, seconds, rounds):
    """The rates of the works `ours` and `others`, and of each (data set, batch size) by name.

    On one core they take turns. On more they read ahead, so each has its rounds in one go.
    """
    if cores == 1:
        peers = {name: for_seconds(batches(*each), seconds) for name, each in datasets.items()}
        return harness.rates({OURS: ours, **peers, **others}, rounds)
    found = {OURS: harness.rate(ours, rounds)}
    for name, each in datasets.items():
        least = cores * _BATCHES_AHEAD
        found[name] = harness.rate(for_seconds(batches(*each, cores), seconds, least), rounds)
    return found | {name: harness.rate(work, rounds) for name, work in others.items()}


def comparisons(workload, found, limit, targets, cores=1, unit="samples/s"):
    """One row of the table, from the rates of ours, the peers and the limit by name."""
    for name, rate in found.items():
        if name != OURS:
            role = Role.LIMIT if name == limit else Role.PEER
            yield Comparison(
                workload, name, found[OURS], rate, targets.get(name), unit, cores, role
            )


def check_alike(ours, peers, batches=4):
    """Random streams differ, so compare the shape, the type and the levels' mean and spread."""
    expected = _some_batches(ours, batches)
    for name, next_batch in peers.items():
        found = _some_batches(next_batch, batches)
        assert (found.shape[1:], found.dtype) == (expected.shape[1:], expected.dtype), name
        assert abs(found.mean() - expected.mean()) < 0.15 * expected.std(), name
        assert abs(found.std() - expected.std()) < 0.15 * expected.std(), name


def _some_batches(next_batch, count):
    made = []
    while len(made) < count:
        batch = next_batch()
        made.append(np.asarray(batch.as_array() if hasattr(batch, "as_array") else batch).copy())
    return np.concatenate(made)


def _index_batches(length, batch_size):
    rng = np.random.default_rng(0)
    while True:
        order = rng.permutation(length)
        yield from order[: length - length % batch_size].reshape(-1, batch_size)
