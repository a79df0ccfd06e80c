"""`open`: from a path and options to a source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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
from headrace.base.types import PathLike
from headrace.core.source import Source
from headrace.core.transform import Transform
from headrace.datasets.classes import label_table
from headrace.datasets.named import find_dataset
from headrace.datasets.splits import is_training, split_folder
from headrace.images.datasets import downloads, imagenet
from headrace.images.datasets.files import open_files
from headrace.images.datasets.named import (
    CIFARS,
    DATASETS,
    IDX_CLASSES,
    PHOTO_SIZE,
    default_chain,
    folders_with,
)
from headrace.images.datasets.packed import is_packed, open_packed
from headrace.images.datasets.splits import open_split
from headrace.images.formats import cifar, idx
from headrace.images.formats.raw import RawImages
from headrace.images.sample.chain import build_chain, check_steps
from headrace.images.sample.per_image import MASK_FILL, Step
from headrace.images.sample.views import Views, check_views
from headrace.images.source import ImageSource, Relabel
from headrace.images.transforms.base import check_size
from headrace.io import paths


def open(
    path: paths.Paths,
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
    labels: PathLike | Sequence[Any] | None = None,
    label_columns: Sequence[str | int | Sequence[str | int]] | None = None,
    masks: PathLike | None = None,
    mask_fill: int = MASK_FILL,
    views: Mapping[str, Sequence[Transform | Callable[[Any], Any]] | Step] | int | None = None,
) -> ImageSource:
    """Open an image data set where it lies, with a chain of transforms.

    A sample has `image`, by default float32 (channels, height, width), and `label` (int64), a
    position in `source.classes`. With `dataset="files"` it also has the text field `name`, and has
    `label` only if there are labels.

    Args: Choosing the images
        path: The data set's own folder, or a root that holds it as torchvision lays it out. For
            "files", a folder, a glob or a list, of images and of tar, zip and Parquet files.
        dataset: "mnist", "fashionmnist", "cifar10", "cifar100", "caltech101", "imagenet";
            "folder" for images in one folder for each class, which may be in a tar or zip file;
            or "files" for any others, which also gives the field `name`.
        split: "train", "val" or "test". With one held-out split, the last two are the same.
            With "files" it only chooses the chain, unless there is a split_ratio.
        split_ratio: For class folders without a held-out split, and for "files": the share of each
            class that trains. By default 0.9 for Caltech101, and everything otherwise.
        download: Fetch the data set if it is not there.

    Args: Labels and masks
        labels: With "files": a class for each image, or a CSV file of names and classes, whose
            rows then choose the images.
        label_columns: That table's headings or positions, (name, label); by default the first
            two. Several labels, as in ("id", ["a", "b"]), give a float32 vector.
        label_transform: A function that gives the label to deliver for a class number. It is called
            once for each class, when the data is opened.
        coarse_labels: Use CIFAR-100's 20 superclasses in place of its 100 classes.
        masks: With "files": a folder with a mask for each image, paired by stem. It gives `mask`,
            int64 (height, width), which every geometric step moves with the image.
        mask_fill: A mask's value where its pixel comes from outside the image.

    Args: Transforms
        augment: Use the training chain, not the test chain. By default, for the training split.
        size: What the default chains of image files crop to: one side or (height, width), 224 by
            default. The resize before a centre crop keeps the ratio 256 / 224.
        transform: Steps that replace the whole chain: transforms from this module, and callables
            that take a Pillow image. Bytes that come out of them are divided by 255.
        views: Chains by name, each of which gives a field in place of `image`. A number gives
            that many draws of the default chain, as `view0`, `view1` and so on.
        normalize: True for the data set's mean and standard deviation, False to only divide by
            255, or (mean, std). By default True, unless there is a transform or views.

    Args: The delivered arrays
        dtype: "float32", "float16", "bfloat16", or "uint8" for the bytes before normalising.
        layout: "CHW" or "HWC".
        time_steps: Repeat each image this often along a new first axis, for spiking networks. The
            repeats are a view with stride 0, so copy a batch before writing to it.
        time_first: With time steps, batches are (time, batch, ...).

    Args: Speed
        cache: Keep decoded image files in the loader's `memory`, at 3 bytes a pixel. Augmentation
            stays fresh. It pays when the images fit; `loader.report()` counts the hits.
        reduce_to: Decode large JPEG files at a reduced scale, leaving both sides at least this
            long. It is faster, and changes the pixels.

    Examples:
        >>> photos = hr.images.open(hr.sample_data("images/folders"), dataset="folder", size=64)
        >>> len(photos), photos.classes
        (12, ['cross', 'disc', 'ring'])
        >>> next(iter(hr.Loader(photos, 4)))["image"].shape
        (4, 3, 64, 64)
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
    if views is not None:
        refuse_given("with views=", transform=transform)
        if not isinstance(views, int):
            refuse_given("with views=", augment=augment, size=size)
        if masks is not None:
            raise ValueError("One mask cannot follow several views. Leave out masks or views.")
    if dataset != "files":
        circumstance = f'with dataset="{dataset}", but only with "files"'
        refuse_given(circumstance, labels=labels, label_columns=label_columns, masks=masks)
    mask_fill = check_int("mask_fill", mask_fill, -(2**63), 2**63 - 1)
    if masks is not None and reduce_to is not None:
        raise ValueError("reduce_to shrinks images, but not their masks. Leave it out.")
    if masks is None and mask_fill != MASK_FILL:
        refuse_given("without masks", mask_fill=mask_fill)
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
    steps = None if transform is None else check_steps(transform)
    count = check_int("views", views, 1) if isinstance(views, int) else 0
    chains = None if views is None or count else check_views(views)

    images: RawImages
    decoding: dict[str, Any] = {"cache": cache, "reduce_to": reduce_to}
    if dataset == "files":
        refuse_given("with files", download=download or None)
        tables: dict[str, Any] = {"labels": labels, "label_columns": label_columns, "masks": masks}
        images = open_files(path, split, split_ratio, **tables, **decoding)
    elif dataset == "folder" and not download and is_packed(path):
        images = open_packed(path, split, split_ratio, **decoding)
    elif is_stored:
        folder = _find(dataset, _root(path), training, download)
        if dataset in IDX_CLASSES:
            images = idx.load(folder, training, IDX_CLASSES[dataset])
        else:
            files = cifar.CIFAR100_COARSE if coarse_labels else CIFARS[dataset]
            images = files.load(folder, training)
    elif dataset == "imagenet":
        images = _open_imagenet(_root(path), split, split_ratio, download, decoding)
    else:
        folder = _find(dataset, _root(path), training, download)
        images = open_split(dataset, folder, split, split_ratio, **decoding)

    if steps is None and chains is None:
        augment = training if augment is None else augment
        steps = [*default_chain(dataset, augment, images.size or crop)]
        normalize = dtype != np.uint8 if normalize is None else normalize
        chains = [(f"view{number}", steps) for number in range(count)] or None
    if normalize is True:
        normalize = DATASETS[dataset].mean, DATASETS[dataset].std
    relabel = None if label_transform is None else _relabel(images, label_transform)
    chain: Source
    if chains is None:
        options: dict[str, Any] = {"mask_fill": mask_fill, "relabel": relabel}
        chain = build_chain(images, steps or (), normalize, dtype, layout, **options)
    else:
        chain = Views(images, chains, normalize, dtype, layout).transform(*filter(None, [relabel]))
    return ImageSource(chain, f"{dataset}, {split}", time_steps, bool(time_first))


def _root(path: Any) -> str:
    """Only collections take several paths, and `resolve` refuses a list."""
    return paths.resolve(path)


def _open_imagenet(
    root: str, split: str, split_ratio: float | None, download: bool, decoding: dict[str, Any]
) -> RawImages:
    training = is_training(split)
    if download:
        _find("imagenet", root, training, download)
    if images := imagenet.open_as_downloaded(root, split, split_ratio, **decoding):
        return images
    folder = _find("imagenet", root, training, False)
    known = [] if split_folder(folder, "train") else imagenet.training_classes(root)
    return open_split("imagenet", folder, split, split_ratio, known_classes=known, **decoding)


def _relabel(images: RawImages, label_transform: Callable[[int], Any]) -> Relabel:
    count = len(images.classes)
    if not (images.has_classes and 0 <= images.labels().min() <= images.labels().max() < count):
        raise ValueError("label_transform needs a class for every image. Use source.map instead.")
    return Relabel(label_table(images.classes, label_transform))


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
