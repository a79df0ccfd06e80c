import numpy as np
import pytest
from scipy import ndimage

from headrace.grids.resampling import reach, resample


def expected(values, shape, matrix, *, nearest, fill, offsets=0):
    axes = len(shape)
    positions = np.tensordot(matrix[:axes], [*np.indices(shape), np.ones(shape)], 1) + offsets
    inside = [(p >= -0.5) & (p < n - 0.5) for p, n in zip(positions, values.shape, strict=True)]
    found = ndimage.map_coordinates(
        values.astype(float), positions, order=0 if nearest else 1, mode="nearest"
    )
    return np.where(np.all(inside, axis=0), found, fill)


def case(axes, dtype):
    rng = np.random.default_rng(axes)
    values = rng.integers(0, 120, (7, 9, 8)[:axes]).astype(dtype).T[::-1]
    matrix = np.eye(axes, axes + 1) + rng.uniform(-0.3, 0.3, (axes, axes + 1))
    return values, (10, 8, 9)[:axes], matrix


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "wanted"), [("u1", "u1"), ("u1", "i8"), (">i2", "i8"), ("f2", "f2"), ("?", "u1")]
)
def test_nearest_equals_scipy(axes, dtype, wanted):
    values, shape, matrix = case(axes, dtype)
    out = np.empty(shape[::-1], wanted).T[::-1]
    resample(values, out, matrix, nearest=True, fill=255)
    assert np.array_equal(out, expected(values, shape, matrix, nearest=True, fill=255))
    assert 0 < (out == 255).mean() < 0.9


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-6), ("f2", 0.04), ("u1", 0.5001)]
)
def test_linear_equals_scipy(axes, dtype, tolerance):
    values, shape, matrix = case(axes, dtype)
    offsets = np.random.default_rng(0).normal(size=(axes, *shape)).astype(np.float32)
    for moved in (None, offsets):
        out = np.empty(shape, dtype)
        resample(values, out, matrix, fill=200, offsets=moved)
        shift = 0 if moved is None else moved
        wanted = expected(values, shape, matrix, nearest=False, fill=200, offsets=shift)
        assert np.abs(out - wanted).max() <= tolerance


def test_edges_hold_to_the_faces_and_the_fill_is_not_blended():
    out = np.empty((1, 6), np.float32)
    resample(np.float32([[2, 4]]), out, np.array([[1, 0, 0], [0, 0.5, -0.75]]), fill=np.nan)
    np.testing.assert_array_equal(out[0], [np.nan, 2, 2.5, 3.5, 4, np.nan])


def test_reach_bounds_the_positions():
    low, high = reach(np.array([[1, -2, 5], [0, 0.5, 0]]), (3, 5))
    assert (low.tolist(), high.tolist()) == ([-3, 0], [7, 2])


@pytest.mark.parametrize("matrix", [np.eye(4), np.eye(3) * np.nan, np.eye(3) * 1e12])
def test_a_matrix_that_does_not_fit_is_refused(matrix):
    with pytest.raises(ValueError, match="matrix"):
        resample(np.zeros((2, 2)), np.zeros((2, 2)), matrix)
