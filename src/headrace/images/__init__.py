"""Images: MNIST, CIFAR, Caltech101, ImageNet and class folders, and their transforms."""

import headrace.images.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.images.formats.decode import read
from headrace.images.opening import open
from headrace.images.transforms.autoaugment import AutoAugment
from headrace.images.transforms.colour import ColorJitter, Normalize
from headrace.images.transforms.spatial import (
    CenterCrop,
    Cutout,
    Pad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomRotation,
    Resize,
)

__all__ = [
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "Cutout",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "Resize",
    "open",
    "read",
]
