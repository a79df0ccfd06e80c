import numpy as np
import pytest

from headrace.base.checks import check_dtype
from headrace.ops.convert import Packing, unpack_into


def reference(stored, packing, mean_std, nan):
    precision = np.float32 if packing.single else np.float64
    values = stored.astype(precision) * precision(packing.scale) + precision(packing.offset)
    values = np.where(np.isin(stored, packing.missing), np.nan, values).astype(np.float32)
    if mean_std is not None:
        values -= mean_std[:, 0, None, None]
        values /= mean_std[:, 1, None, None]
    return np.where(np.isnan(values), np.float32(nan), values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored_type", "out_type"),
    [(name, "float32") for name in ("u1", ">i2", "<u2", "<i4", "<f2", "<f4", ">f4", ">f8")]
    + [("<f4", "float16"), ("<f4", "bfloat16")],
)
def test_unpacking_equals_numpy_bit_for_bit(stored_type, out_type):
    rng = np.random.default_rng(0)
    dtype = np.dtype(stored_type)
    whole = (rng.random((3, 9, 700)) * 120 - 60 * (dtype.kind != "u")).astype(dtype)
    whole[rng.random(whole.shape) < 0.1] = 7
    if dtype.kind == "f":
        whole[0, 0, :3] = np.nan, np.inf, -np.inf
    packings = [
        Packing(dtype),
        Packing(dtype, missing=(7,)),
        Packing(dtype, -0.0123456789, 271.3, missing=(7, 0)),
        Packing(dtype, float(np.float32(0.1)), float(np.float32(3.3)), single=True),
    ]
    for packing in packings:
        for stored in (whole, whole[::2, 1:5, 3:290], whole.transpose(0, 2, 1), whole[:, :1, :1]):
            for stream, margin in ((False, 0), (True, 0), (True, 3)):
                mean_std = rng.random((len(stored), 2)) + 0.5 if rng.random() < 0.6 else None
                nan = rng.choice([np.nan, -5.0])
                canvas = np.zeros(
                    (*stored.shape[:2], stored.shape[2] + margin), check_dtype(out_type)
                )
                out = canvas[:, :, margin:]
                holes = np.zeros(len(out), bool)
                unpack_into(out, stored, packing, mean_std, nan=nan, stream=stream, holes=holes)
                is_missing = np.isnan(reference(stored, packing, None, np.nan))
                assert np.array_equal(holes, is_missing.any((1, 2)))
                expected = reference(stored, packing, mean_std, nan).astype(out.dtype)
                np.testing.assert_array_equal(out.astype("f4"), expected.astype("f4"))
                assert not canvas[:, :, :margin].any()


def assert_same_z_scores(values, mean, std):
    stored, mean_std = values[None, None], np.array([[mean, std]])
    out = np.empty_like(stored)
    unpack_into(out, stored, mean_std=mean_std, stream=True)
    with np.errstate(all="ignore"):
        expected = stored.copy()
        expected -= mean_std[0, :1]
        expected /= mean_std[0, 1:]
    expected[np.isnan(expected)] = np.nan
    assert np.array_equal(out.view("u4"), expected.view("u4")), (mean, std)


def test_z_scores_beside_a_tie_round_as_in_float64():
    rng = np.random.default_rng(0)
    for _ in range(400):
        value, below = np.float32(rng.normal(size=2) * 10.0 ** rng.integers(-2, 5, 2))
        tie = (float(below) + float(np.nextafter(below, np.float32(np.inf)))) / 2
        near = tie * (1 + rng.choice([-1, 0, 1]) * 2.0 ** -rng.integers(40, 54))
        values = np.full(64, value)
        assert_same_z_scores(values, float(value) - near, 1.0)
        assert_same_z_scores(values, 0.0, abs(float(value) / near))


@pytest.mark.parametrize("mean", [0.0, -0.0, 278.0, 0.1, -100_957.49, 1e-9, 1e-42, 3e38, np.nan])
def test_z_scores_of_any_float32_are_those_of_float64(mean):
    rng = np.random.default_rng(0)
    # Each line has one exponent, so that an extreme value does not hide its neighbours' faults.
    bits = np.arange(512, dtype="u4").repeat(64) << 23 | rng.integers(1 << 23, size=512 * 64)
    beside_mean = np.float32(mean).view("u4") + np.arange(4096, dtype="u4")
    special = np.float32([0, -0.0, np.inf, -np.inf, np.finfo("f4").max, 1e-45]).repeat(64)
    values = np.concatenate([bits.astype("u4").view("f4"), beside_mean.view("f4"), special])
    for std in (1.0, 0.2, 1331.7, 2.0**-24, 1e-30, 1e12, 1e40, 0.0, -3.3):
        assert_same_z_scores(values, mean, std)


def test_an_output_at_any_byte_is_written():
    stored, memory = np.arange(600, dtype="f4")[None, None], np.zeros(2464, np.uint8)
    for start in range(64):
        out = memory[start : start + stored.nbytes].view("f4")[None, None]
        unpack_into(out, stored, stream=True)
        assert np.array_equal(out, stored)


def test_shapes_that_differ_are_refused():
    with pytest.raises(ValueError, match="Cannot unpack"):
        unpack_into(np.empty((1, 2, 3), "f4"), np.empty((1, 2, 2), "f4"))
