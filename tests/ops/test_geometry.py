import numpy as np
import pytest

from headrace.ops import geometry


def reference(picture, shape, padding, top, left, flip, degrees):
    height, width = shape
    padded = np.pad(picture, padding, constant_values=geometry.OUTSIDE)
    crop = padded[top : top + height, left : left + width]
    crop = crop[:, ::-1] if flip else crop
    y, x = np.indices(shape) - (np.array(shape).reshape(2, 1, 1) - 1) / 2
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    column = np.rint((width - 1) / 2 + x * cosine - y * sine).astype(int)
    row = np.rint((height - 1) / 2 + x * sine + y * cosine).astype(int)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return np.where(inside, crop[row % height, column % width], geometry.OUTSIDE)


@pytest.mark.parametrize("degrees", [0.0, 11.3, -15.0, 90.0])
@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (2, 2), (6, 1)])
def test_a_pixel_map_is_crop_then_flip_then_rotate(top, left, flip, degrees):
    positions = np.arange(12 * 17).reshape(12, 17)
    found = np.empty((10, 14), np.int32)
    geometry.pixel_map(positions.shape, top - 2, left - 2, flip, degrees, found)
    assert np.array_equal(found, reference(positions, found.shape, 2, top, left, flip, degrees))


def test_draws_cover_their_ranges_evenly():
    keys = np.arange(20_000, dtype=np.uint64)
    top, left = geometry.draw_corners(keys, 0, 8, 3)
    assert np.allclose(np.bincount(top * 4 + left) / len(keys), np.full(36, 1 / 36), atol=0.005)
    assert geometry.draw_flips(keys, 2, 0.25).mean() == pytest.approx(0.25, abs=0.01)
    quartiles = np.quantile(geometry.draw_angles(keys, 3, 10), [0, 0.25, 0.5, 0.75, 1])
    assert np.allclose(quartiles, [-10, -5, 0, 5, 10], atol=0.2)
