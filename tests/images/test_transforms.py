import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import headrace as hr
from headrace import images
from headrace.images.transforms.autoaugment import MAGNITUDES
from headrace.images.transforms.policies import POLICIES
from tests.images import reference
from tests.images.reference import noise, operations, run

SHAPES = [(32, 32, 3), (23, 37, 3), (28, 28, 1), (5, 3, 3), (1, 1, 3), (2, 40, 1)]
sides = st.integers(1, 90)


def many_draws(transform, size=(375, 500), count=20_000, dtype=np.uint8):
    spec = {"image": hr.Field(size, dtype)}
    return transform.draw(np.arange(count, dtype=np.uint64), spec)


@pytest.mark.parametrize("shape", SHAPES)
def test_windows(shape):
    pixels, size = noise(*shape), shape[:2]
    padded = np.pad(pixels, [(2, 2), (17, 17), (0, 0)], constant_values=9)
    assert np.array_equal(run(pixels, images.Pad((2, 17), fill=9)), padded)
    for top, left in [(0, 0), (8, 3), (4, 4), (-500, 2), (2, 500)]:
        crop = images.RandomCrop(size, padding=4).fixed(top=top, left=left)
        assert np.array_equal(run(pixels, crop), reference.window(pixels, top - 4, left - 4, size))


@pytest.mark.parametrize(("side", "start"), [(6, 2), (4, 4), (8, 2), (11, 0), (14, -1), (15, -2)])
def test_centre_crop_rounds_to_even_and_pads_after(side, start):
    pixels = noise(11, 11)
    expected = reference.window(pixels, start, start, (side, side))
    assert np.array_equal(run(pixels, images.CenterCrop(side)), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_flip_and_rotation(shape):
    pixels = noise(*shape)
    assert np.array_equal(run(pixels, images.RandomFlip(1)), pixels[:, ::-1])
    assert np.array_equal(run(pixels, images.RandomFlip(0)), pixels)
    for angle in (-10, 0, 3.7, 90, 181):
        found = run(pixels, images.RandomRotation(10, fill=7).fixed(angle=angle))
        assert np.array_equal(found, reference.rotate(pixels, angle, 7))


@pytest.mark.parametrize("length", [0, 1, 5, 16, 100])
def test_cutout_spans_its_whole_length(length):
    pixels = noise(20, 30)
    expected = pixels.copy()
    for y, x in [(2, 29), (12, 10)]:
        top, left = y - length // 2, x - length // 2
        expected[max(0, top) : top + length, max(0, left) : left + length] = 0
    cutout = images.Cutout(length, holes=2).fixed(y=[2, 12], x=[29, 10])
    assert np.array_equal(run(pixels, cutout), expected)


@given(sides, sides, sides, sides, st.sampled_from([1, 3]))
def test_resize(height, width, new_height, new_width, channels):
    pixels, size = noise(height, width, channels), (new_height, new_width)
    assert np.array_equal(run(pixels, images.Resize(size)), reference.resize(pixels, size))


def test_one_number_sets_the_shorter_side():
    assert run(noise(20, 33), images.Resize(30)).shape == (30, 49, 3)
    assert run(noise(33, 20), images.Resize(10)).shape == (16, 10, 3)


def test_resized_crop_reads_nothing_outside_its_box():
    pixels, crop = noise(60, 70), images.RandomResizedCrop(40)
    found = run(pixels, crop.fixed(top=3, left=11, height=50, width=35))
    assert np.array_equal(found, reference.resize(pixels[3:53, 11:46], (40, 40)))
    with pytest.raises(ValueError, match="not within"):
        run(pixels, crop.fixed(top=30, height=50))


def test_resized_crop_draws():
    draws = many_draws(images.RandomResizedCrop(224))
    assert (draws["height"] * draws["width"]).mean() / (375 * 500) == pytest.approx(
        0.433, abs=0.005
    )
    assert (draws["top"] + draws["height"]).max() == 375
    assert draws["left"].min() == 0
    wide = many_draws(images.RandomResizedCrop(8), (9, 900), 1)
    assert [wide[name][0] for name in ("top", "left", "height", "width")] == [0, 444, 9, 12]
    tall = many_draws(images.RandomResizedCrop(8), (900, 9), 1)
    assert [tall[name][0] for name in ("top", "left", "height", "width")] == [444, 0, 12, 9]


@pytest.mark.parametrize("name", MAGNITUDES)
def test_autoaugment_operations(name):
    for shape, level, sign in itertools.product(SHAPES, (0, 4, 9), (1, -1)):
        pixels = noise(*shape)
        amount = 0 if MAGNITUDES[name] is None else MAGNITUDES[name][level] * sign
        found = run(pixels, operations((name, level, sign), fill=77))
        assert np.array_equal(found, reference.operation(pixels, name, amount, 77))


def test_rotation_can_be_one_way_and_fills_can_have_a_colour():
    pixels, fill = noise(20, 20), (1, 2, 3)
    found = run(pixels, operations(("rotate", 9, -1), one_way_rotation=True, fill=fill))
    assert np.array_equal(found, reference.rotate(pixels, 30, fill))


def test_a_fixed_sub_policy_must_exist():
    with pytest.raises(ValueError, match="from 0 to 24"):
        run(noise(8, 8, 3), images.AutoAugment().fixed(sub_policy=25))


def test_autoaugment_draws_follow_the_policy():
    draws = many_draws(images.AutoAugment("cifar10"), count=100_000)
    assert np.allclose(np.bincount(draws["sub_policy"]), np.full(25, 4000), rtol=0.06)
    for number, steps in enumerate(POLICIES["cifar10"]):
        applied = draws["applied"][draws["sub_policy"] == number]
        odds = [probability for _, probability, _ in steps]
        assert np.allclose(applied.mean(0), odds, atol=0.03)
        assert applied.all(1).mean() == pytest.approx(np.prod(odds), abs=0.03)
    assert abs(draws["sign"].mean(0)).max() < 0.02
    assert abs(draws["sign"].prod(1).mean()) < 0.02


def test_autoaugment_applies_what_it_draws():
    originals = np.stack([noise(32, 32, seed=seed) for seed in range(60)])
    source = hr.from_arrays({"image": originals}).transform(images.AutoAugment("svhn"))
    for index, expected in enumerate(originals):
        draws = source.draws(index)
        steps = POLICIES["svhn"][draws["AutoAugment.sub_policy"]]
        for step, (name, _, level) in enumerate(steps):
            if draws["AutoAugment.applied"][step]:
                amount = 0 if level is None else MAGNITUDES[name][level]
                expected = reference.operation(
                    expected, name, amount * draws["AutoAugment.sign"][step]
                )
        assert np.array_equal(source[index]["image"], expected)


def pillow_hue(pixels, turns):
    hsv = np.array(Image.fromarray(pixels).convert("HSV"))
    hsv[..., 0] += np.uint8(int(255 * turns) % 256)
    return np.asarray(Image.frombytes("HSV", hsv.shape[1::-1], hsv.tobytes()).convert("RGB"))


@pytest.mark.parametrize("turns", [-0.5, -0.003, 0.0, 0.1])
def test_hue_is_pillows(turns):
    pixels = np.random.default_rng(1).integers(0, 256, (512, 512, 3), np.uint8)
    pixels[0] = pixels[0, :, :1]
    jitter = images.ColorJitter(hue=0.5).fixed(hue=turns)
    assert np.array_equal(run(pixels, jitter), pillow_hue(pixels, turns))
    assert np.array_equal(run(pixels[..., 0], jitter), pixels[..., 0])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_jitter_applies_its_changes_in_the_drawn_order(order):
    pixels = expected = noise(17, 40)
    changes = [("brightness", 0.25), ("contrast", -0.125), ("color", 0.5), ("hue", 0.07)]
    for name, amount in (changes[position] for position in order):
        if name == "hue":
            expected = pillow_hue(expected, amount)
        else:
            expected = reference.operation(expected, name, amount)
    jitter = images.ColorJitter(0.5, 0.5, 0.5, 0.1)
    fixed = jitter.fixed(order=order, brightness=1.25, contrast=0.875, saturation=1.5, hue=0.07)
    assert np.array_equal(run(pixels, fixed), expected)


def test_jitter_draws_and_leaves_out_what_is_zero():
    draws = many_draws(images.ColorJitter(1.5, 0.2, hue=0.1))
    for name, ends in {"brightness": (0, 2.5), "contrast": (0.8, 1.2), "hue": (-0.1, 0.1)}.items():
        assert np.allclose((draws[name].min(), draws[name].max()), ends, atol=0.002)
    assert len(np.unique(draws["order"], axis=0)) == 24
    assert np.array_equal(run(noise(9, 9), images.ColorJitter()), noise(9, 9))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_normalize(dtype):
    pixels, mean, std = noise(16, 19), (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
    expected = reference.normalize(pixels, mean, std).astype(dtype)
    assert run(pixels, images.Normalize(mean, std, dtype=dtype)).tobytes() == expected.tobytes()
    planes = run(pixels, images.Normalize(mean, std, dtype=dtype, layout="CHW"))
    assert planes.tobytes() == expected.transpose(2, 0, 1).tobytes()


def test_every_level_is_divided_by_255_exactly():
    pixels = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)
    assert np.array_equal(run(pixels, images.Normalize()), pixels / np.float32(255))


def test_any_source_layout_and_field_name_will_do():
    originals = np.stack([noise(20, 24, seed=seed) for seed in range(6)])
    chain = [
        images.RandomResizedCrop(18, field="photo"),
        images.RandomFlip(field="photo"),
        images.AutoAugment(field="photo"),
        images.Normalize(0.5, 0.2, layout="CHW", field="photo"),
    ]
    last = hr.from_arrays({"photo": originals}).transform(*chain)
    first = hr.from_arrays({"photo": originals.transpose(0, 3, 1, 2)}).transform(*chain)
    assert all(np.array_equal(a["photo"], b["photo"]) for a, b in zip(first, last, strict=True))
    hr.testing.check_source(last)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: images.RandomCrop(0), "size must be at least 1"),
        (lambda: images.Resize((10**5, 10**5)), "limit for an image"),
        (lambda: images.Pad(1, fill=256), "fill must be at most 255"),
        (lambda: images.RandomFlip(2), "probability"),
        (lambda: images.RandomResizedCrop(8, scale=(1, 0.5)), "the lower first"),
        (lambda: images.ColorJitter(hue=0.6), "hue must be at most 0.5"),
        (lambda: images.Normalize(0, 0), "std must be above 0"),
        (lambda: images.AutoAugment("cifar"), "Did you mean"),
        (lambda: images.AutoAugment([("rotate", 1, 2)]), "list of sub-policies"),
        (lambda: images.AutoAugment([[("rotate", 1, 10)]]), "level of rotate"),
        (lambda: run(noise(8, 8), images.RandomCrop(9)), "too small"),
        (lambda: run(noise(8, 8), images.Pad(10**5)), "limit for an image"),
        (lambda: run(noise(8, 8, 4), images.RandomFlip()), "1 or 3 channels"),
        (lambda: run(noise(8, 8), images.Normalize(), images.RandomFlip()), "uint8"),
        (lambda: run(noise(8, 8, 1), images.Normalize((0, 0, 0))), "each channel"),
        (lambda: run(noise(8, 8), images.RandomFlip(field="x")), "needs the field"),
    ],
)
def test_bad_options_are_refused_early(make, message):
    with pytest.raises(ValueError, match=message):
        make()
