"""`open`: from a path and options to a source."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import (
    FLOAT_DTYPES,
    GRID_LAYOUTS,
    check_choice,
    check_dtype,
    check_functions,
    check_int,
    check_number,
    check_switches,
    refuse_given,
)
from headrace.base.errors import listing
from headrace.base.types import DType, PathLike
from headrace.core.source import Source
from headrace.core.transform import Transform
from headrace.datasets.classes import label_table
from headrace.datasets.named import find_dataset
from headrace.datasets.splits import is_training
from headrace.images.datasets import downloads
from headrace.images.datasets.named import (
    CIFARS,
    DATASETS,
    IDX_CLASSES,
    PHOTO_SIZE,
    default_chain,
    folders_with,
)
from headrace.images.datasets.splits import open_split
from headrace.images.formats import cifar, idx
from headrace.images.formats.in_memory import ImageArray
from headrace.images.formats.raw import RawImages
from headrace.images.sample.per_image import PerImage, Step, count_single_steps
from headrace.images.source import ImageSource, Relabel
from headrace.images.transforms.base import check_size, form_of
from headrace.images.transforms.colour import Normalize, Relayout
from headrace.io import paths


def open(
    path: PathLike,
    *,
    dataset: str,
    split: str = "train",
    augment: bool | None = None,
    transform: Sequence[Transform | Callable[[Any], Any]] | Step | None = None,
    label_transform: Callable[[int], Any] | None = None,
    normalize: bool | tuple[Any, Any] | None = None,
    dtype: npt.DTypeLike = "float32",
    layout: str = "CHW",
    size: int | Sequence[int] | None = None,
    split_ratio: float | None = None,
    coarse_labels: bool = False,
    time_steps: int | None = None,
    time_first: bool = False,
    cache: bool = False,
    reduce_to: int | None = None,
    download: bool = False,
) -> ImageSource:
    """Open an image data set, with the fields `image` and `label` (int64) and `.classes`.

    Args:
        path: The data set's own folder, or a root that holds it as torchvision lays it out.
        dataset: "mnist", "fashionmnist", "cifar10", "cifar100", "caltech101", "imagenet", or
            "folder" for any other images in one folder for each class.
        split: "train", "val" or "test". With one held-out split, the last two are the same.
        augment: Use the training chain, not the test chain. By default, for the training split.
        transform: Steps that replace the whole chain: transforms from this module, and callables
            that take a Pillow image. Bytes that come out of them are divided by 255.
        label_transform: Gives the label to deliver for each class number. Called once a class.
        normalize: True for the data set's mean and standard deviation, False to only divide by
            255, or (mean, std). By default True, unless there is a transform.
        dtype: "float32", "float16", "bfloat16", or "uint8" for the bytes before normalising.
        layout: "CHW" or "HWC".
        size: What the default chains of image files crop to, 224 by default.
        split_ratio: For class folders without a held-out split: the share of each class that
            trains. By default 0.9 for Caltech101, and everything otherwise.
        coarse_labels: CIFAR-100's 20 superclasses in place of its 100 classes.
        time_steps: Repeat each image this often along a new first axis, without copying it.
        time_first: With time steps, batches are (time, batch, ...).
        cache: Keep decoded image files in the loader's memory.
        reduce_to: Decode large JPEG files at a reduced scale, leaving both sides at least this
            long. It is faster, and changes the pixels.
        download: Fetch the data set if it is not there.
    """
    check_choice("dataset", dataset, DATASETS)
    check_choice("layout", layout, GRID_LAYOUTS)
    check_switches(augment=augment, coarse_labels=coarse_labels, time_first=time_first)
    check_switches(cache=cache, download=download)
    check_functions(label_transform=label_transform)
    training, dtype = is_training(split), check_dtype(dtype, (*FLOAT_DTYPES, "uint8"))
    is_stored = dataset in IDX_CLASSES or dataset in CIFARS
    if is_stored:
        refuse_given(f"with {dataset}", size=size, split_ratio=split_ratio, reduce_to=reduce_to)
    if transform is not None:
        refuse_given("with transform=, which replaces the chain", augment=augment, size=size)
    if dataset != "cifar100":
        refuse_given(f"with {dataset}", coarse_labels=coarse_labels or None)
    if time_steps is None:
        refuse_given("without time_steps", time_first=time_first or None)
    else:
        time_steps = check_int("time_steps", time_steps, 1)
    if split_ratio is not None:
        split_ratio = check_number("split_ratio", split_ratio, 0, 1)
    if reduce_to is not None:
        reduce_to = check_int("reduce_to", reduce_to, 1)
    crop = check_size(PHOTO_SIZE if size is None else size)
    steps = None if transform is None else _check_steps(transform)

    folder = _find(dataset, paths.resolve(path), training, download)
    images: RawImages
    if dataset in IDX_CLASSES:
        images = idx.load(folder, training, IDX_CLASSES[dataset])
    elif dataset in CIFARS:
        files = cifar.CIFAR100_COARSE if coarse_labels else CIFARS[dataset]
        images = files.load(folder, training)
    else:
        images = open_split(dataset, folder, split, split_ratio, cache=cache, reduce_to=reduce_to)

    if steps is None:
        augment = training if augment is None else augment
        steps = [*default_chain(dataset, augment, images.size or crop)]
        normalize = dtype != np.uint8 if normalize is None else normalize
    elif steps and isinstance(last := steps[-1], Normalize) and dtype != np.uint8:
        own = dtype if last.dtype == "float32" else last.dtype
        steps[-1] = dataclasses.replace(last, dtype=own, layout=last.layout or layout)
    if normalize is True:
        normalize = DATASETS[dataset].mean, DATASETS[dataset].std
    chain = _finished(_chained(images, steps, dtype), normalize, dtype, layout)
    if label_transform is not None:
        chain = chain.transform(Relabel(label_table(images.classes, label_transform)))
    return ImageSource(chain, f"{dataset}, {split}", time_steps, bool(time_first))


def _check_steps(transform: Any) -> list[Step]:
    steps = list(transform) if isinstance(transform, list | tuple) else [transform]
    for step in steps:
        if isinstance(step, type) or not (isinstance(step, Transform) or callable(step)):
            raise ValueError(
                f"transform takes transforms such as RandomFlip(), and functions; got {step!r}."
            )
    return steps


def _find(dataset: str, root: str, training: bool, download: bool) -> str:
    """The folder that holds the split."""
    return find_dataset(
        lambda: next(folders_with(dataset, root, training), None),
        root,
        downloads.for_split(dataset, training),
        fetch=download,
        expected=f"The {'training' if training else 'held-out'} split of {dataset} is neither "
        f"here nor in {listing(DATASETS[dataset].places)}.",
    )


def _chained(images: RawImages, steps: Sequence[Any], dtype: DType) -> Source:
    singles = count_single_steps(images, steps)
    if isinstance(images, ImageArray) and singles == 0:
        return images.transform(*steps)
    floats = np.dtype(np.float32) if dtype == np.uint8 else dtype
    return PerImage(images, steps[:singles], floats).transform(*steps[singles:])


def _finished(chain: Source, normalize: Any, dtype: DType, layout: str) -> Source:
    """`chain`, with a last step that turns its bytes into what was asked for."""
    image = chain.spec["image"]
    form = form_of(image.shape, image.axes) if image.dtype == np.uint8 else None
    if normalize and (form is None or dtype == np.uint8):
        raise ValueError("normalize needs a chain that ends in bytes, and a float dtype.")
    if form is None:
        return chain
    if dtype == np.uint8:
        return chain if form.layout == layout else chain.transform(Relayout(layout))
    if normalize and not (isinstance(normalize, Sequence) and len(normalize) == 2):
        raise ValueError(f"normalize must be True, False or (mean, std); got {normalize!r}.")
    return chain.transform(Normalize(*(normalize or ()), dtype=dtype, layout=layout))
