"""2,000 frames of 3 × 90 × 90: two inputs, ghost width 2, augmented and normalised, batch 32.

python -m benchmarks.simulation [WORKLOAD ...]
"""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from pathlib import Path

from benchmarks import harness

# isort: split
import numpy as np

import headrace as hr
from benchmarks.peers import simulation as peers
from benchmarks.results import Comparison
from headrace.simulation import generate

FRAMES, SIZE, BATCH = 2000, 90, 32
OPTIONS = {"split_ratio": 1.0, "normalize": "channelwise_train_ds", "augment": True}
WELL_EXAMPLES = 128


def run_file(folder: Path, frames: int = FRAMES) -> Path:
    path = folder.parent / "run" / f"mattflow_data_{frames}x3x{SIZE}x{SIZE}.npy"
    if not path.exists():
        generate.write_run(path.parent, frames, SIZE)
    return path


def numpy_peer(path: Path, source: hr.Source) -> peers.NumpyExamples:
    """The NumPy pipeline, once it is seen to give the same batches."""
    with hr.Loader(source, len(source), fields=("frame",), threads=0) as loader:
        (labels,) = loader.batch(0, 0)
    peer = peers.NumpyExamples(path, labels, source.statistics.mean, source.statistics.std)
    with hr.Loader(source, BATCH, shuffle=True, threads=0) as loader:
        batch = loader.batch(0, 0)
    codes = np.array([source.draws(index)["symmetry"] for index in batch["index"]])
    for make in (peer.batch_by_example, peer.batch_at_once):
        x, y = make(batch["index"], codes)
        np.testing.assert_array_equal(batch["x"], x)
        np.testing.assert_array_equal(batch["y"], y)
    return peer


def epochs_of(stack: contextlib.ExitStack, source: hr.Source, threads: int = 0, epochs: int = 3):
    loader = stack.enter_context(hr.Loader(source, BATCH, shuffle=True, threads=threads))
    return lambda: sum(harness.epoch_samples(loader) for _ in range(epochs))


def copies(path: Path, source: hr.Source):
    """Copies of as many bytes as the examples have, from random places of the mapped run."""
    stored = np.asarray(np.memmap(path, np.uint8, "r"))
    size = source.spec["x"].nbytes + source.spec["y"].nbytes
    batches = np.ones((2 * BATCH, size), np.uint8)
    starts = np.random.default_rng(0).integers(len(stored) - size, size=3 * len(source)).tolist()

    def work():
        for number, start in enumerate(starts):
            batches[number % len(batches)] = stored[start : start + size]
        return len(starts)

    return work


def mattflow(folder: Path):
    path = run_file(folder)
    source = hr.simulation.open(path, **OPTIONS)
    peer = numpy_peer(path, source)
    others = {
        "NumPy, by example": functools.partial(peer.epoch, peer.batch_by_example, BATCH),
        "NumPy, by batch": functools.partial(peer.epoch, peer.batch_at_once, BATCH),
        "memcpy": copies(path, source),
    }
    with contextlib.ExitStack() as stack:
        rates = harness.rates({"ours": epochs_of(stack, source), **others})
    for name in others:
        target = 5 if name == "NumPy, by example" else None
        yield Comparison("mattflow run", name, rates["ours"], rates[name], target)


def well(folder: Path):
    from torch.utils.data import default_collate

    run, path = run_file(folder), folder / "drops.hdf5"
    if not path.exists():
        generate.write_well(path, np.load(run, mmap_mode="r")[None])
    source = hr.simulation.open(path, **OPTIONS)
    figures = source.statistics.mean, source.statistics.std
    ours = hr.simulation.open(path, **OPTIONS | {"augment": False}, ghost=0, layout="HWC")[7]["x"]
    theirs = peers.well_dataset(folder, *figures, augment=False)[7]["input_fields"].numpy()
    np.testing.assert_allclose(ours, np.concatenate(theirs[::-1], axis=-1), atol=1e-5)
    dataset, rng = peers.well_dataset(folder, *figures, augment=True), np.random.default_rng(0)

    def well_batches():
        for rows in rng.integers(len(dataset), size=(WELL_EXAMPLES // BATCH, BATCH)).tolist():
            default_collate([dataset[row] for row in rows])
        return WELL_EXAMPLES

    sources = {"The Well's file": source, "mattflow run": hr.simulation.open(run, **OPTIONS)}
    with contextlib.ExitStack() as stack:
        works = {name: epochs_of(stack, one, epochs=1) for name, one in sources.items()}
        rates = harness.rates({**works, "theirs": well_batches})
    for name in sources:
        yield Comparison(name, "WellDataset", rates[name], rates["theirs"], 20)


def workers(folder: Path):
    from torch.utils.data import DataLoader

    path = run_file(folder)
    source = hr.simulation.open(path, **OPTIONS)
    with harness.cores(2), contextlib.ExitStack() as stack:
        theirs = DataLoader(
            numpy_peer(path, source), BATCH, shuffle=True, num_workers=2, persistent_workers=True
        )
        iter(theirs)  # Forks before any thread starts.
        works = {"ours": epochs_of(stack, source, threads=2, epochs=5)}
        rates = harness.rates({**works, "theirs": lambda: sum(len(x) for x, _ in theirs)})
    peer = "NumPy in DataLoader, 2 workers"
    yield Comparison("mattflow run, 2 threads", peer, rates["ours"], rates["theirs"], cores=2)


def peak_megabytes(source: hr.Source) -> float:
    """The most memory that the process holds during an epoch, mapped files included."""
    peak, done = [0.0], threading.Event()

    def watch():
        while not done.wait(0.002):
            kilobytes = re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]
            peak[0] = max(peak[0], int(kilobytes) / 1000)

    watcher = threading.Thread(target=watch)
    watcher.start()
    harness.drain(source, BATCH, shuffle=True, threads=0)
    done.set()
    watcher.join()
    return peak[0]


def memory(folder: Path):
    sources = [hr.simulation.open(run_file(folder, n), **OPTIONS) for n in (FRAMES, 5 * FRAMES)]
    _, short, long = map(peak_megabytes, [sources[0], *sources])
    yield Comparison("10,000 frames", "headrace on 2,000", long, short, unit="MB resident")


WORKLOADS = {"memory": memory, "mattflow": mattflow, "well": well, "workers": workers}

if __name__ == "__main__":
    harness.main(WORKLOADS)
