import nibabel
import numpy as np
import pytest

import headrace as hr
from tests.mri.phantoms import AFFINE, write_pair
from tests.mri.test_preprocessing import CROP, interpolated


def stitched(source, predict, **options):
    stitcher = hr.mri.Stitcher(source, **options)
    with hr.Loader(source, len(source), threads=0) as loader:
        (batch,) = loader
    return stitcher.add(batch, predict(batch))["a"], stitcher.affine("a")


def test_gaussian_weights_favour_a_patchs_centre(tmp_path):
    write_pair(tmp_path)
    source = hr.mri.open(tmp_path, patch=(12, 12, 17), grid=True, overlap=(0, 4, 0))
    found, affine = stitched(
        source, lambda b: b["mask"] * 0 + np.c_[:2.0][..., None, None], weights="gaussian"
    )
    sides = [np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / (n / 8)) ** 2) for n in (12, 12, 17)]
    weights = np.maximum(np.einsum("i,j,k", *sides), 1e-3)
    shared = weights[:, :4] / (weights[:, :4] + weights[:, 8:])
    np.testing.assert_allclose(found[:, 8:12], shared, rtol=1e-5)
    np.testing.assert_allclose(found[:, 12:], 1, rtol=1e-6)
    assert np.array_equal(affine, hr.mri.open(tmp_path)[0]["affine"])


@pytest.mark.heavy
@pytest.mark.parametrize("more", [{}, {"layout": "YZXC", "shape": 40}])
def test_original_undoes_the_orientation_the_crop_and_the_spacing(tmp_path, more):
    image, labels = write_pair(tmp_path)
    options = {"orientation": "RPI", "crop": "nonzero", "patch": 16, "grid": True, **more}
    exact = hr.mri.open(tmp_path, **options)
    found, affine = stitched(exact, lambda batch: batch["image"], original=True)
    assert np.array_equal(found, np.moveaxis(image, -1, 0))
    np.testing.assert_allclose(affine, AFFINE, atol=1e-9)
    fine = hr.mri.open(tmp_path, spacing=0.7, **options)
    mask, _ = stitched(fine, lambda batch: batch["mask"], original=True)
    assert np.array_equal(mask[CROP], labels[CROP])
    assert mask.sum() == labels[CROP].sum()
    found, _ = stitched(fine, lambda batch: batch["image"], original=True)
    there = interpolated(image[CROP][..., 1], (16, 23, 36), "trilinear")
    np.testing.assert_allclose(
        found[1][CROP], interpolated(there, (15, 13, 10), "trilinear"), atol=1e-3
    )


def test_a_batch_needs_no_valid(tmp_path):
    write_pair(tmp_path)
    source = hr.mri.open(tmp_path, patch=8, grid=True, overlap=3)
    batch = {name: np.stack([sample[name] for sample in source]) for name in source.spec}
    found = hr.mri.Stitcher(source).add(batch, batch["mask"])["a"]
    assert np.array_equal(found, hr.mri.open(tmp_path)[0]["mask"])


@pytest.mark.parametrize(
    ("options", "fields", "message"),
    [
        ({"patches_per_scan": 40}, None, "not on the grid"),
        ({"grid": True, "overlap": 3}, None, "not on the grid"),
        ({"grid": True, "scans": "b"}, None, "no scan 'b'"),
        ({"grid": True}, ("mask", "scan_id", "corner"), "without fields"),
    ],
)
def test_other_batches_than_the_grids_are_refused(tmp_path, options, fields, message):
    write_pair(tmp_path)
    write_pair(tmp_path, "b")
    stitcher = hr.mri.Stitcher(hr.mri.open(tmp_path, patch=8, grid=True, scans="a"))
    other = hr.mri.open(tmp_path, patch=8, **{"scans": "a", **options})
    batch = hr.Loader(other, len(other), fields=fields, threads=0).batch(0, 0)
    with pytest.raises(ValueError, match=message):
        stitcher.add(batch, np.zeros((len(other), 8, 8, 8)))


def test_warped_patches_cannot_be_stitched(tmp_path):
    write_pair(tmp_path)
    with pytest.raises(ValueError, match="spatial"):
        hr.mri.Stitcher(hr.mri.open(tmp_path, patch=4, grid=True, transform=hr.mri.RandomAffine(5)))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["a.nii", "deeper/a.nii.gz"])
@pytest.mark.parametrize(("shape", "dtype"), [((3, 4, 5), "int64"), ((3, 4, 5, 2), "float32")])
def test_what_is_written_is_read_back(tmp_path, name, shape, dtype):
    import torch

    values = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    hr.mri.write(tmp_path / name, torch.from_numpy(values), AFFINE)
    found, affine = hr.mri.read(tmp_path / name)
    assert np.array_equal(found, values)
    assert found.dtype == dtype
    assert np.array_equal(affine, AFFINE)
    file = nibabel.load(tmp_path / name)
    assert np.array_equal(file.dataobj, values)
    np.testing.assert_allclose(file.get_qform(coded=True)[0], AFFINE, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "shape", "affine"),
    [("a.nrrd", (2, 2, 2), AFFINE), ("a.nii", (2, 2), AFFINE), ("a.nii", (2, 2, 2), AFFINE * 0)],
)
def test_what_cannot_be_written_leaves_no_file(tmp_path, name, shape, affine):
    with pytest.raises(ValueError, match=name):
        hr.mri.write(tmp_path / name, np.zeros(shape), affine)
    assert not list(tmp_path.iterdir())
