import math

import numpy as np
import pytest

from headrace.datasets import classes, splits
from headrace.io import paths


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_classes_are_sorted_by_code_point(tmp_path):
    make(tmp_path, "n2/a", "n10/a", "Z/a", "skip/a", ".hidden/a", "file")
    assert classes.class_names(str(tmp_path), ["skip"]) == ["Z", "n10", "n2"]


def test_files_come_by_folder_and_then_by_name(tmp_path):
    make(tmp_path, "a/1.png", "b10.PNG", "b2.png", "notes.txt", "._b2.png")

    def names(*key):
        found = classes.class_files(str(tmp_path), [".png"], *key)
        return [path.removeprefix(f"{tmp_path}/") for path in found]

    assert names() == ["b10.PNG", "b2.png", "a/1.png"]
    assert names(paths.natural_key) == ["b2.png", "b10.PNG", "a/1.png"]


def test_val_and_test_reach_a_single_held_out_folder(tmp_path):
    make(tmp_path, "Test/a")
    assert splits.split_folder(str(tmp_path), "train") is None
    assert splits.split_folder(str(tmp_path), "val") == str(tmp_path / "Test")
    make(tmp_path, "val/a")
    assert splits.split_folder(str(tmp_path), "val") == str(tmp_path / "val")
    assert splits.split_folder(str(tmp_path), "test") == str(tmp_path / "Test")
    with pytest.raises(ValueError, match="split must be"):
        splits.split_folder(str(tmp_path), "eval")


def test_each_class_is_split_by_the_share():
    labels = np.array([0] * 5 + [1] * 15 + [2])
    assert splits.split_by_share(labels, "test", 0.9).tolist() == [4, 19]
    assert splits.split_by_share(labels, "val", 0.9, math.ceil).tolist() == [19]
    assert len(splits.split_by_share(labels, "train", 0.9)) == 19
    assert splits.split_by_share(np.array([1, 0, 1, 0]), "train", 0.5).tolist() == [0, 1]
