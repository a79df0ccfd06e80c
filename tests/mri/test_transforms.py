import nibabel
import numpy as np
import pytest
from scipy import ndimage

import headrace as hr
from headrace.mri import RandomAffine, RandomElastic
from headrace.mri.sample import cutting
from headrace.mri.voxels.volume import Volume
from headrace.testing import check_source
from tests.mri import reference
from tests.mri.phantoms import AFFINE, SHAPE, world, write_pair, write_positions

SHEARED = AFFINE @ np.array([[1, 0, 0.6, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("affine", [AFFINE, SHEARED])
@pytest.mark.parametrize("more", [{}, {"spacing": (1.5, 1, 2), "orientation": "LAS"}])
def test_a_warped_patch_lies_where_its_matrix_says(tmp_path, small_tiles, affine, more):
    numbers = write_positions(tmp_path, affine)
    options = {"patch": (7, 12, 10), "patches_per_scan": 6, "pad_value": -99, "augment": True}
    plain = hr.mri.open(tmp_path, **options, **more)
    source = hr.mri.open(tmp_path, transform=[RandomAffine(70, (0.7, 1.4))], **options, **more)
    for index, (sample, before) in enumerate(zip(source, plain, strict=True)):
        voxels = world(np.linalg.solve(affine, sample["affine"]), (7, 12, 10))
        inside = np.all([(v > -0.5) & (v < n - 0.5) for v, n in zip(voxels, SHAPE, strict=True)], 0)
        for found, place in zip(sample["image"], world(affine, SHAPE), strict=True):
            expected = ndimage.map_coordinates(place, voxels, order=1, mode="nearest")
            np.testing.assert_allclose(found, np.where(inside, expected, -99), atol=1e-4)
        nearest = ndimage.map_coordinates(numbers, voxels, order=0, mode="nearest")
        assert np.array_equal(sample["mask"], nearest * inside)
        scale, centre = source.draws(index)["RandomAffine.scale"], (3, 5.5, 4.5, 1)
        steps, old = sample["affine"][:3, :3], before["affine"][:3, :3] * scale
        np.testing.assert_allclose(steps.T @ steps, old.T @ old, atol=1e-9)
        np.testing.assert_allclose(sample["affine"] @ centre, before["affine"] @ centre)
        np.testing.assert_allclose(sample["spacing"], np.linalg.norm(steps, axis=0), rtol=1e-6)
        assert np.array_equal(sample["corner"], before["corner"])


def test_a_quarter_turn_moves_the_orientation_and_the_boxes(tmp_path):
    arrays = reference.random_scan((16, 8, 2))
    arrays["seg"][:] = False
    arrays["seg"][2:6, 1:4, :, 0] = True
    reference.write_folder(tmp_path, [arrays], boxes=[(2, 1, 0, 4, 3, 2)])
    step = RandomAffine().fixed(degrees=(90, 0, 0))
    plain, sample = (
        hr.mri.open(tmp_path, spacing=(2, 0.5, 0.5), transform=t)[0] for t in ([], step)
    )
    assert np.array_equal(sample["mask"], np.rot90(plain["mask"], -1, (1, 2)))
    assert sample["orientation"].tolist() == ["LR", "AP", "IS"]
    voxels = np.argwhere(sample["mask"])
    assert sample["boxes"].tolist() == [[*voxels.min(0), *voxels.max(0) + 1]]
    steps = [RandomAffine((40, 0, 0)), RandomElastic((0.5, 0.5))]
    bent = hr.mri.open(tmp_path, spacing=0.25, transform=steps)[0]
    voxels, (box,) = np.argwhere(bent["mask"]), bent["boxes"]
    assert (voxels >= box[:3]).all()
    assert (voxels < box[3:]).all()


def test_angles_are_about_the_masks_axes(tmp_path):
    write_pair(tmp_path)
    source = hr.mri.open(tmp_path, patch=2, patches_per_scan=60, transform=RandomAffine((0, 20, 0)))
    plain = hr.mri.open(tmp_path)[0]["affine"][:3, :3]
    cosines = []
    for sample in source:
        steps = sample["affine"][:3, :3]
        np.testing.assert_allclose(steps[:, 1], plain[:, 1], atol=1e-6)
        cosines.append(steps[:, 0] @ plain[:, 0] / 2.5**2)
    assert 18 < np.degrees(np.arccos(min(cosines))) <= 20
    assert nibabel.aff2axcodes(sample["affine"]) == tuple(code[1] for code in sample["orientation"])


def test_elastic_offsets_reach_their_magnitude_and_move_the_mask(tmp_path, small_tiles):
    affine, shape = np.diag([1, 2, 1.5, 1]), (40, 30, 34)
    numbers = write_positions(tmp_path, affine, (40, 20, 34))
    options = {"patch": (21, 9, 17), "patches_per_scan": 60, "layout": "CXYZ"}
    source = hr.mri.open(tmp_path, transform=[RandomElastic((1, 3))], **options)
    last = np.subtract(numbers.shape, options["patch"])
    index = next(
        i for i, s in enumerate(source) if (abs(s["corner"] - last / 2) < last / 2 - 3).all()
    )
    sample, shape = source[index], options["patch"]
    assert np.array_equal(sample["affine"], hr.mri.open(tmp_path, **options)[index]["affine"])
    offsets = sample["image"] - world(sample["affine"], shape)
    magnitude = source.draws(index)["RandomElastic.magnitude"]
    np.testing.assert_allclose(np.abs(offsets).max(axis=(1, 2, 3)), magnitude, atol=1e-4)
    assert np.abs(np.diff(offsets, axis=1)).max() < 0.6 * magnitude
    voxels = np.unravel_index(sample["mask"] - 1, numbers.shape)
    assert np.abs(sample["image"].T / affine.diagonal()[:3] - np.transpose(voxels)).max() < 0.5001


def test_a_step_that_is_not_applied_changes_no_bit(tmp_path):
    write_pair(tmp_path)
    options = {"patch": 8, "patches_per_scan": 40, "spacing": 1.1, "dtype": "bfloat16"}
    plain = hr.mri.open(tmp_path, **options)
    for step in (RandomAffine(20, probability=0.5), hr.mri.RandomNoise((9, 9), probability=0.5)):
        source = hr.mri.open(tmp_path, transform=[step], **options)
        same = [np.array_equal(a["image"], b["image"]) for a, b in zip(source, plain, strict=True)]
        name = f"{type(step).__name__}.applied"
        assert same == [not source.draws(index)[name].any() for index in range(40)]
        assert 10 < sum(same) < 30


def test_only_the_voxels_beneath_are_read_and_planned(tmp_path, small_tiles, monkeypatch):
    write_pair(tmp_path, shape=(60, 60, 40))
    steps = [RandomAffine(40), RandomElastic((1, 1))]
    source = hr.mri.open(tmp_path, patch=10, spacing=1.3, orientation="RAS", transform=steps)
    read, planned, copy = [], [], Volume.copy
    monkeypatch.setattr(Volume, "copy", lambda v, b, *a, **k: read.append(b) or copy(v, b, *a, **k))
    monkeypatch.setattr(Volume, "fetches", lambda _, box, context: planned.append(box) or ())
    request = hr.Request(np.zeros(1, int), np.ones(1, np.uint64), hr.core.request.shared_context())
    source.read(request, {"mask": np.empty((1, 10, 10, 10), np.int32)})
    list(source._plan(request, ["mask"]))
    ends = np.array([[(span.start, span.stop) for span in box] for box in read])
    assert np.ptp(ends, axis=2).prod(axis=1).max() <= cutting._TILE_VOXELS
    assert planned == [tuple(map(slice, ends.min(axis=(0, 2)), ends.max(axis=(0, 2))))]
    assert np.ptp(ends, axis=(0, 2)).prod() < 60 * 60 * 40 / 10


def low_resolution(values, scale):
    import torch

    resize, shape = torch.nn.functional.interpolate, values.shape
    small = [round(length * scale) for length in shape]
    small = resize(torch.from_numpy(values)[None, None], small, mode="nearest-exact")
    return resize(small, shape, mode=("bilinear", "trilinear")[len(shape) - 2])[0, 0].numpy()


def blur(values, sigma):
    width = min(range(1, 99, 2), key=lambda odd: abs(odd - 6 * sigma - 0.5))
    return ndimage.gaussian_filter(values, sigma, mode="mirror", radius=width // 2)


def gamma(values, power):
    raised = ((values - values.min()) / np.ptp(values)) ** power
    return (raised - raised.mean()) / raised.std() * values.std() + values.mean()


def contrast(values, factor):
    return np.clip((values - values.mean()) * factor + values.mean(), values.min(), values.max())


@pytest.mark.parametrize("shape", [(3, 2, 9, 12, 2), (3, 2, 11, 8)])
@pytest.mark.parametrize(
    ("step", "name", "expected"),
    [
        (hr.mri.RandomBlur((0.4, 1.6)), "sigma", blur),
        (hr.mri.RandomBrightness((0.5, 2)), "factor", np.multiply),
        (hr.mri.RandomContrast((0.5, 2)), "factor", contrast),
        pytest.param(
            hr.mri.RandomLowResolution((0.4, 0.9)), "scale", low_resolution, marks=pytest.mark.heavy
        ),
        (hr.mri.RandomGamma((0.5, 2)), "gamma", gamma),
        (hr.mri.RandomGamma((0.5, 2), invert=True), "gamma", lambda v, power: -gamma(-v, power)),
    ],
)
def test_intensity_steps_treat_each_channel_of_any_source(shape, step, name, expected):
    images = np.random.default_rng(0).normal(3, 2, shape).astype(np.float32)
    source = hr.from_arrays({"image": images}).transform(step)
    for index, sample in enumerate(source):
        numbers = source.draws(index)[f"{type(step).__name__}.{name}"]
        assert numbers[0] != numbers[1]
        for found, values, number in zip(sample["image"], images[index], numbers, strict=True):
            np.testing.assert_allclose(found, expected(values.astype(float), number), atol=2e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_noise_has_the_deviation_sigma(dtype):
    images = np.zeros((2, 2, 100, 100), dtype)
    source = hr.from_arrays({"image": images}).transform(
        hr.mri.RandomNoise((0, 1)).fixed(sigma=0.25)
    )
    noise = np.array([sample["image"] for sample in source]).reshape(4, -1)
    assert noise.dtype == dtype
    np.testing.assert_allclose(np.cov(noise), np.eye(4) / 16, atol=3e-3)
    check_source(source)


def test_intensity_steps_come_before_the_mirror_and_the_cast(tmp_path):
    write_pair(tmp_path)
    steps = [hr.mri.RandomNoise((5, 9)), hr.mri.RandomGamma((0.5, 2), channel_probability=0.5)]
    options = {"patch": 6, "patches_per_scan": 6, "layout": "ZXYC", "spacing": 1.2}
    after = hr.mri.open(tmp_path, **options).transform(*steps)
    fused = hr.mri.open(tmp_path, transform=steps, augment=True, dtype="float16", **options)
    for index, sample in enumerate(fused):
        expected = np.flip(after[index]["image"], np.flatnonzero(fused.draws(index)["flip"]))
        assert np.array_equal(sample["image"], expected.astype(np.float16))


def test_the_nnunet_chain_applies_each_step_as_often_as_nnunet(tmp_path):
    write_pair(tmp_path)
    source = hr.mri.open(tmp_path, patch=2, patches_per_scan=600, augment="nnunet")
    draws = [source.draws(index) for index in range(600)]
    shares = {name: np.mean([own[name] for own in draws]) for name in draws[0]}
    found = [share for name, share in shares.items() if "applied" in name or name == "flip"]
    np.testing.assert_allclose(found, [0.2, 0.2, 0.1, 0.1, 0.15, 0.15, 0.125, 0.1, 0.3, 0.5], 0.3)


def test_misuse_is_refused(tmp_path):
    write_pair(tmp_path)
    source = hr.mri.open(tmp_path)
    for message, misuse in {
        "transform=": lambda: source.transform(RandomAffine(10)),
        "needs floats": lambda: source.transform(hr.mri.RandomBlur((0, 1), field="mask")),
        "not 'angle'": lambda: hr.mri.open(tmp_path, transform=RandomAffine().fixed(angle=1)),
        "scale must": lambda: hr.mri.open(tmp_path, transform=RandomAffine().fixed(scale=0))[0],
        "sigma must": lambda: hr.mri.RandomNoise(0.1),
        "degrees must": lambda: RandomAffine((-10, 10)),
        "probability": lambda: RandomElastic((0, 1), probability=2),
    }.items():
        with pytest.raises(ValueError, match=message):
            misuse()
