"""Pictures, beside torchvision's usual chain, torchvision v2, albumentations and DALI.

    pip install -r benchmarks/requirements/images.txt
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

import headrace as hr
from benchmarks.results import Comparison
from headrace.images import generate

SMALL_BATCH, PHOTO_BATCH = 256, 64
PHOTOS_A_CLASS = 32
ROUNDS = 5
USUAL = "usual torchvision chain"
FIRST_BATCH = """
import sys, time, headrace as hr
source = hr.images.open(sys.argv[1], dataset=sys.argv[2])
next(iter(hr.Loader(source, 64, shuffle=True)))
print(time.time())
"""


def generated(folder, name):
    """The root of a generated data set, which all workloads share."""
    root = folder.parent / f"{name}-data"
    if not root.exists():
        if name == "cifar10":
            generate.write_cifar(root, 50_000, 100, binary=False)
        elif name == "imagenet":
            generate.write_class_folders(root / "train", PHOTOS_A_CLASS)
            (root / "val").symlink_to("train")
        else:
            title = {"mnist": "MNIST", "fashionmnist": "FashionMNIST"}[name]
            generate.write_mnist(root, 60_000, 100, name=title)
    return root


def endless(loader):
    """A function that gives the pictures of the loader's next batch, epoch after epoch."""
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda: next(batches)[0]


def ours(source, batch_size, **options):
    loader = hr.Loader(
        source, batch_size, shuffle=True, fields=("image", "label"), **{"threads": 0, **options}
    )
    return endless(loader)


def taking(next_batch, count):
    return lambda: sum(len(next_batch()) for _ in range(count))


def check_alike(batches, count):
    """Random streams differ, so compare the shape, the type and the levels' mean and spread."""
    seen = {}
    for name, next_batch in batches.items():
        made = (next_batch() for _ in range(count))
        arrays = [np.asarray(b.as_array() if hasattr(b, "as_array") else b).copy() for b in made]
        seen[name] = np.concatenate(arrays)
    expected = seen["headrace"]
    for name, found in seen.items():
        assert (found.shape[1:], found.dtype) == (expected.shape[1:], expected.dtype), name
        assert abs(found.mean() - expected.mean()) < 0.15 * expected.std(), name
        assert abs(found.std() - expected.std()) < 0.15 * expected.std(), name


def contenders(root, name, batch_size, training=True):
    from benchmarks.peers import images_albumentations, images_dali
    from benchmarks.peers import images_torchvision as vision

    usual = vision.usual(root, name, training)
    augmented = images_albumentations.Pictures(usual, name, training)
    source = hr.images.open(root, dataset=name, split="train" if training else "val")
    return {
        "headrace": ours(source, batch_size),
        USUAL: endless(vision.loader(usual, batch_size)),
        "torchvision v2": endless(
            vision.loader(vision.version_2(root, name, training), batch_size)
        ),
        "albumentations": endless(vision.loader(augmented, batch_size)),
        "DALI": images_dali.batches(usual, name, batch_size, training),
    }


def small_pictures(name, title, targets, folder):
    batches = contenders(generated(folder, name), name, SMALL_BATCH)
    check_alike(batches, 2)
    works = {
        peer: taking(batch, 200 if peer == "headrace" else 4) for peer, batch in batches.items()
    }
    pictures = np.array(batches["headrace"]())
    copy = np.empty_like(pictures)
    works["memcpy of the batch"] = taking(lambda: np.copyto(copy, pictures) or copy, 200)
    rates = harness.rates(works, ROUNDS)
    for peer in list(rates)[1:]:
        yield Comparison(title, peer, rates["headrace"], rates[peer], targets.get(peer))


def imagenet(training, folder):
    import simplejpeg

    root = generated(folder, "imagenet")
    batches = contenders(root, "imagenet", PHOTO_BATCH, training)
    check_alike(batches, 2)
    works = {peer: taking(batch, 3 if peer == "headrace" else 2) for peer, batch in batches.items()}
    files = [path.read_bytes() for path in sorted(root.glob("train/*/*.jpg"))[::3]]
    works["libjpeg-turbo alone"] = lambda: sum(simplejpeg.decode_jpeg(d).ndim == 3 for d in files)
    peers = list(works)[1:]
    if training:
        cached = ours(hr.images.open(root, dataset="imagenet", cache=True), PHOTO_BATCH)
        works["cached"] = taking(cached, 10)
    else:
        check_evaluation(root)
    rates = harness.rates(works, ROUNDS)
    title = "ImageNet training" if training else "ImageNet evaluation"
    targets = {**dict.fromkeys(batches, 1), USUAL: 3} if training else {USUAL: 1.7}
    for peer in peers:
        yield Comparison(title, peer, rates["headrace"], rates[peer], targets.get(peer))
    if training:
        yield Comparison(f"{title}, `cache=True`", USUAL, rates["cached"], rates[USUAL], 10)


def check_evaluation(root):
    from benchmarks.peers import images_torchvision as vision

    source = hr.images.open(root, dataset="imagenet", split="val")
    usual = vision.usual(root, "imagenet", training=False)
    for index in range(0, len(source), 25):
        assert np.array_equal(source[index]["image"], usual[index][0].numpy())


def two_cores(folder):
    """Whole epochs, one contender after the other, since both read ahead."""
    from benchmarks.peers import images_torchvision as vision

    for name, title, batch_size, counts in (
        ("cifar10", "CIFAR-10 training", SMALL_BATCH, (1000, 30)),
        ("imagenet", "ImageNet training", PHOTO_BATCH // 4, (120, 40)),
    ):
        root = generated(folder, name)
        with harness.cores(2):
            peer = endless(vision.loader(vision.usual(root, name), batch_size, workers=2))
            theirs = harness.rate(taking(peer, counts[1]), 3)
            del peer
            threaded = ours(hr.images.open(root, dataset=name), batch_size, threads=2)
            rate = harness.rate(taking(threaded, counts[0]), 3)
            del threaded
        yield Comparison(title, f"{USUAL}, 2 workers", rate, theirs, cores=2)


def first_batch(folder):
    """From starting Python to the first batch, as a rate beside that of the time allowed."""
    for name in ("mnist", "cifar10", "imagenet"):
        command = [sys.executable, "-c", FIRST_BATCH, str(generated(folder, name)), name]
        with tempfile.TemporaryDirectory() as cache:
            # An installed package has its bytecode.
            environment = {**os.environ, "HEADRACE_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
            for state, allowed in (("cold", 10), ("compiled", 2)):
                start = time.time()
                seconds = float(subprocess.check_output(command, env=environment)) - start
                yield within(f"First {name} batch, {state}", seconds, allowed)


def second_open(folder):
    """Opening 1.28 million files again. They are hard links to one empty file in each class."""
    root = folder / "listing"
    if not root.exists():
        for label in range(1000):
            inner = root / "train" / f"n{label:08}"
            inner.mkdir(parents=True)
            (inner / "empty").touch()
            for number in range(1281):
                os.link(inner / "empty", inner / f"n{label:08}_{number}.JPEG")
        time.sleep(0.1)
    hr.images.open(root, dataset="imagenet")
    start = time.perf_counter()
    assert len(hr.images.open(root, dataset="imagenet")) == 1_281_000
    yield within("Second open of 1.28 million files", time.perf_counter() - start, 2)


def within(title, seconds, allowed):
    return Comparison(title, f"{allowed} s allowed", 1 / seconds, 1 / allowed, 1, "1/s")


WORKLOADS = {
    "mnist": functools.partial(small_pictures, "mnist", "MNIST training", {USUAL: 100}),
    "fashionmnist": functools.partial(
        small_pictures, "fashionmnist", "Fashion-MNIST training", {USUAL: 30}
    ),
    "cifar10": functools.partial(
        small_pictures, "cifar10", "CIFAR-10 training", {USUAL: 50, "DALI": 10}
    ),
    "imagenet": functools.partial(imagenet, True),
    "imagenet-evaluation": functools.partial(imagenet, False),
    "two-cores": two_cores,
    "first-batch": first_batch,
    "second-open": second_open,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
