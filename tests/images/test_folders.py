import os
import shutil

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace.base.locks import user_code
from headrace.images.formats import folders


def make(root, *names):
    for level, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 4), (level, 0, 0)).save(root / name, "PNG")


def listed(root, dataset="folder", **options):
    source = hr.images.open(root, dataset=dataset, **options)
    names = [os.path.relpath(source.describe(index), root) for index in range(len(source))]
    return dict(zip(names, source.labels().tolist(), strict=True))


def test_order_labels_and_suffixes(tmp_path):
    expected = {"Z/é.webp": 0, "n10/b.JPEG": 1, "n10/a/c.tif": 1, "n2/10.png": 2, "n2/9.png": 2}
    make(tmp_path, *expected, "n2/notes.txt", "n2/._9.png", ".cache/x.png", "loose.png")
    assert list(listed(tmp_path).items()) == list(expected.items())
    assert hr.images.open(tmp_path, dataset="folder").classes == ["Z", "n10", "n2"]


def test_links_are_followed_and_any_name_will_do(tmp_path):
    odd = os.fsdecode(b"caf\xe9.png")
    make(tmp_path, f"elsewhere/{odd}", "data/a/x.png")
    (tmp_path / "data/a/more").symlink_to(tmp_path / "elsewhere")
    assert listed(tmp_path / "data") == {"a/x.png": 0, f"a/more/{odd}": 0}


def test_imagenet_takes_labels_from_train_and_needs_only_its_split(tmp_path):
    root = tmp_path / "ILSVRC2012"
    make(root, "train/a/1.jpg", "train/b/1.jpg", "val/b/2.jpg", "test/unlabelled.jpg")
    assert listed(tmp_path, "imagenet", split="test") == {"ILSVRC2012/val/b/2.jpg": 1}
    make(root, "val/c/3.jpg")
    with pytest.raises(hr.DataError, match="have no label: c"):
        listed(root, "imagenet", split="val")
    shutil.rmtree(root / "train")
    assert listed(root, "imagenet", split="val") == {"val/b/2.jpg": 0, "val/c/3.jpg": 1}
    with pytest.raises(hr.DataError, match="training split of imagenet"):
        listed(root, "imagenet")


def test_a_flat_validation_folder_and_an_empty_class_are_explained(tmp_path):
    make(tmp_path, "val/1.JPEG", "train/a/1.jpg", "train/b/notes.txt")
    with pytest.raises(hr.DataError, match="flat and must be sorted"):
        listed(tmp_path, "imagenet", split="val")
    with pytest.raises(hr.DataError, match="train/b: This class has no file"):
        listed(tmp_path, "imagenet")


def test_caltech_is_split_by_share_without_its_background(tmp_path):
    names = [f"wrench/{number:02}.jpg" for number in range(15)]
    make(tmp_path / "101_ObjectCategories", *names, "Faces/1.jpg", "BACKGROUND_Google/1.jpg")
    assert list(listed(tmp_path, "caltech101").values()) == [0] + [1] * 14
    assert listed(tmp_path, "caltech101", split="test") == {f"101_ObjectCategories/{names[14]}": 1}
    assert len(listed(tmp_path, "caltech101", split="val", split_ratio=0.6)) == 6
    with pytest.raises(ValueError, match="leaves it empty"):
        listed(tmp_path, "caltech101", split="val", split_ratio=1)


def test_a_class_may_be_called_train(tmp_path):
    make(tmp_path, "bus/1.png", "bus/2.png", "train/1.png", "train/2.png")
    assert list(listed(tmp_path).values()) == [0, 0, 1, 1]
    assert listed(tmp_path, split="val", split_ratio=0.5) == {"bus/2.png": 0, "train/2.png": 1}
    with pytest.raises(hr.DataError, match="Give split_ratio="):
        listed(tmp_path, split="val")


def test_split_folders_of_ones_own(tmp_path):
    make(tmp_path, "Train/a/1.png", "Train/b/1.png", "valid/b/1.png", "test/a/1.png")
    assert listed(tmp_path, split="val") == {"valid/b/1.png": 1}
    assert listed(tmp_path, split="test") == {"test/a/1.png": 0}
    with pytest.raises(ValueError, match="split_ratio has no effect"):
        listed(tmp_path, split_ratio=0.5)


def test_the_index_is_saved_until_any_folder_changes(tmp_path, monkeypatch):
    make(tmp_path, "a/1.png", "b/deep/1.png")
    (tmp_path / "b/deep/empty").mkdir()
    for folder in ("a", "b", "b/deep", "b/deep/empty"):
        os.utime(tmp_path / folder, (1e9, 1e9))
    first = listed(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(folders, "class_files", None)
        assert listed(tmp_path) == first
    make(tmp_path, "b/deep/empty/2.png")
    assert len(listed(tmp_path)) == 3
    shutil.rmtree(tmp_path / "b/deep/empty")
    assert listed(tmp_path) == first


def test_the_fingerprint_survives_a_move_but_not_a_change(tmp_path):
    def fingerprint(name, **options):
        return hr.images.open(tmp_path / name, dataset="folder", **options).fingerprint()

    make(tmp_path / "here", "a/1.png", "b/1.png")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert fingerprint("here") == fingerprint("there", cache=True)
    for option in ({"size": 8}, {"reduce_to": 8}, {"normalize": False}, {"time_steps": 2}):
        assert fingerprint("here") != fingerprint("here", **option)
    make(tmp_path / "there", "b/1.png")
    assert fingerprint("here") != fingerprint("there")


def test_a_replaced_file_is_not_served_from_the_cache(tmp_path):
    def red():
        options = {"transform": [], "dtype": "uint8", "cache": True}
        return hr.images.open(tmp_path, dataset="folder", **options)[0]["image"][0]

    make(tmp_path, "a/1.png")
    assert np.all(red() == 0)
    make(tmp_path, "a/2.png", "a/1.png")
    assert np.all(red() == 1)


@pytest.mark.parametrize("pair", [("images", "masks"), ("train_img", "Train-Labels")])
def test_masks_are_no_class(tmp_path, pair):
    make(tmp_path, *(f"a/{name}/1.png" for name in pair), "b/mask/1.png", "b/no_mask/1.png")
    with pytest.raises(hr.DataError, match="images with their masks"):
        listed(tmp_path / "a")
    assert len(listed(tmp_path / "b")) == 2


def test_empty_held_out_classes_and_unlisted_images(tmp_path):
    make(tmp_path, "train/a/1.png", "train/b/1.png", "train/b/2.gif", "val/b/1.png")
    (tmp_path / "val/a").mkdir()
    (tmp_path / "val/c").mkdir()
    assert listed(tmp_path, split="val") == {"val/b/1.png": 1}
    with pytest.warns(hr.DataWarning, match="1 image file.*b/2.gif"):
        assert len(listed(tmp_path)) == 2


def test_callables_run_alone_and_take_their_own_blame(tmp_path):
    make(tmp_path, "a/1.png", "a/2.png")

    def picky(image):
        assert user_code.is_held_here()
        if image.getpixel((0, 0))[0]:
            raise hr.DataError("No side file.")
        return image

    source = hr.images.open(tmp_path, dataset="folder", transform=picky)
    with pytest.raises(ValueError, match="transform .*picky failed"):
        list(hr.Loader(source, 2, on_error="skip"))
