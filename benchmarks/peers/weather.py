"""Plain weather loaders: a PyTorch data set over each format's usual library."""

import h5py
import netCDF4
import numpy as np
import tensorstore
import torch
import xarray
import zarr


class Windows(torch.utils.data.Dataset):
    """Sample i is `inputs` normalised frames from step i on, and the frame after them."""

    def __init__(self, read, steps, statistics, inputs=1):
        self.read, self.steps, self.inputs = read, steps, inputs
        self.mean = statistics.mean.astype(np.float32)[:, None, None]
        self.std = statistics.std.astype(np.float32)[:, None, None]

    def __len__(self):
        return self.steps - self.inputs

    def __getitem__(self, index):
        frames = self.read(index, index + self.inputs + 1)
        frames -= self.mean
        frames /= self.std
        x = frames[:-1].reshape(-1, *frames.shape[2:])
        return torch.from_numpy(x), torch.from_numpy(frames[-1])


def through_h5py(path):
    fields = h5py.File(path, "r")["fields"]
    return lambda start, stop: fields[start:stop, :20, :720]


def through_xarray(path):
    # Its default cache would hold so small a file decompressed, which no real archive allows.
    netCDF4.set_chunk_cache(1 << 20)
    data = xarray.open_dataset(path, cache=False)

    def read(start, stop):
        parts = [data.variables[name][start:stop].values for name in data.data_vars]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    return read


def through_netcdf4(paths, names):
    """COSMO's files, with the rule that fills levels below the ground."""

    def read_step(path):
        with netCDF4.Dataset(path) as file:
            for name in names:
                levels = file[name][0].filled(np.nan).reshape(-1, *file[name].shape[-2:])
                for before, level in zip(levels, levels[1:], strict=False):  # noqa: RUF007
                    missing = np.isnan(level)
                    if missing.any():
                        level[missing] = before[missing] * (np.nanmean(level) / np.nanmean(before))
                yield levels

    def read(start, stop):
        planes = np.concatenate([part for path in paths[start:stop] for part in read_step(path)])
        return planes.reshape(stop - start, -1, *planes.shape[1:])

    return read


def through_zarr_python(path):
    array = zarr.open_array(path, mode="r")
    return lambda start, stop: array[start:stop]


def through_tensorstore(path, cache_bytes):
    spec = {
        "driver": "zarr3" if (path / "zarr.json").exists() else "zarr",
        "kvstore": {"driver": "file", "path": str(path)},
        "context": {"cache_pool": {"total_bytes_limit": cache_bytes}},
        "recheck_cached_data": False,
    }
    array = tensorstore.open(spec, read=True).result()
    return lambda start, stop: array[start:stop].read().result()
