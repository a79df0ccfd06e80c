"""Event frames beside tonic, and each decoder beside the fastest of the others.

pip install -r benchmarks/requirements/events.txt
python -m benchmarks.events [WORKLOAD ...]
"""

from __future__ import annotations

import functools
import shutil
import time

from benchmarks import harness  # isort: skip

import numpy as np

import headrace as hr
from benchmarks.peers import events as peers
from benchmarks.results import Comparison
from headrace.events import encode, generate
from headrace.events.datasets import DATASETS

TIME_BINS, SIZE, BATCH = 10, 48, 32
ROUNDS = 3
DECODER_ROUNDS = 5
# Recordings for each class.
FILES = {"nmnist": 200, "dvsgesture": 10, "cifar10dvs": 12}
FIRST_EPOCH_TARGETS = {"nmnist": 10, "dvsgesture": 7, "cifar10dvs": 3}
LATER_EPOCHS_TARGETS = {"nmnist": 10, "dvsgesture": 30, "cifar10dvs": 30}
MOST_PEER_SAMPLES = {"nmnist": 320, "dvsgesture": 64, "cifar10dvs": 64}
LATER_SAMPLES = 4000
DECODER_TARGET = 1.5
DECODER_SECONDS = 0.05


def epochs(name, folder):
    """Training batches: the first epoch, later epochs, and two cores."""
    if not any(folder.iterdir()):
        generate.write_dataset(folder, name, layout="tonic", files=FILES[name])
    options = {"dataset": name, "split_ratio": 1, "n_time_bins": TIME_BINS, "size": SIZE}
    source = hr.events.open(folder, **options)
    _check_frames(hr.events.open(folder, augment=False, **options), folder, name)
    augment = peers.frame_transform(SIZE, DATASETS[name].augment)
    uncached = peers.frames_dataset(folder, name, TIME_BINS, augment)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    cached = peers.cached(peers.frames_dataset(folder, name, TIME_BINS), folder / "cache", augment)
    uncached, cached = (peers.first_samples(d, MOST_PEER_SAMPLES[name]) for d in (uncached, cached))
    title, later_epochs = DATASETS[name].title, max(1, LATER_SAMPLES // len(source))

    with hr.Loader(source, BATCH, shuffle=True, threads=0) as loader:
        found = harness.rates(
            {
                "first": lambda: harness.drain(source, BATCH, shuffle=True, threads=0),
                "later": lambda: sum(harness.epoch_samples(loader) for _ in range(later_epochs)),
                "uncached": _peer_epoch(uncached),
                "cached": _peer_epoch(cached),
                "copy": _copy(len(source)),
            },
            ROUNDS,
        )
    first_peer, later_peer = "uncached", "cached"
    if name == "nmnist":
        first_peer = later_peer = max("uncached", "cached", key=found.get)
    names = {"uncached": "tonic, uncached", "cached": "tonic, warm disk cache", "copy": "memcpy"}
    for workload, ours, peer, target in (
        ("first epoch", "first", first_peer, FIRST_EPOCH_TARGETS[name]),
        ("later epochs", "later", later_peer, LATER_EPOCHS_TARGETS[name]),
        ("later epochs", "later", "copy", None),
    ):
        yield Comparison(f"{title}, {workload}", names[peer], found[ours], found[peer], target)

    with harness.cores(2):
        found = harness.rates(
            {
                "ours": lambda: harness.drain(source, BATCH, shuffle=True, threads=2),
                "theirs": _peer_epoch(uncached, workers=2),
            },
            ROUNDS,
        )
    peer = "tonic, uncached, 2 workers"
    yield Comparison(f"{title}, first epoch", peer, found["ours"], found["theirs"], cores=2)


def decoders(folder):
    """Whole files of each format, from the path to arrays of events."""
    small, medium, large = (128, 128), (640, 480), (1280, 720)
    for title, kind, suffix, count, sensor, write in (
        ("ATIS .bin", "atis", "bin", 4_100, (34, 34), encode.atis),
        ("ATIS .bin", "atis", "bin", 67_000, (240, 180), encode.atis),
        (".dat", "dat", "dat", 3_000, (120, 100), lambda e: encode.dat(e, 12)),
        (".dat", "dat", "dat", 1_000_000, medium, lambda e: encode.dat(e, 12)),
        ("EVT 2", "evt2", "raw", 1_000_000, medium, lambda e: encode.evt2(e, medium)),
        ("EVT 3", "evt3", "raw", 1_000_000, large, lambda e: encode.evt3(e, large)),
        ("AEDAT 2.0", "aedat2", "aedat", 250_000, small, encode.aedat_2),
        ("AEDAT 3.1", "aedat3", "aedat", 250_000, small, encode.aedat_3),
        ("AEDAT 4, LZ4", "aedat4", "aedat4", 250_000, small, lambda e: encode.aedat_4(e, small)),
        (
            "AEDAT 4, Zstandard",
            "aedat4",
            "aedat4",
            250_000,
            small,
            lambda e: encode.aedat_4(e, small, "zstd"),
        ),
        (".npz", "npz", "npz", 250_000, small, encode.npz),
    ):
        duration = min(count * 5, 300_000) if kind != "aedat4" else 1_300_000
        events = generate.recording(np.random.default_rng(0), 0, count, sensor, duration)
        path = folder / f"recording.{suffix}"
        path.write_bytes(write(events))
        readers = {"headrace": hr.events.read, **peers.DECODERS[kind]}
        assert np.array_equal(hr.events.read(path), events)
        assert all(len(read(str(path))["t"]) == count for read in readers.values())
        works = {name: functools.partial(_decode, read, path) for name, read in readers.items()}
        found = harness.rates(works, DECODER_ROUNDS)
        ours, fastest = found.pop("headrace"), max(found, key=found.get)
        workload = f"{title}, {count:,} events"
        yield Comparison(workload, fastest, ours, found[fastest], DECODER_TARGET, "M events/s")


def _decode(read, path):
    events, start = 0, time.perf_counter()
    while time.perf_counter() - start < DECODER_SECONDS:
        events += len(read(str(path))["t"])
    return events / 1e6


def _check_frames(source, folder, name):
    theirs = peers.frames_dataset(folder, name, TIME_BINS, peers.frame_transform(SIZE, ()))
    positions = {path: position for position, path in enumerate(theirs.data)}
    for index in (0, len(source) - 1):
        frames, label = theirs[positions[source._recordings[index].path]]
        np.testing.assert_allclose(source[index]["frames"], frames.numpy(), atol=1e-4)
        assert source[index]["label"] == label


def _peer_epoch(dataset, workers=0):
    loader = peers.data_loader(dataset, BATCH, workers)
    return lambda: sum(len(labels) for _, labels in loader)


def _copy(count):
    frames = np.ones((count, TIME_BINS, 2, SIZE, SIZE), np.float32)
    batch = frames[:BATCH].copy()

    def work():
        for start in range(0, count - BATCH + 1, BATCH):
            batch[...] = frames[start : start + BATCH]
        return count // BATCH * BATCH

    return work


WORKLOADS = {name: functools.partial(epochs, name) for name in FILES} | {"decoders": decoders}

if __name__ == "__main__":
    harness.main(WORKLOADS)
