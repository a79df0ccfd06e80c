"""Opens a file or store of arrays, whose format is told from its content."""

from __future__ import annotations

from headrace.base.errors import DataError
from headrace.formats.arrays import netcdf3, npy
from headrace.formats.arrays.base import Container
from headrace.formats.arrays.hdf5 import is_hdf5, open_hdf5
from headrace.formats.arrays.zarr import is_zarr, open_zarr
from headrace.io import paths
from headrace.io.files import File


def open_container(path: str, *, mapped: bool = True) -> Container:
    """Describe the arrays of an HDF5, NetCDF or `.npy` file, or of a Zarr store."""
    if not paths.is_file(path) and is_zarr(path):
        return open_zarr(path)
    file = File(path)
    if file.head(len(npy.MAGIC)) == npy.MAGIC:
        return Container({file.name: npy.open_npy(file, mapped=mapped)}, {"": {}}, [file])
    if file.head(4) in netcdf3.MAGICS:
        return netcdf3.open_netcdf3(file, mapped=mapped)
    if is_hdf5(file):
        return open_hdf5(file, mapped=mapped)
    raise DataError(
        f"This is not HDF5, NetCDF or .npy: it starts with {file.head(16)!r}. Unpack it if it is "
        "an archive, such as .npz.",
        path,
    )
