"""Today's image recipes beside timm and torchvision, and tar shards beside webdataset.

    python -m benchmarks.recipes [WORKLOAD ...]

Data is generated. Every contender decodes, and delivers normalised float32 batches, on one core.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import tarfile
import time
import tracemalloc
from unittest import mock

from benchmarks import harness  # isort: skip

import numpy as np

import headrace as hr
from benchmarks.peers import images_recipes as peers
from benchmarks.peers import vision
from benchmarks.results import Comparison, Cost, Role
from headrace import images
from headrace.formats.archives import tar
from headrace.images import generate
from headrace.io.files import File

BATCH, VIEWS_BATCH, PHOTOS_A_CLASS, SHARDS = 32, 16, 32, 8
ROUNDS, TURN_SECONDS = 5, 0.3
# timm draws one weight for a whole batch, and that weight sets the batch's spread.
CHECKED_BATCHES = 12
MEMBERS_A_SHARD, LARGE_SHARDS = 1281, 1000
BICUBIC = {"interpolation": "bicubic"}


def photos(folder):
    """The root of generated class folders, which all workloads share."""
    return harness.generated(
        folder.parent / "photos",
        lambda root: generate.write_class_folders(root / "train", PHOTOS_A_CLASS),
    )


def deit(folder):
    train = photos(folder) / "train"
    chain = [
        images.RandomResizedCrop(224, **BICUBIC),
        images.RandomFlip(),
        images.RandAugment(2, 9, 0.5),
        images.Normalize(peers.MEAN, peers.STD),
        images.RandomErasing(0.25),
        images.MixUp(1000, 0.8, 1.0, smoothing=0.1),
    ]
    others = {"timm": peers.deit(train, BATCH), "timm on bytes": peers.deit_on_bytes(train, BATCH)}
    with _batches(images.open(train, dataset="folder", transform=chain), "image", "label") as ours:
        for next_batch in (ours, *others.values()):
            labels = np.asarray(next_batch()[1])
            assert (labels.shape, labels.dtype) == ((BATCH, 1000), np.float32)
            assert np.allclose([labels.sum(1).mean(), labels.min()], [1, 1e-4], rtol=1e-4)
        yield from _compare(
            "DeiT's recipe", _first(ours), {n: _first(f) for n, f in others.items()}, 3
        )


def evaluation(folder):
    train = photos(folder) / "train"
    chain = [images.Resize(256, **BICUBIC), images.CenterCrop(224)]
    source = images.open(train, dataset="folder", transform=chain, normalize=True)
    theirs = peers.evaluation(train)
    for index in range(0, len(source), 25):
        assert np.array_equal(source[index]["image"], theirs[index][0].numpy())
    with _batches(source, "image") as ours:
        others = {"timm": vision.batches(theirs, BATCH)}
        yield from _compare("Bicubic evaluation", _first(ours), others, 2.5)


def dino(folder):
    def view(size, scale, blur, *more):
        return [
            images.RandomResizedCrop(size, scale, **BICUBIC),
            images.RandomFlip(),
            images.ColorJitter(0.4, 0.4, 0.2, 0.1, probability=0.8),
            images.RandomGrayscale(0.2),
            images.GaussianBlur(probability=blur),
            *more,
        ]

    train = photos(folder) / "train"
    views = {
        "first": view(224, (0.4, 1), 1),
        "second": view(224, (0.4, 1), 0.1, images.RandomSolarize(probability=0.2)),
        **{f"small{number}": view(96, (0.05, 0.4), 0.5) for number in range(8)},
    }
    source = images.open(train, dataset="folder", views=views, normalize=True)
    others = {
        "torchvision": peers.dino(train, VIEWS_BATCH, on_tensors=False),
        "torchvision v2": peers.dino(train, VIEWS_BATCH, on_tensors=True),
    }
    with _batches(source, *views, size=VIEWS_BATCH) as ours:
        for next_batch in others.values():
            assert [tuple(view.shape) for view in next_batch()] == [view.shape for view in ours()]
        firsts = {name: _first(each) for name, each in others.items()}
        yield from _compare("DINO's 2 + 8 views", _first(ours), firsts, 4)


def shards(folder):
    root = photos(folder)
    loose = images.open(root, dataset="folder")

    def write(target):
        for number, indices in enumerate(np.array_split(np.arange(len(loose)), SHARDS)):
            members = {}
            for index in indices.tolist():
                with open(loose.describe(index), "rb") as file:
                    members[f"{index:08}.jpg"] = file.read()
                members[f"{index:08}.cls"] = b"%d" % loose.labels()[index]
            _write_tar(target / f"{number:04}.tar", members)

    target = harness.generated(folder / "tars", write)
    packed = images.open(target, dataset="files")
    for index, name in itertools.product(range(0, len(loose), 25), loose.spec):
        assert np.array_equal(packed[index][name], loose[index][name])
    with _batches(packed, "image", "label") as ours, _batches(loose, "image", "label") as folders:
        others = {
            "webdataset with torchvision": peers.shards(sorted(target.iterdir()), root, BATCH),
            "the same files in folders": _first(folders),
        }
        peer, same = _compare("Tar shards, full shuffle", _first(ours), others, 3)
    yield peer
    yield Comparison(same.workload, same.beside, same.ours, same.theirs, 0.95, role=Role.OTHER)


def second_open(folder):
    """Opening 1.28 million members again. The shards are hard links to one of empty images."""

    def write(root):
        names = (f"n01440764/n01440764_{number:05}.JPEG" for number in range(MEMBERS_A_SHARD))
        _write_tar(root / "0000.tar", dict.fromkeys(names, b""))
        for number in range(1, LARGE_SHARDS):
            os.link(root / "0000.tar", root / f"{number:04}.tar")
        time.sleep(0.1)

    root, title = harness.generated(folder / "tars", write), "1.28 million members of tar shards"
    # The first open is not timed, so it need not read the same headers a thousand times.
    members = list(tar.stored_members(File(root / "0000.tar"), []))
    with mock.patch.object(tar, "stored_members", return_value=members):
        images.open(root, dataset="files")
    start = time.perf_counter()
    count = len(images.open(root, dataset="files"))
    yield Cost(title, time.perf_counter() - start, "s", 2, "Second open")
    assert count == MEMBERS_A_SHARD * LARGE_SHARDS
    tracemalloc.start()
    images.open(root, dataset="files")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Cost(title, peak / count, "bytes", 100, "Peak memory a member")


def _write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


@contextlib.contextmanager
def _batches(source, *fields, size=BATCH):
    with hr.Loader(source, size, shuffle=True, fields=fields, threads=0) as loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        yield lambda: next(batches)


def _first(next_batch):
    return lambda: next_batch()[0]


def _compare(workload, ours, others, target):
    """Random streams differ, so the check is of the shape, type, mean and spread."""
    vision.check_alike(ours, others, CHECKED_BATCHES)
    works = {name: vision.for_seconds(each, TURN_SECONDS) for name, each in others.items()}
    rates = harness.rates({vision.OURS: vision.for_seconds(ours, TURN_SECONDS), **works}, ROUNDS)
    return list(vision.comparisons(workload, rates, None, dict.fromkeys(others, target)))


WORKLOADS = {
    "deit": deit,
    "evaluation": evaluation,
    "dino": dino,
    "shards": shards,
    "second-open": second_open,
}

if __name__ == "__main__":
    harness.main(WORKLOADS)
