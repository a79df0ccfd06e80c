"""A user's own arrays, read in place by `from_arrays`."""

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

import headrace as hr
from headrace.testing import check_source

VALUES = np.random.default_rng(0).random((20, 3, 4000)).astype(np.float32)


def hdf5(path, values=VALUES, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("train/x", data=values, **storage)


def netcdf(path, form):
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, size in {"time": None, "c": 3, "cell": 4000}.items():
            file.createDimension(name, size)
        file.createVariable("time", "i4", ["time"])[:] = np.arange(20)
        file.createVariable("x", "f4", ["time", "c", "cell"])[:] = VALUES


def npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)


def store(path, values=VALUES, **storage):
    zarr.create_array(path, data=values, chunks=(3, 2, 1500), overwrite=True, **storage)


WRITERS = {
    "contiguous": hdf5,
    "big-endian": lambda path: hdf5(path, dtype=">f4"),
    "deflated": lambda path: hdf5(path, chunks=(3, 2, 1500), compression=1, shuffle=True),
    "netcdf-3": lambda path: netcdf(path, "NETCDF3_CLASSIC"),
    "netcdf-4": lambda path: netcdf(path, "NETCDF4"),
    "npy": lambda path: npy(path, VALUES),
    "fortran": lambda path: npy(path, np.asfortranarray(VALUES)),
    "zarr-2": lambda path: store(path, zarr_format=2),
    "zarr-3": store,
}


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_rows_equal_those_of_the_array_in_memory(write, mmap, tmp_path):
    write(tmp_path / "data")
    source = hr.from_arrays({"x": hr.open_array(tmp_path / "data", mmap=mmap)})
    check_source(source, samples=3)
    for batch in hr.Loader(source, 7, shuffle=True):
        np.testing.assert_array_equal(batch["x"], VALUES[batch["index"]], strict=True)
    assert source.fingerprint() == hr.from_arrays({"x": VALUES}).fingerprint()


def test_a_terabyte_is_not_loaded(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2**20, 2**18), "f4", chunks=(1, 2**18))[999] = 7
    source = hr.from_arrays({"x": hr.open_array(tmp_path / "a.h5", "/x")})
    assert (len(source), source[999]["x"].min(), source[998]["x"].max()) == (2**20, 7, 0)


def test_rows_of_numbers_and_text_can_be_indexed(tmp_path):
    for values in (np.arange(5), np.array(list("abcde")), np.arange(5).astype("M8[D]")):
        np.save(path := tmp_path / f"{values.dtype.kind}.npy", values)
        array = hr.open_array(path)
        for rows in (-1, slice(1, None, 2), [3, 0], []):
            np.testing.assert_array_equal(array[rows], values[rows], strict=True)


@pytest.mark.parametrize("write", [hdf5, store])
def test_prepared_rows_follow_the_file(write, tmp_path):
    for values in (VALUES, VALUES + 1):
        write(tmp_path / "data", values)
        source = hr.from_arrays({"x": hr.open_array(tmp_path / "data")})
        np.testing.assert_array_equal(hr.prepare(source, tmp_path / "out")[3]["x"], values[3])


def test_what_cannot_be_opened_says_why(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(images=VALUES, labels=np.arange(20), version=3)
    with pytest.raises(ValueError, match="a.h5: Give the name .* images, labels, version"):
        hr.open_array(path)
    with pytest.raises(ValueError, match="Did you mean 'images'"):
        hr.open_array(path, "image")
    with pytest.raises(hr.DataError, match="'version' has no rows"):
        hr.open_array(path, "version")
    np.savez(tmp_path / "a.npz", x=VALUES)
    with pytest.raises(hr.DataError, match="a.npz: This is not HDF5, NetCDF or .npy"):
        hr.open_array(tmp_path / "a.npz")


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_in_a_group_of_a_zarr_store(version, tmp_path):
    zarr.open_group(tmp_path, mode="w", zarr_format=version).create_array("a/x", data=VALUES[:2])
    np.testing.assert_array_equal(hr.open_array(tmp_path, "/a/x"), VALUES[:2])
