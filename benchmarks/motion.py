"""Waymo motion: python -m benchmarks.motion

Scenes are generated. To measure on your own, name a plain file of tf.Example records in
MOTION_EXAMPLES and one of Scenarios in MOTION_SCENARIOS; their first records are repeated.
"""

import contextlib
import io
import itertools
import os
import shutil

from benchmarks import harness  # isort: skip
import numpy as np

import headrace as hr
from benchmarks.peers import motion_opencv as peer
from benchmarks.results import Comparison
from headrace.cli.main import main as command
from headrace.motion import generate

BATCH = 48
DISTINCT_SCENES = 12
RECORDS = 192
ROUNDS = 3
# Three whole blocks of 64 scenes with 8 targets each, so a round parses what it draws.
BLOCK_BATCHES = 32
FULL_BATCHES = 6
BLOCK_CACHE_BYTES = 128 << 20
TRAINING_FIELDS = ("raster", "gt_marginal", "future_val_marginal")
RASTER_BYTES = 224 * 224 * 25
OPENCV = "NumPy and OpenCV"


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


def uint8(folder):
    """Record bytes to batches with every field."""
    path = records(folder, "examples.tfrecord")
    source = laps(path)
    check_equal(hr.Loader(source, BATCH, threads=0).batch(0, 0), peer_batch(path))
    memory = np.ones((2, BATCH, RASTER_BYTES), np.uint8)
    rates = harness.rates(
        {
            "block": ours(source, "block", BLOCK_BATCHES),
            "full": ours(source, True, FULL_BATCHES),
            "peer": lambda: len(peer_batch(path)["raster"]),
            "memcpy": lambda: sum(np.copyto(*memory) or BATCH for _ in range(10)),
        },
        ROUNDS,
    )
    yield Comparison("uint8, block shuffle", OPENCV, rates["block"], rates["peer"], 60)
    yield Comparison("uint8, block shuffle", "memcpy of the batch", rates["block"], rates["memcpy"])
    yield Comparison("uint8, full shuffle", OPENCV, rates["full"], rates["peer"])
    yield Comparison("uint8, full shuffle", "2 ms a sample", rates["full"], 500, 1)


def formats(folder):
    """Scenarios and gzip, beside plain tf.Example records."""
    sources = {
        "plain": laps(records(folder, "examples.tfrecord")),
        "scenarios": laps(records(folder, "scenarios.tfrecord", scenario=True)),
        "gzipped": laps(records(folder, "examples.tfrecord.gz")),
    }
    first = {key: hr.Loader(one, BATCH, threads=0).batch(0, 1) for key, one in sources.items()}
    check_equal(first["gzipped"], first["plain"])
    orders = {"block shuffle": ("block", BLOCK_BATCHES), "full shuffle": (True, FULL_BATCHES // 2)}
    for name, order in orders.items():
        rates = harness.rates({key: ours(one, *order) for key, one in sources.items()}, ROUNDS)
        beside = "headrace on plain tf.Example"
        yield Comparison(f"Scenario, {name}", beside, rates["scenarios"], rates["plain"], 0.5)
        yield Comparison(f"gzipped, {name}", beside, rates["gzipped"], rates["plain"])


def float32(folder):
    """MotionCNN's training batches, beside loading them from files that it prerendered."""
    path = records(folder, "examples.tfrecord")
    files = write_with_peer(path, folder / "npz", BATCH)
    shape = (BATCH, 25, 224, 224)
    rasters = np.empty(shape, np.float32)

    def load():
        batch = {"raster": rasters, "gt_marginal": [], "future_val_marginal": []}
        for row, file in enumerate(files):
            with np.load(file) as saved:
                np.divide(saved["raster"].transpose(2, 1, 0), np.float32(255), out=rasters[row])
                for name in TRAINING_FIELDS[1:]:
                    batch[name].append(saved[name])
        return {name: np.asarray(rows) for name, rows in batch.items()}

    source = laps(path, layout="CWH", dtype="float32")
    check_equal(hr.Loader(source, BATCH, threads=0).batch(0, 0), load())
    copy = np.empty(shape, np.float32)
    rates = harness.rates(
        {
            "ours": ours(source, "block", BLOCK_BATCHES, TRAINING_FIELDS),
            "npz": lambda: len(load()["raster"]),
            "memcpy": lambda: sum(np.copyto(copy, rasters) or BATCH for _ in range(4)),
        },
        ROUNDS,
    )
    name = "float32 CWH, block shuffle"
    yield Comparison(name, "loading prerendered .npz", rates["ours"], rates["npz"], 2.5)
    yield Comparison(name, "memcpy of the batch", rates["ours"], rates["memcpy"])


def write_with_peer(path, out, count):
    out.mkdir(exist_ok=True)
    files = [out / f"{number}.npz" for number in range(count)]
    for file, sample in zip(files, peer_samples(path), strict=False):
        np.savez_compressed(file, **sample)
    return files


def prerender(folder):
    """Records to .npz files, in one process."""
    path = records(folder, "few.tfrecord", RECORDS // 4)
    runs = (folder / f"run-{number}" for number in itertools.count())

    def run():
        out = next(runs)
        with contextlib.redirect_stdout(io.StringIO()):
            assert command(["prerender", f"--data={path}", f"--out={out}", "--n-jobs=1"]) == 0
        return len(os.listdir(out))

    rates = harness.rates(
        {"ours": run, "peer": lambda: len(write_with_peer(path, folder / "peer", BATCH))}, ROUNDS
    )
    with np.load(folder / "peer" / "0.npz") as expected:
        pattern = f"*_{expected['scenario_id']}_{expected['object_id']:.0f}_*"
        with np.load(next((folder / "run-0").glob(pattern))) as found:
            assert sorted(found) == sorted(expected)
            check_equal(*({name: one[name][None] for name in one} for one in (found, expected)))
    shutil.rmtree(folder)
    yield Comparison("prerender", f"{OPENCV}, savez_compressed", rates["ours"], rates["peer"], 12)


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

    with harness.cores(2):
        theirs = torch.utils.data.DataLoader(Drawn(), BATCH, num_workers=2, persistent_workers=True)
        source = laps(path)

        def threaded():
            with hr.Loader(
                source, BATCH, shuffle="block", fields=TRAINING_FIELDS, threads=2
            ) as ours:
                return sum(len(batch[0]) for batch in ours)

        rates = harness.rates(
            {"peer": lambda: sum(len(batch[0]) for batch in theirs), "ours": threaded}, ROUNDS
        )
    beside = f"{OPENCV}, 2 DataLoader workers"
    yield Comparison(
        "uint8, block shuffle, 2 threads", beside, rates["ours"], rates["peer"], cores=2
    )


WORKLOADS = {
    "uint8": uint8,
    "formats": formats,
    "float32": float32,
    "prerender": prerender,
    "two-cores": two_cores,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
