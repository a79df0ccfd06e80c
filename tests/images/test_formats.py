"""IDX files, CIFAR's two versions, and the restricted pickle reader."""

import contextlib
import gzip
import pickle
import struct
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.images import generate
from headrace.images.formats import idx
from headrace.images.formats.pickles import read_pickle

ROWS = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
changes = st.dictionaries(st.integers(0, 10**6), st.integers(0, 255), min_size=1, max_size=4)


def raw(root, dataset, **options):
    source = hr.images.open(root, dataset=dataset, augment=False, dtype="uint8", **options)
    return source, hr.Loader(source, len(source), threads=0).batch(0, 0)


def damaged(data, changes):
    data = bytearray(data)
    for position, value in changes.items():
        data[position % len(data)] = value
    return data


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_are_read_plain_or_gzipped(tmp_path, suffix):
    images, labels = ROWS.reshape(8, 24, 32), np.arange(8, dtype=np.uint8)
    generate.write_idx(tmp_path / f"t10k-images-idx3-ubyte{suffix}", images)
    generate.write_idx(tmp_path / f"t10k-labels-idx1-ubyte{suffix}", labels)
    source, batch = raw(tmp_path, "fashionmnist", split="val")
    assert np.array_equal(batch["image"], images[:, None])
    assert batch["label"].tolist() == labels.tolist()
    assert source.classes[9] == "Ankle boot"


@pytest.mark.parametrize(
    ("code", "dtype"), [(9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")]
)
def test_every_idx_type(tmp_path, code, dtype):
    values = np.array([[1, -2, 3], [4, 5, 100]], dtype)
    (tmp_path / "file").write_bytes(struct.pack(">HBB2I", 0, code, 2, 2, 3) + values.tobytes())
    assert np.array_equal(idx.read_idx(str(tmp_path / "file")), values)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("images-idx3", lambda data: b"<html>" + data, "starts with"),
        ("images-idx3", lambda data: b"", "starts with"),
        ("images-idx3", lambda data: data[:-1], "sooner than"),
        ("images-idx3", lambda data: data + b"x", "longer than"),
        ("images-idx3", lambda data: gzip.compress(data)[:-20], "not a sound IDX"),
        ("images-idx3", lambda data: data[:4] + b"\xff" * 12, "header claims"),
        ("images-idx3", lambda data: b"\0\0\x09" + data[3:], "from 0 to 255"),
        ("labels-idx1", lambda data: data[:7] + b"\x03" + data[8:11], "3 labels for 4"),
        ("labels-idx1", lambda data: data[:-1] + b"\x0a", "has the label 10"),
    ],
)
def test_a_bad_idx_file_is_named(tmp_path, kind, change, message):
    generate.write_mnist(tmp_path, 4, 1)
    path = tmp_path / "MNIST" / "raw" / f"train-{kind}-ubyte"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(hr.DataError, match=message) as caught:
        hr.images.open(tmp_path, dataset="mnist")
    assert caught.value.path == str(path)


@given(changes, st.booleans())
def test_a_damaged_idx_file_gives_an_array_or_a_data_error(tmp_path_factory, changes, packed):
    data = struct.pack(">HBB3I", 0, 8, 3, 2, 2, 2) + bytes(8)
    path = tmp_path_factory.getbasetemp() / "idx"
    path.write_bytes(damaged(gzip.compress(data, mtime=0) if packed else data, changes))
    with contextlib.suppress(hr.DataError):
        assert idx.read_idx(str(path)).nbytes <= len(data)


@pytest.mark.parametrize(
    ("classes", "coarse", "count"), [(10, False, 10), (100, False, 100), (100, True, 20)]
)
def test_both_cifar_versions_agree(tmp_path, classes, coarse, count):
    folders = [
        generate.write_cifar(tmp_path, 15, 2, classes=classes, binary=binary)
        for binary in (True, False)
    ]
    (one, first), (other, second) = (
        raw(folder, f"cifar{classes}", coarse_labels=coarse) for folder in folders
    )
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert one.classes == other.classes
    assert (len(one), len(one.classes)) == (15, count)
    record = (folders[0] / ("train.bin" if classes == 100 else "data_batch_1.bin")).read_bytes()
    labels = 2 if classes == 100 else 1
    assert first["image"][0].tobytes() == record[labels : labels + 3072]
    assert first["label"][0] == record[0 if coarse else labels - 1]


def test_a_shortened_cifar_loads_and_a_cut_one_does_not(tmp_path):
    folder = generate.write_cifar(tmp_path, 15, 2)
    for name in ("data_batch_2.bin", "batches.meta.txt"):
        (folder / name).unlink()
    source, _ = raw(tmp_path, "cifar10")
    assert (len(source), source.classes[0]) == (12, "airplane")
    assert source.describe(4) == f"image 1 of {folder / 'data_batch_3.bin'}"
    (folder / "data_batch_3.bin").write_bytes(bytes(3074))
    with pytest.raises(hr.DataError, match=r"data_batch_3\.bin.*records of 3,073"):
        raw(tmp_path, "cifar10")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("order", "CF")
def test_pickles_saved_again_load(tmp_path, protocol, order):
    content = {b"data": ROWS.copy(order), b"labels": [3, 8]}
    (tmp_path / "test_batch").write_bytes(pickle.dumps(content, protocol))
    _, batch = raw(tmp_path, "cifar10", split="test")
    assert batch["image"].tobytes() == ROWS.tobytes()
    assert batch["label"].tolist() == [3, 8]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"cthis\ns\n.", "refers to this.s"),
        (pickle.dumps({"data": ROWS.astype(np.int16)}), "not of uint8"),
        (pickle.dumps({"data": ROWS.astype(object)}), "not of uint8"),
        (pickle.dumps({"data": ROWS[:, :5], "labels": [0, 1]}), "Expected 'data'"),
        (pickle.dumps({"data": ROWS, "labels": [0]}), "1 labels for 2"),
        (pickle.dumps({"data": ROWS, "labels": [0, -1]}), "has the label -1"),
        (pickle.dumps([1]), "does not hold a dict"),
        (b"}r\xff\xff\xff\x7f.", "memo index"),
        (b"\x8e" + (1 << 40).to_bytes(8, "little"), "not a sound"),
        (b"\x82\x01.", "extension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_pickles_are_refused(tmp_path, data, message):
    (tmp_path / "test_batch").write_bytes(data)
    with pytest.raises(hr.DataError, match=f"test_batch.*{message}"):
        raw(tmp_path, "cifar10", split="test")
    assert "this" not in sys.modules


@given(changes, st.sampled_from([2, 4, 5]))
def test_a_damaged_pickle_gives_a_dict_or_a_data_error(tmp_path_factory, changes, protocol):
    path = tmp_path_factory.getbasetemp() / "pickle"
    content = {"data": ROWS[:, :4].copy(), "labels": [1, 2]}
    path.write_bytes(damaged(pickle.dumps(content, protocol), changes))
    with contextlib.suppress(hr.DataError):
        assert isinstance(read_pickle(str(path)), dict)
