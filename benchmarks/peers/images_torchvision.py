"""The default chains in torchvision: the usual one on Pillow images, and v2 on tensors."""

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision import datasets, transforms
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from headrace.images.datasets.named import DATASETS
from headrace.images.transforms.autoaugment import MAGNITUDES
from headrace.images.transforms.policies import POLICIES

FILL = (128, 128, 128)
ENHANCERS = {
    "color": ImageEnhance.Color,
    "contrast": ImageEnhance.Contrast,
    "sharpness": ImageEnhance.Sharpness,
    "brightness": ImageEnhance.Brightness,
}


def pillow_operation(image, name, amount):
    """One of AutoAugment's operations, as the usual recipe has Pillow do it."""
    if name in ENHANCERS:
        return ENHANCERS[name](image).enhance(1 + amount)
    if name.startswith("shear"):
        matrix = (1, amount, 0, 0, 1, 0) if name == "shear_x" else (1, 0, 0, amount, 1, 0)
        return image.transform(image.size, Image.AFFINE, matrix, Image.BICUBIC, fillcolor=FILL)
    if name.startswith("translate"):
        x, y = (amount * image.width, 0) if name == "translate_x" else (0, amount * image.height)
        return image.transform(image.size, Image.AFFINE, (1, 0, x, 0, 1, y), fillcolor=FILL)
    if name == "rotate":
        return image.rotate(amount, fillcolor=FILL)
    if name == "posterize":
        return ImageOps.posterize(image, int(abs(amount)))
    if name == "solarize":
        return ImageOps.solarize(image, abs(amount))
    return getattr(ImageOps, name)(image)


class PillowAutoAugment:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, image):
        policy, (choice, *draws) = POLICIES["cifar10"], self.rng.random(5).tolist()
        for step, (name, probability, level) in enumerate(policy[int(choice * len(policy))]):
            if draws[step] < probability:
                amount = 0 if level is None else float(MAGNITUDES[name][level])
                image = pillow_operation(image, name, amount if draws[step + 2] < 0.5 else -amount)
        return image


class Cutout:
    """On a (C, H, W) tensor, in place."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, image):
        y, x = (int(side * self.rng.random()) for side in image.shape[1:])
        image[:, max(0, y - 8) : y + 8, max(0, x - 8) : x + 8] = 0
        return image


class TensorImages(torch.utils.data.Dataset):
    """uint8 tensors that are already in memory, which is what v2 is fastest on."""

    def __init__(self, dataset, transform):
        images = torch.as_tensor(dataset.data)
        self.images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
        self.images = self.images.contiguous()
        self.labels = torch.as_tensor(dataset.targets).tolist()
        self.transform = transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.images[index].clone()), self.labels[index]


class UncheckedCifar(datasets.CIFAR10):
    """Generated files do not have the official MD5 sums."""

    def _check_integrity(self):
        return True

    def _load_meta(self):
        pass


def usual(root, name, training=True):
    """The data set with the usual chain."""
    steps = _steps(transforms, name, training, PillowAutoAugment())
    return _open(root, name, training, _finish(steps, name, training, transforms))


def version_2(root, name, training=True):
    """The data set with v2's transforms on uint8 tensors, and torchvision's own decoder."""
    policy = v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10, fill=128)
    chain = _finish(_steps(v2, name, training, policy), name, training, v2)
    if name == "imagenet":
        return _open(root, name, training, chain, loader=_decode)
    return TensorImages(_open(root, name, training, None), chain)


def _decode(path):
    return decode_image(path, ImageReadMode.RGB)


def _steps(library, name, training, policy):
    flip = library.RandomHorizontalFlip()
    if name == "mnist":
        return [library.RandomCrop(28, padding=4)]
    if name == "fashionmnist":
        return [library.RandomCrop(28, padding=4), flip, library.RandomRotation(10)]
    if name == "cifar10":
        return [library.RandomCrop(32, padding=4), flip, policy]
    if training:
        return [library.RandomResizedCrop(224), flip, library.ColorJitter(0.2, 0.2, 0.2, 0.1)]
    return [library.Resize(256), library.CenterCrop(224)]


def _finish(steps, name, training, library):
    steps.append(v2.ToDtype(torch.float32, scale=True) if library is v2 else library.ToTensor())
    if training and name in ("cifar10", "imagenet"):
        steps.append(Cutout())
    if name != "fashionmnist":
        steps.append(library.Normalize(DATASETS[name].mean, DATASETS[name].std, inplace=True))
    return transforms.Compose(steps)


def _open(root, name, training, chain, **options):
    if name == "imagenet":
        return datasets.ImageFolder(root / ("train" if training else "val"), chain, **options)
    kinds = {"mnist": datasets.MNIST, "fashionmnist": datasets.FashionMNIST}
    return kinds.get(name, UncheckedCifar)(root, transform=chain, download=False)
