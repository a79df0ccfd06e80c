"""Sources and checks that the tests of every framework share."""

import ml_dtypes
import numpy as np

import headrace as hr
from tests.sources import Noisy

# Enough float32 values for one sample to be given pooled memory.
POOLED_WIDTH = 1 << 14


def pooled(length=40, **options):
    """A source whose batches lie in memory that the loader reuses."""
    return Noisy(length, width=POOLED_WIDTH, **options)


def regression(length=21):
    """Points on a plane. The noise on `x` differs in every epoch, so a wrong epoch shows."""
    x = np.random.default_rng(0).normal(size=(length, 3)).astype(np.float32)
    source = hr.from_arrays({"x": x, "y": x @ np.float32([[1], [-2], [3]])})
    return source.map(_jittered)


def _jittered(sample, rng):
    return {**sample, "x": sample["x"] + np.float32(rng.normal(scale=0.01))}


def halves():
    """Four rows of bfloat16 that float16 could not hold, and their values as float32."""
    values = np.float32([[1.5, -(2.0**100)], [2.0**-100, 0], [3, 4], [5, 6]])
    return hr.from_arrays({"x": values.astype(ml_dtypes.bfloat16)}), values


class TimeFirst(hr.Source):
    """Eight samples of uint8 (time=3, channel=2), with time before the batch axis."""

    def __init__(self):
        self.spec = {"x": hr.Field((3, 2), "uint8", ("time", "channel"), batch_axis=1)}

    def __len__(self):
        return 8

    def fingerprint(self):
        return {}

    def read(self, request, out):
        out["x"][...] = np.arange(6).reshape(3, 2) + 10 * request.indices[:, None, None]


def write_packed_weather(folder):
    """Two days of temperature as int16, each file packed in its own way."""
    import netCDF4

    for day, (scale, offset) in enumerate([(0.002, 270.0), (0.003, 285.0)]):
        with netCDF4.Dataset(folder / f"day{day}.nc", "w", format="NETCDF3_64BIT") as file:
            axes = {
                "time": (24 * day + 6 * np.arange(4), "hours since 2020-01-01"),
                "latitude": (np.linspace(60, -60, 5), "degrees_north"),
                "longitude": (np.arange(0, 360, 45), "degrees_east"),
            }
            for name, (values, units) in axes.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", (name,)).units = units
                file[name][:] = values
            packed = file.createVariable("t2m", "i2", tuple(axes))
            packed.scale_factor, packed.add_offset = scale, offset
            packed[:] = np.random.default_rng(day).uniform(230, 320, packed.shape)


def assert_kept_slices_stay_intact(value_batches, as_numpy=np.asarray):
    """Keep a slice of every fifth batch of `pooled()`'s values, while the rest are recycled."""
    kept = {step: values[1:, :8] for step, values in enumerate(value_batches) if step % 5 == 0}
    assert len(kept) == 4
    for step, piece in kept.items():
        assert as_numpy(piece).tolist() == [[2 * step + 1] * 8]
