"""The engine's own cost, on samples too small to hide it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import numpy as np
import torch

import headrace as hr
from benchmarks.results import Comparison, Cost, Result, Role

BATCH = 64
LENGTH = 200_000
MICROSECONDS_A_SAMPLE = 1.5


def tiny(folder: Path) -> Iterator[Result]:
    """Shuffled batches of 16 floats and a label from memory."""
    rng = np.random.default_rng(0)
    x, label = rng.random((LENGTH, 16), np.float32), np.arange(LENGTH)
    source = hr.from_arrays({"x": x, "label": label})
    batch = hr.Loader(source, BATCH, shuffle=True).batch(0, 7)
    assert np.array_equal(batch["x"], x[batch["label"]])
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x[:20_000]), torch.arange(20_000))
    theirs = torch.utils.data.DataLoader(tensors, BATCH, shuffle=True)

    def by_hand() -> int:
        order = rng.permutation(LENGTH)
        rows = (order[start : start + BATCH] for start in range(0, LENGTH, BATCH))
        return sum(len((x[chosen], label[chosen])[1]) for chosen in rows)

    measured = harness.rates(
        {
            "ours": lambda: harness.drain(source, BATCH, shuffle=True),
            "torch": lambda: sum(len(labels) for _, labels in theirs),
            "numpy": by_hand,
            "memcpy": harness.memcpy(x.nbytes + label.nbytes, LENGTH),
        }
    )
    name, ours = "Tiny samples from memory", measured["ours"]
    yield Comparison(name, "DataLoader", ours, measured["torch"])
    yield Comparison(name, "NumPy by batch", ours, measured["numpy"])
    yield Comparison(name, "memcpy", ours, measured["memcpy"], role=Role.LIMIT)
    yield Cost(name, 1e6 / ours, "µs a sample", MICROSECONDS_A_SAMPLE)


WORKLOADS = {"tiny": tiny}

if __name__ == "__main__":
    harness.main(WORKLOADS)
