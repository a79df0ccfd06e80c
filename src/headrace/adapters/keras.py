"""Keras 3, on any backend."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from headrace.adapters.checks import already_imported, check_loader
from headrace.loader.loader import Loader, begin_pass


def to_keras(loader: Loader) -> Any:
    """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`.

    Give the loader `fields=(inputs, targets)`, with sample weights such as "valid" as a third.
    Batches come in the loader's order, whatever Keras's `shuffle` says. Keras begins only whole
    epochs, so the loader's state moves on when one ends.

    Examples:
        >>> import keras
        >>> x = np.ones((8, 3), np.float32)
        >>> loader = hr.Loader(hr.from_arrays({"x": x, "y": x}), 4, fields=("x", "y"))
        >>> model = keras.Sequential([keras.layers.Dense(3)])
        >>> model.compile("sgd", "mse")
        >>> history = model.fit(hr.adapters.to_keras(loader), epochs=2, verbose=0)
        >>> loader.epoch
        2
    """
    keras = already_imported("keras")
    check_loader(loader, "numpy")
    return _dataset_class(keras.utils.PyDataset)(loader)


@functools.cache
def _dataset_class(py_dataset: type) -> type:
    return type("KerasBatches", (_Batches, py_dataset), {})


class _Batches:
    """The methods of the `PyDataset`, whose base class exists only once Keras is imported."""

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._loader = loader
        self._pass: Iterator[Any] | None = None
        self._epoch = loader.epoch
        self._taken = 0
        self._taken_before: int | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, step: int) -> Any:
        if self._pass is None or self._taken == len(self):
            return self._loader.batch(self._loader.epoch, step)
        # Keras shuffles the steps by a count that restarts with each `fit`. Following it would
        # defeat prefetching, and give a resumed run another order.
        self._taken += 1
        return next(self._pass)

    def on_epoch_begin(self) -> None:
        self._refuse_second_sharding()
        (self._epoch, position, _), batches = begin_pass(self._loader)
        if position:
            raise ValueError(
                f"The loaded state is partway through epoch {self._epoch}, and Keras runs only "
                f"whole epochs. Start this one again with loader.set_epoch({self._epoch})."
            )
        # Keras reads ahead of its model, so what it has taken is not what it has trained on.
        self._pass = batches
        self._taken = 0

    def on_epoch_end(self) -> None:
        # Keras also calls this as `fit` starts, having taken a batch if it had a model to build.
        only_looked = self._taken_before is None or self._taken == 1 < self._taken_before
        if self._taken and not only_looked and self._loader.epoch == self._epoch:
            self._loader.set_epoch(self._epoch + 1)
        self._pass, self._taken, self._taken_before = None, 0, self._taken

    def _refuse_second_sharding(self) -> None:
        distribution = already_imported("keras").distribution.distribution()
        if getattr(distribution, "auto_shard_dataset", False) and distribution.num_data_shards > 1:
            raise ValueError(
                "The loader divides the data among processes itself. Give it rank and world_size, "
                "and set auto_shard_dataset=False on the Keras distribution."
            )
