import os

import numpy as np
import pytest

from headrace.base.errors import DataError
from headrace.io import pread
from headrace.io.files import File

VALUES = np.arange(1000, dtype=np.int32)


@pytest.fixture
def file(tmp_path):
    VALUES.tofile(tmp_path / "values")
    return File(tmp_path / "values")


def test_each_row_comes_from_its_offset(file):
    starts = np.array([994, 0, 17, 17])
    out = np.full((4, 2, 3), -1, np.int32)
    file.read_many(4 * starts, out)
    np.testing.assert_array_equal(out.reshape(4, 6), starts[:, None] + np.arange(6))


def test_rows_go_to_their_positions(file):
    out = np.full(6, -1, np.int32)
    file.read_many(np.array([8, 12, 16, 0]), out, np.array([1, 2, 4, 0]))
    assert out.tolist() == [0, 2, 3, -1, 4, -1]


def test_rows_that_came_short_are_read_again(file, monkeypatch):
    monkeypatch.setattr(pread, "read_rows", lambda *arguments: 0)
    out = np.full(2, -1, np.int32)
    file.read_many(np.array([40, 8]), out)
    assert out.tolist() == [10, 2]


def test_the_kernel_stops_at_a_short_read(file):
    with open(file.path, "rb") as stream:
        offsets, rows = np.array([0, 3998, 0]), np.empty((3, 4), np.uint8)
        assert pread.read_rows(stream.fileno(), offsets, rows, np.arange(3)) == 1


@pytest.mark.parametrize("offset", [-4, 3997])
def test_a_range_outside_the_file_is_refused(file, offset):
    with pytest.raises(DataError, match="cut short or damaged"):
        file.read_many(np.array([0, offset]), np.empty(2, np.int32))


def test_a_file_that_shrank_is_named(file):
    os.truncate(file.path, 100)
    with pytest.raises(DataError, match="values: The file has been cut short"):
        file.read_many(np.array([2000]), np.empty(1, np.int32))


def test_rows_and_offsets_must_match(file):
    with pytest.raises(ValueError, match="one row for each offset"):
        file.read_many(np.array([0]), np.empty(2, np.int32))


def test_rows_that_follow_one_another_among_others(tmp_path):
    np.arange(50, dtype=np.int32).tofile(tmp_path / "numbers")
    starts, out = np.array([4, 6, 8, 8, 10, 2, 46, 48]), np.empty((8, 2), np.int32)
    File(tmp_path / "numbers").read_many(4 * starts, out)
    assert out.tolist() == (starts[:, None] + [0, 1]).tolist()
