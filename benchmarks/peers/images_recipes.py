"""DeiT's and DINO's recipes in timm and torchvision, and tar shards in webdataset."""

import random
import sys

import torch
import webdataset
from PIL import ImageFilter
from timm.data import FastCollateMixup, Mixup, create_transform
from timm.data.random_erasing import RandomErasing
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from benchmarks.peers import images_torchvision, vision
from headrace.images.datasets.named import DATASETS

MEAN, STD = DATASETS["imagenet"].mean, DATASETS["imagenet"].std
MIXING = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "label_smoothing": 0.1, "num_classes": 1000}
DEIT = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic"}


def deit(folder, batch_size):
    """As DeiT's own code has it: floats for each image, then mixing for the batch."""
    chain = create_transform(224, re_prob=0.25, re_mode="pixel", **DEIT)
    loaded, mix = _endless(datasets.ImageFolder(folder, chain), batch_size), Mixup(**MIXING)
    return lambda: mix(*next(loaded))


def deit_on_bytes(folder, batch_size):
    """As timm's training script has it: bytes are mixed, and a whole batch becomes floats."""
    dataset = datasets.ImageFolder(folder, create_transform(224, use_prefetcher=True, **DEIT))
    loaded = _endless(dataset, batch_size, collate_fn=FastCollateMixup(**MIXING))
    erase = RandomErasing(0.25, mode="pixel", device="cpu")
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    def next_batch():
        images, labels = next(loaded)
        return erase(images.float().sub_(mean).div_(std)), labels

    return next_batch


def evaluation(folder):
    return datasets.ImageFolder(folder, create_transform(224, interpolation="bicubic"))


def dino(folder, batch_size, on_tensors):
    """Two large and eight small views: on Pillow images as in DINO's code, or in v2 on tensors."""
    library = v2 if on_tensors else transforms
    to_floats = v2.ToDtype(torch.float32, scale=True) if on_tensors else library.ToTensor()

    def view(size, scale, blur, solarize=0):
        bicubic = library.InterpolationMode.BICUBIC
        return library.Compose(
            [
                library.RandomResizedCrop(size, scale, interpolation=bicubic),
                library.RandomHorizontalFlip(),
                library.RandomApply([library.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                library.RandomGrayscale(0.2),
                library.RandomApply([v2.GaussianBlur(9) if on_tensors else _blur], blur),
                library.RandomSolarize(128, solarize),
                to_floats,
                library.Normalize(MEAN, STD, inplace=True),
            ]
        )

    views = [
        view(224, (0.4, 1), 1),
        view(224, (0.4, 1), 0.1, 0.2),
        *[view(96, (0.05, 0.4), 0.5)] * 8,
    ]
    options = {"loader": lambda path: decode_image(path, ImageReadMode.RGB)} if on_tensors else {}
    dataset = datasets.ImageFolder(folder, lambda image: [each(image) for each in views], **options)
    return vision.batches(dataset, batch_size)


def shards(paths, root, batch_size):
    """The usual chain. It reads each shard in order, and shuffles only within a buffer."""
    chain = images_torchvision.usual(root, "imagenet").transform
    dataset = webdataset.WebDataset(list(map(str, paths)), shardshuffle=100).repeat().shuffle(100)
    dataset = dataset.decode("pil").to_tuple("jpg", "cls").map_tuple(chain, int)
    loaded = iter(data.DataLoader(dataset, batch_size))
    return lambda: next(loaded)[0]


def _blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def _endless(dataset, batch_size, **options):
    torch.set_num_threads(1)
    sampler = data.RandomSampler(dataset, num_samples=sys.maxsize)
    return iter(data.DataLoader(dataset, batch_size, sampler=sampler, **options))
