"""Pictures: MNIST, CIFAR, Caltech101, ImageNet and class folders, and their transforms."""

from headrace.images.autoaugment import AutoAugment
from headrace.images.decode import read
from headrace.images.levels import ColorJitter, Normalize
from headrace.images.opening import open
from headrace.images.spatial import (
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
