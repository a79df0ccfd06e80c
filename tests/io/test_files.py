import errno
import os

import numpy as np
import pytest

from headrace import DataError, DataWarning
from headrace.io import paths
from headrace.io.files import (
    SMALL_FILE_BYTES,
    File,
    fingerprint_files,
    read_file,
    read_small_files,
)
from headrace.io.index import saved_index
from headrace.io.local import MOST_OPEN_FILES

CONTENT = np.random.default_rng(0).bytes(1 << 21)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "données 1.bin").write_bytes(CONTENT)
    return tmp_path / "données 1.bin"


@pytest.mark.parametrize("mapped", [True, False])
def test_views_are_read_only_and_exact(path, mapped):
    view = File(path).view(4097, 1 << 20, mapped=mapped)
    assert view.tobytes() == CONTENT[4097 : 4097 + (1 << 20)]
    assert not view.flags.writeable


def test_a_range_beyond_the_end_is_refused_before_allocating(path):
    with pytest.raises(DataError, match="données 1.bin: The file is cut short"):
        File(path).read(0, 1 << 60)
    with pytest.raises(DataError, match="the limit is 10"):
        read_file(path, 10)


def test_a_file_cut_short_after_opening_gives_an_error_and_no_crash(path):
    file = File(path)
    file.head(1)
    os.truncate(path, 1 << 20)
    assert file.read(5, 5).tobytes() == CONTENT[5:10]
    for read in (file.read, file.view):
        with pytest.raises(DataError, match="has been cut short"):
            read(1 << 19, 1 << 20)


def test_a_rewritten_file_is_refused_and_a_touched_one_is_read_with_one_warning(path):
    file = File(path)
    file.head(1)
    os.utime(path, (1, 1))
    with pytest.warns(DataWarning, match="touched or edited") as told:
        assert file.head(4) == file.head(4) == CONTENT[:4]
    assert len(told) == 1
    path.write_bytes(CONTENT[::-1])
    os.utime(path, (2, 2))
    with pytest.raises(DataError, match="has been changed"):
        file.head(4)


def test_open_files_are_bounded(tmp_path):
    before, views = len(os.listdir("/dev/fd")), []
    for number in range(3 * MOST_OPEN_FILES):
        with open(tmp_path / str(number), "wb") as file:
            file.truncate(1 << 20)
        views.append(File(tmp_path / str(number)).view(0, 1 << 20))
    assert len(os.listdir("/dev/fd")) <= before + MOST_OPEN_FILES


def test_a_fingerprint_follows_content_and_not_place(path, tmp_path):
    (tmp_path / "copy").write_bytes(CONTENT)
    (tmp_path / "other").write_bytes(CONTENT[::-1])
    found = [fingerprint_files([File(p)]) for p in (path, tmp_path / "copy", tmp_path / "other")]
    assert found[0] == found[1] != found[2]


def test_finding_files(tmp_path):
    folder = tmp_path / "run [1]"
    (folder / "sub").mkdir(parents=True)
    for name in ("a10.NC", "a2.nc", "sub/b.nc", "._a2.nc", ".DS_Store", "notes.txt"):
        (folder / name).touch()
    (folder / "sub" / "loop").symlink_to(folder)

    def names(given):
        return [os.path.basename(path) for path in paths.find_files(given, [".nc"])]

    assert names(folder) == ["a2.nc", "a10.NC", "b.nc"]
    assert names(str(tmp_path / "*" / "a*")) == ["a2.nc", "a10.NC"]
    assert names([folder / "sub/b.nc", folder / "notes.txt"]) == ["b.nc", "notes.txt"]
    with pytest.raises(DataError, match="no file ending in .h5. It holds: a10.NC"):
        paths.find_files(folder, [".h5"])
    with pytest.raises(DataError, match="No file matches"):
        paths.find_files(tmp_path / "*.h5")


def test_a_saved_index_is_rebuilt_when_stale_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    numbers = iter(range(9))

    def index(stamp):
        return saved_index("test-1", "data", stamp, lambda: {"n": np.array(next(numbers))})["n"]

    assert [index(1), index(1), index(2)] == [0, 0, 1]
    next(tmp_path.rglob("*.npz")).write_bytes(b"PK")
    assert [index(2), index(2)] == [2, 2]


@pytest.mark.parametrize(("old", "new"), [(b"(9000,)", b"(1000,)"), (b"n.npy", b"m.npy")])
def test_an_index_is_rebuilt_after_damage_that_no_checksum_shows(tmp_path, monkeypatch, old, new):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    for _ in range(2):
        assert len(saved_index("test-1", "data", 1, lambda: {"n": np.zeros(9000)})["n"]) == 9000
        path = next(tmp_path.rglob("*.npz"))
        path.write_bytes(path.read_bytes().replace(old, new))


def test_small_files_are_read_together_and_the_others_are_left(tmp_path):
    sizes = [0, 5, SMALL_FILE_BYTES + 1, *[SMALL_FILE_BYTES] * 7, 3]
    contents = [np.random.default_rng(seed).bytes(size) for seed, size in enumerate(sizes)]
    paths = [tmp_path / f"é {number}" for number in range(len(sizes))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    found = read_small_files([str(path) for path in (tmp_path / "absent", tmp_path, *paths)])
    assert list(found) == [None, None, *contents[:2], None, *contents[3:]]
    assert list(read_small_files(["s3://bucket/file"])) == [None]


def edit_keeping_date(path):
    """Changes one byte, which no probe sees."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # Until the clock has ticked.
        with path.open("r+b") as file:
            file.seek(1000)
            file.write(bytes([CONTENT[1000] ^ 1]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edit_that_keeps_size_and_date_is_told_and_changes_the_stamp(path):
    file = File(path)
    file.head(1)
    edit_keeping_date(path)
    with pytest.warns(DataWarning, match="données 1.bin.*touched or edited"):
        file.head(1)
    assert File(path).stamp != file.stamp
    assert File(path).part(0, 9, "a").stamp != file.part(0, 9, "a").stamp


@pytest.mark.filterwarnings("error")
def test_a_replacement_with_the_same_date_is_another_file(path):
    old = File(path)
    old.head(1)
    (other := path.with_name("other")).write_bytes(CONTENT[::-1])
    os.utime(other, ns=(0, old.modified))
    other.replace(path)
    assert File(path).head(4) == CONTENT[::-1][:4]
    with old.open() as stream:
        assert stream.read(4) == old.head(4) == CONTENT[:4]
    with pytest.raises(DataError, match="has been changed"), old.on_disk(0, 4):
        pass


def fail_once(monkeypatch, name, number):
    real = getattr(os, name)

    def fail(*arguments):
        monkeypatch.setattr(os, name, real)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, name, fail)


@pytest.mark.parametrize("call", ["fstat", "preadv"])
def test_a_stale_handle_is_opened_again(path, monkeypatch, call):
    file, rows = File(path), np.empty((1, 4), np.uint8)
    mapping = file.view(0, file.size)

    def many():
        file.read_many(np.array([0]), rows)
        return rows.tobytes()

    def streamed():
        with file.open() as stream:
            return stream.read(4)

    many()
    # As the kernel does when its first read fails.
    monkeypatch.setattr("headrace.io.pread.read_rows", lambda *arguments: 0)
    for read in (lambda: file.head(4), many, streamed, lambda: read_file(path, 1 << 30)[:4]):
        with monkeypatch.context() as patch:
            fail_once(patch, call, errno.ESTALE)
            assert read() == CONTENT[:4]
    assert mapping.tobytes() == CONTENT


def test_a_mapping_moves_to_the_handle_that_replaces_a_stale_one(path, monkeypatch):
    file = File(path)
    mapping = file.view(0, file.size)
    with path.open("r+b") as old:
        path.with_name("copy").write_bytes(CONTENT)
        path.with_name("copy").replace(path)
        old.truncate(0)  # Its pages are gone, as they are on a server.
    fail_once(monkeypatch, "fstat", errno.ESTALE)
    with pytest.warns(DataWarning, match="touched or edited"):
        file.verify(file.size)
    assert mapping.tobytes() == CONTENT
