"""TensorFlow's `tf.data`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.adapters.checks import already_imported, check_loader
from headrace.base.types import Array
from headrace.core.field import Field
from headrace.loader.delivery.base import is_numeric
from headrace.loader.loader import Loader, batch_fields


def to_tf_data(loader: Loader) -> Any:
    """A `tf.data.Dataset` of the loader's batches. Each pass over it is the next epoch.

    Text becomes `tf.string`, and dates become int64 counts of their unit since 1970. It reads no
    batch ahead, so the loader's state is exact unless `prefetch` or a parallel `map` is added.

    Examples:
        >>> import tensorflow as tf
        >>> loader = hr.Loader(hr.from_arrays({"x": np.arange(6)}), 4)
        >>> [int(tf.reduce_sum(batch["x"])) for batch in hr.adapters.to_tf_data(loader)]
        [6, 9]
    """
    tf = already_imported("tensorflow")
    check_loader(loader, "numpy")
    structure: Any
    if isinstance(fields := batch_fields(loader), dict):
        structure = {name: _tensor_spec(tf, name, field) for name, field in fields.items()}
    else:
        structure = tuple(_tensor_spec(tf, name, field) for name, field in fields)

    def batches() -> Iterator[Any]:
        return (tf.nest.map_structure(_storable, batch) for batch in loader)

    options = tf.data.Options()
    # Each of these two rewrites would read ahead, unasked.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    dataset = tf.data.Dataset.from_generator(batches, output_signature=structure)
    return dataset.with_options(options)


def _tensor_spec(tf: Any, name: str, field: Field) -> Any:
    shape = list(field.shape)
    shape.insert(field.batch_axis, None)
    if is_numeric(field.dtype):
        return tf.TensorSpec(shape, field.dtype)
    if field.dtype.kind not in "SUMm":
        raise ValueError(
            f"TensorFlow has no dtype for {name!r}, {field}. Leave it out with fields=."
        )
    return tf.TensorSpec(shape, tf.string if field.dtype.kind in "SU" else tf.int64)


def _storable(array: Array) -> Array:
    if array.dtype.kind == "U":
        return np.char.encode(array, "utf-8")
    return array.view(np.int64) if array.dtype.kind in "Mm" else array
