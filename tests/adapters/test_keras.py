"""These run on the backend in KERAS_BACKEND; the last runs them again on the others."""

import os
import subprocess
import sys
import types

import numpy as np
import pytest

import headrace as hr
from tests.adapters.support import assert_kept_slices_stay_intact, halves, pooled, regression
from tests.conftest import ROOT

pytestmark = pytest.mark.heavy


@pytest.fixture
def keras():
    import keras

    return keras


def new_model(keras):
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse")
    return model


def new_loader(shuffle=True):
    return hr.Loader(regression(), 8, shuffle=shuffle, fields=("x", "y", "valid"), threads=2)


def weights_after(epochs):
    """The kernel that plain gradient descent reaches on the loader's batches, in its order."""
    loader, kernel, bias = new_loader(), np.zeros((3, 1)), 0.0
    for epoch in epochs:
        for x, y, _ in (loader.batch(epoch, step) for step in range(len(loader))):
            slope = 2 * (x @ kernel + bias - y) / len(x)
            kernel, bias = kernel - 0.05 * x.T @ slope, bias - 0.05 * slope.sum()
    return pytest.approx(kernel, abs=1e-5)


def test_fit_trains_on_each_epoch_in_the_loaders_order(keras):
    model, loader, val = new_model(keras), new_loader(), new_loader(shuffle=False)
    data = hr.adapters.to_keras(loader)
    assert isinstance(data, keras.utils.PyDataset)
    history = model.fit(data, validation_data=hr.adapters.to_keras(val), epochs=2, verbose=0)
    assert model.get_weights()[0] == weights_after([0, 1])
    assert history.history["val_loss"][1] < history.history["val_loss"][0]
    model.compile(keras.optimizers.SGD(0.05), "mse")
    model.fit(data, verbose=0)
    assert model.get_weights()[0] == weights_after([0, 1, 2])
    assert (loader.epoch, loader.position) == (3, 0)


def test_epochs_of_one_step_move_on(keras):
    loader = hr.Loader(regression(), 21, fields=("x", "y"))
    new_model(keras).fit(hr.adapters.to_keras(loader), epochs=3, verbose=0)
    assert loader.epoch == 3


def test_state_saved_by_a_callback_resumes_the_run(keras):
    model, loader, saved, within = new_model(keras), new_loader(), [], []
    callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: saved.append((model.get_weights(), loader.state_dict())),
        on_train_batch_end=lambda step, logs: within.append((loader.epoch, loader.position)),
    )
    model.fit(hr.adapters.to_keras(loader), epochs=3, callbacks=[callback], verbose=0)
    assert within[:2] == [(0, 0)] * 2

    resumed, loader = new_model(keras), new_loader()
    resumed.build((None, 3))
    resumed.set_weights(saved[0][0])
    loader.load_state_dict(saved[0][1])
    resumed.fit(hr.adapters.to_keras(loader), initial_epoch=1, epochs=3, verbose=0)
    assert np.array_equal(resumed.get_weights()[0], model.get_weights()[0])


def test_a_callback_can_tie_the_epoch_to_kerass(keras):
    model, loader = new_model(keras), new_loader()
    follow = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: loader.set_epoch(epoch)
    )
    data = hr.adapters.to_keras(loader)
    model.fit(data, initial_epoch=5, epochs=7, callbacks=[follow], verbose=0)
    assert model.get_weights()[0] == weights_after([5, 6])


def test_predict_keeps_the_order_and_bfloat16(keras):
    class Watch(keras.Model):
        def call(self, x):
            assert keras.backend.standardize_dtype(x.dtype) == "bfloat16"
            return keras.ops.cast(x, "float32")

    source, values = halves()
    data = hr.adapters.to_keras(hr.Loader(source, 1, fields=("x",)))
    model = Watch(autocast=False)
    for _ in range(2):
        assert np.array_equal(model.predict(data, verbose=0), values)


def test_memory_is_not_reused_under_kerass_batches(keras):
    data = hr.adapters.to_keras(hr.Loader(pooled(), 2, fields=("value",)))
    data.on_epoch_begin()
    tensors = (keras.ops.convert_to_tensor(values) for (values,) in data)
    assert_kept_slices_stay_intact(tensors, keras.ops.convert_to_numpy)


def test_what_keras_cannot_do_is_refused(keras, monkeypatch):
    loader = new_loader()
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="partway through epoch 0"):
        new_model(keras).fit(hr.adapters.to_keras(loader), verbose=0)

    two_hosts = types.SimpleNamespace(auto_shard_dataset=True, num_data_shards=2)
    monkeypatch.setattr(keras.distribution, "distribution", lambda: two_hosts)
    with pytest.raises(ValueError, match="auto_shard_dataset=False"):
        hr.adapters.to_keras(new_loader()).on_epoch_begin()


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_other_backends(backend):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not other_backends"]
    assert subprocess.call(command, cwd=ROOT, env={**os.environ, "KERAS_BACKEND": backend}) == 0
