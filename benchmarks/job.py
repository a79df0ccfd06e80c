"""The loader beside a training step, in other processes, and on many ranks. It needs two cores."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import harness  # isort: skip  (it sets thread counts, before NumPy is loaded)

import numpy as np
import torch
from torchvision import datasets, transforms

import headrace as hr
from benchmarks.conditions import JOBS, Job
from benchmarks.results import Comparison, Cost, Result, Role

# The share of one core that loading needs to keep up with the steps.
LOAD = 0.7
TURN_SECONDS = 0.6
ROUNDS = 7
RANKS = 8
# More than a loader holds ready, besides one batch for each thread or process.
AHEAD_BYTES = 140 << 20
TWO_WORKERS = "DataLoader, two workers"
MAPPED = "CIFAR-10 with a `map`"
OPEN = """
import sys, headrace as hr
from benchmarks.harness import bytes_read
hr.motion.open(sys.argv[1])  # Loads the kernels.
print(flush=True)
input()
before = bytes_read()
hr.motion.open(sys.argv[2])
print(bytes_read() - before)
"""
FIRST_BATCH = """
import sys, time, headrace as hr
source = hr.images.open(sys.argv[1], dataset="imagenet")
began = time.perf_counter()
next(iter(hr.Loader(source, 64, shuffle=True, processes=2)))
print(time.perf_counter() - began)
"""


def add_noise(sample, rng):
    return {**sample, "image": sample["image"] + np.float32(rng.random())}


class Case:
    """A job's source, with the loader options that it is timed with."""

    def __init__(self, name: str, folder: Path) -> None:
        job: Job = JOBS[name]
        self.data = harness.generated(folder.with_name(name), job.write)
        with contextlib.chdir(self.data):
            self.source = job.open()
        self.title, self.batch_size, self.options = job.title, job.batch_size, {}
        self.shuffle = job.shuffle
        if name == "cifar10":
            self.title, self.source = MAPPED, self.source.map(add_noise)
        if name in ("nmnist", "motion"):
            # Room to work ahead, but not to keep the data set: every epoch is like the first.
            batch_bytes = job.batch_size * sum(f.nbytes for f in self.source.spec.values())
            self.options = {"memory": 9 * batch_bytes if name == "nmnist" else 6 * batch_bytes}
            self.title += ", first epoch" * (name == "nmnist")

    def batches(self, stack: contextlib.ExitStack, **options: object) -> Iterator[dict]:
        """Endless batches, once the first is seen to be the one that a plain loader makes."""
        new = functools.partial(hr.Loader, self.source, self.batch_size, shuffle=self.shuffle)
        loader = stack.enter_context(new(**self.options, **options))
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        for name, values in next(batches).items():
            assert np.array_equal(values, new(threads=0).batch(0, 0)[name])
        return batches


def python_step(count: int) -> None:
    for _ in range(count):
        sorted(range(40), key=abs)


def torch_step(count: int) -> None:
    """Operations that cost little more than their launch, as a GPU's do for the host."""
    values = torch.zeros(8)
    for _ in range(count):
        values = (values + 1).tanh()


def lasting(step: Callable[[int], None], seconds: float) -> Callable[[], None]:
    step(1000)
    began = time.thread_time()
    step(10_000)
    return functools.partial(step, max(1, int(10_000 * seconds / (time.thread_time() - began))))


def loop(batches: Iterator[dict], step: Callable[[], object]) -> tuple[float, float, float]:
    """For one step: the wall seconds, and this thread's seconds in it and in asking for its batch.

    The batches that were made ahead while others had their turn are first used up.
    """
    size = sum(values.nbytes for values in next(batches).values())
    for _ in range(min(28, 4 + AHEAD_BYTES // size)):
        next(batches)
    for _ in range(4):
        next(batches), step()
    count, computed, began, cpu = 0, 0.0, time.perf_counter(), time.thread_time()
    while count < 8 or time.perf_counter() - began < TURN_SECONDS:
        batch = next(batches)
        before = time.thread_time()
        step()
        computed += time.thread_time() - before
        count += 1
        del batch
    asking = time.thread_time() - cpu - computed
    return (time.perf_counter() - began) / count, computed / count, asking / count


def turn(batches: Iterator[dict], step: Callable[[], object]) -> tuple[float, float, float]:
    found = loop(batches, step)
    time.sleep(0.2 + 6 * found[0])  # Its work ahead comes to rest.
    return found


def in_turns(streams: dict, step: Callable[[], object]) -> dict[str, list[float]]:
    """The medians of `loop` for each stream of batches."""
    rounds = [[turn(batches, step) for batches in streams.values()] for _ in range(ROUNDS)]
    return dict(zip(streams, np.median(rounds, axis=0).tolist(), strict=True))


def beside_steps(name: str, folder: Path) -> Iterator[Result]:
    case = Case(name, folder)
    with harness.cores(2), contextlib.ExitStack() as stack:
        alone, streams = case.batches(stack, threads=0), {"Threads": case.batches(stack)}
        streams["`processes=1`"] = case.batches(stack, processes=1, threads=1)
        costs, found = [], collections.defaultdict(list)
        for _ in range(ROUNDS):
            # A virtual machine's speed drifts, so each round sizes its steps anew.
            costs.append(loop(alone, int)[2])
            for kind, step in {"PyTorch": torch_step, "Python": python_step}.items():
                sized = lasting(step, costs[-1] / LOAD)
                for way, batches in streams.items():
                    wall, computed, asking = turn(batches, sized)
                    found[way, kind].append((100 * computed / wall, 1000 * asking))
    medians = {key: np.median(rows, axis=0).tolist() for key, rows in found.items()}
    for (way, kind), (share, _) in medians.items():
        yield Cost(case.title, share, "%", measure=f"{way}, {kind} steps")
    most = round(1000 * max(0.0002, 0.03 * float(np.median(costs))), 2)
    asking = medians["`processes=1`", "Python"][1]
    yield Cost(case.title, asking, "ms", most, "The consumer's time for a batch")


def two_processes(name: str, target: float, folder: Path) -> Iterator[Result]:
    case = Case(name, folder)
    with harness.cores(2), contextlib.ExitStack() as stack:
        streams = {}
        if name == "cifar10":  # Its workers fork before any thread starts.
            streams[TWO_WORKERS] = data_loader(Noised(case.source.source), case.batch_size)
        streams["no threads"] = case.batches(stack, threads=0)
        streams["default threads"] = case.batches(stack)
        streams["ours"] = case.batches(stack, processes=2)
        rates = {way: case.batch_size / row[0] for way, row in in_turns(streams, int).items()}
    compare = functools.partial(Comparison, cores=2, role=Role.OTHER)
    title, ours, alone = f"{case.title}, `processes=2`", rates.pop("ours"), rates.pop("no threads")
    yield compare(title, "no threads", ours, alone, target)
    yield compare(
        f"{case.title}, default threads", "no threads", rates.pop("default threads"), alone, 0.95
    )
    for peer, theirs in rates.items():
        yield Comparison(title, peer, ours, theirs, 1.2, cores=2)


class Noised(torch.utils.data.Dataset):
    """The same function on images that are already augmented and normalised, in memory."""

    def __init__(self, source: hr.Source) -> None:
        self.images, self.labels = hr.Loader(source, 20_000, fields=("image", "label")).batch(0, 0)
        self.rng = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict:
        return add_noise({"image": self.images[index], "label": self.labels[index]}, self.rng)


def data_loader(dataset: torch.utils.data.Dataset, batch_size: int) -> Iterator[dict]:
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(dataset, batch_size, **options)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)
    return batches


def callables(folder: Path) -> Iterator[Result]:
    """Both sides run the same torchvision steps on Pillow images, so only the rest can differ."""
    case = Case("imagenet", folder)
    finish = [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.225] * 3)]

    def both(steps: list) -> tuple[hr.Source, torch.utils.data.Dataset]:
        ours = hr.images.open(case.data, dataset="imagenet", transform=steps + finish)
        return ours, datasets.ImageFolder(case.data / "train", transforms.Compose(steps + finish))

    ours, theirs = both([transforms.Resize(256), transforms.CenterCrop(224)])
    assert np.array_equal(ours[7]["image"], theirs[7][0])
    ours, theirs = both([transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()])
    with harness.cores(2), contextlib.ExitStack() as stack:
        pairs = data_loader(theirs, case.batch_size)
        loader = stack.enter_context(hr.Loader(ours, case.batch_size, shuffle=True, processes=2))
        streams = {
            TWO_WORKERS: ({"image": image} for image, _ in pairs),
            "ours": itertools.chain.from_iterable(itertools.repeat(loader)),
        }
        rates = {way: case.batch_size / row[0] for way, row in in_turns(streams, int).items()}
    title = "ImageNet with torchvision callables, `processes=2`"
    yield Comparison(title, TWO_WORKERS, rates["ours"], rates[TWO_WORKERS], 1.2, cores=2)


def kept_batch(folder: Path) -> Iterator[Result]:
    case = Case("era5", folder)
    with harness.cores(2), contextlib.ExitStack() as stack:
        streams = {way: case.batches(stack, memory=2 << 30) for way in ("kept", "none")}
        kept = next(streams["kept"])
        rates = {way: case.batch_size / row[0] for way, row in in_turns(streams, int).items()}
    del kept
    ratio = "ERA5, one batch kept", "none kept", rates["kept"], rates["none"], 0.95
    yield Comparison(*ratio, cores=2, role=Role.OTHER)


def first_batch(folder: Path) -> Iterator[Result]:
    command = [sys.executable, "-c", FIRST_BATCH, Case("imagenet", folder).data]
    with harness.cores(2):
        seconds = [float(subprocess.check_output(command)) for _ in range(ROUNDS + 1)][1:]
    yield Cost("First ImageNet batch with `processes=2`", statistics.median(seconds), "s", 2)


def ranks(folder: Path) -> Iterator[Result]:
    """How often eight ranks together read the scenes, to open them and in an epoch."""
    case = Case("motion", folder)
    (path,) = case.data.iterdir()
    hr.Loader(case.source, 4, threads=0).batch(0, 0)
    before = harness.bytes_read()
    for rank in range(RANKS):
        place = {"rank": rank, "world_size": RANKS}
        harness.drain(case.source, 4, shuffle="block", threads=0, **place)
    times = (harness.bytes_read() - before) / path.stat().st_size
    yield Cost("Scenes read by 8 ranks in a block-shuffled epoch", times, "times", 1.3)
    with tempfile.TemporaryDirectory() as new, harness.cores(2), contextlib.ExitStack() as stack:
        for number in range(2):
            os.symlink(path, Path(new, f"{number}.tfrecord"))
        command = [sys.executable, "-c", OPEN, path, new]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(RANKS)]
        for process in started:
            process.stdout.readline()
        for process in started:
            process.stdin.write(b"\n"), process.stdin.flush()
        total = sum(int(process.stdout.readline()) for process in started)
    yield Cost("Scenes read by 8 ranks to open them", total / 2 / path.stat().st_size, "times", 1.3)


WORKLOADS = {
    **{
        f"steps-{name}": functools.partial(beside_steps, name)
        for name in ("imagenet", "motion", "nmnist", "simulation", "cifar10")
    },
    **{
        f"processes-{name}": functools.partial(two_processes, name, target)
        for name, target in {"imagenet": 1.7, "nmnist": 1.5, "cifar10": 1.5}.items()
    },
    "callables": callables,
    "kept": kept_batch,
    "first-batch": first_batch,
    "ranks": ranks,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
