"""What is fetched, in how many requests, and how many of those overlap."""

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.base.machine import default_threads
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.fetch import held
from headrace.core.field import empty_rows
from headrace.core.request import Context
from headrace.formats.arrays.hdf5 import open_hdf5
from headrace.formats.arrays.netcdf3 import open_netcdf3
from headrace.formats.arrays.npy import open_npy
from headrace.formats.arrays.zarr import open_zarr
from headrace.io.files import File
from headrace.io.remote import file as remote_file
from headrace.weather.generate import write_era5
from tests.loader.test_read_ahead import PLANNED
from tests.reliability.formats import DATA_SETS
from tests.remote.support import assert_same_batches, batches, first_rows, write_bytes, write_fields

pytestmark = pytest.mark.slow

SHAPE, CHUNKS = (2, 3, 256, 512), (1, 1, 32, 32)
CHUNK_BYTES = 32 * 32 * 4


def fresh_context():
    return Context(Cache(1 << 26), Pool(0))


def chunked(layout, bucket, url):
    """Noise and its remote array."""
    if layout.startswith("hdf5"):
        compression = "gzip" if layout == "hdf5" else None
        values = write_fields(bucket / "a.h5", SHAPE, chunks=CHUNKS, compression=compression)
        return values, open_hdf5(File(f"{url}/a.h5")).arrays["fields"]
    values = np.random.default_rng(0).random((2, 3, 128, 192), np.float32)
    shards = (1, 1, 128, 192) if layout == "sharded" else None
    zarr.create_array(bucket / "a.zarr", data=values, chunks=CHUNKS, shards=shards)
    return values, open_zarr(f"{url}/a.zarr").arrays["data"]


@pytest.mark.parametrize(
    ("layout", "requests"), [("hdf5", 9), ("hdf5 raw", 9), ("zarr", 27), ("sharded", 12)]
)
def test_a_crop_fetches_its_chunks_joined_and_at_once(bucket, web, url, layout, requests):
    values, array = chunked(layout, bucket, url)
    context = fresh_context()
    array.read(array.box(1, slice(None), 0, 0), context)  # Where the chunks lie is learnt once.
    box = array.box(1, slice(None), slice(40, 104), slice(40, 104))
    web.reset_counts()
    web.delay = 0.2
    assert np.array_equal(array.read(box, context), values[box])
    assert web.bytes_served < 1.5 * 27 * CHUNK_BYTES
    # A node of HDF5's index may lie between two chunks.
    assert web.requests <= requests + 2
    assert web.most_active >= 8
    web.reset_counts()
    assert np.array_equal(array.read(box, context), values[box])
    assert web.requests == 0


def test_a_crop_of_a_contiguous_array_fetches_only_its_rows(bucket, web, url):
    values = write_fields(bucket / "a.h5", SHAPE)
    array = open_hdf5(File(f"{url}/a.h5")).arrays["fields"]
    box = array.box(slice(None), slice(None), slice(40, 72), slice(40, 104))
    web.reset_counts()
    web.delay = 0.2
    assert np.array_equal(array.read(box), values[box])
    assert web.requests == web.most_active == 6
    assert web.bytes_served <= 6 * 32 * 512 * 4


def test_any_box_of_any_layout(bucket, url):
    values = np.random.default_rng(0).random((5, 40, 70, 9)).astype(">f8")
    np.save(bucket / "c.npy", values)
    np.save(bucket / "f.npy", np.asfortranarray(values))
    with h5py.File(bucket / "a.h5", "w") as file:
        file.create_dataset("sparse", values.shape, ">f8", chunks=(2, 16, 32, 4), fillvalue=-1)
        file["sparse"][:2] = values[:2]
        file.create_dataset("scaled", data=(values * 100).astype("i4"), scaleoffset=0)
        expected = [values, values, file["scaled"][...], file["sparse"][...]]
    arrays = [open_npy(File(f"{url}/{name}.npy")) for name in "cf"]
    arrays += open_hdf5(File(f"{url}/a.h5")).arrays.values()
    ends = [st.tuples(st.integers(0, size), st.integers(0, size)) for size in values.shape]

    @given(st.tuples(*ends), st.integers(0, 3))
    def check(pairs, which):
        box = tuple(slice(*sorted(pair)) for pair in pairs)
        assert np.array_equal(arrays[which].read(box, fresh_context()), expected[which][box])

    check()


def test_headers_take_few_requests(bucket, web, url):
    names = [f"v{number}" for number in range(10)]
    for service, opener, most in (("old", open_netcdf3, 1), ("new", open_hdf5, 12)):
        write_era5(bucket / service, range(4), service=service, names=names, shape=(60, 120))
        web.reset_counts()
        assert set(names) < set(opener(File(f"{url}/{service}")).arrays)
        assert web.requests <= most


def test_the_list_of_chunks_is_fetched_a_level_at_a_time(bucket, web, url):
    values = write_fields(bucket / "a.h5", (40, 2, 128, 128), chunks=(1, 1, 32, 32))
    array = open_hdf5(File(f"{url}/a.h5")).arrays["fields"]
    box = array.box(39, 1, 0, 0)
    web.reset_counts()
    web.delay = 0.05
    assert np.array_equal(array.read(box), values[box])
    assert web.most_active >= 16
    assert web.bytes_served < values.nbytes / 20
    web.reset_counts()
    open_hdf5(File(f"{url}/a.h5")).arrays["fields"].read(box, fresh_context())
    assert web.requests == 2


def test_reading_on_fetches_ahead(bucket, web, url):
    data = write_bytes(bucket / "file", 4_000_000)
    with File(f"{url}/file").open() as stream:
        assert b"".join(iter(lambda: stream.read(5000), b"")) == data
    assert web.requests <= 8
    assert web.bytes_served == len(data)


def test_virtual_arrays_are_refused(bucket, url):
    write_fields(bucket / "part.h5", (2, 2))
    layout = h5py.VirtualLayout((2, 2), "f4")
    layout[...] = h5py.VirtualSource("part.h5", "fields", (2, 2))
    with h5py.File(bucket / "a.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink("./part.h5", "fields")
    arrays = open_hdf5(File(f"{url}/a.h5")).arrays
    assert arrays["linked"].read().shape == (2, 2)
    with pytest.raises(hr.DataError, match="local copy"):
        arrays["virtual"].read()


def test_a_loader_keeps_more_reads_in_flight_than_cores(bucket, web, url):
    write_fields(bucket / "2020.h5", (80, 1, 64, 128))
    source, expected = hr.weather.open(url), batches(hr.weather.open(bucket), 8, 4)
    web.delay = 0.05
    web.reset_counts()
    assert_same_batches(batches(source, 2, 4, threads=2), expected[:2])
    assert web.most_active > 2
    web.reset_counts()
    assert_same_batches(batches(source, 8, 4), expected)
    assert web.most_active >= 16


def test_a_local_loader_keeps_its_threads(bucket):
    write_fields(bucket / "2020.h5")
    with hr.Loader(hr.weather.open(bucket), 2) as loader:
        list(loader)
        assert loader.report().threads == default_threads()


def test_threads_that_share_a_chunk_fetch_it_once(bucket, web, url):
    values = write_fields(bucket / "2020.h5", (40, 2, 64, 128), chunks=(20, 1, 64, 64))
    source = hr.weather.open(url)
    web.delay = 0.03
    web.reset_counts()
    with hr.Loader(source, 4) as loader:
        list(loader)
    assert web.bytes_served < 1.1 * values.nbytes


@pytest.mark.parametrize("name", PLANNED)
def test_what_was_fetched_ahead_is_not_asked_for_again(name, bucket, web, url, monkeypatch):
    data_set = DATA_SETS[name]
    data_set.write(bucket)
    source, request = data_set.open(url), first_rows(1)
    fetches = {}
    for fetch in source._plan(request, source.spec):
        fetch.result()
        fetches.setdefault(fetch.key, []).append(fetch)
    monkeypatch.setattr(held, "fetches", fetches)
    monkeypatch.setattr(remote_file, "_blocks", Cache(0))  # Small files would be whole in there.
    web.reset_counts()
    out = {field: empty_rows(source.spec[field], 1) for field in source.spec}
    source.read(request, out)
    assert fetches
    # pyarrow reads the footer again, which the blocks in memory would otherwise serve.
    assert web.requests == (1 if name == "images/parquet" else 0)
    expected = {field: empty_rows(source.spec[field], 1) for field in source.spec}
    data_set.open(bucket).read(first_rows(1), expected)
    for field in out:
        np.testing.assert_array_equal(out[field][0], expected[field][0])
