"""Images, beside torchvision's usual chain, torchvision v2, albumentations, DALI, Grain and NumPy.

    python -m benchmarks.images [WORKLOAD ...]

Data is generated. Every contender delivers normalised float32 batches, channels first.
"""

from __future__ import annotations

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time

from benchmarks import harness  # isort: skip

import numpy as np
import simplejpeg

import headrace as hr
from benchmarks.peers import images_albumentations, images_dali, images_grain, images_numpy, vision
from benchmarks.peers import images_torchvision as torchvision
from benchmarks.results import Cost
from headrace.images import generate

SMALL_BATCH, PHOTO_BATCH = 256, 32
PHOTOS_A_CLASS = 32
ROUNDS, TURN_SECONDS = 3, 0.1
USUAL, ALBUMENTATIONS, DALI = "usual torchvision chain", "albumentations", "DALI on the CPU"
TITLES = {
    "mnist": "MNIST",
    "fashionmnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "imagenet": "ImageNet",
}
FIRST_BATCH = """
import sys, time, headrace as hr
source = hr.images.open(sys.argv[1], dataset=sys.argv[2])
next(iter(hr.Loader(source, 64, shuffle=True)))
print(time.time())
"""


def generated(folder, name):
    """The root of a generated data set, which all workloads share."""

    def write(root):
        if name == "cifar10":
            generate.write_cifar(root, 50_000, 100, binary=False)
        elif name == "imagenet":
            generate.write_class_folders(root / "train", PHOTOS_A_CLASS)
            (root / "val").symlink_to("train")
        else:
            generate.write_mnist(root, 60_000, 100, name=TITLES[name].replace("-", ""))

    return harness.generated(folder.parent / f"{name}-data", write)


def small_images(name, targets, folder):
    root = generated(folder, name)
    datasets = _datasets(root, name)
    datasets["NumPy batches"] = images_numpy.Images(datasets[USUAL], name)
    source = hr.images.open(root, dataset=name)
    dali = functools.partial(images_dali.batches, datasets[USUAL], name, SMALL_BATCH, True)
    limit = "memcpy", functools.partial(_bare_copies, source, SMALL_BATCH)
    yield from _rows(
        f"{TITLES[name]} training", source, SMALL_BATCH, datasets, dali, limit, targets
    )


def imagenet(training, folder):
    root = generated(folder, "imagenet")
    datasets = _datasets(root, "imagenet", training)
    source = hr.images.open(root, dataset="imagenet", split="train" if training else "val")
    if training:
        title, targets = "ImageNet training", dict.fromkeys([*datasets, DALI], 1) | {USUAL: 3}
    else:
        title, targets = "ImageNet evaluation", {USUAL: 1.7}
        for index in range(0, len(source), 25):
            assert np.array_equal(source[index]["image"], datasets[USUAL][index][0].numpy())
    dali = functools.partial(
        images_dali.batches, datasets[USUAL], "imagenet", PHOTO_BATCH, training
    )
    limit = "bare libjpeg-turbo", functools.partial(_bare_decoding, root)
    grain = functools.partial(images_grain.batches, datasets[ALBUMENTATIONS], PHOTO_BATCH)
    yield from _rows(title, source, PHOTO_BATCH, datasets, dali, limit, targets, grain)


def imagenet_cached(folder):
    """Later epochs, with the decoded pixels in memory. The usual chain decodes them again."""
    root = generated(folder, "imagenet")
    usual = torchvision.usual(root, "imagenet")
    kept = images_albumentations.Images(usual, "imagenet", keep=True)
    source = hr.images.open(root, dataset="imagenet", cache=True)
    limit = "memcpy", functools.partial(_bare_copies, source, PHOTO_BATCH)
    datasets = {USUAL: usual, ALBUMENTATIONS: kept}
    title = "ImageNet training, cached"
    yield from _rows(title, source, PHOTO_BATCH, datasets, None, limit, {USUAL: 10})


def _datasets(root, name, training=True):
    usual = torchvision.usual(root, name, training)
    return {
        USUAL: usual,
        "torchvision v2": torchvision.version_2(root, name, training),
        ALBUMENTATIONS: images_albumentations.Images(usual, name, training),
    }


def _rows(workload, source, batch_size, datasets, dali, limit, targets, grain=None):
    """Every peer on one core; then on two, DALI, Grain and the two fastest in PyTorch's loader.

    Args:
        dali: Makes DALI's function for batches from a number of threads.
        limit: Its name, and a function that makes its work.
        grain: As `dali`, for Grain.
    """
    peers = {name: (dataset, batch_size) for name, dataset in datasets.items()}
    for cores in (1, 2):
        options = {"shuffle": True, "fields": ("image",), "threads": 0 if cores == 1 else cores}
        with harness.cores(cores), hr.Loader(source, batch_size, **options) as loader:
            for _ in loader:  # Fills the cache, if there is one.
                pass
            ours, others = _endless(loader), {DALI: dali(cores)} if dali else {}
            others |= {"Grain with albumentations": grain(cores)} if grain else {}
            if cores == 1:
                in_loaders = {name: vision.batches(*peer) for name, peer in peers.items()}
                vision.check_alike(ours, in_loaders | others)
            works = {name: vision.for_seconds(each, TURN_SECONDS) for name, each in others.items()}
            works[limit[0]] = harness.together(limit[1]() for _ in range(cores))
            ours = vision.for_seconds(ours, cores * TURN_SECONDS)
            rates = vision.rates(ours, peers, works, cores, cores * TURN_SECONDS, ROUNDS)
        yield from vision.comparisons(workload, rates, limit[0], targets, cores)
        fastest = sorted(peers, key=rates.get)[-2:]
        peers, targets = {name: peers[name] for name in fastest}, {}


def _endless(loader):
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda: next(batches)[0]


def _bare_copies(source, batch_size):
    size = source.spec["image"].nbytes * batch_size
    copy = harness.memcpy(size, batch_size)
    return lambda: sum(copy() for _ in range((1 << 30) // size))


def _bare_decoding(root):
    files = [path.read_bytes() for path in sorted(root.glob("train/*/*.jpg"))[::5]]
    return lambda: sum(simplejpeg.decode_jpeg(data).ndim == 3 for data in files)


def first_batch(folder):
    """From starting Python to the first batch."""
    for name in ("mnist", "cifar10", "imagenet"):
        command = [sys.executable, "-c", FIRST_BATCH, str(generated(folder, name)), name]
        with tempfile.TemporaryDirectory() as cache:
            # An installed package has its bytecode.
            environment = {**os.environ, "HEADRACE_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
            for measure, allowed in (("First batch, cold", 10), ("First batch, compiled", 2)):
                start = time.time()
                seconds = float(subprocess.check_output(command, env=environment)) - start
                yield Cost(f"{TITLES[name]} training", seconds, "s", allowed, measure)


def second_open(folder):
    """Opening 1.28 million files again. They are hard links to one empty file in each class."""

    def write(root):
        for label in range(1000):
            inner = root / "train" / f"n{label:08}"
            inner.mkdir(parents=True)
            (inner / "empty").touch()
            for number in range(1281):
                os.link(inner / "empty", inner / f"n{label:08}_{number}.JPEG")
        time.sleep(0.1)

    root = harness.generated(folder / "listing", write)
    hr.images.open(root, dataset="imagenet")
    start = time.perf_counter()
    assert len(hr.images.open(root, dataset="imagenet")) == 1_281_000
    yield Cost("ImageNet training", time.perf_counter() - start, "s", 2, "Second open")


WORKLOADS = {
    "mnist": functools.partial(small_images, "mnist", {USUAL: 100}),
    "fashionmnist": functools.partial(small_images, "fashionmnist", {USUAL: 30}),
    "cifar10": functools.partial(small_images, "cifar10", {USUAL: 50, DALI: 10}),
    "imagenet": functools.partial(imagenet, True),
    "imagenet-evaluation": functools.partial(imagenet, False),
    "imagenet-cached": imagenet_cached,
    "first-batch": first_batch,
    "second-open": second_open,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
