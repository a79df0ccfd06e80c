"""MRI scans of 512 × 512 × 160 as standard scores, with int32 masks: python -m benchmarks.mri"""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing
import os
import re
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import numpy as np

import headrace as hr
from benchmarks.results import Comparison
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.request import Context
from headrace.mri import generate

SHAPE = (512, 512, 160)
PATCH = (64, 128, 128)
SCANS = 2
PLAIN = "h5py, NumPy, PyTorch"
MEMORY_LIMIT_MB = 100
SCRATCH_BYTES = 64 << 20


def data(folder, kind):
    """The same phantoms as "contiguous" or "gzip" HDF5, or as ".nii" or ".nii.gz" pairs."""
    root = folder.parent / f"mri-{kind.lstrip('.')}"
    if root.exists():
        return root
    partial = root.with_name(f"{root.name}.partial")
    if kind.startswith(".nii"):
        for number in range(1, SCANS + 1):
            knee = generate.knee(SHAPE, number)
            aggregated = np.array([0, 1, 2, 3, 3, 4, 4], np.uint8)[knee.labels]
            generate.write_nifti(partial / "images" / f"{number}{kind}", knee.echoes[0])
            generate.write_nifti(partial / "labels" / f"{number}{kind}", aggregated)
    else:
        generate.write_skm(partial, [SHAPE] * SCANS, compression="gzip" if kind == "gzip" else None)
    return partial.rename(root)


def open_scans(root, **options):
    return hr.mri.open(root, normalize="standard_score", **options)


def output_arrays(source):
    return {n: np.ones((1, *source.spec[n].shape), source.spec[n].dtype) for n in ("image", "mask")}


def read_first_scan(source, out):
    """Read with no cache, into memory that has been touched."""
    context = Context(Cache(0), Pool(SCRATCH_BYTES))
    source.read(hr.Request(np.zeros(1, np.int64), np.zeros(1, np.uint64), context), out)


@contextlib.contextmanager
def empty_cache_folder():
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, HEADRACE_CACHE=empty):
        yield


def check(sample, image, mask):
    # The peers sum in float32.
    np.testing.assert_allclose(sample["image"][:, ::7], image[:, ::7], atol=1e-4, rtol=1e-4)
    assert np.array_equal(sample["mask"], mask)


def whole(folder, kind, target):
    """One scan: with its figures saved, for the first time, and shared by two threads."""
    from benchmarks.peers.mri import PlainScans

    root = data(folder, kind)
    source, peer = open_scans(root), PlainScans(sorted(root.glob("image_files/*")))
    check(source[0], *peer[0])
    out = output_arrays(source)
    with hr.Loader(source, 1, threads=0) as loader:

        def first_time():
            # Opening, and the pass that finds the mean and deviation, count too.
            with empty_cache_folder():
                read_first_scan(open_scans(root), out)
            return 1

        works = {
            "first": first_time,
            "ours": lambda: harness.epoch_samples(loader),
            "plain": lambda: len(peer[0]) // 2,
            "memcpy": harness.memcpy(sum(rows.nbytes for rows in out.values()), 1),
        }
        found = harness.rates(works, 3)
    name = f"Whole scan, {kind}"
    yield Comparison(name, PLAIN, found["ours"], found["plain"], target)
    yield Comparison(f"{name}, first visit", PLAIN, found["first"], found["plain"], target)
    if kind == "contiguous":
        yield Comparison(name, "memcpy of the output", found["ours"], found["memcpy"])


def steady_rate(source, scans, threads, batches_held):
    """Scans a second from a loader with threads, once its memory has been touched."""
    budget = 2 * batches_held * sum(field.nbytes for field in source.spec.values())
    repeated = source.subset(np.arange(batches_held + scans + 1) % SCANS)
    with hr.Loader(repeated, 1, threads=threads, memory=budget) as loader:
        times = list(map(lambda batch: time.perf_counter(), loader))  # noqa: C417 (keeps no batch)
    return scans / (times[-1] - times[batches_held])


def threads(folder):
    """One scan in the making at a time, so the only use for a second thread is to share it."""
    for kind, scans in (("contiguous", 16), ("gzip", 3)):
        source = open_scans(data(folder, kind))
        with harness.cores(2):
            rounds = [[steady_rate(source, scans, count, 2) for count in (1, 2)] for _ in range(3)]
        one, two = np.median(rounds, axis=0).tolist()
        yield Comparison(f"One {kind} scan on two threads", "one thread", two, one, 1.7, cores=2)


def data_loader(folder):
    import torch

    from benchmarks.peers.mri import PlainScans

    root = data(folder, "contiguous")
    peer = PlainScans(sorted(root.glob("image_files/*")) * 3)
    with harness.cores(2):
        ours = steady_rate(open_scans(root), 40, 2, 4)
        workers = torch.utils.data.DataLoader(peer, 1, num_workers=2, persistent_workers=True)
        theirs = harness.rate(lambda: sum(1 for _ in workers), 1)
    yield Comparison("Whole scans, two threads", "DataLoader, two workers", ours, theirs, cores=2)


def patches(folder):
    """Random patches from files that are read anew each time. The peers read the `.nii` pair."""
    from benchmarks.peers.mri import MonaiPatches, TorchioPatches

    nii = data(folder, ".nii")
    pairs = [(nii / "images" / "1.nii", nii / "labels" / "1.nii")]
    options = {"patch": PATCH, "patches_per_scan": 40, "foreground": 0.5}
    roots = {"contiguous HDF5": data(folder, "contiguous"), "`.nii`": nii}
    sources = {name: open_scans(root, **options) for name, root in roots.items()}
    corners = [sources["`.nii`"][0]["corner"].tolist()]
    peers = {"MONAI": MonaiPatches(pairs, corners, PATCH)}
    peers["TorchIO"] = TorchioPatches(pairs, corners, PATCH)
    for peer in peers.values():
        expected = peer[0]
        for source in sources.values():
            check(source[0], *expected)
    loaders = {name: hr.Loader(s, 2, shuffle=True, threads=0) for name, s in sources.items()}
    works = {name: lambda x=loader: harness.epoch_samples(x) for name, loader in loaders.items()}
    works |= {name: lambda peer=peer: len(peer[0]) // 2 for name, peer in peers.items()}
    found = harness.rates(works, 2)
    for name in sources:
        for peer in peers:
            yield Comparison(f"Patch, {name}", peer, found[name], found[peer], 100)


def memory(folder):
    spawn = multiprocessing.get_context("spawn")
    for kind in ("contiguous", "gzip", ".nii", ".nii.gz"):
        with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
            peak = process.submit(peak_megabytes, data(folder, kind)).result()
        yield Comparison(f"Private memory, {kind}", "the limit", peak, MEMORY_LIMIT_MB, unit="MB")


def peak_megabytes(root):
    """How far a first read of a whole scan, with no cache, raises the anonymous memory in use."""

    def in_use():
        return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    out = output_arrays(open_scans(root))
    with tempfile.TemporaryDirectory() as small:  # Loads the kernels.
        open_scans(generate.write_skm(Path(small), [(8, 8, 8)]))[0]
    with empty_cache_folder():
        reader = threading.Thread(target=read_first_scan, args=(open_scans(root), out))
        before = peak = in_use()
        reader.start()
        while reader.is_alive():
            peak = max(peak, in_use())
            reader.join(0.001)
    assert out["mask"].min() == 0
    return (peak - before) / 1e6


WORKLOADS = {
    "contiguous": lambda folder: whole(folder, "contiguous", 7),
    "gzip": lambda folder: whole(folder, "gzip", 3),
    "threads": threads,
    "data_loader": data_loader,
    "patches": patches,
    "memory": memory,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
