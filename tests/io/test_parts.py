"""A range of a file is read as a file of its own."""

import os
import pathlib
import pickle
import tarfile

import h5py
import numpy as np
import pytest
import scipy.io

import headrace as hr
from headrace.formats.arrays.hdf5 import open_hdf5
from headrace.formats.arrays.netcdf3 import open_netcdf3
from headrace.formats.arrays.npy import open_npy
from headrace.io.files import File, fingerprint_files

VALUES = np.random.default_rng(0).random((6, 200, 200), np.float32)


def check_members_of_a_tar(folder, address):
    """`address` is the path or URL at which `folder` is read."""
    np.save(folder / "a.npy", VALUES)
    with h5py.File(folder / "b.h5", "w") as file:
        file["plain"] = VALUES
        file.create_dataset("deflated", data=VALUES, chunks=(1, 50, 200), compression="gzip")
        file.create_dataset("by_h5py", data=np.arange(9), scaleoffset=0)
    with scipy.io.netcdf_file(folder / "c.nc", "w") as file:
        for name, size in zip("tyx", (None, 200, 200), strict=True):
            file.createDimension(name, size)
        file.createVariable("v", "f4", tuple("tyx"))[:] = VALUES
    names = "a.npy", "b.h5", "c.nc"
    with tarfile.open(folder / "all.tar", "w") as tar:
        for name in names:
            tar.add(folder / name, name)
    whole = File(f"{address}/all.tar")
    with tarfile.open(folder / "all.tar") as tar:
        parts = [whole.part(member.offset_data, member.size, member.name) for member in tar]
    npy, hdf5, netcdf = parts
    in_hdf5 = open_hdf5(hdf5).arrays
    arrays = [
        open_npy(npy),
        open_netcdf3(netcdf).arrays["v"],
        in_hdf5["plain"],
        in_hdf5["deflated"],
    ]
    for array in pickle.loads(pickle.dumps(arrays)):
        np.testing.assert_array_equal(array.read(), VALUES)
        np.testing.assert_array_equal(array.read(array.box(4, slice(9, 70))), VALUES[4:5, 9:70])
    assert in_hdf5["by_h5py"].read().tolist() == list(range(9))
    assert fingerprint_files(parts) == fingerprint_files([File(folder / name) for name in names])


def check_every_way_of_reading(folder, address):
    everything = np.random.default_rng(1).bytes(2_000_000)
    (folder / "file").write_bytes(everything)
    whole, data = File(f"{address}/file"), everything[1011:1_001_011]
    part = pickle.loads(pickle.dumps(whole.part(1000, 1_500_000, "outer").part(11, len(data), "x")))
    assert (part.name, part.size, part.is_remote) == ("x", len(data), whole.is_remote)
    assert part.read().tobytes() == data
    assert part.view(7, 900_000).tobytes() == data[7:900_007]
    assert [each.tobytes() for each in part.read_ranges([(3, 9), (9, 20)])] == [
        data[3:9],
        data[9:20],
    ]
    offsets, rows = np.array([len(data) - 80, 0, 80]), np.empty((3, 10), "u8")
    part.read_many(offsets, rows)
    assert [row.tobytes() for row in rows] == [data[at : at + 80] for at in offsets]
    with part.open() as stream:
        stream.seek(-10, os.SEEK_END)
        assert (stream.read(4), stream.read(99), stream.read(1)) == (data[-10:-6], data[-6:], b"")
    with part.on_disk(100, 5000) as (name, offset):
        assert pathlib.Path(name).read_bytes()[offset : offset + 4900] == data[100:5000]
    assert whole.part(0, 9, "x").stamp != whole.part(1, 9, "x").stamp
    for beyond in (
        lambda: part.read(len(data) - 1, 2),
        lambda: part.view(1, len(data)),
        lambda: part.read_ranges([(-1, 4)]),
        lambda: part.read_many(offsets + 1, rows),
        lambda: part.part(1, len(data), "y"),
    ):
        with pytest.raises(hr.DataError, match="file/outer/x.*cut short"):
            beyond()


@pytest.mark.parametrize("check", [check_members_of_a_tar, check_every_way_of_reading])
def test_parts_of_a_local_file(tmp_path, check):
    check(tmp_path, tmp_path)


def test_a_part_notices_that_its_file_has_changed(tmp_path):
    (tmp_path / "file").write_bytes(bytes(1000))
    part = File(tmp_path / "file").part(500, 100, "x")
    part.read()
    os.truncate(tmp_path / "file", 550)
    with pytest.raises(hr.DataError, match="cut short since"):
        part.read()
