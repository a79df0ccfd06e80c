"""Varied files from nibabel, pydicom and SimpleITK, against those libraries' own readers."""

import gzip

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.mri.generate import write_dicom, write_nifti
from tests.mri import dicom_files

LPS = np.diag([-1.0, -1, 1, 1])
VALUES = np.random.default_rng(0).integers(0, 120, (6, 6, 5, 3), dtype=np.int16)
SHAPES = st.tuples(*[st.integers(2, 7)] * 3)
SEEDS = st.integers(0, 1 << 16)


def random_affine(random):
    affine = np.eye(4)
    affine[:3, :3] = nibabel.eulerangles.euler2mat(*random.uniform(-3, 3, 3))
    affine[:3, :3] *= random.uniform(0.3, 4, 3) * random.choice([-1, 1], 3)
    affine[:3, 3] = random.uniform(-200, 200, 3)
    return affine


def itk_affine(image):
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return LPS @ affine


@given(
    kind=st.sampled_from(["Nifti1Image", "Nifti2Image", "Nifti1Pair", "Spm2AnalyzeImage"]),
    shape=SHAPES,
    more=st.sampled_from([(), (3,)]),
    dtype=st.sampled_from(["u1", "i2", "i4", "f4", "f8"]),
    order=st.sampled_from("<>"),
    gzipped=st.booleans(),
    has_sform=st.booleans(),
    seed=SEEDS,
)
def test_nibabel(tmp_path_factory, kind, shape, more, dtype, order, gzipped, has_sform, seed):
    random, writer = np.random.default_rng(seed), getattr(nibabel, kind)
    values, affine = random.uniform(0, 900, shape + more), random_affine(random)
    header = writer.header_class(endianness=order)
    header.set_data_dtype(dtype)
    image = writer(values, affine if "Nifti" in kind else None, header)
    if "Nifti" in kind and not has_sform:
        image.set_qform(affine, 1)
        image.set_sform(None, 0)
    suffix = ".nii" if kind in ("Nifti1Image", "Nifti2Image") else ".img"
    image.to_filename(path := tmp_path_factory.mktemp("a") / f"a{suffix}{'.gz' * gzipped}")
    expected, (volume, matrix) = nibabel.load(path), hr.mri.read(path)
    np.testing.assert_allclose(volume, expected.get_fdata(), rtol=1e-12)
    np.testing.assert_allclose(matrix, expected.affine, atol=1e-6)
    assert len(hr.mri.open(path.parent)) == 1


@settings(max_examples=40)
@given(
    shape=SHAPES,
    kind=st.sampled_from([("u1", 8), ("u2", 12), ("i2", 12), ("u2", 16), ("i2", 16)]),
    syntax=st.sampled_from([None, "JPEGLSLossless", "JPEGLosslessSV1"]),
    rescale=st.sampled_from([(1, 0), (1, -1024), (0.25, 3)]),
    seed=SEEDS,
)
def test_dicom_series(tmp_path_factory, shape, kind, syntax, rescale, seed):
    random, (dtype, bits), folder = np.random.default_rng(seed), kind, tmp_path_factory.mktemp("a")
    low = -(1 << bits - 1) if dtype == "i2" else 0
    values, lps = random.integers(low, low + (1 << bits), shape, dtype), random_affine(random)
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    for z, name in enumerate(random.permutation(shape[2])):
        path = dicom_files.save(
            folder / f"{name}.dcm",
            values[..., z],
            bits,
            SOPClassUID=pydicom.uid.CTImageStorage,
            InstanceNumber=int(name),
            ImagePositionPatient=(lps @ (0, 0, z, 1))[:3].round(6).tolist(),
            ImageOrientationPatient=(lps[:3, :2] / spacing).T[::-1].ravel().round(8).tolist(),
            PixelSpacing=spacing.round(8).tolist(),
            RescaleSlope=rescale[0],
            RescaleIntercept=rescale[1],
        )
        if syntax:
            dicom_files.compress(path, syntax)
    volume, affine = hr.mri.read(folder)
    step = int(np.sign(np.linalg.det(lps[:3, [1, 0, 2]])))
    assert np.array_equal(volume, values[..., ::step] * float(rescale[0]) + rescale[1])
    expected = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    np.testing.assert_allclose(affine[:, [1, 0, 2, 3]], itk_affine(expected), atol=1e-4)
    if not syntax:
        assert np.array_equal(volume, SimpleITK.GetArrayFromImage(expected).transpose(1, 2, 0))


@given(
    suffix=st.sampled_from([".nrrd", ".nhdr", ".mha", ".mhd"]),
    shape=SHAPES,
    more=st.sampled_from([(), (2,)]),
    dtype=st.sampled_from(["u1", "i2", "u4", "f4", "f8"]),
    compress=st.booleans(),
    seed=SEEDS,
)
def test_simpleitk(tmp_path_factory, suffix, shape, more, dtype, compress, seed):
    random = np.random.default_rng(seed)
    values, lps = random.uniform(0, 200, shape + more).astype(dtype), random_affine(random)
    image = SimpleITK.GetImageFromArray(values.swapaxes(0, 2), isVector=bool(more))
    image.SetSpacing(spacing := np.linalg.norm(lps[:3, :3], axis=0))
    image.SetDirection((lps[:3, :3] / spacing).ravel())
    image.SetOrigin(lps[:3, 3])
    SimpleITK.WriteImage(image, path := tmp_path_factory.mktemp("a") / f"a{suffix}", compress)
    volume, affine = hr.mri.read(path)
    assert np.array_equal(volume, values)
    np.testing.assert_allclose(affine, LPS @ lps, atol=1e-4)
    sample = hr.mri.open(path.parent, layout="XYZC")[0]["image"]
    assert np.array_equal(sample.reshape(values.shape), values.astype(np.float32))


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
def test_a_cut_or_damaged_itk_file_is_refused(tmp_path, suffix, compress):
    image = SimpleITK.GetImageFromArray(VALUES[..., 0])
    SimpleITK.WriteImage(image, path := tmp_path / f"a{suffix}", compress)
    data = path.read_bytes()
    changed = data[:-40] + bytes([data[-40] ^ 1]) + data[-39:]
    for bad in (data[:-40], changed)[: 1 + compress]:
        path.write_bytes(bad)
        with pytest.raises(hr.DataError, match=path.name):
            hr.mri.read(path)


@pytest.mark.parametrize("members", [1, 2])
def test_much_data_after_the_voxels_is_refused(tmp_path, members):
    data, spare = write_nifti(tmp_path / "a.nii", VALUES).read_bytes(), bytes(17 << 20)
    parts = [data + spare] if members == 1 else [data, spare]
    (tmp_path / "b.nii.gz").write_bytes(b"".join(gzip.compress(part, 1) for part in parts))
    with pytest.raises(hr.DataError, match="after its last voxel"):
        hr.mri.read(tmp_path / "b.nii.gz")


def test_enhanced_frames_are_sorted_and_rescaled(tmp_path):
    path = dicom_files.write_enhanced(tmp_path / "a.dcm", VALUES)
    expected = VALUES * np.arange(1, 6)[:, None]
    volume, affine = hr.mri.read(path)
    assert np.array_equal(volume, expected)
    assert affine[:3].tolist() == [[0, -0.75, 0, -1], [-0.5, 0, 0, -2], [0, 0, 2, 0]]
    assert np.array_equal(hr.mri.open(tmp_path, layout="XYZC")[0]["image"], expected)


@pytest.mark.filterwarnings("ignore:The DICOM readers")
@pytest.mark.parametrize("normal", [(0, 0, 1), (0, 0, -1)])
def test_mosaics_over_time(tmp_path, normal):
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    for time, name in enumerate("cab"):
        path = tmp_path / f"{name}.dcm"
        dicom_files.write_mosaic(path, VALUES[..., time], normal, AcquisitionNumber=time)
    volume, affine = hr.mri.read(tmp_path)
    assert np.array_equal(volume, VALUES[:, :, :: normal[2]])
    assert np.array_equal(hr.mri.open(tmp_path, layout="XYZC")[0]["image"], volume)
    first = (0, 0, 0 if normal[2] > 0 else 4, 1)
    np.testing.assert_allclose(affine @ first, LPS @ wrapper_from_file(path).affine[:, 3])


def test_what_is_assumed_is_warned_about_every_time(tmp_path):
    mosaic = dicom_files.write_mosaic(tmp_path / "a.dcm", VALUES[..., 0], None)
    frames = dicom_files.save(tmp_path / "b.dcm", VALUES[..., 0].transpose(2, 0, 1))
    for path, doubt in [(mosaic, "no CSA header"), (frames, "where its frames lie")] * 2:
        with pytest.warns(hr.DataWarning, match=doubt):
            assert np.array_equal(hr.mri.read(path)[0], VALUES[..., 0])


def test_series_are_chosen_and_repeats_are_channels(tmp_path):
    for number, (series, time) in enumerate([(7, 10), (7, 9), (8, 1)]):
        for path in write_dicom(tmp_path / str(number), VALUES[..., number]).iterdir():
            dataset = pydicom.dcmread(path)
            dataset.SeriesNumber, dataset.SeriesInstanceUID = series, f"1.{series}"
            dataset.SeriesDescription, dataset.TemporalPositionIdentifier = f"s{series}", time
            dataset.save_as(tmp_path / f"{number}-{path.name}")
    with pytest.raises(hr.DataError, match="series=.*7 's7'.*8 's8'"):
        hr.mri.read(tmp_path)
    for series in (8, "s8", "1.8"):
        assert np.array_equal(hr.mri.read(tmp_path, series=series)[0], VALUES[..., 2])
    image = hr.mri.open(tmp_path, series=7, layout="XYZC")[0]["image"]
    assert np.array_equal(image, VALUES[..., [1, 0]])
    with pytest.raises(hr.DataError, match="no series 9"):
        hr.mri.open(tmp_path, series=9)
    with pytest.warns(hr.DataWarning, match="give its folder"):
        hr.mri.open(f"{tmp_path}/0/*.dcm")
    (tmp_path / "0-0002.dcm").unlink()
    with pytest.raises(hr.DataError, match="1-0002.dcm has fewer repeats"):
        hr.mri.read(tmp_path, series=7)
