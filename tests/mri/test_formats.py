"""NIfTI and DICOM."""

import gzip
import shutil
import struct

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.mri.generate import SAGITTAL, write_dicom, write_nifti
from tests.mri.reference import assert_close, cut, normalized

VALUES = np.random.default_rng(0).integers(0, 120, (19, 33, 6), dtype=np.int16)
LABELS = (VALUES % 5).astype(np.uint8)
OBLIQUE = np.eye(4)
OBLIQUE[:3, :3] = nibabel.eulerangles.euler2mat(0.2, -0.1, 0.3) * (0.5, 0.7, -2)
OBLIQUE[:3, 3] = (10, -20, 30)


def delivered(volume):
    return volume.transpose(2, 0, 1)


def patch_header(path, offset, form, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, offset, *values)
    path.write_bytes(data)
    return path


def change_slice(path, **attributes):
    dataset = pydicom.dcmread(path)
    for name, value in attributes.items():
        setattr(dataset, name, value)
    dataset.save_as(path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", ">i2", "i4", "f4", ">f8"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_stored_types(tmp_path, small_tiles, suffix, dtype, kind):
    path = tmp_path / f"a{suffix}"
    image = kind(VALUES, OBLIQUE, kind.header_class(endianness=np.dtype(dtype).byteorder))
    image.set_data_dtype(dtype)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 100))
    image.to_filename(path)
    volume, affine = hr.mri.read(path)
    assert np.array_equal(volume, VALUES)
    np.testing.assert_allclose(affine, OBLIQUE, atol=1e-5)
    image = hr.mri.open(path, normalize="standard_score")[0]["image"]
    assert_close(image[0], delivered(normalized(VALUES, "standard_score")))


@pytest.mark.parametrize(
    ("slope", "expected"), [(0.5, VALUES / 2 - 10), (0, VALUES), (np.nan, VALUES)]
)
def test_slope_and_intercept(tmp_path, slope, expected):
    path = patch_header(write_nifti(tmp_path / "a.nii", VALUES), 112, "<2f", slope, -10)
    assert np.array_equal(hr.mri.read(path)[0], expected)
    for method in (None, "min_max"):
        image = hr.mri.open(path, normalize=method)[0]["image"]
        assert_close(image[0], delivered(normalized(expected, method)))


def test_sform_then_qform_then_spacing_in_millimetres(tmp_path):
    image = nibabel.Nifti1Image(VALUES, SAGITTAL)
    image.set_qform(OBLIQUE, 1)
    image.to_filename(path := tmp_path / "a.nii")
    np.testing.assert_allclose(hr.mri.read(path)[1], SAGITTAL, atol=1e-5)
    assert hr.mri.open(path)[0]["orientation"].tolist() == ["LR", "SI", "AP"]
    np.testing.assert_allclose(hr.mri.read(patch_header(path, 254, "<h", 0))[1], OBLIQUE, atol=1e-5)
    sample = hr.mri.open(patch_header(path, 252, "<h", 0))[0]
    assert sample["spacing"] == pytest.approx([2, 0.5, 0.7])
    assert sample["orientation"].tolist() == ["??"] * 3
    assert hr.mri.open(patch_header(path, 123, "B", 1))[0]["spacing"][0] == 2000


def test_a_fourth_axis_or_several_files_are_channels(tmp_path):
    both = write_nifti(tmp_path / "both.nii.gz", np.stack([VALUES, -VALUES], axis=-1))
    one = write_nifti(tmp_path / "one.nii", VALUES * 2)
    assert hr.mri.read(both)[0].shape == (*VALUES.shape, 2)
    image = hr.mri.open([([both, one], None)])[0]["image"]
    assert np.array_equal(image, [delivered(VALUES) * factor for factor in (1, -1, 2)])
    with pytest.raises(hr.DataError, match="one.nii: It has 1 channels"):
        hr.mri.open([both, one])


def test_nan_is_left_out_of_the_statistics_and_infinity_is_refused(tmp_path):
    values = VALUES.astype(np.float32)
    values[0] = np.nan
    sample = hr.mri.open(write_nifti(tmp_path / "a.nii", values), normalize="standard_score")[0]
    assert_close(sample["image"][0], delivered(normalized(values, "standard_score")))
    values[1] = np.inf
    with pytest.raises(hr.DataError, match="b.nii.*infinite"):
        hr.mri.open(write_nifti(tmp_path / "b.nii", values), normalize="min_max")[0]


def test_gzip_in_several_members_cut_short_or_damaged(tmp_path):
    data, path = write_nifti(tmp_path / "a.nii", VALUES).read_bytes(), tmp_path / "b.nii.gz"
    path.write_bytes(gzip.compress(data[:1000]) + gzip.compress(data[1000:] + b"spare"))
    assert np.array_equal(hr.mri.read(path)[0], VALUES)
    packed = gzip.compress(data)
    for bad in (packed[:-50], packed[:-8] + bytes(4) + packed[-4:], gzip.compress(data[:-2])):
        path.write_bytes(bad)
        with pytest.raises(hr.DataError, match="b.nii.gz: The file is cut short or damaged"):
            hr.mri.read(path)


@pytest.mark.parametrize("kind", [".nii", ".nii.gz", "dicom"])
def test_patches_and_their_place_in_space(tmp_path, small_tiles, kind):
    affine = OBLIQUE @ np.diag([-1, 1, -1, 1])
    if kind == "dicom":
        image = write_dicom(tmp_path / "a", VALUES, affine)
    else:
        image = write_nifti(tmp_path / f"a{kind}", VALUES, affine)
    pairs = [(image, write_nifti(tmp_path / "labels.nii", LABELS, affine))]
    options = {"patch": (4, 8, 16), "patches_per_scan": 8, "foreground": 0.5}
    for sample in hr.mri.open(pairs, **options):
        assert np.array_equal(sample["mask"], cut(delivered(LABELS), sample["corner"], (4, 8, 16)))
    source = hr.mri.open(pairs, augment=True, flip_rl=True, **options)
    indices = np.vstack([np.indices((4, 8, 16)).reshape(3, -1), np.ones(4 * 8 * 16)])
    for sample in source:
        voxels = np.rint(np.linalg.solve(affine, sample["affine"] @ indices))[:3].astype(int)
        assert np.array_equal(sample["image"].ravel(), VALUES[tuple(voxels)])
        assert np.array_equal(sample["mask"].ravel(), LABELS[tuple(voxels)])
    hr.testing.check_source(source, samples=3)


def test_labels_are_checked(tmp_path):
    image = write_nifti(tmp_path / "image.nii", VALUES)

    def mask(name, labels, affine=SAGITTAL, **options):
        path = write_nifti(tmp_path / name, labels, affine)
        return hr.mri.open(image, labels=path, **options)[0]["mask"]

    assert np.array_equal(mask("float.nii", LABELS * 100.0 - 1), delivered(LABELS * 100.0 - 1))
    with pytest.raises(hr.DataError, match="wide.nii.*within uint8"):
        mask("wide.nii", LABELS * 100.0, mask_dtype="uint8")
    with pytest.raises(hr.DataError, match="blurred.nii.*not whole numbers"):
        mask("blurred.nii", LABELS / 2)
    with pytest.raises(hr.DataError, match="small.nii: It has the shape"):
        mask("small.nii", LABELS[1:])
    with pytest.raises(hr.DataError, match="moved.nii: It has the matrix"):
        mask("moved.nii", LABELS, OBLIQUE)
    assert "mask" not in hr.mri.open(image).spec
    assert not hr.mri.open([(image, image), (image, None)])[1]["mask"].any()


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (["images/case{}.nii"], "labels/case{}.nii.gz"),
        (["case{}.nii"], "case{}_seg.nii"),
        (["case{}/imaging.nii.gz"], "case{}/segmentation.nii.gz"),
        (["train/images/volume-{}.nii"], "train/masks/mask-{}.nii"),
        (["imagesTr/c_{}.nii"], "labelsTr/c_{}.nii"),
        (["imagesTr/c_{}_0000.nii", "imagesTr/c_{}_0001.nii"], "labelsTr/c_{}.nii"),
        (["images/case{}"], "labels/case{}.nii"),
    ],
)
def test_folders_are_paired_by_name(tmp_path, images, labels):
    for number in (10, 2):
        for image in images:
            write = write_nifti if ".nii" in image else write_dicom
            write(tmp_path / image.format(number), np.full((2, 3, 2), number, np.int16))
        write_nifti(tmp_path / labels.format(number), np.full((2, 3, 2), number, np.uint8))
    source = hr.mri.open(tmp_path)
    assert [(s["image"].mean(), s["mask"].mean()) for s in source] == [(2, 2), (10, 10)]
    assert source.spec["image"].shape[0] == len(images)
    with pytest.raises(ValueError, match="split"):
        hr.mri.open(tmp_path, split="val")
    (tmp_path / labels.format(10)).unlink()
    with pytest.raises(hr.DataError, match="10.*no partner"):
        hr.mri.open(tmp_path)


def test_lists_and_separate_folders(tmp_path):
    images = [write_nifti(tmp_path / "mr" / f"{n}.nii", VALUES * n) for n in (1, 2)]
    labels = [write_nifti(tmp_path / "truth" / f"{n}.nii", LABELS * n) for n in (1, 2)]
    for source in (
        hr.mri.open(images, labels=labels),
        hr.mri.open(zip(images, labels, strict=True)),
        hr.mri.open(tmp_path / "mr", labels=tmp_path / "truth"),
        hr.mri.open(f"{tmp_path}/mr/*.nii", labels=f"{tmp_path}/truth/*.nii"),
    ):
        assert [(s["scan_id"], s["mask"].max()) for s in source] == [("1", 4), ("2", 8)]
    with pytest.raises(ValueError, match="2 images but 1 label"):
        hr.mri.open(images, labels=labels[:1])
    with pytest.raises(ValueError, match="for SKM-TEA"):
        hr.mri.open(images, echo="echo2")


def test_dicom_is_sorted_by_position_and_rescaled_by_slice(tmp_path):
    series = write_dicom(tmp_path / "a", VALUES, OBLIQUE)
    change_slice(series / "0001.dcm", RescaleSlope=0.25, RescaleIntercept=-3)
    (series / "0002.dcm").rename(series / "IM9")
    (series / "notes.txt").write_text("Not a slice.")
    volume, affine = hr.mri.read(series)
    assert np.array_equal(volume, np.dstack([VALUES[..., :5], VALUES[..., 5] / 4 - 3]))
    np.testing.assert_allclose(affine, OBLIQUE, atol=1e-5)
    assert np.array_equal(hr.mri.open(series)[0]["image"][0], delivered(volume))
    single = write_dicom(tmp_path / "b", VALUES[..., :1])
    assert np.array_equal(hr.mri.read(single)[0], VALUES[..., :1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"SeriesInstanceUID": "1.2.3"}, "another series"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, "another orientation"),
        ({"PixelSpacing": [1, 1]}, "another pixel spacing"),
        ({"Rows": 5}, "another size"),
        ({"ImagePositionPatient": [59.2, -80, 80]}, "repeats the position"),
        ({"ImagePositionPatient": [61, -80, 80]}, "uneven"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient is missing"),
        ({"NumberOfFrames": 2}, "several frames"),
        ({"PixelData": b"12"}, "pydicom cannot read it"),
    ],
)
def test_bad_series(tmp_path, change, message):
    change_slice(write_dicom(tmp_path, VALUES) / "0006.dcm", **change)
    with pytest.raises(hr.DataError, match=message) as raised:
        hr.mri.read(tmp_path)
    assert "0006.dcm" in str(raised.value)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    write_nifti(root / "a.nii", VALUES[:3, :4, :2])
    write_dicom(root / "series", VALUES[:3, :4, :2])
    return root


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "series/0001.dcm"])
@given(changes=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=8))
def test_damage_is_read_or_refused(originals, tmp_path_factory, name, changes):
    root = shutil.copytree(originals, tmp_path_factory.mktemp("damaged"), dirs_exist_ok=True)
    data = bytearray((root / name.removesuffix(".gz")).read_bytes())
    for position, value in changes:
        data[position % len(data)] = value
    (root / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    try:
        volume, affine = hr.mri.read(root / name.partition("/")[0])
    except hr.DataError:
        return
    assert volume.nbytes < 10_000
    assert np.isfinite(affine).all()
