import numpy as np
import pytest

import headrace as hr
from tests.adapters.support import TimeFirst, write_packed_weather

FRAMEWORKS = ["numpy", *(pytest.param(name, marks=pytest.mark.heavy) for name in ("torch", "jax"))]


def as_float32(values):
    return np.asarray(values.float() if hasattr(values, "float") else values).astype(np.float32)


def packed(dtype="int16"):
    """Two samples of two channels that span the dtype, each with its own packing."""
    limits = np.iinfo(dtype)
    return {
        "x": np.linspace(limits.min, limits.max, 24).astype(dtype).reshape(2, 2, 6),
        "x_mean": np.float32([[[1.5], [-200]], [[30], [4]]]),
        "x_std": np.float32([[[3], [-0.7]], [[900], [1]]]),
    }


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_statistics_apply_along_the_channel_axis(framework, dtype):
    mean, std = [3, 40], [8, 0.25]
    loader = hr.Loader(
        TimeFirst(), 4, framework=framework, normalize={"x": (mean, std)}, dtype=dtype
    )
    x = loader.batch(0, 1)["x"]
    stored = hr.Loader(TimeFirst(), 4).batch(0, 1)["x"]
    assert str(x.dtype).removeprefix("torch.") == dtype
    assert np.array_equal(
        as_float32(x), as_float32(((stored - np.array(mean)) / std).astype(dtype))
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("stored", ["uint8", "int8", "int16", "uint16"])
def test_each_sample_can_bring_its_own_statistics(framework, stored):
    arrays = packed(stored)
    loader = hr.Loader(
        hr.from_arrays(arrays), 2, fields=("x",), framework=framework, normalize=True
    )
    ((x,),) = loader
    expected = (arrays["x"].astype(np.float64) - arrays["x_mean"]) / arrays["x_std"]
    # XLA multiplies by the reciprocal, which rounds once more.
    np.testing.assert_array_max_ulp(as_float32(x), expected.astype(np.float32), 2)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_packed_weather_comes_out_as_its_floats(tmp_path, layout):
    write_packed_weather(tmp_path)
    options = {"layout": layout, "stats": hr.Statistics(np.array([280.0]), np.array([20.0]))}
    floats = hr.Loader(hr.weather.open(tmp_path, **options), 8).batch(0, 0)
    compact = hr.weather.open(tmp_path, dtype="int16", **options)
    batch = hr.Loader(compact, 8, normalize=True).batch(0, 0)
    assert len(batch["x"]) == 7  # One pair spans the two packings.
    for name in ("x", "y"):
        # The floats were rounded near 280, where float32 has steps of 3e-5, then divided by 20.
        np.testing.assert_allclose(batch[name], floats[name], rtol=0, atol=2e-6)


def test_byte_pictures_come_out_as_their_floats(tmp_path):
    from headrace.images.generate import write_cifar

    write_cifar(tmp_path, train=10, test=10)
    mean, std = np.array([0.49, 0.48, 0.45]), np.array([0.25, 0.24, 0.26])
    options = {"dataset": "cifar10", "split": "test"}
    floats = hr.Loader(hr.images.open(tmp_path, normalize=(mean, std), **options), 4).batch(0, 0)
    compact = hr.images.open(tmp_path, dtype="uint8", **options)
    batch = hr.Loader(compact, 4, normalize={"image": (255 * mean, 255 * std)}).batch(0, 0)
    np.testing.assert_allclose(batch["image"], floats["image"], rtol=0, atol=1e-6)


def test_numbers_and_arrays_broadcast_and_only_compact_values_travel():
    arrays = packed("uint8")
    mean = np.arange(6)[None]
    loader = hr.Loader(hr.from_arrays({"x": arrays["x"]}), 2, normalize={"x": (mean, 4)})
    (batch,) = loader
    assert np.array_equal(batch["x"], (arrays["x"] - mean) / 4)
    assert loader.report().bytes == 24 + batch["index"].nbytes + batch["valid"].nbytes


def test_a_field_that_is_not_wanted_is_not_normalised():
    loader = hr.Loader(hr.from_arrays(packed()), 2, fields=("index",), normalize=True)
    assert loader.batch(0, 0)[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": (0, 1)}, "True or a dict"),
        ({"normalize": True}, "_mean and"),
        ({"normalize": {"X": (0, 1)}}, "Did you mean 'x'"),
        ({"normalize": {"x": 255}}, "must be \\(mean, std\\)"),
        ({"normalize": {"x": (0, 0)}}, "not be zero"),
        ({"normalize": {"x": (np.nan, 1)}}, "finite"),
        ({"normalize": {"x": ([1, 2], 1)}}, "axis named 'channel'"),
        ({"normalize": {"x": (np.ones((2, 5)), 1)}}, "broadcasts"),
        ({"normalize": {"x": ("label", 1)}}, "'label' must be float32"),
        ({"normalize": {"label": (0, 1)}}, "whose values float32 holds"),
        ({"normalize": {"ragged": (0, 1)}}, "fixed shape"),
        ({"normalize": {"x": (0, 1)}, "dtype": "int8"}, "dtype must be one of"),
        ({"dtype": "float16"}, "function that opens the data"),
    ],
)
def test_bad_options_are_refused_when_the_loader_is_built(options, message):
    ragged = [np.zeros(length, np.uint8) for length in (1, 2)]
    source = hr.from_arrays({"x": packed()["x"], "label": [0, 1], "ragged": ragged})
    with pytest.raises(ValueError, match=message):
        hr.Loader(source, 2, **options)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_booleans_count_as_0_and_1(framework):
    source = hr.from_arrays({"x": np.array([[True, False]])})
    (batch,) = hr.Loader(source, 1, framework=framework, normalize={"x": (0.5, 0.5)})
    assert batch["x"].tolist() == [[1, -1]]
