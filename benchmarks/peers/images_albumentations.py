"""The default chains in albumentations, on arrays that OpenCV decodes."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["ALBUMENTATIONS_NO_TELEMETRY"] = "1"

import albumentations as alb
import cv2
import numpy as np
import torch
from albumentations.pytorch import ToTensorV2

from headrace.images.datasets.named import DATASETS
from headrace.images.transforms.autoaugment import MAGNITUDES
from headrace.images.transforms.policies import POLICIES

cv2.setNumThreads(0)


class Images(torch.utils.data.Dataset):
    """The samples of a torchvision data set, through albumentations. `keep` decodes files once."""

    def __init__(self, dataset, name, training=True, keep=False):
        if name == "imagenet":
            self.paths = [path for path, _ in dataset.samples]
            self.images = [_decode(path) for path in self.paths] if keep else None
        else:
            self.images = np.ascontiguousarray(dataset.data)
        self.labels = np.asarray(dataset.targets).tolist()
        normalize = alb.Normalize(DATASETS[name].mean, DATASETS[name].std)
        self.chain = alb.Compose([*_steps(name, training), normalize, ToTensorV2()], seed=0)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = _decode(self.paths[index]) if self.images is None else self.images[index]
        return self.chain(image=image)["image"], self.labels[index]


def _decode(path):
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def _steps(name, training):
    # Its holes never cross an edge. On 32 pixels, ours are 14 wide on average.
    hole = (14, 14) if name == "cifar10" else (16, 16)
    cutout = alb.CoarseDropout((1, 1), hole, hole, p=1)
    if name == "imagenet":
        # Its bilinear filter does not antialias, which is less work than the others do.
        if not training:
            return [alb.SmallestMaxSize(256), alb.CenterCrop(224, 224)]
        jitter = alb.ColorJitter(0.2, 0.2, 0.2, 0.1, p=1)
        return [alb.RandomResizedCrop((224, 224)), alb.HorizontalFlip(), jitter, cutout]
    side = 32 if name == "cifar10" else 28
    steps = [alb.Pad(4), alb.RandomCrop(side, side)]
    if name == "fashionmnist":
        steps += [alb.HorizontalFlip(), alb.Rotate(10, cv2.INTER_NEAREST, p=1)]
    if name == "cifar10":
        pairs = [[_operation(*step) for step in pair] for pair in POLICIES["cifar10"]]
        policy = alb.OneOf([alb.Sequential(pair, p=1) for pair in pairs], p=1)
        steps += [alb.HorizontalFlip(), policy, cutout]
    return steps


def _operation(name, p, level):
    """The nearest thing it has to one of AutoAugment's operations."""
    amount = 0.0 if level is None else float(MAGNITUDES[name][level])
    both, axis = (-amount, amount), name[-1]
    still = {"x": (0, 0), "y": (0, 0)}
    if name.startswith("shear"):
        degrees = tuple(np.degrees(np.arctan(both)))
        return alb.Affine(shear=still | {axis: degrees}, interpolation=cv2.INTER_CUBIC, p=p)
    if name.startswith("translate"):
        return alb.Affine(translate_percent=still | {axis: both}, interpolation=0, fill=128, p=p)
    return {
        "rotate": lambda: alb.Rotate(both, cv2.INTER_NEAREST, fill=128, p=p),
        "color": lambda: alb.ColorJitter(0, 0, amount, 0, p=p),
        "contrast": lambda: alb.RandomBrightnessContrast(0, amount, p=p),
        "brightness": lambda: alb.RandomBrightnessContrast(amount, 0, p=p),
        "sharpness": lambda: alb.Sharpen((amount, amount), p=p),
        "posterize": lambda: alb.Posterize(int(amount), p=p),
        "solarize": lambda: alb.Solarize((amount / 256, amount / 256), p=p),
        "invert": lambda: alb.InvertImg(p=p),
        "autocontrast": lambda: alb.AutoContrast(p=p),
        "equalize": lambda: alb.Equalize(p=p),
    }[name]()
