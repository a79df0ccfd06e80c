import errno
import fcntl
import functools
import gc
import os
import re
import subprocess
import sys
import threading
import types
from pathlib import Path

import h5py
import numpy as np
import pytest

import headrace as hr
from headrace.io.files import File
from headrace.preparation.identity import digest
from tests.io.test_files import CONTENT, edit_keeping_date
from tests.preparation.support import ROOT, Rows, assert_same_source, shards, stamps
from tests.preparation.test_prepare import Scale
from tests.sources import numbers

SCRIPT = """
import dataclasses, functools, re, threading
import numpy as np
OFFSET = 1
SETTINGS = {"gain": 2, "names": {"a", "b", "c"}}

@functools.cache
def helper(x, power=3):
    return x ** power + 4

def make(step):
    return lambda x: x + step

@dataclasses.dataclass
class Base:
    size: int

    @property
    def bias(self):
        return 7

class Data(Base):
    def __init__(self, function):
        super().__init__(5)
        self.function, self.lock, self.pattern = function, threading.Lock(), re.compile("p+")
        self.table, self.me = np.arange(8), self

    def __getitem__(self, i):
        return helper(self.function(i)) * SETTINGS["gain"] + OFFSET + self.bias

data = Data(make(6))
"""


def digest_of_script(text):
    scope = {"__name__": "__main__"}
    exec(text, scope)
    return digest([scope["data"]])


@pytest.mark.parametrize(
    "change",
    ["OFFSET = 1", '"gain": 2', "power=3", "+ 4", "__init__(5", "make(6", "return 7", "arange(8"],
)
def test_any_constant_that_code_reaches_changes_the_digest(change):
    assert SCRIPT.count(change) == 1
    assert digest_of_script(SCRIPT.replace(change, change + "0")) != digest_of_script(SCRIPT)


def test_the_digest_follows_operations_but_not_comments_or_the_process():
    expected = digest_of_script(SCRIPT)
    assert digest_of_script(SCRIPT.replace("x + step", "x - step")) != expected
    assert digest_of_script(SCRIPT.replace("p+", "q+")) != expected
    assert digest_of_script("# A comment.\n" + SCRIPT) == expected
    program = f"{SCRIPT}\nfrom headrace.preparation.identity import digest\nprint(digest([data]))"
    for seed in ("1", "2"):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        found = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=ROOT)
        assert found.decode().strip() == expected


def test_library_objects_count_by_their_state(tmp_path):
    assert digest([functools.partial(np.add, 1)]) != digest([functools.partial(np.add, 2)])
    assert digest([functools.partial(np.add, 1)]) != digest([functools.partial(np.subtract, 1)])
    assert digest([abs]) != digest([len])
    assert digest([threading.Lock(), re.compile("a")]) == digest(
        [threading.Lock(), re.compile("a")]
    )
    found = []
    for value in (1, 2):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["x"] = [value] * value
        with h5py.File(tmp_path / "a.h5") as file:
            found.append(digest([file["x"]]))
    assert found[0] != found[1]


def test_one_changed_value_of_a_large_array_is_noticed(tmp_path):
    x = np.zeros((70_000, 1000), np.uint8)
    hr.prepare(hr.from_arrays({"x": x}).subset([1]), tmp_path)
    x[1, 7] = 1
    assert hr.prepare(hr.from_arrays({"x": x}).subset([1]), tmp_path)[0]["x"][7] == 1


def test_a_memory_map_counts_by_its_file_and_its_place_there(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(10))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    before = digest([x[:5]])
    assert digest([np.load(tmp_path / "x.npy", mmap_mode="r")[:5]]) == before != digest([x[5:]])
    os.utime(tmp_path / "x.npy", ns=(0, 0))
    assert digest([x[:5]]) != before


class Texts:
    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return int(Path(self.folder, f"{index}.txt").read_text())


def test_files_of_a_dataset_count_and_prepared_data_beside_them_does_not(tmp_path):
    for index in range(20):
        (tmp_path / f"{index}.txt").write_text("1")
    source, folder = hr.from_dataset(Texts(str(tmp_path))), tmp_path / "prepared"
    hr.prepare(source, folder)
    before = stamps(folder)
    hr.prepare(source, folder)
    assert stamps(folder) == before
    (tmp_path / "11.txt").write_text("2")
    assert hr.prepare(source, folder)[11]["x"] == 2


def test_a_file_that_a_source_names_counts_though_its_fingerprint_misses_it(tmp_path):
    (tmp_path / "input").write_text("1")
    source = Rows(note=str(tmp_path / "input"))
    before = digest([source])
    source[0]
    assert digest([source]) == before
    (tmp_path / "input").write_text("22")
    assert digest([source]) != before


def test_a_changed_option_replaces_the_shards_and_leaves_other_files(tmp_path):
    for name in ("notes.txt", f"{'a' * 32}/mine.npz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    hr.prepare(numbers(5).transform(Scale(2)), tmp_path)
    source = numbers(5).transform(Scale(3))
    hr.prepare(source, tmp_path)
    assert_same_source(hr.open_prepared(tmp_path), source)
    assert len(shards(tmp_path)) == 2
    assert (tmp_path / "notes.txt").exists()
    assert (tmp_path / f"{'a' * 32}/mine.npz").exists()


def test_old_data_is_not_opened_while_new_data_is_unfinished(tmp_path):
    hr.prepare(Rows(12), tmp_path, shard_bytes=250_000)
    assert hr.prepare(Rows(12, seed=1), tmp_path, shard_bytes=250_000, part="0/2") is None
    with pytest.raises(hr.DataError, match="has not finished"):
        hr.open_prepared(tmp_path)
    source = Rows(12)
    hr.prepare(source, tmp_path, shard_bytes=250_000)
    assert source.rows_read == 2 * 3  # Only the evidence.


def test_shards_in_use_are_deleted_only_later(tmp_path):
    hr.prepare(numbers(5), tmp_path)
    old = hr.open_prepared(tmp_path)
    hr.prepare(numbers(6), tmp_path)
    assert_same_source(old, numbers(5))
    del old
    gc.collect()
    hr.prepare(numbers(6), tmp_path)
    assert len(shards(tmp_path)) == 1


class Hidden:
    """No reading of its code or attributes shows what it depends on."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        from os import environ

        return index + 100 * (str(index) in environ["CHANGED_ROWS"].split())


def values(source):
    return [int(sample["x"]) for sample in source]


def test_a_changed_row_of_one_shard_renews_the_table_and_spares_its_readers(tmp_path, monkeypatch):
    monkeypatch.setenv("CHANGED_ROWS", "")
    source = hr.from_dataset(Hidden())
    old = hr.prepare(source, tmp_path, shard_bytes=80)
    monkeypatch.setenv("CHANGED_ROWS", "1 39")  # Row 1 is no part of the evidence.
    assert hr.prepare(source, tmp_path, shard_bytes=80, part="0/2") is None
    assert values(hr.prepare(source, tmp_path, shard_bytes=80, part="1/2")) == values(source)
    assert values(old) == list(range(40))


def test_version_says_when_the_data_changed(tmp_path, monkeypatch):
    for rows, version, expected in [("", 1, 1), ("1", 1, 1), ("1", "second", 101)]:
        monkeypatch.setenv("CHANGED_ROWS", rows)
        source = hr.from_dataset(Hidden())
        assert hr.prepare(source, tmp_path, version=version)[1]["x"] == expected
    with pytest.raises(ValueError, match="version takes"):
        hr.prepare(source, tmp_path, version=object())


def test_saved_sums_of_user_code_follow_its_rows(tmp_path, monkeypatch):
    for rows, mean in [("", 19.5), ("39", 22)]:
        monkeypatch.setenv("CHANGED_ROWS", rows)
        assert hr.statistics(hr.from_dataset(Hidden()), directory=tmp_path).mean == mean


def test_files_count_by_change_time_and_not_by_inode(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(CONTENT)

    def found():
        return np.array([digest([File(path)]), digest([path])])

    def on_another_mount(*arguments, real=os.stat, **keywords):
        status = real(*arguments, **keywords)
        facts = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return types.SimpleNamespace(**facts | {"st_ino": status.st_ino + 1})

    before = found()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", on_another_mount)
        assert (found() == before).all()
    edit_keeping_date(path)
    assert (found() != before).all()


def test_without_locks_nothing_of_another_job_is_deleted(tmp_path, monkeypatch, caplog):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "no locks")

    def other_jobs_run_meanwhile(descriptor):
        monkeypatch.setattr(os, "fsync", int)
        for length in (5, 6):
            assert_same_source(hr.prepare(numbers(length), tmp_path), numbers(length))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(os, "fsync", other_jobs_run_meanwhile)
    assert_same_source(hr.prepare(numbers(5), tmp_path), numbers(5))
    assert len(shards(tmp_path)) == 2
    assert "has no file locks" in caplog.text


@pytest.mark.parametrize("renames", range(3))
def test_statistics_saved_in_part_are_old_or_refused(tmp_path, monkeypatch, renames):
    np.save(tmp_path / "global_means.npy", [7.0, 7.0])
    np.save(tmp_path / "global_stds.npy", [7.0, 7.0])
    allowed = iter(range(renames))

    def replace(source, target, real=Path.replace):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "full")
        real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError, match="full"):
        hr.Statistics([1, 2], [3, 4], ("a", "b")).save(tmp_path)
    if renames:
        with pytest.raises(hr.DataError, match="not the file that"):
            hr.Statistics.load(tmp_path)
    else:
        assert hr.Statistics.load(tmp_path).mean.tolist() == [7, 7]
