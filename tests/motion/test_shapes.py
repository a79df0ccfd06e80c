import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.motion.sample.shapes import RasterCanvas
from headrace.motion.sample.stamps import NO_SHAPE, new_stamps, shape_of, stamp_box
from tests.motion import reference
from tests.motion.helpers import MARK, box_picture, polyline_picture

HEIGHT, WIDTH = 21, 34
near = st.integers(-8 * 512, 42 * 512)
coordinates = st.one_of(near, near, st.integers(-(2**31) + 1, 2**31 - 1))
points = st.tuples(coordinates, coordinates)


def check_polyline(line, subpixel):
    expected = np.zeros((HEIGHT, WIDTH), np.uint8)
    for ends in itertools.pairwise(line):
        (reference.subpixel_segment if subpixel else reference.segment)(expected, *ends, 255)
    np.testing.assert_array_equal(polyline_picture(line, subpixel, HEIGHT, WIDTH), expected)


@given(st.lists(points, min_size=1, max_size=5), st.booleans())
def test_polylines_of_any_reach(line, subpixel):
    check_polyline(line, subpixel)


@pytest.mark.parametrize("subpixel", [False, True])
@pytest.mark.parametrize("start", [(9, 9), (0, 0), (-1, 5), (WIDTH - 1, HEIGHT - 1), (5, HEIGHT)])
def test_every_short_segment(start, subpixel):
    for step in itertools.product(range(-3, 4), repeat=2):
        check_polyline(np.array([start, np.add(start, step)]) * 512 - 100, subpixel)


@given(st.lists(points, min_size=4, max_size=4))
def test_boxes_of_any_shape(corners):
    expected = np.zeros((HEIGHT, WIDTH), np.uint8)
    reference.box(expected, corners)
    np.testing.assert_array_equal(box_picture(corners, HEIGHT, WIDTH), expected)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_stamped_boxes_equal_drawn_ones(is_transposed):
    rng, stamps = np.random.default_rng(0), new_stamps(is_transposed)
    words = np.zeros(HEIGHT * WIDTH, np.uint32)
    canvas = RasterCanvas(words, WIDTH, HEIGHT, *((HEIGHT, 1) if is_transposed else (1, WIDTH)))
    picture = words.reshape(WIDTH, HEIGHT).T if is_transposed else words.reshape(HEIGHT, WIDTH)
    for shape in rng.integers(0, 9, (1500, 4, 2)):
        for corners in shape + rng.integers(-2, [WIDTH - 5, HEIGHT - 5], (2, 1, 2)):
            packed, first = shape_of(canvas, *map(tuple, corners.T.tolist()))
            low, size = corners.min(axis=0), np.ptp(corners, axis=0)
            fits = (low >= 0) & (low + 8 <= [WIDTH, HEIGHT]) & (size < 8)
            assert (packed != NO_SHAPE) == fits.all()
            if packed == NO_SHAPE:
                continue
            words[:] = 0
            stamp_box(canvas, packed, first, int(MARK), stamps)
            assert np.array_equal(picture, box_picture(corners * 512, HEIGHT, WIDTH)), corners
