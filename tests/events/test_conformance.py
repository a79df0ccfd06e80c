"""Real recordings, against values from other programs."""

import ast
import hashlib
import json

import numpy as np
import pytest

import headrace as hr
from headrace.events.datasets.named import DATASETS
from headrace.events.sample.augmentation import CachedFrames, FrameAugmentation, write_rows
from tests.events.reference import table

PLACES = {
    "nmnist_sample.bin": ("nmnist", "Train/5/00001.bin"),
    "ncaltech101_faces_easy_0001.bin": ("ncaltech101", "Caltech101/Faces_easy/image_0001.bin"),
    "ncars_sample.dat": ("ncars", "n-cars_train/cars/obj_000001_td.dat"),
    "cifar_lz4.aedat4": ("cifar10dvs", "CIFAR10DVS/cat/cifar10_cat_0.aedat4"),
    "gesture_tonic.npy": ("dvsgesture", "ibmGestureTrain/user01_led/3.npy"),
}
TRANSFORMS = {
    "denoise": hr.events.Denoise,
    "refractory": hr.events.Refractory,
    "downsample": hr.events.Downsample,
    "center_crop": hr.events.CenterCrop,
    "crop_time": hr.events.CropTime,
    "flip_lr": lambda: hr.events.RandomFlip(1),
    "time_reversal": lambda: hr.events.RandomTimeReversal(1),
    "stabilize": hr.events.Stabilize,
}


@pytest.fixture(scope="module")
def data(conformance_data):
    return conformance_data("events")


@pytest.fixture(scope="module")
def expected(data):
    return json.loads((data / "expected.json").read_text())


def digest(rows):
    return hashlib.sha256(rows.tobytes()).hexdigest()


def parsed(key):
    kind, _, arguments = key.partition(":")
    pairs = (argument.split("=") for argument in arguments.split(",") if argument)
    return kind, {k: v if k == "split_by" else ast.literal_eval(v) for k, v in pairs}


def test_every_recording_decodes(data, expected):
    for name, facts in expected.items():
        events = hr.events.read(data / name)
        assert len(events) == facts["count"], name
        assert digest(table(events)) == facts.get("sha256", digest(table(events))), name


def test_transforms(data, expected):
    cases = [(n, *case) for n, f in expected.items() for case in f.get("transforms", {}).items()]
    assert cases
    for name, key, facts in cases:
        kind, options = parsed(key)
        size = expected[name]["frame_width_height"]
        events = TRANSFORMS[kind](**options)(hr.events.read(data / name), size)
        assert digest(table(events)) == facts["sha256"], key


@pytest.mark.parametrize("name", PLACES)
def test_frames(data, expected, name, tmp_path):
    dataset, place = PLACES[name]
    (tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / place).symlink_to(data / name)

    def sample(**options):
        return hr.events.open(tmp_path, dataset=dataset, split="all", **options)[0]

    size = expected[name]["frame_width_height"]
    events = dict(zip("txyp", sample(representation="events")["events"].T, strict=True))
    with np.load(data / "frames.npz") as arrays:
        cases = {key.partition("|")[2]: arrays[key] for key in arrays if key.startswith(name)}
    for key, frames in cases.items():
        kind, options = parsed(key)
        if kind == "spikingjelly":
            mode = "n_time_bins" if options["split_by"] == "time" else "n_event_bins"
            kind, options = "frame", {mode: options["frames_number"], "lossless": True}
        if kind == "frame":
            np.testing.assert_array_equal(hr.events.to_frames(events, size, **options), frames, key)
            found = sample(size=None, sensor_size=size, **options)["frames"]
        elif kind == "voxel":
            found = hr.events.to_voxel_grid(events, size, **options)
        elif kind == "eval":
            found = sample()["frames"]
        else:
            draws = {k: np.array([options[k]]) for k in ("top", "left", "flip", "angle")}
            found = np.empty_like(frames)
            moves = FrameAugmentation().moves(draws, 1, found.shape[-2:])
            write_rows([CachedFrames.of(sample()["frames"])], moves, found[None])
        np.testing.assert_allclose(found, frames, rtol=0, atol=1e-4, err_msg=key)


def test_nmnist_subset(data, expected):
    source = hr.events.open(data / "nmnist_mini", dataset="nmnist", split="all", size=None)
    assert len(source) == 30
    for index, sample in enumerate(source):
        name = source.describe(index)
        facts = expected[f"nmnist_mini/{name}"]
        assert sample["frames"].sum((1, 2, 3)).tolist() == facts["events_per_bin_T10"]
        assert sample["label"] == int(name.split("/")[1])


def test_official_gestures(data, expected, tmp_path):
    for name in ("user01_natural.aedat", "user01_natural_labels.csv"):
        (tmp_path / name).symlink_to(data / name)
    source = hr.events.open(tmp_path, dataset="dvsgesture", representation="events")
    found = [(sample["label"], digest(sample["events"])) for sample in source]
    assert found == [(s["label"], s["sha256"]) for s in expected["user01_natural.aedat"]["samples"]]


def test_caltech_classes_and_split(data, tmp_path):
    facts = json.loads((data / "ncaltech101_classes.json").read_text())
    assert list(DATASETS["ncaltech101"].classes) == facts["classes"]
    for name, count in zip(facts["classes"], facts["files"], strict=True):
        (tmp_path / name).mkdir()
        for number in range(count):
            (tmp_path / name / f"image_{number:04}.bin").touch()
    labels = hr.events.open(tmp_path, dataset="ncaltech101").labels()
    assert np.bincount(labels).tolist() == facts["train_files_at_0.9"]
