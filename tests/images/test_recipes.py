"""The transforms of today's recipes against Pillow, and masks, views and MixUp."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import stats

import headrace as hr
from headrace import images
from headrace.cli.main import main
from headrace.images import generate
from headrace.images.formats.decode import LazyImage
from headrace.images.tools import plot
from tests.images import containers
from tests.images.containers import encoded, write
from tests.images.reference import noise, run
from tests.images.test_collections import assert_same, column
from tests.images.test_transforms import SHAPES, many_draws, sides

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}
ENHANCERS = [
    ImageEnhance.Color,
    ImageEnhance.Contrast,
    ImageEnhance.Brightness,
    ImageEnhance.Sharpness,
]
SIZES = [(30, 41), (45, 33), (37, 37)]


def pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def assert_pillows(found, image):
    assert np.array_equal(found, np.asarray(image).reshape(found.shape))


def affine(image, matrix, fill, resample=Image.NEAREST):
    return image.transform(image.size, Image.AFFINE, matrix, resample, fillcolor=fill)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Seven images, and masks that number their pixels."""
    root = tmp_path_factory.mktemp("photos")
    (root / "masks").mkdir()
    for at in range(7):
        size = SIZES[at % 3]
        write(root / "images", {f"{at % 3}/{at}.jpg": encoded(at, size, "JPEG")})
        numbers = np.arange(np.prod(size), dtype=np.uint16).reshape(size)
        Image.fromarray(numbers).save(root / f"masks/{at}.png")
    return root


@pytest.mark.skipif(
    int(Image.__version__.partition(".")[0]) < 13,
    reason="The reference is Pillow 13. Earlier ones order the two passes differently.",
)
@given(sides, sides, sides, sides, st.sampled_from(["nearest", "bicubic"]))
def test_resizing_is_pillows(height, width, new_height, new_width, interpolation):
    pixels = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (height, width, 3))
    found = run(pixels, images.Resize((new_height, new_width), interpolation=interpolation))
    assert_pillows(found, pillow(pixels).resize((new_width, new_height), FILTERS[interpolation]))


@pytest.mark.parametrize("interpolation", FILTERS)
def test_decoding_only_the_crop_changes_no_pixel(tmp_path, interpolation):
    path = write(tmp_path, {"a.jpg": encoded(0, (300, 411), "JPEG")})
    whole, resample = Image.open(path / "a.jpg"), FILTERS[interpolation]
    options = {"dataset": "files", "dtype": "uint8", "layout": "HWC"}
    chain = [images.Resize(30, interpolation=interpolation), images.CenterCrop(10)]
    found = images.open(path, transform=chain, **options)[0]["image"]
    assert_pillows(found, whole.resize((41, 30), resample).crop((16, 10, 26, 20)))
    crop = images.RandomResizedCrop(40, interpolation=interpolation)
    fixed = crop.fixed(top=33, left=70, height=150, width=99)
    found = images.open(path, transform=fixed, **options)[0]["image"]
    assert_pillows(found, whole.crop((70, 33, 169, 183)).resize((40, 40), resample))


@pytest.mark.parametrize("shape", [*SHAPES[1:4], (100, 100, 3)])
def test_randaugment_has_timms_magnitudes(shape):
    pixels = noise(*shape)
    image, fill = pillow(pixels), (128,) * shape[2]
    for magnitude, sign in itertools.product((0, 1, 3.3, 9, 10), (1, -1)):
        share = magnitude / 10
        signed, added = sign * share, int(110 * share)
        expected = [
            ImageOps.autocontrast(image),
            ImageOps.equalize(image),
            ImageOps.invert(image),
            image.rotate(30 * signed, fillcolor=fill),
            pixels & (256 - (256 >> (4 - int(4 * share)))),
            ImageOps.solarize(image, 256 - int(256 * share)),
            np.where(pixels < 128, pixels + added, pixels),
            *(enhancer(image).enhance(1 + 0.9 * signed) for enhancer in ENHANCERS),
            affine(image, (1, 0.3 * signed, 0, 0, 1, 0), fill, Image.BICUBIC),
            affine(image, (1, 0, 0, 0.3 * signed, 1, 0), fill, Image.BICUBIC),
            affine(image, (1, 0, signed * 0.45 * shape[1], 0, 1, 0), fill),
            affine(image, (1, 0, 0, 0, 1, 0.45 * signed * shape[0]), fill),
        ]
        for operation, result in enumerate(expected):
            step = images.RandAugment(1, magnitude).fixed(
                operation=operation, applied=True, sign=sign
            )
            found = run(pixels, step).astype(int)
            assert abs(found - np.asarray(result).reshape(shape)).max() <= (11 <= operation <= 12)
    assert np.array_equal(run(pixels, images.RandAugment().fixed(applied=False)), pixels)


def test_randaugment_draws():
    draws = many_draws(images.RandAugment(2, 9, 0.5))
    assert np.allclose(np.bincount(draws["operation"].ravel()), [40_000 / 15] * 15, rtol=0.08)
    assert (draws["operation"][:, 0] == draws["operation"][:, 1]).mean() == pytest.approx(
        1 / 15, 0.1
    )
    assert draws["applied"].all(1).mean() == pytest.approx(0.25, abs=0.01)
    assert np.allclose(np.quantile(draws["magnitude"], [0.1587, 0.5, 1]), [8.5, 9, 10], atol=0.02)
    with pytest.raises(ValueError, match="operation must be from 0 to 14"):
        run(noise(4, 4), images.RandAugment().fixed(operation=15))


def test_trivialaugment_has_torchvisions_magnitudes():
    pixels = noise(50, 61)
    image = pillow(pixels)
    for level, sign in itertools.product((0, 7, 16, 20, 30), (1, -1)):
        amount, shift = sign * float(np.float32(0.99 * level / 30)), sign * (32 * level // 30)
        expected = [
            image,
            affine(image, (1, amount, 0, 0, 1, 0), 0),
            affine(image, (1, 0, 0, amount, 1, 0), 0),
            affine(image, (1, 0, -shift, 0, 1, 0), 0),
            affine(image, (1, 0, 0, 0, 1, -shift), 0),
            image.rotate(sign * 4.5 * level),
            *(ENHANCERS[at](image).enhance(1 + amount) for at in (2, 0, 1, 3)),
            ImageOps.posterize(image, 8 - round(level / 5)),
            ImageOps.solarize(image, 255 - 8.5 * level),
            ImageOps.autocontrast(image),
            ImageOps.equalize(image),
        ]
        for operation, result in enumerate(expected):
            step = images.TrivialAugment().fixed(operation=operation, level=level, sign=sign)
            assert abs(run(pixels, step).astype(int) - result).max() <= (6 <= operation <= 9)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_blur_grey_solarize_and_flip(shape):
    pixels = noise(*shape)
    image = pillow(pixels)
    for sigma in (0, 0.1, 0.77, 1.5, 2, 9.3, 60):
        found = run(pixels, images.GaussianBlur().fixed(sigma=sigma))
        assert_pillows(found, image.filter(ImageFilter.GaussianBlur(sigma)))
    assert_pillows(run(pixels, images.RandomGrayscale(1)), image.convert("L").convert(image.mode))
    assert_pillows(run(pixels, images.RandomSolarize(100, 1)), ImageOps.solarize(image, 100))
    assert_pillows(run(pixels, images.RandomFlip(1, axis="y")), ImageOps.flip(image))
    never = [images.GaussianBlur(probability=0), images.ColorJitter(1, probability=0)]
    assert_pillows(
        run(pixels, *never, images.RandomGrayscale(0), images.RandomSolarize(0, 0)), image
    )


def test_erasing():
    draws = many_draws(images.RandomErasing(), (200, 200), dtype=np.float32)
    shares, ratios = draws["height"] * draws["width"] / 200**2, draws["height"] / draws["width"]
    assert np.allclose(
        [shares.min(), shares.max(), draws["applied"].mean()], [0.02, 1 / 3, 0.25], atol=0.01
    )
    assert np.allclose([ratios.min(), ratios.max()], [0.3, 3.33], rtol=0.04)
    assert (draws["top"] + draws["height"]).max() == 200
    pixels, box = noise(90, 99), {"top": 5, "left": 9, "height": 60, "width": 70}
    plain = run(pixels, images.Normalize())
    found = run(pixels, images.Normalize(), images.RandomErasing(1).fixed(**box))
    assert stats.kstest(found[5:65, 9:79].ravel(), "norm").pvalue > 0.001
    plain[5:65, 9:79] = 3
    assert np.array_equal(
        run(pixels, images.Normalize(), images.RandomErasing(1, 3).fixed(**box)), plain
    )
    with pytest.raises(ValueError, match="after Normalize"):
        run(pixels, images.RandomErasing())


def test_fields_share_one_draw():
    pixels = np.stack([noise(20, 24, seed=seed) for seed in range(6)])
    both = {"field": ["a", "b"]}
    chain = [
        images.RandomResizedCrop(9, **both),
        images.RandAugment(**both),
        images.Normalize(**both),
    ]
    source = hr.from_arrays({"a": pixels, "b": pixels}).transform(
        *chain, images.RandomErasing(1, **both)
    )
    assert all(np.array_equal(sample["a"], sample["b"]) for sample in source)
    with pytest.raises(ValueError, match="need one size"):
        hr.from_arrays({"a": pixels, "b": pixels[:, 1:]}).transform(chain[0])


def mixed_batches(source, batch_size, ranks=1, **options):
    """The first global batch."""
    loaders = [
        hr.Loader(source, batch_size, rank=r, world_size=ranks, **options) for r in range(ranks)
    ]
    parts = [next(iter(loader)) for loader in loaders]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def flat_images(count=7):
    """Each image has its label's value everywhere."""
    labels = np.arange(count)
    pixels = np.broadcast_to(np.float32(labels)[:, None, None, None], (count, 3, 10, 12))
    return hr.from_arrays({"image": pixels.copy(), "label": labels})


@pytest.mark.parametrize("alphas", [(0.8, 0), (0, 1), (0.8, 1)])
def test_mixup_joins_neighbours_on_any_number_of_ranks(alphas):
    source = flat_images().transform(images.MixUp(7, *alphas))
    batch = mixed_batches(source, 9, shuffle=True)
    labels, order = batch["label"], batch["index"]
    assert np.allclose(batch["image"].mean((1, 2, 3)), labels @ np.arange(7), atol=1e-5)
    own = labels[np.arange(7), order]
    assert np.allclose(own[:6] + labels[np.arange(6), order[np.arange(6) ^ 1]], 1)
    assert (own[0:6:2].tolist(), own[6]) == (own[1:6:2].tolist(), 1)
    assert own.min() < 1
    shared = mixed_batches(source, 3, ranks=3, shuffle=True)
    assert all(np.array_equal(shared[name][:7], batch[name]) for name in batch)
    assert (shared["label"][7:].max(1) == 1).all()
    assert source[2]["label"].tolist() == np.eye(7)[2].tolist()
    assert source.labels().tolist() == list(range(7))
    hr.testing.check_source(source)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_cutmix_swaps_a_box_that_is_clipped_at_the_edge(dtype):
    pixels = np.stack([noise(10, 12, seed=seed) for seed in range(2)]).astype(dtype)
    source = hr.from_arrays({"image": pixels, "label": np.arange(2)})
    step = images.MixUp(2, 0, 1).fixed(weight=0.75, y=1, x=6)
    batch, expected = mixed_batches(source.transform(step), 2), pixels.copy()
    expected[:, :4, 3:9] = pixels[::-1, :4, 3:9]
    assert np.array_equal(batch["image"], expected)
    assert np.allclose(batch["label"], [[0.8, 0.2], [0.2, 0.8]])


def test_mixup_draws_and_smooths():
    draws = many_draws(images.MixUp(5, 0.2, 3, probability=0.7), dtype=np.float32)
    assert np.allclose([draws["cutmix"].mean(), draws["applied"].mean()], [0.5, 0.7], atol=0.01)
    for chosen, alpha in ((draws["cutmix"], 3), (~draws["cutmix"], 0.2)):
        assert stats.kstest(draws["weight"][chosen], stats.beta(alpha, alpha).cdf).pvalue > 0.001
    source = flat_images(4).transform(images.MixUp(4, smoothing=0.2).fixed(weight=0.75))
    assert np.allclose(mixed_batches(source, 2)["label"][0], [0.65, 0.25, 0.05, 0.05])
    with pytest.raises(ValueError, match="3 classes, but a label is 3"):
        flat_images(4).transform(images.MixUp(3))[3]


@pytest.mark.parametrize("threads", [0, 3])
def test_an_even_batch_needs_no_further_read(photos, monkeypatch, threads):
    made, make = [], LazyImage.from_file
    monkeypatch.setattr(
        LazyImage, "from_file", lambda path, *rest: made.append(path) or make(path, *rest)
    )
    monkeypatch.setattr("headrace.images.source._VALUES_AT_ONCE", 1)
    chain = [images.CenterCrop(8), images.MixUp(3)]
    source = images.open(photos / "images", dataset="folder", transform=chain)
    with hr.Loader(source.subset([0, 1, 2, 3, 4, 5] * 20), 6, threads=threads) as loader:
        list(loader)
    counts = [made.count(path) for path in set(made)]
    assert max(counts) - min(counts) <= 1


def test_a_damaged_partner_costs_only_itself(tmp_path):
    write(tmp_path, {f"{at}.png": b"" if at == 1 else encoded(at) for at in range(4)})
    chain = [images.CenterCrop(8), images.MixUp(4)]
    source = images.open(tmp_path, dataset="files", labels=range(4), transform=chain)
    batch = mixed_batches(source, 4, on_error="skip")
    assert (batch["valid"].tolist(), batch["label"][0, 0]) == ([True, False, True, True], 1)


def test_dtype_and_layout_apply_after_erasing_and_mixing(photos, tmp_path):
    chain = [images.RandomResizedCrop(16), images.Normalize(0.5, 0.2), images.RandomErasing(1)]
    for steps in (chain, [*chain, images.MixUp(3, 0.8, 1)]):
        options = {"dataset": "folder", "transform": steps}
        plain = images.open(photos / "images", **options)
        other = images.open(photos / "images", dtype="float16", layout="HWC", **options)
        expected = mixed_batches(plain, 7)["image"].transpose(0, 2, 3, 1).astype(np.float16)
        assert mixed_batches(other, 7)["image"].tobytes() == expected.tobytes()
    prepared = hr.prepare(other, tmp_path / "prepared")
    assert mixed_batches(prepared, 7)["image"].tobytes() == expected.tobytes()
    with pytest.raises(ValueError, match="must be the last"):
        images.open(photos / "images", dataset="folder", transform=steps[::-1])


def with_masks(photos, steps, **options):
    return images.open(
        photos / "images", dataset="files", masks=photos / "masks", transform=steps, **options
    )


def test_a_mask_lands_where_its_image_does(photos, tmp_path):
    moves = [
        images.Pad(3, fill=1),
        images.RandomResizedCrop(30, interpolation="nearest"),
        images.RandomCrop(28, padding=4, fill=1),
        images.RandomFlip(),
        images.RandomFlip(axis="y"),
        images.RandomRotation(40, fill=1),
        *(images.TrivialAugment(fill=1).fixed(operation=at, level=3) for at in range(1, 6)),
    ]
    source = with_masks(photos, moves, mask_fill=-100, dtype="uint8", layout="HWC")
    for index, sample in enumerate(source):
        original = images.read(source.describe(index)).reshape(-1, 3)
        expected = np.where(sample["mask"][..., None] == -100, 1, original[sample["mask"]])
        assert np.array_equal(sample["image"], expected)
        assert len(np.unique(sample["mask"])) > 30
    hr.testing.check_source(source, samples=3)
    assert_same(hr.prepare(source, tmp_path / "prepared"), source)


def test_masks_take_the_nearest_pixel_and_ignore_colour(photos):
    steps = [
        images.Resize((50, 23), interpolation="bicubic"),
        images.RandAugment(3).fixed(operation=[11, 2, 12], applied=True, sign=1),
        images.AutoAugment([[("invert", 1, None), ("rotate", 1, 9)]]).fixed(sign=1),
        *(images.ColorJitter(1), images.GaussianBlur(), images.Cutout(9)),
        *(images.Normalize(), images.RandomErasing(1)),
    ]
    source = with_masks(photos, steps)
    mask = Image.open(photos / "masks/0.png").convert("I").resize((23, 50), Image.NEAREST)
    mask = affine(affine(mask, (1, 0.27, 0, 0, 1, 0), 255), (1, 0, 0, 0.27, 1, 0), 255)
    assert_pillows(source[0]["mask"], mask.rotate(30, fillcolor=255))
    figure = Figure()
    plot.draw(source, [0, 1], figure)
    assert [axes.get_title() for axes in figure.axes[:2]] == ["0: 0/0.jpg", "0: mask"]


def test_masks_change_no_draw(photos):
    steps = [images.RandomResizedCrop(16), images.ColorJitter(1), images.Pad(1)]
    steps += [images.RandAugment(), images.Cutout(3)]
    plain = images.open(photos / "images", dataset="files", transform=steps)
    for one, other in zip(with_masks(photos, steps), plain, strict=True):
        assert np.array_equal(one["image"], other["image"])


def test_a_mask_is_never_left_behind(photos):
    source = with_masks(photos, [images.CenterCrop(9)], dtype="uint8", labels=range(7))
    assert np.array_equal(source.transform(images.Cutout(3))[0]["mask"], source[0]["mask"])
    for later in (source, hr.concat(source, source).subset([1])):
        with pytest.raises(ValueError, match="leave 'mask' behind"):
            later.transform(images.RandomFlip().fixed(flip=True))
    with pytest.raises(ValueError, match="leave 'mask' behind"):
        with_masks(photos, [images.CenterCrop(9), images.MixUp(7)], labels=range(7))
    with pytest.raises(ValueError, match="cannot follow the callable"):
        with_masks(photos, [ImageOps.mirror])
    other = hr.from_arrays({name: source[0][name][None] for name in ("image", "mask")})
    assert np.array_equal(other.transform(images.RandomFlip(1))[0]["mask"], source[0]["mask"])


@pytest.mark.parametrize("dataset", ["files", "folder"])
def test_views(photos, tmp_path, monkeypatch, dataset):
    crop = [images.RandomResizedCrop(16), images.ColorJitter(0.4)]
    views = {"a": crop, "b": crop, "c": images.CenterCrop(5)}
    options = {"dataset": dataset, "normalize": True, "dtype": "float16", "layout": "HWC"}
    source = images.open(photos / "images", views=views, **options)
    assert list(source.spec) == ["a", "b", "c", "name" if dataset == "files" else "label"]
    single = images.open(photos / "images", transform=views["c"], **options)
    assert np.array_equal(source[3]["c"], single[3]["image"])
    draws = source.draws(0)
    for name in ("RandomResizedCrop.width", "ColorJitter.brightness"):
        assert draws[f"a.{name}"] != draws[f"b.{name}"]
    monkeypatch.setattr("headrace.images.sample.views._DECODED_AT_ONCE", 3)
    hr.testing.check_source(source, samples=3)
    assert_same(hr.prepare(source, tmp_path / "prepared"), source)
    figure = Figure()
    plot.draw(source, [3], figure)
    plain = images.read(source.describe(3))
    assert plain.shape[:2] == (45, 33)
    assert np.allclose(figure.axes[2].images[0].get_array(), plain[20:25, 14:19] / 255, atol=0.002)
    made, make = [], LazyImage.from_file
    monkeypatch.setattr(LazyImage, "from_file", lambda *given: made.append(1) or make(*given))
    assert (source[0]["b"].shape, len(made)) == ((16, 16, 3), 1)
    with pytest.raises(ValueError, match="cannot be called 'label'"):
        images.open(photos / "images", dataset=dataset, views={"label": crop})


def test_processes_mix_the_same_batches(tmp_path):
    for shard in range(3):
        write(tmp_path / f"{shard}.tar", {f"{at}.png": encoded(4 * shard + at) for at in range(4)})
    chain = [images.RandomCrop(8), images.RandomErasing(), images.MixUp(12, 0.8, 1)]
    source = images.open(tmp_path, dataset="files", labels=range(12), transform=chain)
    expected = mixed_batches(source, 7, shuffle=True, threads=0)
    with hr.Loader(source, 7, shuffle=True, processes=2) as loader:
        found = next(iter(loader))
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


def test_views_of_images_in_memory_over_time(tmp_path):
    generate.write_cifar(tmp_path, train=5, test=1)
    crop = [images.RandomCrop(32, padding=4), images.RandomFlip()]
    source = images.open(tmp_path, dataset="cifar10", views={"a": crop, "b": crop}, time_steps=2)
    assert source[0]["b"].shape == (2, 3, 32, 32)
    assert column(source, "a") != column(source, "b")
    assert_same(hr.prepare(source, tmp_path / "prepared"), source)


def test_show_takes_the_options_of_collections(tmp_path):
    containers.labelled(tmp_path)
    flags = {"labels": "labels.csv", "masks": "masks", "out": "plot.png"}
    words = [f"--{flag}={tmp_path / name}" for flag, name in flags.items()]
    words += ["--dataset=files", "--label-columns=id,label", "--size=8"]
    assert not main(["show", "images", str(tmp_path / "images"), *words])
    assert images.read(tmp_path / "plot.png").std() > 0
