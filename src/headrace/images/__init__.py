"""Images: MNIST, CIFAR, Caltech101, ImageNet, folders and shards, and their transforms."""

import headrace.images.prepared
import headrace.images.sample.mixed  # noqa: F401 - It registers the sources that apply float steps.
from headrace.images.formats.decode import read
from headrace.images.opening import open
from headrace.images.transforms.autoaugment import AutoAugment
from headrace.images.transforms.colour import ColorJitter, Normalize
from headrace.images.transforms.filters import GaussianBlur, RandomGrayscale, RandomSolarize
from headrace.images.transforms.floats import RandomErasing
from headrace.images.transforms.mixup import MixUp
from headrace.images.transforms.operations import RandAugment, TrivialAugment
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
    "GaussianBlur",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "Resize",
    "TrivialAugment",
    "open",
    "read",
]
