"""Small files of each format, whose reading compiles the kernels for `headrace compile`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

from headrace.core.source import Source
from headrace.images import generate, opening

_SPLITS_AND_SWITCHES = list(itertools.product(("train", "test"), (None, False)))


def _arrays(folder: Path) -> Iterator[Source]:
    generate.write_mnist(folder, 4, 4)
    generate.write_cifar(folder, 5, 4)
    generate.write_cifar(folder, 5, 4, classes=100)
    for dataset in ("mnist", "cifar10", "cifar100"):
        for split, normalize in _SPLITS_AND_SWITCHES:
            yield opening.open(folder, dataset=dataset, split=split, normalize=normalize)


def _folders(folder: Path) -> Iterator[Source]:
    from PIL import Image

    for split in ("train", "val"):
        generate.write_class_folders(folder / split, 4, classes=["disc"])
        (folder / split / "plain").mkdir()
        for mode, suffix in itertools.product(("L", "RGB"), ("jpg", "png")):
            Image.new(mode, (90, 70)).save(folder / split / "plain" / f"{mode}.{suffix}")
    for dataset in ("folder", "imagenet"):
        for split, normalize in _SPLITS_AND_SWITCHES:
            source = opening.open(folder, dataset=dataset, split=split, normalize=normalize)
            yield source
            yield source.subset(range(4, len(source)))


FORMATS = {"MNIST and CIFAR": _arrays, "JPEG and PNG": _folders}
