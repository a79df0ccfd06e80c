"""MRI scans of 512 × 512 × 160 as standard scores, with int32 masks: python -m benchmarks.mri"""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import math
import multiprocessing
import os
import re
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import deflate
import h5py
import numpy as np

import headrace as hr
from benchmarks.results import Comparison, Cost, Role
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.request import Context
from headrace.mri import generate

SHAPE = (512, 512, 160)
PATCH = (64, 128, 128)
SCANS = 2
PATCHES = 40
PLAIN = "h5py, NumPy, PyTorch"
MOST_MEGABYTES = 100
SCRATCH_BYTES = 64 << 20
MAPPED = "NumPy memmap"
CACHED = "MONAI CacheDataset"
# Of a voxel of the image and of the mask together.
VOXEL_BYTES = 8


def data(folder, kind):
    """The same phantoms as "contiguous" or "gzip" HDF5, or as ".nii" or ".nii.gz" pairs."""

    def write(root):
        if not kind.startswith(".nii"):
            generate.write_skm(
                root, [SHAPE] * SCANS, compression="gzip" if kind == "gzip" else None
            )
            return
        for number in range(1, SCANS + 1):
            knee = generate.knee(SHAPE, number)
            aggregated = np.array([0, 1, 2, 3, 3, 4, 4], np.uint8)[knee.labels]
            generate.write_nifti(root / "images" / f"{number}{kind}", knee.echoes[0])
            generate.write_nifti(root / "labels" / f"{number}{kind}", aggregated)

    return harness.generated(folder.parent / f"mri-{kind.lstrip('.')}", write)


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


def limit(root, kind, *, blank_chunks=False):
    """The name and the work of a whole scan's limit: writing it, or inflating what it needs."""
    if kind == "contiguous":
        return "memcpy", harness.memcpy(VOXEL_BYTES * math.prod(SHAPE), 1)
    chunks = []
    with h5py.File(min(root.glob("image_files/*"))) as file:
        for stored in (file["echo1"], file["seg"]):
            size = math.prod(stored.chunks) * stored.dtype.itemsize
            for box in stored.iter_chunks():
                packed = stored.id.read_direct_chunk([span.start for span in box])[1]
                if blank_chunks or deflate.zlib_decompress(packed, size) != bytes(size):
                    chunks.append((packed, size))
    return "libdeflate", lambda: int(all(deflate.zlib_decompress(*chunk) for chunk in chunks))


def scan_peers(root, kind, count):
    """Each peer as a data set of `count` whole scans."""
    from benchmarks.peers.mri import MappedScan, PlainScans

    first = min(root.glob("image_files/*"))
    peers = {PLAIN: PlainScans([first] * count)}
    if kind == "contiguous":
        peers[MAPPED] = MappedScan.of_hdf5(first, [(0, 0, 0)] * count, (SHAPE[2], *SHAPE[:2]))
    return peers


def whole(folder, kind, target):
    """One scan with its statistics saved, and one that is met for the first time."""
    root = data(folder, kind)
    source, peers = open_scans(root), scan_peers(root, kind, 1)
    for peer in peers.values():
        check(source[0], *peer[0])
    out = output_arrays(source)
    limit_name, later_limit = limit(root, kind)
    with hr.Loader(source, 1, threads=0) as loader:

        def first_time():
            # Opening, and the pass that finds the mean and standard deviation, count too.
            with empty_cache_folder():
                read_first_scan(open_scans(root), out)
            return 1

        works = {
            "first": first_time,
            "later": lambda: harness.epoch_samples(loader),
            "later limit": later_limit,
            "first limit": limit(root, kind, blank_chunks=True)[1],
        }
        works |= {name: lambda peer=peer: len(peer[0]) // 2 for name, peer in peers.items()}
        found = harness.rates(works, 3)
    for visit, name in (
        ("later", f"MRI scan, {kind}"),
        ("first", f"MRI scan, {kind}, first visit"),
    ):
        row = functools.partial(Comparison, name, ours=found[visit])
        yield row(PLAIN, theirs=found[PLAIN], target=target)
        if MAPPED in peers and visit == "later":
            yield row(MAPPED, theirs=found[MAPPED])
        yield row(limit_name, theirs=found[f"{visit} limit"], role=Role.LIMIT)


def steady_rate(source, scans, threads):
    """Scans a second, once a loader's memory has been touched. It has room for two of them.

    One is then in the making at a time, so the only use for a second thread is to share it.
    """
    held = 2
    budget = 2 * held * sum(field.nbytes for field in source.spec.values())
    repeated = source.subset(np.arange(held + scans + 1) % SCANS)
    with hr.Loader(repeated, 1, threads=threads, memory=budget) as loader:
        times = list(map(lambda batch: time.perf_counter(), loader))  # noqa: C417 (keeps no batch)
    return scans / (times[-1] - times[held])


def two_cores(folder, kind, scans):
    import torch

    root = data(folder, kind)
    source = open_scans(root)
    *_, (peer_name, peer) = scan_peers(root, kind, 4 if kind == "contiguous" else 2).items()
    (limit_name, one), (_, other) = limit(root, kind), limit(root, kind)
    with harness.cores(2):
        rounds = [[steady_rate(source, scans, count) for count in (1, 2)] for _ in range(5)]
        most = harness.rate(harness.together([one, other]), 3)
        workers = torch.utils.data.DataLoader(peer, None, num_workers=2, persistent_workers=True)
        theirs = harness.rate(lambda: sum(1 for _ in workers), 1)
    alone, ours = np.median(rounds, axis=0).tolist()
    row = functools.partial(Comparison, f"MRI scan, {kind}", ours=ours, cores=2)
    yield row(f"{peer_name} in DataLoader", theirs=theirs)
    yield row(limit_name, theirs=most, role=Role.LIMIT)
    yield row("headrace on one thread", theirs=alone, target=1.7, role=Role.OTHER)


def patches(folder):
    """Random patches. MONAI and TorchIO read the `.nii` pair for each, unless MONAI caches it."""
    from benchmarks.peers.mri import CachedMonaiPatches, MappedScan, MonaiPatches, TorchioPatches

    nii, hdf5 = data(folder, ".nii"), data(folder, "contiguous")
    pair = (nii / "images" / "1.nii", nii / "labels" / "1.nii")
    options = {"patch": PATCH, "patches_per_scan": PATCHES, "foreground": 0.5}
    sources = {"HDF5": open_scans(hdf5, **options), "NIfTI": open_scans(nii, **options)}
    corners = [sources["NIfTI"][index]["corner"].tolist() for index in range(PATCHES)]
    cached = CachedMonaiPatches(pair, corners, PATCH)
    peers = {
        CACHED: cached,
        "MONAI, uncached": MonaiPatches([pair], corners, PATCH),
        "TorchIO, uncached": TorchioPatches([pair], corners, PATCH),
        (MAPPED, "HDF5"): MappedScan.of_hdf5(min(hdf5.glob("image_files/*")), corners, PATCH),
        (MAPPED, "NIfTI"): MappedScan.of_nifti(pair, corners, PATCH),
    }
    works = {"memcpy": harness.memcpy(VOXEL_BYTES * math.prod(PATCH) * PATCHES, PATCHES)}
    for name, peer in peers.items():
        expected = peer[0]
        for source in sources.values():
            check(source[0], *expected)
        works[name] = lambda peer=peer: sum(1 for index in range(len(peer)) if peer[index])
    for name, source in sources.items():
        loader = hr.Loader(source, 2, shuffle=True, threads=0)
        works[name] = functools.partial(harness.epoch_samples, loader)
    found = harness.rates(works, 2)
    for name in sources:
        row = functools.partial(Comparison, f"MRI patches, {name}", ours=found[name])
        for peer in ("MONAI, uncached", "TorchIO, uncached"):
            yield row(peer, theirs=found[peer], target=100)
        yield row(CACHED, theirs=found[CACHED])
        yield row(MAPPED, theirs=found[MAPPED, name])
        yield row("memcpy", theirs=found["memcpy"], role=Role.LIMIT)
    cost = functools.partial(Cost, f"{CACHED}, for each scan")
    yield cost(cached.seconds, "s", measure="Preparation, in every run")
    yield cost(cached.nbytes / 1e6, "MB", measure="Memory held")


def memory(folder):
    spawn = multiprocessing.get_context("spawn")
    for kind in ("contiguous", "gzip", ".nii", ".nii.gz"):
        with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
            peak = process.submit(peak_megabytes, data(folder, kind)).result()
        yield Cost(f"MRI private memory, {kind}", peak, "MB", most=MOST_MEGABYTES)


def peak_megabytes(root, **options):
    """How far the first read of a scan, with no cache, raises the anonymous memory in use."""

    def in_use():
        return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    out = output_arrays(open_scans(root, **options))
    with tempfile.TemporaryDirectory() as small:  # Loads the kernels.
        open_scans(generate.write_skm(Path(small), [(8, 8, 8)]), **options)[0]
    with empty_cache_folder():
        reader = threading.Thread(target=read_first_scan, args=(open_scans(root, **options), out))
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
    "contiguous-two-cores": lambda folder: two_cores(folder, "contiguous", 16),
    "gzip-two-cores": lambda folder: two_cores(folder, "gzip", 3),
    "patches": patches,
    "memory": memory,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
