"""2,000 frames of 3 × 90 × 90: two inputs, ghost width 2, augmented and normalised, batch 32.

python -m benchmarks.simulation [WORKLOAD ...]
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import threading
from pathlib import Path

from benchmarks import harness

# isort: split
import h5py
import numpy as np

import headrace as hr
from benchmarks.peers import simulation as peers
from benchmarks.results import Comparison, Cost, Role
from headrace.simulation import generate

FRAMES, SIZE, BATCH = 2000, 90, 32
OPTIONS = {"split_ratio": 1.0, "normalize": "channelwise_train_ds", "augment": True}
WELL_EXAMPLES = 128
COPIED = "Shallow water, `mmap=False`"
NPY, WELL = "Shallow water, `.npy`", "Shallow water, The Well's HDF5"


def run_file(folder: Path, frames: int = FRAMES) -> Path:
    write = functools.partial(generate.write_run, frames=frames, size=SIZE)
    return next(harness.generated(folder.with_name(f"run-{frames}"), write).glob("*_data_*.npy"))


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


def copy(source: hr.Source, threads: int = 1):
    """One copy of as many bytes as an epoch has."""
    size = source.spec["x"].nbytes + source.spec["y"].nbytes
    return harness.memcpy(len(source) * size, len(source), threads)


def well_peer(path: Path, source: hr.Source):
    """The Well's data set, once it is seen to give the same inputs."""
    from torch.utils.data import default_collate

    figures = source.statistics.mean, source.statistics.std
    ours = hr.simulation.open(path, **OPTIONS | {"augment": False}, ghost=0, layout="HWC")[7]["x"]
    theirs = peers.well_dataset(path.parent, *figures, augment=False)[7]["input_fields"].numpy()
    np.testing.assert_allclose(ours, np.concatenate(theirs[::-1], axis=-1), atol=1e-5)
    dataset, rng = peers.well_dataset(path.parent, *figures, augment=True), np.random.default_rng(0)

    def work():
        for rows in rng.integers(len(dataset), size=(WELL_EXAMPLES // BATCH, BATCH)).tolist():
            default_collate([dataset[row] for row in rows])
        return WELL_EXAMPLES

    return work


def one_core(folder: Path):
    run = run_file(folder)

    def write(root):
        generate.write_well(root / "drops.hdf5", np.load(run, mmap_mode="r")[None])

    well = harness.generated(folder / "well", write) / "drops.hdf5"
    source, well_source = (hr.simulation.open(path, **OPTIONS) for path in (run, well))
    peer = numpy_peer(run, source)
    with contextlib.ExitStack() as stack:
        works = {
            NPY: epochs_of(stack, source),
            COPIED: epochs_of(stack, hr.simulation.open(run, **OPTIONS, mmap=False)),
            WELL: epochs_of(stack, well_source),
            "NumPy by example": functools.partial(peer.epoch, peer.batch_by_example, BATCH),
            "NumPy by batch": functools.partial(peer.epoch, peer.batch_at_once, BATCH),
            "WellDataset": well_peer(well, well_source),
            "memcpy": copy(source),
        }
        rates = harness.rates(works)
    for name in (NPY, COPIED):
        yield Comparison(name, "NumPy by example", rates[name], rates["NumPy by example"], 5)
        yield Comparison(name, "NumPy by batch", rates[name], rates["NumPy by batch"])
    # WellDataset reads only its own format, so it is compared on that file alone.
    yield Comparison(WELL, "WellDataset", rates[WELL], rates["WellDataset"], 20)
    for name in (NPY, COPIED, WELL):
        yield Comparison(name, "memcpy", rates[name], rates["memcpy"], role=Role.LIMIT)


def differences(folder: Path):
    """Shaped as The Well's turbulent_radiative_layer_2D, and delivered in the_well's layout."""
    from torch.utils.data import default_collate

    root, size = harness.generated(folder / "well", write_layer), 8
    options = {"input_steps": 4, "differences": True, "normalize": "zscore", "ghost": 0}
    source = hr.simulation.open(root, **options, stats=root / "stats.yaml", layout="THWC")
    dataset, rng = peers.delta_dataset(root, 4), np.random.default_rng(0)
    assert len(source) == len(dataset)
    for name, theirs in (("x", "input_fields"), ("y", "output_fields")):
        np.testing.assert_allclose(source[150][name], dataset[150][theirs], rtol=1e-5, atol=1e-5)

    def peer():
        for rows in rng.integers(len(dataset), size=(6, size)).tolist():
            default_collate([dataset[row] for row in rows])
        return 6 * size

    once = harness.memcpy(4 * size * (source.spec["x"].nbytes + source.spec["y"].nbytes), 4 * size)
    with hr.Loader(source, size, shuffle=True, threads=0) as loader:
        works = {"ours": lambda: harness.epoch_samples(loader), "peer": peer}
        rates = harness.rates(works | {"memcpy": lambda: sum(once() for _ in range(4))})
    name = "Z-scored differences, The Well's HDF5"
    yield Comparison(name, "DeltaWellDataset", rates["ours"], rates["peer"], 8)
    yield Comparison(name, "memcpy", rates["ours"], rates["memcpy"], role=Role.LIMIT)


def write_layer(root: Path) -> None:
    """Eight trajectories of 101 frames of 128 × 384: two scalar fields and a vector."""
    states = np.random.default_rng(0).random((1, 101, 3, 384, 128), np.float32)
    states = np.broadcast_to(states, (8, *states.shape[1:]))
    with h5py.File(generate.write_well(root / "layer.hdf5", states), "a") as file:
        scalars = file["t0_fields"]
        scalars.copy("height", "pressure")
        scalars.attrs["field_names"] = ["height", "pressure"]
    # the_well takes off a mean change, and headrace does not.
    figures = {"mean": 0.49, "std": 0.29, "mean_delta": 0.0, "std_delta": 0.41}
    tables = {
        kind: {"height": value, "pressure": 2 * value, "momentum": [3 * value, 4 * value]}
        for kind, value in figures.items()
    }
    (root / "stats.yaml").write_text(json.dumps(tables))


def two_cores(folder: Path):
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    path = run_file(folder)
    source = hr.simulation.open(path, **OPTIONS)
    peer, workers = numpy_peer(path, source), {"num_workers": 2, "persistent_workers": True}
    batches = BatchSampler(RandomSampler(peer), BATCH, drop_last=False)
    loaders = {
        "NumPy by example in DataLoader": DataLoader(peer, BATCH, shuffle=True, **workers),
        "NumPy by batch in DataLoader": DataLoader(
            peers.NumpyBatches(peer), None, sampler=batches, **workers
        ),
    }
    with harness.cores(2), contextlib.ExitStack() as stack:
        works = {name: lambda x=one: sum(len(y) for _, y in x) for name, one in loaders.items()}
        # The workers come first, so that they fork before any thread starts.
        works |= {NPY: epochs_of(stack, source, threads=2, epochs=5), "memcpy": copy(source, 2)}
        rates = harness.rates(works, pause=0.05)
    for name in loaders:
        yield Comparison(NPY, name, rates[NPY], rates[name], cores=2)
    yield Comparison(NPY, "memcpy", rates[NPY], rates["memcpy"], cores=2, role=Role.LIMIT)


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
    """Only the shortest run is mapped."""
    for frames in (FRAMES, 2 * FRAMES, 5 * FRAMES):
        source = hr.simulation.open(run_file(folder, frames), **OPTIONS)
        harness.drain(source, BATCH, threads=0)  # Loads the kernels.
        yield Cost("Resident memory", peak_megabytes(source), "MB", measure=f"{frames:,} frames")


WORKLOADS = {
    "memory": memory,
    "one-core": one_core,
    "two-cores": two_cores,
    "differences": differences,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
