"""Against the outputs of Cerebras' loader, nibabel and pydicom."""

import json

import numpy as np
import pytest

import headrace as hr
from headrace.mri.formats.annotations import read_annotations
from tests.mri.reference import assert_close


@pytest.fixture
def data(conformance_data):
    return conformance_data("mri")


def test_every_option_of_the_reference(data):
    with np.load(data / "skm_expected.npz") as expected:
        assert len(expected.files) == 3 * (16 + 2)
        for key, values in expected.items():
            scan, field, *choice = key.split(".")
            if field == "mask":
                options = {"aggregate_cartilage": choice[0] == "aggregated"}
            else:
                options = {"echo": choice[0], "normalize": None if "none" in choice else choice[1]}
            found = hr.mri.open(data / "skm_synthetic", scans=[scan], **options)[0][field]
            assert found.dtype == values.dtype
            if field == "mask" or ("none" in choice and choice[0].startswith("echo")):
                assert np.array_equal(found, values)
            assert_close(found, np.nan_to_num(values))


def test_splits_and_order(data):
    for split, numbers in {"train": (1, 2, 3), "val": (4,), "test": (5,)}.items():
        source = hr.mri.open(data / "skm_synthetic", split=split, shape=(12, 20, 24))
        assert [sample["scan_id"] for sample in source] == [f"SYN_00{n}" for n in numbers]


def test_boxes(data):
    for name, scans in json.loads((data / "boxes_expected.json").read_text()).items():
        images = json.loads((data / name).read_text())["images"]
        shapes = {image["scan_id"]: image["matrix_shape"] for image in images}
        found = {}
        for entry in read_annotations(str(data / name))[0]:
            fields = entry.box_fields(shapes[entry.scan_id])
            fields["boxes"] = fields["boxes"][:, [2, 0, 1, 5, 3, 4]]
            if name.startswith("skm_synthetic"):
                split = name.rpartition("/")[2].removesuffix(".json")
                fields = hr.mri.open(data / "skm_synthetic", split=split, scans=[entry.scan_id])[0]
            columns = [fields[key].tolist() for key in ("box_id", "boxes", "box_repaired")]
            found[entry.scan_id] = [
                dict(zip(("id", "box", "repaired"), row, strict=True))
                for row in zip(*columns, strict=True)
            ]
        assert found == scans


def test_nifti_and_dicom(data):
    for name, expected in json.loads((data / "volumes_expected.json").read_text()).items():
        volume, affine = hr.mri.read(data / name)
        assert list(volume.shape) == expected["shape_xyz"]
        np.testing.assert_allclose(affine, expected["affine_ras"], atol=1e-3)
        figures = [volume.min(), volume.max(), volume.sum(), volume.std(ddof=1)]
        assert figures == pytest.approx([expected[key] for key in ("min", "max", "sum", "std")])
        assert volume.sum((0, 1)).tolist() == pytest.approx(expected["sum_per_z"])
        for *voxel, value in expected["probes_xyz"]:
            assert volume[tuple(voxel)] == pytest.approx(value)
        scores = (volume - volume.mean()) / expected["std"]
        sample = hr.mri.open(data / name, normalize="standard_score")[0]
        assert_close(sample["image"], scores.transpose(2, 0, 1)[None])


def test_a_real_pair(data):
    names = ("nifti/example_mr_sm.nii.gz", "nifti/example_seg_mr.nii.gz")
    expected = json.loads((data / "volumes_expected.json").read_text())[names[1]]["label_counts"]
    sample = hr.mri.open([(data / names[0], data / names[1])])[0]
    labels, counts = np.unique(sample["mask"], return_counts=True)
    assert dict(zip(map(str, labels), counts.tolist(), strict=True)) == expected
    assert sample["orientation"].tolist() == ["IS", "RL", "AP"]
