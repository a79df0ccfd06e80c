"""Against values that the usual torchvision recipe gave for real files."""

import hashlib
import json

import numpy as np
import pytest

import headrace as hr
from headrace import images
from headrace.images.transforms.autoaugment import MAGNITUDES
from headrace.images.transforms.policies import POLICIES
from tests.images.reference import operations, run

JITTER = ["brightness", "contrast", "saturation", "hue"]


@pytest.fixture(scope="module")
def root(conformance_data):
    return conformance_data("images")


def expected(root, name):
    path = root / "expected" / name
    return json.loads(path.read_text()) if name.endswith(".json") else dict(np.load(path))


def sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def whole(root, dataset, **options):
    source = images.open(root, dataset=dataset, augment=False, **options)
    return hr.Loader(source, len(source), threads=0).batch(0, 0)


def our_name(operation):
    return operation.replace("X", "_x").replace("Y", "_y")


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("dataset", "place"),
    [
        ("mnist", ""),
        ("fashionmnist", ""),
        ("cifar10", "cifar-10-batches-py"),
        ("cifar10", "cifar-10-batches-bin"),
        ("cifar100", "cifar-100-python"),
        ("cifar100", "cifar-100-binary"),
        ("imagenet", ""),
    ],
)
def test_data_sets(root, dataset, place, split):
    facts = expected(root, "datasets.json")[f"{dataset}/{split}"]
    batch = whole(root / place, dataset, split=split, dtype="uint8", layout="HWC")
    assert sha256(batch["label"]) == facts["labels_int64_sha256"]
    if dataset == "imagenet":
        source = images.open(root, dataset=dataset, split=split)
        found = [source.describe(index) for index in range(len(source))]
        assert found == [str(root / name) for name in facts["files"]]
    else:
        assert sha256(batch["image"]) == facts["pixels_nhwc_sha256"]
    floats = whole(root / place, dataset, split=split, layout="HWC")["image"]
    table = expected(root, "value_tables.npz")[dataset]
    assert np.array_equal(floats, table[np.arange(len(table)), batch["image"]])
    if split == "test":
        assert sha256(floats.transpose(0, 3, 1, 2)) == facts["eval_nchw_float32_sha256"]


def test_caltech(root):
    facts = expected(root, "datasets.json")["caltech101"]
    source = images.open(root, dataset="caltech101", split_ratio=1)
    assert (source.classes, source.labels().tolist()) == (facts["classes"], facts["labels"])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickles_saved_again(root, tmp_path, protocol):
    (tmp_path / "test_batch").symlink_to(root / f"cifar_variants/python3_protocol{protocol}")
    found, original = (whole(path, "cifar10", split="test") for path in (tmp_path, root))
    assert np.array_equal(found["image"], original["image"][:2])


def test_a_foreign_class_is_refused(root, tmp_path):
    (tmp_path / "test_batch").symlink_to(root / "cifar_variants/refuse_foreign_class")
    with pytest.raises(hr.DataError, match=r"datetime\.date"):
        whole(tmp_path, "cifar10", split="test")


def test_every_file_decodes_and_resizes_exactly(root, tmp_path):
    for number, (name, facts) in enumerate(expected(root, "files.json").items()):
        if "error" in facts:
            with pytest.raises(hr.DataError, match=name):
                images.read(root / name)
            continue
        assert sha256(images.read(root / name)) == facts["rgb"]["sha256"], name
        folder = tmp_path / str(number)
        (folder / "class").mkdir(parents=True)
        (folder / "class/file.jpg").symlink_to(root / name)
        found = whole(folder, "folder", dtype="uint8", layout="HWC")["image"][0]
        assert sha256(found) == facts["eval"]["sha256"], name


def test_policies(root):
    tables = expected(root, "policies.json")
    for name, magnitudes in tables.pop("magnitudes").items():
        assert MAGNITUDES[our_name(name)].tolist() == magnitudes
    for name, table in tables.items():
        theirs = [
            tuple(
                (
                    our_name(operation),
                    odds,
                    None if MAGNITUDES[our_name(operation)] is None else level,
                )
                for operation, odds, level in steps
            )
            for steps in table
        ]
        assert list(POLICIES[name.removeprefix("torchvision/")]) == theirs


def test_autoaugment_operations(root):
    inputs = dict(np.load(root / "op_inputs.npz"))
    for key, pixels in expected(root, "autoaugment_ops.npz").items():
        image, name, level, sign = key.split(":")
        found = run(inputs[image], operations((our_name(name), int(level), int(sign))))
        assert np.array_equal(found, pixels), key


def test_other_operations(root):
    inputs = dict(np.load(root / "op_inputs.npz"))
    makers = {
        "hue": lambda text: images.ColorJitter(hue=0.5).fixed(hue=float(text)),
        "rotate": lambda text: images.RandomRotation(0).fixed(angle=float(text)),
        "resize": lambda text: images.Resize([int(side) for side in text.split("x")]),
        "center_crop": lambda text: images.CenterCrop(int(text)),
    }
    for key, pixels in expected(root, "other_ops.npz").items():
        image, name, value = key.split(":")
        assert np.array_equal(run(inputs[image], makers[name](value)), pixels), key


def chain_of(steps):
    """Transforms with the recorded draws."""
    chain, amounts = [], {}
    for name, *values in steps:
        if name == "crop":
            chain.append(images.RandomCrop(values[2:], 4).fixed(top=values[0], left=values[1]))
        elif name == "resized_crop":
            box = dict(zip(["top", "left", "height", "width"], values, strict=True))
            chain.append(images.RandomResizedCrop(224).fixed(**box))
        elif name == "hflip":
            chain.append(images.RandomFlip(1))
        elif name == "rotate":
            chain.append(images.RandomRotation(10).fixed(angle=values[0]))
        elif name == "autoaugment":
            chain.append(operations((our_name(values[0]), *values[1:])))
        elif name == "cutout":
            chain.append(images.Cutout(16).fixed(y=values[0], x=values[1]))
        else:
            amounts[name.removeprefix("adjust_")] = values[0]
            if len(amounts) == len(JITTER):
                order = [JITTER.index(change) for change in amounts]
                chain.append(images.ColorJitter(0.2, 0.2, 0.2, 0.1).fixed(order=order, **amounts))
    return chain


def test_training_chains_given_their_draws(root):
    results = expected(root, "train_chains.npz")
    for key, case in expected(root, "train_draws.json").items():
        options = {"transform": chain_of(case["steps"]), "dtype": "uint8", "layout": "HWC"}
        source = images.open(root, dataset=key.split(":")[0], **options)
        assert np.array_equal(source[case["index"]]["image"], results[key]), key
