"""Arrays in HDF5, NetCDF, Zarr and `.npy` files."""
