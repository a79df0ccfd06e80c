import itertools

import nibabel
import numpy as np
import pytest

import headrace as hr
from headrace.mri import generate
from headrace.mri.sample import figures, survey
from headrace.mri.voxels.percentiles import percentiles
from headrace.testing import check_source
from tests.mri import reference
from tests.mri.phantoms import AFFINE, world, write_pair, write_positions

CROP = np.s_[2:-3, 1:-3, 2:]
EVERYTHING = {
    "orientation": "RPI",
    "crop": "nonzero",
    "clip_percentiles": (2, 97),
    "normalize": "nonzero_score",
    "spacing": (1.1, 0.8, 2),
    "pad_value": "min",
}


def first(root, **options):
    return hr.mri.open(root, layout="XYZC", **options)[0]


def interpolated(values, shape, mode):
    import torch

    corners = {"align_corners": False} if mode == "trilinear" else {}
    tensor = torch.from_numpy(values.astype(float))[None, None]
    return torch.nn.functional.interpolate(tensor, tuple(shape), mode=mode, **corners)[0, 0].numpy()


def test_every_orientation_is_nibabels(tmp_path):
    write_pair(tmp_path)
    files = [nibabel.load(tmp_path / kind / "a.nii") for kind in ("images", "labels")]
    for ends in itertools.product("LR", "PA", "IS"):
        for code in itertools.permutations(ends):
            turn = nibabel.orientations.ornt_transform(
                nibabel.io_orientation(AFFINE), nibabel.orientations.axcodes2ornt(code)
            )
            image, labels = (file.as_reoriented(turn) for file in files)
            sample = first(tmp_path, orientation="".join(code))
            assert np.array_equal(sample["image"], image.dataobj)
            assert np.array_equal(sample["mask"], labels.dataobj)
            np.testing.assert_allclose(sample["affine"], image.affine, atol=1e-9)
            assert tuple(direction[1] for direction in sample["orientation"]) == code


def test_an_unknown_orientation_cannot_be_turned(tmp_path):
    nibabel.Nifti1Image(np.ones((3, 3, 3), np.int16), None).to_filename(tmp_path / "lost.nii")
    with pytest.raises(ValueError, match=r"scan lost has the orientation \?\?"):
        hr.mri.open(tmp_path, orientation="RAS", crop="nonzero", patch=2)


def test_the_crop_holds_every_channel_and_keeps_its_place(tmp_path, small_tiles):
    image, labels = write_pair(tmp_path)
    sample = first(tmp_path, crop="nonzero")
    assert np.array_equal(sample["image"], image[CROP])
    assert np.array_equal(sample["mask"], labels[CROP])
    np.testing.assert_allclose(sample["affine"][:, 3], AFFINE @ (2, 1, 2, 1))
    blank = generate.write_nifti(tmp_path / "blank.nii", np.zeros((3, 4, 5), np.int16))
    assert first(blank, crop="nonzero")["image"].shape == (3, 4, 5, 1)


@pytest.mark.parametrize("window", [{}, {"clip": (-50, 400)}, {"clip_percentiles": (0.5, 90)}])
@pytest.mark.parametrize("method", [None, "min_max", "standard_score", "nonzero_score", (5, 20)])
def test_figures_come_from_the_cropped_clipped_values(tmp_path, small_tiles, window, method):
    stored, _ = write_pair(tmp_path)
    file = nibabel.Nifti1Image(stored + 8, AFFINE)
    file.header.set_slope_inter(0.5, -4)
    file.to_filename(tmp_path / "images" / "a.nii")
    options = {"crop": "nonzero", "normalize": method, "pad_value": "min", "shape": 18, **window}
    found = first(tmp_path, **options)["image"]
    for channel in range(2):
        values = stored[CROP][..., channel] * 0.5
        ends = window.get("clip") or np.percentile(values, window.get("clip_percentiles", (0, 100)))
        values = np.clip(values, *ends)
        if method == "min_max":
            values = (values - ends[0]) / (ends[1] - ends[0])
        elif method == (5, 20):
            values = (values - 5) / 20
        elif method:
            counted = (values != 0) | (method == "standard_score")
            values[counted] = (values[counted] - values[counted].mean()) / values[counted].std(
                ddof=1
            )
        np.testing.assert_allclose(found[:15, :13, :10, channel], values, atol=1e-5, rtol=1e-6)
        assert (found[15:, ..., channel] == found[:15, :13, :10, channel].min()).all()


def test_percentiles_are_numpys():
    values = np.random.default_rng(0).standard_cauchy(5000).astype(np.float32)
    values[1::9], values[::7] = 0, np.nan
    wanted = (0, 0.5, 37.3, 50, 100)
    found = percentiles(lambda: np.split(values, 5), wanted)
    np.testing.assert_allclose(found, np.nanpercentile(values.astype(float), wanted), rtol=1e-12)
    assert percentiles(lambda: [values[::7].copy()], wanted) == []


@pytest.mark.heavy
@pytest.mark.parametrize("spacing", [(1, 1.3, 0.6), 2.2, (1.25, 2.5, 0.375), 40])
def test_spacing_equals_pytorch(tmp_path, small_tiles, spacing):
    write_pair(tmp_path)
    options = {"orientation": "RAS", "normalize": "standard_score"}
    plain, sample = first(tmp_path, **options), first(tmp_path, spacing=spacing, **options)
    lengths = np.array(plain["mask"].shape) * np.linalg.norm(plain["affine"][:3, :3], axis=0)
    shape = np.maximum(np.rint(lengths / spacing), 1).astype(int)
    assert np.array_equal(sample["mask"], interpolated(plain["mask"], shape, "nearest-exact"))
    expected = interpolated(plain["image"][..., 1], shape, "trilinear")
    np.testing.assert_allclose(sample["image"][..., 1], expected, atol=2e-6)
    np.testing.assert_allclose(sample["spacing"], lengths / shape, rtol=1e-6)
    corner = (-0.5, -0.5, -0.5, 1)
    np.testing.assert_allclose(sample["affine"] @ corner, plain["affine"] @ corner)


def test_resampled_voxels_lie_where_the_matrix_says(tmp_path):
    write_positions(tmp_path)
    sample = hr.mri.open(tmp_path, orientation="PIL", spacing=(1.4, 2.8, 1), augment=True)[0]
    places = world(sample["affine"], sample["mask"].shape)
    np.testing.assert_allclose(sample["image"], places, atol=1e-4)


@pytest.mark.parametrize("more", [{}, {"shape": (9, 30, 12), "dtype": "float16"}])
def test_a_patch_is_the_same_slice_of_the_whole(tmp_path, small_tiles, more):
    write_pair(tmp_path, suffix=".nii.gz")
    whole = hr.mri.open(tmp_path, **EVERYTHING, **more)[0]
    source = hr.mri.open(tmp_path, patch=(14, 6, 5), patches_per_scan=8, **EVERYTHING, **more)
    for patch in source:
        box = tuple(slice(at, at + n) for at, n in zip(patch["corner"], (14, 6, 5), strict=True))
        depth = len(whole["mask"])
        assert np.array_equal(patch["image"][:, :depth], whole["image"][:, *box])
        assert np.array_equal(patch["mask"][:depth], whole["mask"][box])
        assert depth < 14
        assert not patch["mask"][depth:].any()


def test_figures_and_crops_are_found_once(tmp_path, monkeypatch):
    write_pair(tmp_path)
    expected = hr.mri.open(tmp_path, **EVERYTHING)[0]["image"]
    hr.core.request.shared_context.cache_clear()
    for module, name in ((survey, "_nonzero_box"), (figures, "percentiles"), (figures, "moments")):
        monkeypatch.setattr(module, name, None)
    assert np.array_equal(hr.mri.open(tmp_path, **EVERYTHING)[0]["image"], expected)


def test_boxes_follow_the_crop_and_the_spacing(tmp_path):
    arrays = reference.random_scan((12, 10, 8))
    arrays["echo1"][:2] = 0
    reference.write_folder(tmp_path, [arrays], boxes=[(1, 3, 2, 4, 2, 3), (0, 0, 0, 2, 2, 2)])
    sample = first(tmp_path, crop="nonzero", spacing=(0.5, 0.25, 2), orientation="SPR")
    assert sample["mask"].shape == (5, 20, 8)
    assert sample["boxes"].tolist() == [[3, 6, 2, 5, 10, 5]]


def test_folds_share_the_median_of_all_training_scans(tmp_path):
    for name, size in (("s1", 1), ("s10", 2), ("s2", 4), ("s3", 0.5), ("s4", 1.5)):
        affine = np.diag([size, 1, 3, 1.0])[:, [2, 1, 0, 3] if name < "s3" else slice(None)]
        write_pair(tmp_path, name, shape=(12, 12, 12), affine=affine)
    options = {"fold": (1, 3), "spacing": "median", "orientation": "RAS", "patch": 4}
    val = hr.mri.open(tmp_path, split="val", **options)
    assert val.scans == ["s4", "s10"] == [sample["scan_id"] for sample in val]
    assert hr.mri.open(tmp_path, **options).scans == ["s1", "s2", "s3"]
    for source in (val, hr.mri.open(tmp_path, scans=["s2"], **options)):
        assert source[0]["spacing"].tolist() == [3, 1.5, 1]


def test_classes_are_drawn_equally_often(tmp_path, small_tiles):
    labels = np.zeros((40, 20, 20), np.uint8)
    labels[:30], labels[35, 18, 3], labels[33, 2, 15:17] = 1, 7, 3
    pair = [generate.write_nifti(tmp_path / f"{name}.nii", labels) for name in ("a", "a_seg")]
    options = {"patch": 1, "foreground": 1, "foreground_by": "class", "orientation": "RAS"}
    source = hr.mri.open([pair], patches_per_scan=300, **options)
    samples = list(source)
    counts = np.bincount([sample["mask"].item() for sample in samples])
    assert np.flatnonzero(counts).tolist() == [1, 3, 7]
    assert counts[[1, 3, 7]].min() > 75
    assert len({tuple(s["corner"]) for s in samples if s["mask"].item() == 3}) == 2


@pytest.mark.parametrize("by", ["voxel", "class"])
def test_a_centre_is_labelled_after_resampling(tmp_path, small_tiles, by):
    write_pair(tmp_path, shape=(50, 17, 12))
    options = {"patch": 1, "patches_per_scan": 50, "foreground": 1, "foreground_by": by}
    source = hr.mri.open(tmp_path, **options, **EVERYTHING)
    assert {sample["mask"].item() for sample in source} == {1, 2, 3}


@pytest.mark.parametrize("header", ["", "id,label\n", "subject,grade\n"])
def test_a_table_gives_each_scan_a_class(tmp_path, header):
    _, labels = write_pair(tmp_path, "a")
    write_pair(tmp_path, "b")
    table = tmp_path / "table.csv"
    table.write_text(f"{header}b.nii.gz,10\nelsewhere,3\na,9\n")
    source = hr.mri.open(tmp_path, labels=table, patch=4, patches_per_scan=2)
    assert source.classes == ["3", "9", "10"]
    assert source.labels().tolist() == [1, 1, 2, 2] == [sample["label"] for sample in source]
    assert np.array_equal(first(tmp_path, labels=str(table))["mask"], labels)
    table.write_text("id;age;label\na;61;ill\nb;47;well\n")
    assert hr.mri.open(tmp_path, labels=table).classes == ["ill", "well"]
    table.write_text(f"{header}a,9\n")
    with pytest.raises(ValueError, match="no row for b"):
        hr.mri.open(tmp_path, labels=table)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["skm", "nifti"])
def test_everything_survives_preparing_and_processes(tmp_path, layout):
    root = tmp_path / "scans"
    if layout == "skm":
        arrays = reference.random_scan()
        arrays["echo1"][:2] = 0
        reference.write_folder(root, [arrays] * 2, boxes=[(3, 3, 2, 4, 2, 3)])
    else:
        write_pair(root, "S0")
        write_pair(root, "S1", seed=1, affine=np.diag([1, -1, 2, 1.0]), suffix=".nii.gz")
    (tmp_path / "table.csv").write_text("S0,ill\nS1,well\n")
    steps = [
        hr.mri.RandomElastic((1, 2), probability=0.5),
        hr.mri.RandomBlur((1, 2)).fixed(sigma=1),
    ]
    source = hr.mri.open(
        root,
        patch=(4, 8, 6),
        patches_per_scan=6,
        foreground=0.5,
        foreground_by="class",
        labels=tmp_path / "table.csv",
        augment="nnunet",
        transform=steps,
        **EVERYTHING,
    )
    check_source(source)
    hr.prepare(source, tmp_path / "prepared")
    prepared = hr.open_prepared(tmp_path / "prepared")
    assert prepared.classes == ["ill", "well"]
    with hr.Loader(source, 12) as plain, hr.Loader(prepared, 12, processes=1) as other:
        expected, found = next(iter(plain)), next(iter(other))
    for name in source.spec:
        assert np.array_equal(found[name], expected[name]), name


@pytest.mark.parametrize(
    "options",
    [
        {"orientation": "RLS"},
        {"orientation": "RAS", "flip_rl": True},
        {"crop": True},
        {"clip": (3, 1)},
        {"clip": (0, 1), "clip_percentiles": (1, 99)},
        {"clip_percentiles": (1, 101)},
        {"normalize": (0, 0)},
        {"normalize": ((1, 2, 3), 1)},
        {"spacing": 0},
        {"spacing": "mean"},
        {"spacing": 1e-5},
        {"pad_value": "max"},
        {"foreground_by": "class"},
        {"fold": (2, 2)},
        {"fold": (0, 2)},
        {"fold": (0, 2), "split": "test"},
        {"transform": [len]},
    ],
)
def test_impossible_options_are_refused(tmp_path, options):
    write_pair(tmp_path)
    with pytest.raises(ValueError, match=next(iter(options))):
        hr.mri.open(tmp_path, **options)


def test_an_orientation_may_be_nibabels_tuple(tmp_path):
    write_pair(tmp_path)
    given, usual = (hr.mri.open(tmp_path, orientation=code) for code in (("L", "P", "S"), "LPS"))
    assert given.fingerprint() == usual.fingerprint()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"normalize": "zscore"}, "is normalize='standard_score'"),
        ({"augment": ["flip"]}, "axes such as 'XY'"),
        ({"spacing": "median"}, "over the training scans"),
        ({"labels": "table.csv"}, "ids in the first column"),
    ],
)
def test_a_mistake_gets_advice_that_works(tmp_path, monkeypatch, options, advice):
    monkeypatch.chdir(tmp_path)
    write_pair(tmp_path / "test")
    (tmp_path / "table.csv").write_text("grade,id\nill,a\n")
    with pytest.raises(ValueError, match=advice):
        hr.mri.open(tmp_path, split="test", **options)
