"""Weather loaders over each format's usual library: a PyTorch data set, and NumPy by batch.

A reader gives float32 (steps, channels, rows, columns) for the steps from `start` up to `stop`.
"""

import concurrent.futures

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


class Batches:
    """The same samples, normalised straight into one reused batch, a plane at a time.

    Each plane is still in the processor's cache when it is divided.
    """

    def __init__(self, windows, batch_size, threads=1):
        self.windows = windows
        shape = windows.read(0, 1).shape[1:]
        self.x = np.ones((batch_size, windows.inputs, *shape), np.float32)
        self.y = np.ones((batch_size, *shape), np.float32)
        self.map = map if threads == 1 else concurrent.futures.ThreadPoolExecutor(threads).map

    def batch(self, indices):
        list(self.map(self.fill, range(len(indices)), indices))
        return self.x.reshape(len(self.x), -1, *self.x.shape[3:]), self.y

    def fill(self, row, index):
        windows = self.windows
        frames = windows.read(index, index + windows.inputs + 1)
        for frame, out in zip(frames, [*self.x[row], self.y[row]], strict=True):
            for channel, plane in enumerate(out):
                np.subtract(frame[channel], windows.mean[channel], out=plane)
                plane /= windows.std[channel]


def through_memmap(path):
    with h5py.File(path, "r") as file:
        offset, shape = file["fields"].id.get_offset(), file["fields"].shape
    fields = np.asarray(np.memmap(path, np.float32, "r", offset, shape))
    return lambda start, stop: fields[start:stop, :20, :720]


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


def through_tensorstore(path):
    spec = {
        "driver": "zarr3" if (path / "zarr.json").exists() else "zarr",
        "kvstore": {"driver": "file", "path": str(path)},
        "recheck_cached_data": False,
    }
    array = tensorstore.open(spec, read=True).result()
    return lambda start, stop: array[start:stop].read().result()
