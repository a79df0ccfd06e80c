"""Layouts that headrace does not know are read by zarr-python."""

import concurrent.futures
import json
import pickle
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import ShardingCodec, TransposeCodec, ZstdCodec

import headrace as hr
from headrace.formats.arrays.zarr import open_zarr

pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")

VALUES = np.arange(9 * 10, dtype=np.float32).reshape(9, 10)
INNER = ShardingCodec(chunk_shape=(2, 2))
LAYOUTS = {
    "codec": {"zarr_format": 2, "filters": [numcodecs.Base64()], "fill_value": None},
    "nested shards": {"serializer": ShardingCodec(chunk_shape=(2, 4), codecs=[INNER])},
    "compressed shards": {"serializer": INNER, "compressors": [ZstdCodec()]},
    "transposed shards": {"serializer": INNER, "filters": [TransposeCodec(order=(1, 0))]},
    "complex 2": {"zarr_format": 2, "dtype": "c8"},
    "complex 3": {"dtype": "c8"},
}


def write(path, layout, **changes):
    """The last row's chunks are left absent. `changes` are made to the metadata afterwards."""
    options = {"dtype": "f4", "fill_value": np.nan, "compressors": None, **LAYOUTS[layout]}
    zarr.create_array(path, shape=VALUES.shape, chunks=(4, 4), **options)[:8] = VALUES[:8]
    for file in [*path.glob("zarr.json"), *path.glob(".zarray")]:
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return str(path)


def check_layout(path, address, layout):
    write(path, layout)
    array = pickle.loads(pickle.dumps(open_zarr(address).arrays["data"]))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        rows = np.concatenate(list(threads.map(array.read, map(array.box, range(9)))))
    np.testing.assert_array_equal(rows[:8], VALUES[:8])
    assert np.isnan(rows[8]).all()
    assert rows.dtype == LAYOUTS[layout].get("dtype", "f4")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_reads_what_zarr_python_wrote(tmp_path, layout):
    check_layout(tmp_path, str(tmp_path), layout)


@pytest.mark.parametrize(
    ("layout", "changes", "message"),
    [
        ("codec", {"compressor": {"id": "pickle"}}, "never run"),
        ("codec", {"filters": [{"id": "msgpack2"}]}, "never run"),
        ("complex 3", {"codecs": [{"name": "x", "configuration": {"id": "pickle"}}]}, "never run"),
        ("codec", {"filters": [{"id": "made-up"}]}, "codec 'made-up' either"),
        ("complex 3", {"codecs": 7}, "damaged"),
        ("nested shards", {"storage_transformers": [{"name": "x"}]}, "transformers either"),
        ("nested shards", {"chunk_key_encoding": {"name": "x"}}, "key encoding .x., and only"),
        ("nested shards", {"data_type": "float7"}, "float7 either"),
    ],
)
def test_objects_and_damaged_metadata_are_refused(tmp_path, layout, changes, message):
    with pytest.raises(hr.DataError, match=message):
        open_zarr(write(tmp_path, layout, **changes))


def test_a_damaged_chunk_and_a_lost_store_are_errors(tmp_path):
    array = open_zarr(write(tmp_path / "store", "compressed shards")).arrays["data"]
    (tmp_path / "store/c/0/0").write_bytes(b"damaged")
    with pytest.raises(hr.DataError, match=r"at \[0, 0\] is damaged"):
        array.read()
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(hr.DataError, match="no such file"):
        array.read(array.box(5))
