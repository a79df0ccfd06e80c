import time

import numpy as np
import pytest

import headrace as hr
from tests.adapters.support import TimeFirst, halves, pooled
from tests.sources import Noisy, assert_same_batches, run

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def tf():
    import tensorflow

    return tensorflow


def test_each_pass_is_the_loaders_next_epoch():
    dataset = hr.adapters.to_tf_data(hr.Loader(Noisy(10), 4, shuffle=True))
    found = [batch for _ in range(2) for batch in dataset.as_numpy_iterator()]
    assert_same_batches(found, run(hr.Loader(Noisy(10), 4, shuffle=True), 2))


def test_state_is_what_the_loop_has_been_handed():
    loader = hr.Loader(Noisy(40), 4, shuffle=True, fields=("index", "draw"))
    batches = iter(hr.adapters.to_tf_data(loader).map(lambda index, draw: index))
    for _ in range(3):
        next(batches)
    time.sleep(0.1)  # Time for TensorFlow to read ahead, if it were going to.
    resumed = hr.Loader(Noisy(40), 4, shuffle=True, fields=("index",))
    resumed.load_state_dict(loader.state_dict())
    rest = [index.numpy().tolist() for (index,) in hr.adapters.to_tf_data(resumed)]
    assert len(rest) == 7
    assert rest == [index.numpy().tolist() for index in batches]


def test_every_kind_of_field_has_a_signature(tf):
    source = hr.from_arrays(
        {"ragged": [[1.0], [2.0, 3.0]], "name": ["a", "é"], "time": np.array([5, 6], "M8[h]")}
    )
    dataset = hr.adapters.to_tf_data(hr.Loader(source, 2))
    assert dataset.element_spec["ragged"] == tf.TensorSpec([None, None], tf.float64)
    (batch,) = dataset.as_numpy_iterator()
    assert batch["ragged"].tolist() == [[1, 0], [2, 3]]
    assert batch["ragged_length"].tolist() == [1, 2]
    assert batch["name"].tolist() == [b"a", "é".encode()]
    assert batch["time"].tolist() == [5, 6]

    loader = hr.Loader(TimeFirst(), 4, fields=("x",), normalize={"x": (0, 2)}, dtype="float16")
    dataset = hr.adapters.to_tf_data(loader)
    assert dataset.element_spec == (tf.TensorSpec([3, None, 2], tf.float16),)
    assert np.array_equal(next(iter(dataset))[0], loader.batch(0, 0)[0])

    with pytest.raises(ValueError, match="no dtype for 'record'"):
        hr.adapters.to_tf_data(hr.Loader(hr.from_arrays({"record": np.zeros(2, "i4,f4")}), 2))


def test_bfloat16_arrives_as_bfloat16(tf):
    source, values = halves()
    (batch,) = hr.adapters.to_tf_data(hr.Loader(source, 4))
    assert batch["x"].dtype == tf.bfloat16
    assert np.array_equal(tf.cast(batch["x"], tf.float32), values)


def test_memory_is_reused_but_never_under_a_tensor():
    loader = hr.Loader(pooled(), 2, fields=("value",), threads=0)
    dataset = hr.adapters.to_tf_data(loader).prefetch(2)
    kept = {step: values for step, (values,) in enumerate(dataset) if step % 5 == 0}
    for step, values in kept.items():
        assert (values.numpy() == [[2 * step], [2 * step + 1]]).all()
    assert loader.report().pool_bytes < loader.report().bytes


def test_damaged_data_is_still_named(tf):
    with pytest.raises(tf.errors.UnknownError, match="part5.bin: The checksum is wrong"):
        list(hr.adapters.to_tf_data(hr.Loader(Noisy(8, damaged=[5]), 4)))
