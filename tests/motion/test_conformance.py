"""Agreement with what MotionCNN's own program wrote."""

import json
import zlib

import numpy as np
import pytest

import headrace as hr
from tests.motion.helpers import box_picture, polyline_picture

INPUTS = {
    "motion_data_one_example.tfrecord": "motion_data_one_example",
    "motion_data_one_scenario.tfrecord": "motion_data_one_scenario",
    "motion_data_one_scenario_as_example.tfrecord.gz": "motion_data_one_scenario",
    "synthetic_edges.tfrecord.gz": "synthetic_edges",
    "synthetic_scenarios.tfrecord.gz": "synthetic_scenarios",
}


def expected_samples(folder, name, mode):
    records = json.loads((folder / "expected" / f"{name}.json").read_text())[mode]
    with np.load(folder / "expected" / f"{name}.{mode}.npz") as saved:
        for number, record in enumerate(records):
            for sample, facts in enumerate(record["samples"]):
                prefix = f"{number}/{sample}/"
                keys = [key for key in saved.files if key.startswith(prefix)]
                yield facts, {key.removeprefix(prefix): saved[key] for key in keys}


def check_sample(found, expected):
    for key, wanted in expected.items():
        value = np.asarray(found[key])
        assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), key
        if key == "raster":
            assert np.count_nonzero(value != wanted) <= 12
        elif key == "gt_marginal":
            distance = np.maximum(np.linalg.norm(wanted, axis=1, keepdims=True), 1)
            assert (np.abs(value - wanted) <= 1e-6 * distance).all()
        elif key == "vector_data":
            np.testing.assert_array_equal(value[:, 2:], wanted[:, 2:])
            positions = value[:, :2].astype(float), wanted[:, :2].astype(float)
            np.testing.assert_allclose(*positions, rtol=2**-10, atol=1e-4)
        else:
            np.testing.assert_array_equal(value, wanted, key)


@pytest.mark.parametrize("mode", ["predict", "all"])
@pytest.mark.parametrize("file", INPUTS)
def test_samples_match(conformance_data, file, mode):
    folder = conformance_data("motion")
    source = hr.motion.open(folder / file, agents=mode, vectors=True)
    original = hr.motion.open(folder / file, agents=mode, draw_agent_zero=False)
    exact = []
    for index, (facts, expected) in enumerate(expected_samples(folder, INPUTS[file], mode)):
        found = source[index]
        undrawn = expected.pop("original_raster_differs_at", [])
        check_sample(found, expected)
        assert len(found["vector_data"]) == facts["vector_rows"]
        exact.append(np.array_equal(found["raster"], expected["raster"]))
        differences = np.flatnonzero(original[index]["raster"] != found["raster"])
        assert len(np.setxor1d(differences, undrawn)) <= (0 if exact[-1] else 12)
    assert np.mean(exact) >= 0.9
    # MotionCNN fails on two agents with one id, so nothing is expected of that scene.
    rest = {str(source[index]["scenario_id"]) for index in range(len(exact), len(source))}
    assert rest == ({"duplicate_agent_id"} if "edges" in file else set())


@pytest.mark.parametrize(("file", "subpixel"), [("shapes", False), ("shapes_opencv_4_12", True)])
def test_single_shapes_match(conformance_data, file, subpixel):
    with np.load(conformance_data("motion") / "expected" / f"{file}.npz") as saved:
        expected = dict(saved)
    for ends, checksum in zip(expected["segments"], expected["segments_crc32"], strict=True):
        assert zlib.crc32(polyline_picture(ends, subpixel)) == checksum, ends
    if not subpixel:
        for corners, checksum in zip(expected["boxes"], expected["boxes_crc32"], strict=True):
            assert zlib.crc32(box_picture(corners)) == checksum, corners
