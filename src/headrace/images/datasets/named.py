"""The named data sets: where each lies below a root, its statistics and its default chains."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from headrace.core.transform import Transform
from headrace.datasets.classes import class_names
from headrace.datasets.splits import split_folder
from headrace.images.formats import cifar, idx
from headrace.images.transforms.autoaugment import AutoAugment
from headrace.images.transforms.base import Size
from headrace.images.transforms.colour import ColorJitter
from headrace.images.transforms.spatial import (
    CenterCrop,
    Cutout,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomRotation,
    Resize,
)
from headrace.io import paths

PHOTO_SIZE = 224
_RESIZE_BEFORE_CROP = 256 / 224


@dataclasses.dataclass(frozen=True)
class ImageDataset:
    """Facts about a data set.

    Attributes:
        places: The folders below a root in which it may lie. The root itself is tried last.
    """

    places: tuple[str, ...]
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


_IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DATASETS = {
    "mnist": ImageDataset(("MNIST/raw", "MNIST", "mnist", "raw"), (0.1307,), (0.3081,)),
    "fashionmnist": ImageDataset(("FashionMNIST/raw", "FashionMNIST", "fashion-mnist", "raw")),
    "cifar10": ImageDataset(
        ("cifar-10-batches-bin", "cifar-10-batches-py"),
        (0.4914, 0.4822, 0.4465),
        (0.2023, 0.1994, 0.2010),
    ),
    "cifar100": ImageDataset(
        ("cifar-100-binary", "cifar-100-python"), (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)
    ),
    "caltech101": ImageDataset(
        (
            "caltech101/101_ObjectCategories",
            "caltech101/caltech-101/101_ObjectCategories",
            "caltech-101/101_ObjectCategories",
            "101_ObjectCategories",
        )
    ),
    "imagenet": ImageDataset(("ILSVRC2012", "ILSVRC/Data/CLS-LOC"), *_IMAGENET_STATISTICS),
    "folder": ImageDataset((), *_IMAGENET_STATISTICS),
    "files": ImageDataset((), *_IMAGENET_STATISTICS),
}
IDX_CLASSES = {
    "mnist": tuple("0123456789"),
    "fashionmnist": (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}
CIFARS = {"cifar10": cifar.CIFAR10, "cifar100": cifar.CIFAR100}
CALTECH_CLUTTER = "BACKGROUND_Google"


def folders_with(dataset: str, root: str, training: bool) -> Iterator[str]:
    """The folders at or below `root` that hold a split of `dataset`, the likeliest first."""
    below = [paths.join(root, place) for place in DATASETS[dataset].places]
    for folder in filter(paths.is_folder, [*below, root]):
        if dataset in IDX_CLASSES:
            is_here = idx.find(folder, training) is not None
        elif dataset in CIFARS:
            is_here = bool(CIFARS[dataset].find(folder, training))
        elif dataset == "imagenet":
            is_here = split_folder(folder, "train" if training else "val") is not None
        elif dataset == "caltech101":
            is_here = folder != root or _is_caltech(folder)
        else:
            is_here = True
        if is_here:
            yield folder


def default_chain(dataset: str, augment: bool, size: Size) -> list[Transform]:
    """The steps, before normalising, that give images of `size`."""
    if dataset in IDX_CLASSES or dataset in CIFARS:
        crop = RandomCrop(size, padding=4)
        if not augment:
            return []
        if dataset in CIFARS:
            return [crop, RandomFlip(), AutoAugment("cifar10"), Cutout(16)]
        return [crop] if dataset == "mnist" else [crop, RandomFlip(), RandomRotation(10)]
    resize = Resize(round(max(size) * _RESIZE_BEFORE_CROP))
    if not augment:
        return [resize, CenterCrop(size)]
    if dataset == "caltech101":
        return [resize, RandomCrop(size), RandomFlip(), RandomRotation(10)]
    return [RandomResizedCrop(size), RandomFlip(), ColorJitter(0.2, 0.2, 0.2, 0.1), Cutout(16)]


def _is_caltech(folder: str) -> bool:
    """A root that holds other data sets must not be taken for Caltech101's class folders."""
    known = {CALTECH_CLUTTER, "Faces", "Leopards", "Motorbikes", "accordion", "airplanes"}
    return folder.endswith("101_ObjectCategories") or not known.isdisjoint(class_names(folder))
