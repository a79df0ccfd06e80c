"""Files and folders behave as local ones do, in every kind of store."""

import os
import pathlib
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.io import paths
from headrace.io.files import File, MissingFileError, fingerprint_files, read_file
from headrace.io.remote import folders, ranges
from tests.formats.test_zarr_fallback import check_layout
from tests.io.test_parts import check_every_way_of_reading, check_members_of_a_tar
from tests.remote.support import write_bytes

NAMES = ["a/1.npy", "a/10.npy", "a/2.npy", "a/.hidden", "a/b/3.npy", "c d/é+&=@.npy", "top.txt"]


def test_every_way_of_reading(bucket, store):
    data = write_bytes(bucket / "file", 2 * ranges.REQUEST_BYTES + 12345)
    file = pickle.loads(pickle.dumps(File(f"{store}/file")))
    assert (file.name, file.size, file.head(9)) == ("file", len(data), data[:9])
    assert file.read().tobytes() == read_file(f"{store}/file", len(data)) == data
    assert file.view(70_000, 600_000).tobytes() == data[70_000:670_000]
    assert file.read(len(data), 0).size == 0
    offsets, rows = np.array([5_000_000, 7, 7, 900, len(data) - 800]), np.empty((5, 100), "u8")
    file.read_many(offsets, rows)
    assert [row.tobytes() for row in rows] == [data[at : at + 800] for at in offsets]
    with file.open() as stream:
        stream.seek(-10, os.SEEK_END)
        assert (stream.read(4), stream.read(), stream.read(1)) == (data[-10:-6], data[-6:], b"")
    with file.on_disk(100, 5000) as (name, offset):
        assert pathlib.Path(name).read_bytes()[offset:] == data[100:5000]
    assert not os.path.exists(name)
    assert fingerprint_files([file]) == fingerprint_files([File(bucket / "file")])
    with pytest.raises(hr.DataError, match="cut short"):
        file.read(len(data) - 1, 2)
    with pytest.raises(hr.DataError, match="the limit is 1,000"):
        read_file(f"{store}/file", 1000)


@pytest.mark.parametrize("check", [check_members_of_a_tar, check_every_way_of_reading])
def test_parts_of_a_remote_file(bucket, url, check):
    check(bucket, url)


def test_a_remote_store_that_zarr_python_decodes(bucket, url):
    check_layout(bucket / "store", f"{url}/store", "nested shards")


def test_tiny_and_missing_files(bucket, store):
    for size in (0, 1, 70):
        data = write_bytes(bucket / f"{size}", size)
        file = File(f"{store}/{size}")
        assert file.read().tobytes() == read_file(file.path, size) == data
        assert file.probes() == File(bucket / f"{size}").probes()
        assert paths.is_file(file.path)
    for read in (File, lambda path: read_file(path, 10), paths.list_folder):
        with pytest.raises(MissingFileError, match="absent"):
            read(f"{store}/absent")


@pytest.mark.parametrize("size", [300_000, 1000, 0])
def test_a_replaced_file_is_noticed(bucket, store, size):
    write_bytes(bucket / "file", 300_000)
    old = File(f"{store}/file")
    data = write_bytes(bucket / "file", size, seed=1)
    with pytest.raises(hr.DataError, match="has been changed"):
        old.read(200_000, 10)
    new = File(f"{store}/file")
    assert new.stamp != old.stamp
    assert new.read().tobytes() == data


def test_folders_and_globs_match_local_ones(bucket, store):
    contents = {name: write_bytes(bucket / name, 10, seed) for seed, name in enumerate(NAMES)}
    for pattern in ("", "/a/", "/a/*.npy", "/*/[12].npy", "/**/*.npy", "/a/**", "/a/b/../1.npy"):
        local = [path.removeprefix(f"{bucket}/") for path in paths.find_files(f"{bucket}{pattern}")]
        found = paths.find_files(store + pattern)
        assert found == [f"{store}/{name}" for name in local], pattern
        assert [read_file(path, 10) for path in found] == [contents[name] for name in local]
    for _ in ("asked", "listed"):
        root = paths.resolve(store)
        for name, kinds in {"a": (1, 0), "top.txt": (0, 1), "to": (0, 0)}.items():
            path = paths.join(root, name)
            assert (paths.is_folder(path), paths.is_file(path)) == kinds
            paths.list_folder(root)
    for pattern, message in {"/nothing": "no such file", "/a/*.h5": "No file matches"}.items():
        with pytest.raises(hr.DataError, match=message):
            paths.find_files(store + pattern)


def test_opening_again_sees_changes(bucket, store):
    def look():
        folder = paths.resolve(store)
        return (
            len(paths.find_files(folder)),
            paths.folder_stamp(folder),
            [*folders.versions(folder)],
        )

    write_bytes(bucket / "one", 10)
    first = look()
    assert look() == first
    write_bytes(bucket / "one", 10, seed=1)
    replaced = look()
    assert replaced[:2] == first[:2]
    assert replaced[2] != first[2]
    write_bytes(bucket / "two", 10)
    assert look()[0] == 2
    assert look()[1] != first[1]


def test_names_that_mean_something_in_a_url(bucket, url):
    data = write_bytes(bucket / "50% of #1?.npy", 10)
    assert [read_file(path, 10) for path in paths.find_files(url)] == [data]


def test_class_folders_are_listed_once_and_together(bucket, web, url):
    for number in range(20):
        write_bytes(bucket / f"class{number:02}" / "file", 1)
    web.delay = 0.2
    files = paths.find_files(url)
    assert all(map(paths.is_file, files))
    assert len(files) == 20
    assert web.requests <= 23
    assert web.most_active >= 8


def test_what_is_given_as_a_url():
    assert paths.resolve(pathlib.Path("s3://bucket/a/")) == "s3://bucket/a"
    with pytest.raises(ValueError, match="az:// cannot be read"):
        paths.resolve("az://container/a")
    with pytest.raises(ValueError, match="no valid bucket"):
        paths.resolve("s3://")


@pytest.mark.parametrize(
    ("prefix", "options"),
    [
        ("/local", {}),
        ("https://host/?token=1", {}),
        ("s3://", {"storage_options": "anon"}),
        ("s3://", {"cache_bytes": -1}),
        ("s3://", {"cache_directory": "folder"}),
        ("s3://", {"retries": 1.5}),
        ("s3://", {"timeout": 0}),
    ],
)
def test_bad_settings(prefix, options):
    with pytest.raises(ValueError, match=next(iter(options), "prefix")):
        hr.configure_remote(prefix, **options)


def test_the_longest_prefix_counts_and_ends_at_a_slash():
    for retries, prefix in enumerate(["s3://", "s3://data", "s3://data/a/"]):
        hr.configure_remote(prefix, retries=retries)
    expected = {"s3://data2/a": 0, "s3://data": 1, "s3://data/ab": 1, "s3://data/a/b": 2}
    assert {path: paths.resolve(path).settings.retries for path in expected} == expected


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 50)), max_size=12))
def test_joined_ranges_hold_what_was_asked_and_little_more(wanted):
    data, spans = bytes(range(256)), [(start, start + size) for start, size in wanted]
    pieces = ranges.split(ranges.joined(spans), 16)
    found = ranges.gather(spans, pieces, lambda asked: [data[a:b] for a, b in asked])
    assert [part.tobytes() for part in found] == [data[a:b] for a, b in spans]
    assert sum(b - a for a, b in pieces) <= 1.5 * sum(size for _, size in wanted)


def test_folders_are_found_on_a_server_that_adds_no_slashes(bucket, web, url):
    web.adds_slashes = False
    (bucket / "2020" / "01").mkdir(parents=True)
    for name in ("a.nc", "2020/b.nc", "2020/01/c.nc"):
        (bucket / name).write_bytes(b"values")
    found = paths.walk(paths.resolve(url))
    assert sorted(path.removeprefix(url) for path in found) == [
        "/2020/01/c.nc",
        "/2020/b.nc",
        "/a.nc",
    ]
    assert not paths.is_file(paths.resolve(url))
    assert paths.is_file(paths.resolve(f"{url}/a.nc"))
