"""Varied files from the reference libraries, which must read as those libraries read them."""

import h5py
import netCDF4
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.weather.data import steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHAPE = (3, 2, 4, 5)
CHUNKS = st.tuples(*(st.integers(1, size) for size in SHAPE))
DTYPES = st.sampled_from(["i2", "f4"])
WRITTEN = st.integers(1, SHAPE[0])


def values(dtype):
    return (np.arange(np.prod(SHAPE)) - 7).reshape(SHAPE).astype(dtype)


@settings(max_examples=40)
@given(
    form=st.sampled_from(["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"]),
    dtype=DTYPES,
    chunks=st.none() | CHUNKS,
    fill=st.sampled_from([None, 0, -3]),
    marks=st.fixed_dictionaries(
        {},
        optional={
            "missing_value": st.just(9),
            "valid_min": st.just(-2),
            "valid_max": st.just(90),
            "valid_range": st.just([2, 60]),
        },
    ),
    packing=st.fixed_dictionaries(
        {}, optional={"scale_factor": st.sampled_from([0.25, -0.5]), "add_offset": st.just(200.0)}
    ),
    order=st.permutations([1, 2, 3]),
    written=WRITTEN,
)
def test_netcdf(tmp_path_factory, form, dtype, chunks, fill, marks, packing, order, written):
    path, axes = tmp_path_factory.mktemp("netcdf") / "a.nc", [0, *order]
    dims = np.array(["time", "level", "lat", "lon"])
    with netCDF4.Dataset(path, "w", format=form) as file:
        for dim, size in zip(dims, SHAPE, strict=True):
            file.createDimension(dim, size)
        storage = {"zlib": True, "chunksizes": np.take(chunks, axes)} if chunks else {}
        field = file.createVariable("v", dtype, tuple(dims[axes]), fill_value=fill, **storage)
        field[:written] = values(dtype).transpose(axes)[:written]
        field.setncatts({name: np.array(mark, dtype) for name, mark in marks.items()} | packing)
    with netCDF4.Dataset(path) as file:
        expected = np.ma.filled(file["v"][:].astype("f4"), np.nan).transpose(np.argsort(axes))
    np.testing.assert_array_equal(steps(path), expected)


@given(
    libver=st.sampled_from(["earliest", "latest"]),
    dtype=st.sampled_from(["i2", "f4", ">f4"]),
    chunks=CHUNKS,
    room=st.tuples(*(st.sampled_from([size, size + 4, None]) for size in SHAPE)),
    compression=st.sampled_from([None, "gzip", "lzf"]),
    shuffle=st.booleans(),
    fill=st.sampled_from([None, 5]),
    written=WRITTEN,
)
def test_hdf5(tmp_path_factory, libver, dtype, chunks, room, compression, shuffle, fill, written):
    path = tmp_path_factory.mktemp("hdf5") / "a.h5"
    storage = {"chunks": chunks, "maxshape": room, "compression": compression, "shuffle": shuffle}
    with h5py.File(path, "w", libver=libver) as file:
        fields = file.create_dataset("fields", SHAPE, dtype, fillvalue=fill, **storage)
        fields[:written] = values(dtype)[:written]
    with h5py.File(path) as file:
        np.testing.assert_array_equal(steps(path), file["fields"][:])


@settings(max_examples=20)
@given(
    version=st.sampled_from([2, 3]),
    dtype=DTYPES,
    chunks=CHUNKS.filter(lambda chunks: np.prod(chunks) > 8),
    is_sharded=st.booleans(),
    compressors=st.sampled_from(["auto", None]),
    separator=st.sampled_from("./"),
    fill=st.sampled_from([0, 5]),
    written=WRITTEN,
)
def test_zarr(
    tmp_path_factory, version, dtype, chunks, is_sharded, compressors, separator, fill, written
):
    path = tmp_path_factory.mktemp("zarr") / "a.zarr"
    fields = zarr.open_group(path, mode="w", zarr_format=version).create_array(
        "fields",
        shape=SHAPE,
        dtype=dtype,
        chunks=chunks,
        shards=tuple(2 * size for size in chunks) if is_sharded and version == 3 else None,
        compressors=compressors,
        chunk_key_encoding={"name": "v2" if version == 2 else "default", "separator": separator},
        fill_value=fill,
    )
    fields[:written] = values(dtype)[:written]
    np.testing.assert_array_equal(steps(path), fields[:])
