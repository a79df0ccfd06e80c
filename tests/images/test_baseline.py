"""The decoder of regions, beside libjpeg-turbo in simplejpeg."""

import io

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from headrace.images import generate
from headrace.images.formats import jpeg

SAMPLINGS = ["4:4:4", "4:2:2", "4:2:0"]


def encoded(pixels, mode="RGB", **options):
    data = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(data, "JPEG", **options)
    return data.getvalue()


def made_up(rng, size):
    """A photograph, noise, or black and white dots, which take the longest codes."""
    kind = rng.integers(3)
    if kind == 0:
        return generate.photographs(np.array([4]), size, rng)[0]
    noise = rng.integers(0, 256, (*size, 3), np.uint8)
    return noise if kind == 1 else noise // 128 * 255


def some_region(rng, size):
    (top, bottom), (left, right) = (np.sort(rng.choice(side + 1, 2, False)) for side in size)
    return int(top), int(left), int(bottom), int(right)


def within(pixels, region):
    top, left, bottom, right = region
    return pixels[top:bottom, left:right]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_regions_equal_the_librarys_pixels(sampling):
    rng = np.random.default_rng(0)
    for number in range(150):
        size = tuple(rng.integers(5, 70, 2).tolist())
        options = {"quality": int(rng.choice([5, 50, 90, 100])), "optimize": number % 2 == 0}
        data = encoded(made_up(rng, size), subsampling=sampling, **options)
        whole = simplejpeg.decode_jpeg(data)
        for region in ((0, 0, *size), some_region(rng, size), some_region(rng, size)):
            found = jpeg.parse(data).decode_region(region)
            assert np.array_equal(within(found, region), within(whole, region)), (size, region)


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (40, {"mode": "L"}),
        (40, {"mode": "CMYK"}),
        (40, {"progressive": True}),
        (40, {"restart_marker_rows": 1}),
        (40, {"keep_rgb": True}),
        (40, {"qtables": [[300] * 64]}),
        (4, {}),
    ],
)
def test_other_kinds_are_left_to_the_library(width, options):
    data = encoded(made_up(np.random.default_rng(0), (30, width)), **options)
    assert jpeg.parse(data).decode_region((0, 0, 30, width)) is None


def test_values_that_overflow_in_the_library_are_left_to_it():
    data = encoded(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8), quality=100)
    table = data.index(b"\xff\xdb") + 5
    coarse = data[:table] + b"\xff" * 64 + data[table + 64 :]
    assert jpeg.parse(coarse).decode_region((0, 0, 16, 16)) is None


SMALL = made_up(np.random.default_rng(1), (24, 40))
SOUND = [encoded(SMALL, subsampling=sampling, optimize=True) for sampling in SAMPLINGS]


@given(st.sampled_from(SOUND), st.data())
def test_a_changed_file_gives_the_librarys_pixels_or_none(sound, drawn):
    data = bytearray(sound)
    for _ in range(drawn.draw(st.integers(1, 3))):
        data[drawn.draw(st.integers(2, len(data) - 3))] = drawn.draw(st.integers(0, 255))
    try:
        parsed = jpeg.parse(bytes(data))
    except ValueError:
        return
    if 0 < parsed.height * parsed.width < 1 << 16:
        found = parsed.decode_region((0, 0, parsed.height, parsed.width))
        if found is not None:
            assert np.array_equal(found, simplejpeg.decode_jpeg(parsed.data, strict=False))
