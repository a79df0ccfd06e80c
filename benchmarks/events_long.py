"""The workloads of `benchmarks.events` whose samples are small parts of large files."""

from __future__ import annotations

import bisect
import functools
import itertools
import tracemalloc

from benchmarks import harness  # isort: skip

import numpy as np
import tonic

import headrace as hr
from benchmarks.peers import vision
from benchmarks.results import Cost
from headrace.events import generate
from headrace.events.tools import encode

WIDTH, HEIGHT, BINS, WINDOW, WINDOW_EVENTS = 304, 240, 10, 50_000, 35_000
SECONDS, SHORT_SECONDS = 60, 6
WINDOW_BATCH, AUDIO_BATCH, AUDIO_BINS, AUDIO_SAMPLES = 8, 32, 100, 1024
ROUNDS, TURN_SECONDS = 5, 0.15
NUMPY, TONIC = "NumPy, memory map", "tonic"
_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
_HEADER = encode.dat(generate.recording(np.random.default_rng(0), 0, 0, (1, 1), 1))


def windows(folder):
    """Shuffled 50 ms windows of a 60 s recording, as uint8 planes."""
    folder = harness.generated(folder / "recordings", _write_recordings)
    source, peer = _open(folder / f"{SECONDS}.dat"), _NumpyWindows(folder / f"{SECONDS}.dat")
    out = np.empty((WINDOW_BATCH, BINS, 2, HEIGHT, WIDTH), np.uint8)
    for index in (0, len(source) // 2, len(source) - 1):
        np.testing.assert_array_equal(source[index]["frames"], peer.batch([index], out)[0])
    rng, title = np.random.default_rng(0), "50 ms windows of a 60 s DAT file"
    with hr.Loader(source, WINDOW_BATCH, shuffle=True, threads=0) as loader:
        works = {
            vision.OURS: _batches(loader),
            NUMPY: lambda: peer.batch(rng.integers(len(source), size=WINDOW_BATCH), out),
        }
        works = {name: vision.for_seconds(work, TURN_SECONDS) for name, work in works.items()}
        works["memcpy"] = harness.memcpy(out.nbytes, WINDOW_BATCH)
        yield from vision.comparisons(title, harness.rates(works, ROUNDS), "memcpy", {NUMPY: 4})
    before, chosen = harness.bytes_read(), range(0, len(source), 7)
    for index in chosen:
        source[index]
    read, own = harness.bytes_read() - before, sum(len(peer.records(i)) for i in chosen) * 8
    yield Cost(title, read / own, "× its own", 1.5, "Bytes read for a window")
    for seconds in (SHORT_SECONDS, SECONDS):
        yield Cost(title, _held(folder / f"{seconds}.dat"), "MB", None, f"Memory, {seconds} s")


def audio(folder):
    """SHD at 100 time bins."""
    write = functools.partial(generate.write_spikes, samples=AUDIO_SAMPLES)
    folder = harness.generated(folder / "spikes", lambda root: write(root / "SHD"))

    class SHD(tonic.datasets.SHD):  # tonic finds its folder by this name.
        def _check_exists(self):
            return True

        def download(self):
            raise AssertionError("A benchmark never downloads.")

    to_frame = tonic.transforms.ToFrame(SHD.sensor_size, n_time_bins=AUDIO_BINS)
    theirs = SHD(str(folder), transform=to_frame)
    source = hr.events.open(folder, dataset="shd", n_time_bins=AUDIO_BINS)
    for index in (0, 7, len(source) - 1):
        np.testing.assert_array_equal(source[index]["frames"][:, 0], theirs[index][0])
        assert source[index]["label"] == theirs[index][1]
    with hr.Loader(source, AUDIO_BATCH, shuffle=True, threads=0) as loader:
        ours = vision.for_seconds(_batches(loader), TURN_SECONDS)
        limit = {"memcpy": harness.memcpy(AUDIO_BATCH * source.spec["frames"].nbytes, AUDIO_BATCH)}
        rates = vision.rates(ours, {TONIC: (theirs, 8)}, limit, 1, TURN_SECONDS, ROUNDS)
    yield from vision.comparisons("SHD, 100 bins", rates, "memcpy", {TONIC: 15})


class _NumpyWindows:
    """A memory map, `bisect` and `bincount`."""

    def __init__(self, path):
        self._records = np.asarray(np.memmap(path, _RECORD, "r", len(_HEADER)))
        self._first = int(self._records["t"][0])

    def records(self, index):
        start, times = self._first + int(index) * WINDOW, self._records["t"]
        low = bisect.bisect_left(times, start)
        return self._records[low : bisect.bisect_left(times, start + WINDOW, low)]

    def batch(self, indices, out):
        for index, row in zip(indices, out, strict=False):
            records = self.records(index)
            steps = (records["t"] - np.uint32(self._first + index * WINDOW)) * BINS // WINDOW
            address = records["address"].copy()
            planes = steps * 2 + (address >> 28)
            cells = (planes * HEIGHT + (address >> 14 & 0x3FFF)) * WIDTH + (address & 0x3FFF)
            counts, flat = np.bincount(cells, minlength=row.size), row.reshape(-1)
            # Only cells with events are copied, which is faster than clipping and casting all.
            flat.fill(0)
            flat[cells] = np.minimum(counts[cells], 255)
        return out


def _open(path):
    options = {"size": None, "sensor_size": (WIDTH, HEIGHT), "dtype": "uint8"}
    return hr.events.open(
        path, dataset="recordings", sample_window=WINDOW, n_time_bins=BINS, **options
    )


def _batches(loader):
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda: next(batches)["frames"]


def _held(path):
    """The megabytes of an open source and one of its samples, once its index has been saved."""
    _open(path)
    tracemalloc.start()
    kept = (source := _open(path)), source[1]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del kept
    return held / 1e6


def _write_recordings(folder):
    count = WINDOW_EVENTS * 10**6 // WINDOW
    second = generate.recording(np.random.default_rng(0), 0, count, (WIDTH, HEIGHT), 10**6)
    for seconds in (SHORT_SECONDS, SECONDS):
        records = np.frombuffer(encode.dat(second), _RECORD, offset=len(_HEADER)).copy()
        with (folder / f"{seconds}.dat").open("wb") as file:
            file.write(_HEADER)
            for _ in range(seconds):
                file.write(records.data)
                records["t"] += 10**6
