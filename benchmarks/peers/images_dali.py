"""The default chains in DALI, on the CPU."""

import itertools
import warnings

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import auto_augment

from headrace.images.datasets.named import DATASETS


def batches(dataset, name, batch_size, training=True, threads=1):
    """Gives a function that makes the next batch of a torchvision data set's samples."""
    # Its own AutoAugment uses names that it has deprecated, and it overrides any filter.
    with warnings.catch_warnings(record=True):
        pipeline = _pipeline(
            dataset,
            name,
            batch_size,
            training,
            batch_size=batch_size,
            num_threads=threads,
            device_id=None,
            seed=0,
            # Nothing is made ahead, which would be timed as another contender's turn.
            exec_pipelined=False,
            exec_async=False,
            exec_dynamic=False,
            prefetch_queue_depth=1,
        )
        pipeline.build()
    return lambda: pipeline.run()[0]


@pipeline_def(enable_conditionals=True)
def _pipeline(dataset, name, rows, training):
    if name == "imagenet":
        images, labels = _photographs(dataset, training)
        side = 224
    else:
        stored = np.ascontiguousarray(dataset.data)
        stored = stored.reshape(*stored.shape[:3], -1)
        side = stored.shape[1]
        images, labels = _stored(stored, np.asarray(dataset.targets), rows)
        corner = fn.random.uniform(values=list(range(-4, 5)), shape=[2], dtype=types.INT32)
        images = fn.slice(
            images, start=corner, shape=[side, side], axis_names="HW", out_of_bounds_policy="pad"
        )
    if name in ("fashionmnist", "cifar10"):
        images = fn.flip(images, horizontal=fn.random.coin_flip())
    if name == "fashionmnist":
        angle = fn.random.uniform(range=(-10, 10))
        images = fn.rotate(
            images, angle=angle, keep_size=True, fill_value=0, interp_type=types.INTERP_NN
        )
    if name == "cifar10":
        images = auto_augment.auto_augment(images, "reduced_cifar10", shape=[side, side])
    if training and name in ("cifar10", "imagenet"):
        centre = fn.random.uniform(range=(0, side), shape=[2])
        images = fn.erase(
            images, anchor=centre, shape=[16, 16], axis_names="HW", centered_anchor=True
        )
    images = fn.crop_mirror_normalize(
        images,
        crop=(side, side),
        mirror=fn.random.coin_flip() if training and name == "imagenet" else 0,
        mean=[255 * value for value in DATASETS[name].mean],
        std=[255 * value for value in DATASETS[name].std],
    )
    return images, labels


def _stored(images, labels, rows):
    starts = range(0, len(images) - rows + 1, rows)
    parts = itertools.cycle([(images[at : at + rows], labels[at : at + rows]) for at in starts])
    return fn.external_source(lambda: next(parts), num_outputs=2, layout=["HWC", ""])


def _photographs(dataset, training):
    files, labels = fn.readers.file(file_root=str(dataset.root), shuffle_after_epoch=training)
    if not training:
        return fn.resize(fn.decoders.image(files), resize_shorter=256), labels
    crops = fn.decoders.image_random_crop(files, random_area=(0.08, 1.0))
    factors = {
        name: fn.random.uniform(range=(0.8, 1.2))
        for name in ("brightness", "contrast", "saturation")
    }
    hue = fn.random.uniform(range=(-36, 36))
    return fn.color_twist(fn.resize(crops, size=(224, 224)), hue=hue, **factors), labels
