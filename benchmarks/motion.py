"""Driving scenes: python -m benchmarks.motion

Scenes are generated. To measure on your own, name a plain file of tf.Example records in
MOTION_EXAMPLES and one of Scenarios in MOTION_SCENARIOS; their first records are repeated.
"""

import contextlib
import functools
import io
import itertools
import os
import shutil

from benchmarks import harness  # isort: skip
import deflate
import numpy as np
from isal import isal_zlib

import headrace as hr
from benchmarks import motion_polylines
from benchmarks.peers import motion_opencv as peer
from benchmarks.results import Comparison, Cost, Role
from headrace.cli.main import main as command
from headrace.motion import generate

BATCH = 48
DISTINCT_SCENES = 12
RECORDS = 192
ROUNDS = 3
# Three whole blocks of 64 scenes with 8 targets each, so a round parses what it draws.
BLOCK_BATCHES = 32
FULL_BATCHES = 6
TARGETS = 8
BLOCK_CACHE_BYTES = 128 << 20
TRAINING_FIELDS = ("raster", "gt_marginal", "future_val_marginal")
RASTER_BYTES = 224 * 224 * 25
OPENCV = "NumPy and OpenCV"
# MotionCNN trains on deflated files, in a full shuffle. They cost the same in any order.
NPZ = "prerendered .npz, full shuffle"
PLAIN_NPZ = "prerendered .npz, not deflated"
MEMCPY = "memcpy"


def records(folder, name, count=RECORDS, scenario=False):
    """A file of `count` records, shared between the workloads."""
    path = folder.parent / name
    if not path.exists():
        given = os.environ.get("MOTION_SCENARIOS" if scenario else "MOTION_EXAMPLES")
        seeds = given or generate.write_scenes(folder / "seeds", DISTINCT_SCENES, scenario=scenario)
        payloads = itertools.islice(itertools.cycle(peer.payloads(seeds)), count)
        generate.write_records(folder / name, payloads).rename(path)
    return path


def laps(path, **options):
    """The file under a new name for each round, so that no scene is ever met twice."""
    names = [path.with_name(f"{path.name}-{lap}") for lap in range(ROUNDS + 1)]
    for name in names:
        if not name.exists():
            name.symlink_to(path.name)
    return hr.motion.open(names, **options)


def ours(source, shuffle, batches, fields=None):
    """The next batches of one epoch, made on this thread."""
    # A full shuffle of a real data set finds nothing in the cache, so it gets none here.
    cache_bytes = BLOCK_CACHE_BYTES if shuffle == "block" else 0
    memory = 2 * BATCH * sum(field.nbytes for field in source.spec.values()) + cache_bytes
    epoch = iter(hr.Loader(source, BATCH, shuffle=shuffle, fields=fields, threads=0, memory=memory))
    return lambda: sum(BATCH for _ in itertools.islice(epoch, batches))


def peer_samples(path, start=0, step=1):
    for payload in itertools.islice(peer.payloads(path), start, None, step):
        yield from peer.samples(payload)


def peer_batch(path):
    samples = list(itertools.islice(peer_samples(path), BATCH))
    return {name: np.stack([sample[name] for sample in samples]) for name in TRAINING_FIELDS}


def check_equal(found, expected):
    """Cosines and matrix products differ in the last bit between machines, which moves a pixel."""
    for ours_, theirs in zip(found["raster"], expected["raster"], strict=True):
        assert np.count_nonzero(ours_ != theirs) <= 12
    np.testing.assert_allclose(found["gt_marginal"], expected["gt_marginal"], rtol=0, atol=0.01)
    np.testing.assert_array_equal(found["future_val_marginal"], expected["future_val_marginal"])


def load_batch(files, rasters):
    """MotionCNN's training fields, with the rasters in a uint8 HWC or float32 CWH batch."""
    batch = {"raster": rasters, "gt_marginal": [], "future_val_marginal": []}
    for row, file in enumerate(files):
        with np.load(file) as saved:
            if rasters.dtype == np.uint8:
                rasters[row] = saved["raster"]
            else:
                np.divide(saved["raster"].transpose(2, 1, 0), np.float32(255), out=rasters[row])
            for name in TRAINING_FIELDS[1:]:
                batch[name].append(saved[name])
    return {name: np.asarray(rows) for name, rows in batch.items()}


def loading(files, rasters):
    """Work for `rates`: a batch of prerendered files, in a new order each time."""
    rng = np.random.default_rng(0)
    return lambda: len(load_batch(rng.permutation(files), rasters)["raster"])


def inflating(path):
    """Work for `rates`: libdeflate on records that are held in memory, each on its own."""
    payloads = list(itertools.islice(peer.payloads(path), DISTINCT_SCENES))
    packed = [(deflate.deflate_compress(payload), len(payload)) for payload in payloads]
    return lambda: sum(1 for one in packed if deflate.deflate_decompress(*one))


def uint8(folder):
    """Record bytes to batches with every field, from each kind of file that holds the scenes."""
    path = records(folder, "examples.tfrecord")
    zipped = records(folder, "examples.tfrecord.gz")
    sources = {
        "uint8": laps(path),
        "Scenario": laps(records(folder, "scenarios.tfrecord", scenario=True)),
        "gzip": laps(zipped),
    }
    rasters = np.empty((BATCH, 224, 224, 25), np.uint8)
    files = write_with_peer(path, folder / "npz", BATCH)
    plain_files = write_with_peer(path, folder / "plain", BATCH, np.savez)
    for kind, own in (("uint8", files), ("gzip", plain_files)):
        check_equal(
            hr.Loader(sources[kind], BATCH, threads=0).batch(0, 0), load_batch(own, rasters)
        )
    orders = {"block": ("block", BLOCK_BATCHES), "full": (True, FULL_BATCHES)}
    works = {
        (kind, order): ours(source, *orders[order])
        for kind, source in sources.items()
        for order in orders
    }
    works |= {
        "peer": lambda: len(peer_batch(path)["raster"]),
        "peer on gzip": lambda: len(peer_batch(zipped)["raster"]),
        NPZ: loading(files, rasters),
        PLAIN_NPZ: loading(plain_files, rasters),
        MEMCPY: harness.memcpy(4 * BATCH * RASTER_BYTES, 4 * BATCH),
        "inflate": inflating(path),
    }
    rates = harness.rates(works, ROUNDS)
    for kind, order in itertools.product(sources, orders):
        name, rate = f"Motion {kind}, {order} shuffle", rates[kind, order]
        row = functools.partial(Comparison, name, ours=rate)
        yield row(NPZ, theirs=rates[NPZ])
        if kind == "uint8":
            yield row(PLAIN_NPZ, theirs=rates[PLAIN_NPZ], role=Role.OTHER)
        if kind == "gzip":
            inflated = rates["inflate"] * (TARGETS if order == "block" else 1)
            yield row(OPENCV, theirs=rates["peer on gzip"], role=Role.OTHER)
            yield row("libdeflate", theirs=inflated, role=Role.LIMIT)
        else:
            target = 60 if (kind, order) == ("uint8", "block") else None
            yield row(OPENCV, theirs=rates["peer"], target=target, role=Role.OTHER)
            yield row(MEMCPY, theirs=rates[MEMCPY], role=Role.LIMIT)
        if kind == "Scenario":
            plain = rates["uint8", order]
            yield row("headrace on tf.Example", theirs=plain, target=0.5, role=Role.OTHER)
    yield Cost("Motion sample, full shuffle", 1000 / rates["uint8", "full"], "ms", most=2)
    for name, own in (("Motion .npz, deflated", files), ("Motion .npz, not deflated", plain_files)):
        size = np.mean([file.stat().st_size for file in own])
        yield Cost(name, size / 1000, "kB", measure="Disk a sample")
    yield Cost(
        "Motion tf.Example",
        path.stat().st_size / RECORDS / TARGETS / 1000,
        "kB",
        measure="Disk a sample",
    )


def float32(folder):
    """MotionCNN's training batches, beside loading them from files that it prerendered."""
    path = records(folder, "examples.tfrecord")
    files = write_with_peer(path, folder / "npz", BATCH)
    rasters = np.empty((BATCH, 25, 224, 224), np.float32)
    source = laps(path, layout="CWH", dtype="float32")
    check_equal(hr.Loader(source, BATCH, threads=0).batch(0, 0), load_batch(files, rasters))
    rates = harness.rates(
        {
            "block": ours(source, "block", BLOCK_BATCHES, TRAINING_FIELDS),
            "full": ours(source, True, FULL_BATCHES, TRAINING_FIELDS),
            NPZ: loading(files, rasters),
            MEMCPY: harness.memcpy(rasters.nbytes, BATCH),
        },
        ROUNDS,
    )
    for order, target in (("block", 2.5), ("full", None)):
        name = f"Motion float32, {order} shuffle"
        yield Comparison(name, NPZ, rates[order], rates[NPZ], target)
        yield Comparison(name, MEMCPY, rates[order], rates[MEMCPY], role=Role.LIMIT)


def write_with_peer(path, out, count, save=np.savez_compressed):
    out.mkdir(exist_ok=True)
    files = [out / f"{number}.npz" for number in range(count)]
    for file, sample in zip(files, peer_samples(path), strict=False):
        save(file, **sample)
    return files


def prerender(folder):
    """Records to .npz files, in one process."""
    path = records(folder, "few.tfrecord", RECORDS // 4)
    shutil.rmtree(folder)  # What an interrupted run wrote would be skipped.
    folder.mkdir()
    runs = (folder / f"run-{number}" for number in itertools.count())

    def run():
        out = next(runs)
        with contextlib.redirect_stdout(io.StringIO()):
            assert command(["prerender", f"--data={path}", f"--out={out}", "--n-jobs=1"]) == 0
        return len(os.listdir(out))

    rasters = peer_batch(path)["raster"]
    works = {
        "ours": run,
        "peer": lambda: len(write_with_peer(path, folder / "peer", BATCH)),
        "deflate": lambda: len([isal_zlib.compress(raster, 1) for raster in rasters]),
    }
    rates = harness.rates(works, ROUNDS)
    with np.load(folder / "peer" / "0.npz") as expected:
        pattern = f"*_{expected['scenario_id']}_{expected['object_id']:.0f}_*"
        with np.load(next((folder / "run-0").glob(pattern))) as found:
            assert sorted(found) == sorted(expected)
            check_equal(*({name: one[name][None] for name in one} for one in (found, expected)))
    shutil.rmtree(folder)
    name = "Motion prerender"
    yield Comparison(name, OPENCV, rates["ours"], rates["peer"], 12)
    yield Comparison(name, "ISA-L's deflate", rates["ours"], rates["deflate"], role=Role.LIMIT)
    for program, key in ((OPENCV, "peer"), ("headrace", "ours")):
        hours = 1e6 / rates[key] / 3600
        yield Cost(f"Prerendering with {program}", hours, "core hours", measure="A million samples")


def two_cores(folder):
    """Two threads of a new loader, beside the peer on two persistent DataLoader workers."""
    import torch

    path = records(folder, "examples.tfrecord")

    class Drawn(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            samples = peer_samples(path, worker.id, worker.num_workers)
            for sample in itertools.islice(samples, 2 * BATCH):
                yield tuple(sample[name] for name in TRAINING_FIELDS)

    files = 8 * write_with_peer(path, folder / "npz", BATCH)

    class Prerendered(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            with np.load(files[index]) as saved:
                return tuple(saved[name] for name in TRAINING_FIELDS)

    with harness.cores(2):
        loaded = torch.utils.data.DataLoader(
            Prerendered(), BATCH, shuffle=True, num_workers=2, persistent_workers=True
        )
        theirs = torch.utils.data.DataLoader(Drawn(), BATCH, num_workers=2, persistent_workers=True)
        source = laps(path)

        def threaded():
            with hr.Loader(
                source, BATCH, shuffle="block", fields=TRAINING_FIELDS, threads=2
            ) as ours:
                return sum(len(batch[0]) for batch in ours)

        works = {
            "peer": lambda: sum(len(batch[0]) for batch in theirs),
            NPZ: lambda: sum(len(batch[0]) for batch in loaded),
            "ours": threaded,
            MEMCPY: harness.memcpy(4 * BATCH * RASTER_BYTES, 4 * BATCH, threads=2),
        }
        rates = harness.rates(works, ROUNDS)
    row = functools.partial(Comparison, "Motion uint8, block shuffle", ours=rates["ours"], cores=2)
    yield row(f"{NPZ}, in DataLoader", theirs=rates[NPZ])
    yield row(f"{OPENCV} in DataLoader", theirs=rates["peer"], role=Role.OTHER)
    yield row(MEMCPY, theirs=rates[MEMCPY], role=Role.LIMIT)


WORKLOADS = {
    "uint8": uint8,
    "float32": float32,
    "prerender": prerender,
    "two-cores": two_cores,
    **motion_polylines.WORKLOADS,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
