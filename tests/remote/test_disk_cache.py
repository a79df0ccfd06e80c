import concurrent.futures
import multiprocessing

import pytest

import headrace as hr
from headrace.io import paths
from headrace.io.files import File, read_file
from headrace.io.remote.disk_cache import DiskCache
from tests.remote.support import assert_same_batches, batches, write_bytes, write_fields

pytestmark = pytest.mark.slow

MIB = 1 << 20


@pytest.fixture
def cache(tmp_path, url):
    hr.configure_remote(url, cache_bytes=4.5 * MIB, cache_directory=tmp_path / "cache")
    return tmp_path / "cache"


def entries(folder):
    return list(folder.glob("*/??/*"))


def used(folder):
    return sum(path.stat().st_size for path in entries(folder))


def test_each_byte_is_fetched_once(bucket, web, url, cache):
    values = write_fields(bucket / "2020.h5", (40, 2, 64, 128))
    source, expected = (hr.weather.open(p, crop=(16, 16), augment=True) for p in (url, bucket))
    assert_same_batches(batches(source, 20), batches(expected, 20))
    assert web.bytes_served < 1.1 * values.nbytes
    web.reset_counts()
    assert_same_batches(batches(source, 20), batches(expected, 20))
    assert web.requests == 0


def test_it_is_bounded_and_drops_what_was_used_longest_ago(bucket, web, url, cache):
    data = write_bytes(bucket / "file", 12 * MIB)
    file = File(f"{url}/file")
    for block in range(1, 12):
        for start in (0, block * MIB):
            assert file.read_ranges([(start, start + 9)])[0].tobytes() == data[start : start + 9]
        assert used(cache) <= 4.5 * MIB
    assert [reply.span for reply in web.served].count((0, MIB)) == 1
    assert file.read().tobytes() == data


def test_small_files_are_checked_once_for_each_opening(bucket, web, url, cache):
    old = write_bytes(bucket / "file", 1000)
    path = paths.resolve(f"{url}/file")
    assert read_file(path, 1000) == old
    web.reset_counts()
    assert (read_file(path, 1000), web.requests) == (old, 0)
    assert (read_file(paths.resolve(f"{url}/file"), 1000), web.bytes_served) == (old, 1)
    new = write_bytes(bucket / "file", 1000, seed=1)
    assert read_file(paths.resolve(f"{url}/file"), 1000) == new


def test_nothing_is_kept_of_a_file_without_a_version(bucket, web, url, cache):
    web.gives_tags = False
    for seed in range(2):
        data = write_bytes(bucket / "file", 200_000, seed)
        path = paths.resolve(f"{url}/file")
        assert read_file(path, len(data)) == data
        assert File(path).read().tobytes() == data


def test_damage_and_an_unwritable_folder_only_cost_a_fetch(bucket, url, cache):
    data = write_bytes(bucket / "file", 4 * MIB)
    file = File(f"{url}/file")
    file.read()
    flipped, cut, emptied, _ = entries(cache)
    flipped.write_bytes(flipped.read_bytes()[:-2] + b"!!")
    cut.write_bytes(cut.read_bytes()[:1000])
    emptied.write_bytes(b"")
    assert file.read().tobytes() == data
    hr.configure_remote(url, cache_bytes=1e9, cache_directory=bucket / "file" / "below")
    assert file.read().tobytes() == data


def fill(folder, worker):
    cache = DiskCache(folder, 200_000)
    for number in range(100):
        cache.put((worker, number), bytes([number]) * 10_000)
        assert cache.get((worker, number)) in (None, bytes([number]) * 10_000)


def test_processes_keep_the_limit_together(tmp_path):
    with concurrent.futures.ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        list(pool.map(fill, [tmp_path] * 3, range(3)))
    assert 100_000 < used(tmp_path) <= 200_000
