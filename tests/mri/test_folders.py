"""Published folder layouts, and labels that are turned to fit."""

import itertools
import json

import nibabel
import numpy as np
import pytest
import SimpleITK

import headrace as hr
from headrace.mri.generate import SAGITTAL, write_nifti

pytestmark = pytest.mark.filterwarnings("error::headrace.DataWarning")


def write(root, name, value):
    values, path = np.full((2, 3, 4), value, np.uint8), root / name
    if name.endswith(".mha"):
        path.parent.mkdir(parents=True, exist_ok=True)
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(values), path)
    else:
        write_nifti(path, values)


def contents(path, **options):
    """Each scan's id, the value of each channel, and its label."""
    return [
        (s["scan_id"], s["image"][:, 0, 0, 0].tolist(), s["mask"].max() if "mask" in s else None)
        for s in hr.mri.open(path, **options)
    ]


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_labels_in_all_48_orders(tmp_path, small_tiles, suffix):
    values = np.random.default_rng(0).integers(0, 99, (19, 17, 18), np.uint8)
    values[values > 3] = 0
    image, pairs = write_nifti(tmp_path / "a.nii", values), []
    turns = itertools.product(itertools.permutations(range(3)), *[(1, -1)] * 3)
    for number, (axes, *signs) in enumerate(turns):
        turned = nibabel.Nifti1Image(values, SAGITTAL).as_reoriented(np.c_[axes, signs])
        turned.to_filename(path := tmp_path / f"{number}{suffix}")
        pairs.append(([image, path], path))
    for sample in hr.mri.open(pairs, layout="CXYZ", normalize="min_max"):
        assert np.array_equal(sample["mask"], values)
        assert np.array_equal(*sample["image"])
    patches = hr.mri.open(pairs, patch=(3, 5, 3), foreground=1)
    for sample in patches:
        assert np.array_equal(sample["mask"], sample["image"][0])
        assert sample["mask"].any()
    some = hr.mri.open(pairs[29:31], layout="CXYZ")
    assert np.array_equal(hr.prepare(some, tmp_path / "prepared")[1]["mask"], values)


def test_turned_labels_that_are_shifted_are_refused(tmp_path):
    values = np.zeros((4, 4, 4), np.uint8)
    image = write_nifti(tmp_path / "a.nii", values, np.eye(4))
    labels = write_nifti(tmp_path / "b.nii", values, np.diag([-1.0, 1, 1, 1]))
    with pytest.raises(hr.DataError, match="b.nii: It has the matrix"):
        hr.mri.open([(image, labels)])


OLD_BRATS = "HGG/{0}/VSD.Brain.XX.O.{1}.5451/VSD.Brain.XX.O.{1}.5451.mha"


@pytest.mark.parametrize(
    ("pattern", "case", "words"),
    [
        ("{0}/{0}_{1}.mha", "BRATS_HG000{}", "FLAIR T1 T1C T2 truth"),
        (OLD_BRATS, "brats_2013_pat000{}_1", "MR_Flair MR_T1 MR_T1c MR_T2 OT"),
        ("HGG/{0}/{0}_{1}.nii.gz", "Brats18_2013_{}_1", "flair t1 t1ce t2 seg"),
        ("BraTS2020_TrainingData/{0}/{0}_{1}.nii", "BraTS20_Training_00{}", "flair t1 t1ce t2 seg"),
        ("{0}/{0}-{1}.nii.gz", "BraTS-GLI-0000{}-000", "t2f t1n t1c t2w seg"),
        ("{0}/{1}.nii", "patient{}", "flair t1 t1ce t2 seg"),
        ("{1}/{0}.nii", "patient{}", "flair t1 t1ce t2 labels"),
        ("{0}/anat/{0}_{1}.nii.gz", "sub-0{}", "FLAIR T1w T1ce T2w dseg"),
    ],
)
def test_modalities_are_channels(tmp_path, pattern, case, words):
    for number in (1, 2):
        for value, word in enumerate(words.split(), 10 * number):
            write(tmp_path, pattern.format(case.format(number), word), value)
    one, two = case.format(1), case.format(2)
    assert contents(tmp_path) == [(one, [10, 11, 12, 13], 14), (two, [20, 21, 22, 23], 24)]
    assert contents(tmp_path, channels=["T2", "t1"], scans=[two]) == [(two, [23, 21], 24)]
    assert contents(tmp_path, channels=[2])[0] == (one, [12], 14)
    (tmp_path / pattern.format(two, words.split()[0])).unlink()
    with pytest.raises(hr.DataError, match="has t1, t1ce, t2, not flair"):
        hr.mri.open(tmp_path)
    assert len(contents(tmp_path, scans=[one])) == 1
    assert len(contents(tmp_path, channels="t1")) == 2


def test_brats_without_labels_and_with_a_stray_name(tmp_path):
    for folder, case in [
        ("BraTS_TrainingData", "BraTS20_355"),
        ("BraTS_ValidationData", "BraTS20_1"),
    ]:
        for value, word in enumerate(("t1", "t2")):
            write(tmp_path, f"{folder}/{case}/{case}_{word}.nii", value)
    write(tmp_path, "BraTS_TrainingData/BraTS20_355/W39_1998.09.19_Segm.nii", 4)
    assert contents(tmp_path) == [("BraTS20_355", [0, 1], 4)]
    assert contents(tmp_path, split="val") == [("BraTS20_1", [0, 1], None)]


@pytest.mark.parametrize(
    ("image", "labels", "other"),
    [
        ("Training/img/img000{0}", "Training/label/label000{0}", "Testing/img/img006{0}"),
        ("training/p1/p1_frame0{0}", "training/p1/p1_frame0{0}_gt", "training/p1/p1_4d"),
        (
            "dataset-01training/rawdata/sub-verse4/sub-verse4_split-verse{0}_ct",
            "dataset-01training/derivatives/sub-verse4/sub-verse4_split-verse{0}_seg-vert_msk",
            "dataset-03test/rawdata/sub-gl{0}/sub-gl{0}_dir-ax_ct",
        ),
        (
            "sub-1/ses-{0}/anat/sub-1_ses-{0}_acq-fast_T1w",
            "derivatives/manual/sub-1/ses-{0}/anat/sub-1_ses-{0}_label-lesion_mask",
            "sub-1/ses-{0}/func/sub-1_ses-{0}_task-rest_bold",
        ),
    ],
    ids=["BTCV", "ACDC", "VerSe", "BIDS"],
)
def test_one_channel_layouts(tmp_path, image, labels, other):
    for number in (1, 2):
        for value, name in enumerate((image, labels, other), 10 * number):
            write(tmp_path, f"{name.format(number)}.nii.gz", value)
    assert [scan[1:] for scan in contents(tmp_path)] == [([10], 11), ([20], 21)]


def test_a_glob_chooses_among_several_labels(tmp_path):
    for number in (1, 2):
        write(tmp_path, f"sub-{number}/anat/sub-{number}_T1w.nii", number)
        for value, rater in enumerate("ab", 5):
            write(tmp_path, f"derivatives/{rater}/sub-{number}/anat/sub-{number}_dseg.nii", value)
    with pytest.raises(hr.DataError, match="glob in labels="):
        hr.mri.open(tmp_path)
    found = contents(tmp_path, labels=f"{tmp_path}/derivatives/b/**/*.nii")
    assert found == [("sub-1", [1], 6), ("sub-2", [2], 6)]


def test_totalsegmentator(tmp_path):
    expected = np.arange(24).reshape(2, 3, 4) % 3
    for case in ("s0001", "s0002"):
        write(tmp_path, f"{case}/ct.nii.gz", 7)
        for name, inside in (("spleen", expected > 0), ("aorta", expected == 1)):
            write_nifti(tmp_path / case / "segmentations" / f"{name}.nii.gz", inside.astype("u1"))
    assert len(hr.mri.open(tmp_path)) == 2
    (tmp_path / "meta.csv").write_text("\ufeffimage_id;age;split\ns0001;1;train\ns0002;2;val\n")
    source = hr.mri.open(tmp_path, split="val", layout="CXYZ")
    assert source.classes == ["background", "aorta", "spleen"]
    assert [(s["scan_id"], s["mask"].tolist()) for s in source] == [("s0002", expected.tolist())]
    write(tmp_path, "s0001/segmentations/aorta.nii.gz", 2)
    with pytest.raises(hr.DataError, match="aorta.nii.gz.*only 0 and 1"):
        hr.mri.open(tmp_path)[0]


def test_nnunet(tmp_path):
    for case in ("c_0000", "c_0001"):
        write(tmp_path, f"labelsTr/{case}.nii", 1)
        for folder, channel in itertools.product(("imagesTr", "imagesTs"), (0, 1)):
            write(tmp_path, f"{folder}/{case}_{channel:04}.nii", channel)
    labels = {"background": 0, "whole": [1, 2], "core": [2]}
    description = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    assert hr.mri.open(tmp_path).classes == ["background", "1", "core"]
    found = contents(tmp_path, scans=["c_0001"], channels=["adc", "t2"])
    assert found == [("c_0001_0000", [1, 0], 1)]
    assert [scan[1] for scan in contents(tmp_path, split="test")] == [[0, 1]] * 2
    (tmp_path / "imagesTr/c_0001_0001.nii").rename(tmp_path / "imagesTr/c_0001_0002.nii")
    with pytest.raises(hr.DataError, match=r"channels \[0, 2\]"):
        hr.mri.open(tmp_path)


def test_numbered_patients_stay_apart(tmp_path):
    for number in range(3):
        write(tmp_path, f"imagesTs/case_{number:04}.nii", number)
    with pytest.warns(hr.DataWarning, match="taken for patients"):
        assert len(hr.mri.open(tmp_path, split="test")) == 3
    for folder in ("imagesTr", "labelsTr"):
        write(tmp_path, f"{folder}/case_0003.nii", 3)
    (tmp_path / "dataset.json").write_text('{"labels": {"0": "background", "1": "liver"}}')
    source = hr.mri.open(tmp_path, split="test")
    assert (len(source), source.classes) == (3, ["background", "liver"])


@pytest.mark.parametrize(
    "option", ["augment", "scans", "channels", "series", "labels", "normalize"]
)
def test_a_dict_of_names_is_refused(tmp_path, option):
    write(tmp_path, "a.nii", 1)
    with pytest.raises(ValueError, match=option):
        hr.mri.open(tmp_path, **{option: {"a": False}})


def test_nnunets_images_without_their_data_set_point_to_it(tmp_path):
    for case in "ab":
        write(tmp_path, f"labelsTr/{case}.nii", 1)
        for channel in range(2):
            write(tmp_path, f"imagesTr/{case}_000{channel}.nii", channel)
    images = tmp_path / "imagesTr"
    for path in (images, images / "*.nii"):
        with pytest.warns(hr.DataWarning, match="open the folder above"):
            assert len(hr.mri.open(path)) == 4
    assert len(hr.mri.open(sorted(images.iterdir()))) == 4
    with pytest.raises(hr.DataError, match="the folder that holds imagesTr"):
        hr.mri.open(images, labels=tmp_path / "labelsTr")
    assert len(hr.mri.open(tmp_path)) == 2
