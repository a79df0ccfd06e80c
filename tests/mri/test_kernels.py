import itertools

import numpy as np
import pytest

from headrace.core.buffers import aligned_bytes
from headrace.mri.voxels import joining, kernels
from headrace.mri.voxels.kernels import Scaling

ORDERS = list(itertools.permutations(range(3)))


def laid_out(shape, dtype, order, flips):
    """An array of `shape` whose memory has another axis order, with some axes reversed."""
    memory = aligned_bytes(np.prod(shape) * np.dtype(dtype).itemsize).view(dtype)
    array = memory.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    return np.flip(array, np.flatnonzero(flips).tolist())


@pytest.mark.parametrize("shape", [(32, 16, 48), (17, 3, 35), (1, 20, 19), (1, 1, 1)])
def test_place_copies_between_any_orders(shape):
    rng = np.random.default_rng(0)
    for source_order, target_order, streaming in itertools.product(ORDERS, ORDERS, (False, True)):
        values = laid_out(shape, np.int16, source_order, rng.integers(0, 2, 3))
        target = laid_out(shape, np.float32, target_order, rng.integers(0, 2, 3))
        values[...] = rng.integers(-1000, 1000, shape)
        target[...] = np.nan
        assert kernels.place(values, target, Scaling(0.5, 3, 7, 4), streaming=streaming)
        assert np.array_equal(target, (values * 0.5 + 3 - 7) / 4)


def test_place_writes_nothing_between_the_elements_of_its_target():
    values = np.arange(4 * 20 * 36, dtype=np.int16).reshape(4, 20, 36)[:, ::2, 1::3]
    whole = np.full((12, 10, 4, 2), -1, np.float32)
    kernels.place(values, whole[..., 1].T, Scaling(), streaming=True)
    assert np.array_equal(whole[..., 1].T, values)
    assert (whole[..., 0] == -1).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, "bfloat16"])
def test_place_rounds_to_16_bits_last(dtype):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 32, 40), dtype=np.int16)
    target = laid_out(values.shape, dtype, (2, 0, 1), ())
    kernels.place(values, target, Scaling(divisor=3), streaming=True)
    assert target.tobytes() == (values / np.float32(3)).astype(dtype).tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_place_widens_labels_past_the_cache(dtype):
    values = np.random.default_rng(0).integers(0, 256, (32, 16, 48), np.uint8)
    target = laid_out(values.shape, dtype, (2, 0, 1), ())
    assert kernels.place(values, target, Scaling(), streaming=True)
    assert np.array_equal(target, values)


@pytest.mark.slow
@pytest.mark.parametrize("misfit", [0.5, np.nan, np.inf, 2.0**24 + 2, -1e30])
def test_place_notices_what_is_no_label(misfit):
    values, target = np.full((2, 3, 20), 6.999, np.float32), np.empty((2, 3, 20), np.int32)
    values[0] = -1
    assert kernels.place(values, target, Scaling())
    assert np.array_equal(target, np.rint(values))
    values[1, 2, 19] = misfit
    assert not kernels.place(values, target, Scaling())


@pytest.mark.parametrize("chosen", [slice(0, 6), slice(2, 3), slice(1, 5)])
@pytest.mark.parametrize("depth", [1, 40])
def test_write_labels_keeps_the_first(chosen, depth):
    rng = np.random.default_rng(0)
    flags = ((rng.random((5, 9, depth, 6)) < 0.1) * -128).astype(np.int8)[..., chosen]
    labels = np.arange(11, 17, dtype=np.uint8)[chosen]
    out = np.full(flags.shape[:3], 99, np.uint8)
    parts = [flags[:2], flags[2:, :, :, :1], flags[2:, :, :, 1:]][: 2 + (len(labels) > 1)]
    corners = [(0, 0, 0, 0), (2, 0, 0, 0), (2, 0, 0, 1)][: len(parts)]
    found = joining.write_labels(parts, corners, labels, out)
    assert all(found >= [part.any() for part in parts])
    first = np.where(flags.any(-1), labels[(flags != 0).argmax(-1)], 0)
    assert np.array_equal(out, first)
    assert not joining.write_labels([np.zeros_like(flags)], corners[:1], labels, out).any()
    assert not out.any()


@pytest.mark.parametrize("order", ORDERS)
def test_paste_equals_assigning(order):
    values = np.random.default_rng(0).integers(1, 999, (5, 7, 40), np.int16)
    out = laid_out(values.shape, np.int16, order, ())
    parts = [
        values[:2],
        values[2:, :3].astype(">i2"),
        values[2:, 3:, :9],
        values[2:, 3:, 9:].copy(),
    ]
    joining.paste(parts, [(0, 0, 0), (2, 0, 0), (2, 3, 0), (2, 3, 9)], out)
    assert np.array_equal(out, values)


def test_root_sum_of_squares_does_not_overflow():
    echo = np.array([[[-32768, 32767, 0, 3]]], np.int16)
    out = np.empty(echo.shape, np.float32)
    kernels.root_sum_of_squares(echo, echo[..., ::-1], out)
    np.testing.assert_allclose(out, np.hypot(echo * 1.0, echo[..., ::-1]), rtol=1e-6)


def test_sums_are_exact():
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (9, 40, 33), dtype=np.int16)[::2].T
    wide = values.astype(np.int64)
    assert kernels.sums(values) == (wide.sum(), (wide**2).sum(), wide.min(), wide.max())
