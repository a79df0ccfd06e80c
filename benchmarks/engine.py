"""The engine's own cost, on samples too small to hide it, and a user's own arrays."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import h5py
import numpy as np
import torch

import headrace as hr
from benchmarks.results import Comparison, Cost, Result, Role
from headrace.weather.generate import frame

BATCH = 64
LENGTH = 200_000
MICROSECONDS_A_SAMPLE = 1.5
ROW, ROWS, ROW_BATCH = (4, 256, 256), 512, 32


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


def _write_rows(folder: Path) -> None:
    with h5py.File(folder / "rows.h5", "w") as file:
        storage = {"chunks": (1, *ROW), "compression": 4, "shuffle": True}
        plain = file.create_dataset("contiguous", (ROWS, *ROW), "f4")
        deflated = file.create_dataset("deflated", (ROWS // 4, *ROW), "f4", **storage)
        for row in range(ROWS):
            plain[row] = values = frame(row, ROW[0], ROW[1:])
            if row < len(deflated):
                deflated[row] = values


def _rows(path: Path, name: str) -> Iterator[Result]:
    source = hr.from_arrays({"x": hr.open_array(path, name)})
    rng, batch = np.random.default_rng(0), np.empty((ROW_BATCH, *ROW), np.float32)
    with h5py.File(path) as file:
        dataset = file[name]
        first = hr.Loader(source, ROW_BATCH, shuffle=True).batch(0, 0)
        assert np.array_equal(first["x"], [dataset[row] for row in first["index"]])

        def by_batch() -> int:
            for rows in rng.permutation(len(dataset)).reshape(-1, ROW_BATCH):
                dataset[np.sort(rows)]
            return len(dataset)

        def in_place() -> int:
            for count, row in enumerate(rng.permutation(len(dataset)).tolist()):
                dataset.read_direct(batch, row, count % ROW_BATCH)
            return len(dataset)

        # With no cache for decoded chunks, every epoch inflates them again, as h5py does.
        memory = 0 if dataset.chunks else None
        with hr.Loader(source, ROW_BATCH, shuffle=True, threads=0, memory=memory) as loader:
            works = {"ours": lambda: harness.epoch_samples(loader), "batch": by_batch}
            copy = harness.memcpy(dataset.nbytes, len(dataset))
            measured = harness.rates(works | {"in place": in_place, "memcpy": copy})
    title, ours = f"`open_array`, {name} rows of 1 MB", measured["ours"]
    yield Comparison(title, "h5py by batch", ours, measured["batch"], 2)
    yield Comparison(title, "h5py into a reused batch", ours, measured["in place"])
    yield Comparison(title, "memcpy", ours, measured["memcpy"], role=Role.LIMIT)


def arrays(folder: Path) -> Iterator[Result]:
    """Shuffled rows of a user's own HDF5 file."""
    path = harness.generated(folder / "rows", _write_rows) / "rows.h5"
    for name in ("contiguous", "deflated"):
        yield from _rows(path, name)


WORKLOADS = {"tiny": tiny, "arrays": arrays}

if __name__ == "__main__":
    harness.main(WORKLOADS)
