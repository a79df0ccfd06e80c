"""Event frames beside tonic and NumPy, and each decoder beside the others for its format.

python -m benchmarks.events [WORKLOAD ...]
"""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import time

from benchmarks import harness  # isort: skip

import numpy as np

import headrace as hr
from benchmarks import events_long
from benchmarks.peers import events as peers
from benchmarks.peers import events_numpy, vision
from headrace.events import generate
from headrace.events.datasets.named import DATASETS
from headrace.events.tools import encode

TIME_BINS, SIZE, BATCH = 10, 48, 32
BATCH_BYTES = BATCH * TIME_BINS * 2 * SIZE * SIZE * 4
ROUNDS, DECODER_ROUNDS = 5, 11
TURN_SECONDS, DECODER_SECONDS = 0.15, 0.05
# Recordings for each class.
FILES = {"nmnist": 200, "dvsgesture": 10, "cifar10dvs": 12}
UNCACHED, CACHED, NUMPY = "tonic, uncached", "tonic, disk cache", "NumPy batches"
FIRST_EPOCH_TARGETS = {
    "nmnist": {UNCACHED: 10, CACHED: 10},
    "dvsgesture": {UNCACHED: 7},
    "cifar10dvs": {UNCACHED: 3},
}
LATER_EPOCHS_TARGETS = {
    "nmnist": {UNCACHED: 10, CACHED: 10},
    "dvsgesture": {CACHED: 30},
    "cifar10dvs": {CACHED: 30},
}
# tonic goes round this many samples, and is no slower in batches of this size.
TONIC_SAMPLES, TONIC_BATCH = 32, 8
DECODER_TARGET = 1.5

_SMALL, _MEDIUM, _LARGE = (128, 128), (640, 480), (1280, 720)
# The title, the peers' key, the suffix, the events, the sensor and the writer.
RECORDINGS = (
    ("ATIS", "atis", "bin", 4_100, (34, 34), encode.atis),
    ("ATIS", "atis", "bin", 67_000, (240, 180), encode.atis),
    ("DAT", "dat", "dat", 3_000, (120, 100), lambda e: encode.dat(e, 12)),
    ("DAT", "dat", "dat", 1_000_000, _MEDIUM, lambda e: encode.dat(e, 12)),
    ("EVT 2", "evt2", "raw", 1_000_000, _MEDIUM, lambda e: encode.evt2(e, _MEDIUM)),
    ("EVT 3", "evt3", "raw", 1_000_000, _LARGE, lambda e: encode.evt3(e, _LARGE)),
    ("AEDAT 2.0", "aedat2", "aedat", 250_000, _SMALL, encode.aedat_2),
    ("AEDAT 3.1", "aedat3", "aedat", 250_000, _SMALL, encode.aedat_3),
    ("AEDAT 4 LZ4", "aedat4", "aedat4", 250_000, _SMALL, lambda e: encode.aedat_4(e, _SMALL)),
    (
        "AEDAT 4 Zstandard",
        "aedat4",
        "aedat4",
        250_000,
        _SMALL,
        lambda e: encode.aedat_4(e, _SMALL, "zstd"),
    ),
    ("NPZ", "npz", "npz", 250_000, _SMALL, encode.npz),
)


def epochs(name, folder):
    """Training batches in the first epoch and in later ones, on one core and on two."""
    write = functools.partial(
        generate.write_dataset, dataset=name, layout="tonic", files=FILES[name]
    )
    folder = harness.generated(folder / "recordings", write)
    ratio = None if DATASETS[name].has_splits else 1
    options = {"dataset": name, "split_ratio": ratio, "n_time_bins": TIME_BINS, "size": SIZE}
    source = hr.events.open(folder, **options)
    _check_frames(hr.events.open(folder, augment=False, **options), folder, name)
    first_peers, later_peers = _peers(name, folder)
    title, paths = DATASETS[name].title, [recording.path for recording in source._recordings]
    first_limit = "bare LZ4" if name == "cifar10dvs" else "read and memcpy"

    for cores in (1, 2):
        threads = 0 if cores == 1 else cores
        with harness.cores(cores), hr.Loader(source, BATCH, shuffle=True, threads=threads) as kept:
            first = functools.partial(harness.drain, source, BATCH, shuffle=True, threads=threads)
            limit = harness.together(_bare_epoch(name, paths) for _ in range(cores))
            targets = FIRST_EPOCH_TARGETS[name]
            yield from _row(
                f"{title}, first epoch", first, first_peers, (first_limit, limit), targets, cores
            )
            harness.epoch_samples(kept)
            batches = itertools.chain.from_iterable(itertools.repeat(kept))
            later = vision.for_seconds(lambda b=batches: next(b)["frames"], TURN_SECONDS)
            limit = harness.together(_bare_copies(len(source)) for _ in range(cores))
            targets = LATER_EPOCHS_TARGETS[name]
            yield from _row(
                f"{title}, later epochs", later, later_peers, ("memcpy", limit), targets, cores
            )


def _peers(name, folder):
    """The data sets, with their batch sizes, for a first epoch and for later ones."""
    steps = DATASETS[name].augment
    augment = peers.frame_transform(SIZE, steps)
    uncached = peers.frames_dataset(folder, name, TIME_BINS, augment)
    cache = folder.with_name("cache")
    shutil.rmtree(cache, ignore_errors=True)
    cached = peers.cached(peers.frames_dataset(folder, name, TIME_BINS), cache, augment)
    for index in range(TONIC_SAMPLES):
        cached[index]
    tonic = {
        peer: (peers.first_samples(dataset, TONIC_SAMPLES), TONIC_BATCH)
        for peer, dataset in ((UNCACHED, uncached), (CACHED, cached))
    }
    frames = functools.partial(events_numpy.Frames, uncached, name, TIME_BINS, SIZE, steps)
    first = {peer: tonic[peer] for peer in FIRST_EPOCH_TARGETS[name]}
    later = {peer: tonic[peer] for peer in LATER_EPOCHS_TARGETS[name]}
    return first | {NUMPY: (frames(), BATCH)}, later | {NUMPY: (frames(keep=True), BATCH)}


def _row(workload, ours, datasets, limit, targets, cores):
    rates = vision.rates(ours, datasets, dict([limit]), cores, TURN_SECONDS, ROUNDS)
    return vision.comparisons(workload, rates, limit[0], targets if cores == 1 else {}, cores)


def _bare_epoch(name, paths):
    """Work that only unpacks the packets, or only reads the files and copies the batches."""
    if name == "cifar10dvs":
        codecs = [peers.bare_codec(path) for path in paths[:BATCH]]
        return lambda: len([codec() for codec in codecs])
    memory, copies = _room_for(paths), _bare_copies(len(paths))

    def work():
        for path in paths:
            _read_into(path, memory)
        copies()
        return len(paths)

    return work


def _bare_copies(samples):
    copy = harness.memcpy(BATCH_BYTES, BATCH)
    return lambda: sum(copy() for _ in range(samples // BATCH))


def decoders(folder):
    """Whole files of each format, from the path to arrays of events."""
    for title, kind, suffix, count, sensor, write in RECORDINGS:
        duration = min(count * 5, 300_000) if kind != "aedat4" else 1_300_000
        events = generate.recording(np.random.default_rng(0), 0, count, sensor, duration)
        path = folder / f"recording.{suffix}"
        path.write_bytes(write(events))
        readers = {vision.OURS: hr.events.read, **peers.DECODERS[kind]}
        assert np.array_equal(hr.events.read(path), events)
        assert all(len(read(str(path))["t"]) == count for read in readers.values())
        calls = {name: functools.partial(read, str(path)) for name, read in readers.items()}
        if kind in ("aedat4", "npz"):
            limit, bare = "bare codec", peers.bare_codec(str(path))
        else:
            limit, bare = "read and memset", _bare_read(str(path), events)
        works = {
            name: functools.partial(_millions, call, count)
            for name, call in (calls | {limit: bare}).items()
        }
        rates, targets = (
            harness.rates(works, DECODER_ROUNDS),
            dict.fromkeys(readers, DECODER_TARGET),
        )
        workload = f"{title}, {count:,} events"
        yield from vision.comparisons(workload, rates, limit, targets, unit="M events/s")


def _bare_read(path, events):
    memory, out = _room_for([path]), np.empty(events.nbytes, np.uint8)
    return lambda: (_read_into(path, memory), out.fill(0))


def _room_for(paths):
    return np.empty(max(map(os.path.getsize, paths)), np.uint8)


def _read_into(path, memory):
    descriptor = os.open(path, os.O_RDONLY)
    os.readv(descriptor, [memory])
    os.close(descriptor)


def _millions(call, count):
    events, start = 0, time.perf_counter()
    while time.perf_counter() - start < DECODER_SECONDS:
        call()
        events += count
    return events / 1e6


def _check_frames(source, folder, name):
    theirs = peers.frames_dataset(folder, name, TIME_BINS, peers.frame_transform(SIZE, ()))
    baseline = events_numpy.Frames(theirs, name, TIME_BINS, SIZE, ())
    positions = {path: position for position, path in enumerate(theirs.data)}
    for index in (0, len(source) - 1):
        position, sample = positions[source._recordings[index].path], source[index]
        for frames, label in (theirs[position], (part[0] for part in baseline[[position]])):
            np.testing.assert_allclose(sample["frames"], frames.numpy(), atol=1e-3)
            assert sample["label"] == label


WORKLOADS = {name: functools.partial(epochs, name) for name in FILES} | {
    "decoders": decoders,
    "windows": events_long.windows,
    "shd": events_long.audio,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
