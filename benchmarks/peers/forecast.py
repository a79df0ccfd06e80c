"""Forecast windows in NumPy: z-scored inputs, scaled tendencies, forcings and constants.

As a program it serves them from anemoi-datasets, which needs an environment of its own:
python -m benchmarks.peers.forecast write|serve STORE
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

INPUTS, TARGETS, CHANNELS, SHAPE, HOURS = 2, 4, 70, (181, 360), 6
START = np.datetime64("2020-01-01", "s")
NAMES = [f"v{channel}" for channel in range(CHANNELS)]
CONSTANTS = ["lsm", "z"]
FORCINGS = ["cos_zenith", *(f"{f}_time_of_{of}" for of in ("day", "year") for f in ("sin", "cos"))]
LATITUDE, LONGITUDE = np.linspace(90, -90, SHAPE[0]), np.arange(360.0)
FIELDS = ("x", "y", "forcing", "constants")


class Forecasts:
    """Fills the same float32 batch again and again, with no temporary array.

    Args:
        read: Gives the (steps, channels or more, cells) window that starts at a step.
        constants: Already normalised.
        together: The channels that each call takes. Few stay in the processor's cache.
    """

    def __init__(self, read, constants, mean, std, change_std, size, together=CHANNELS):
        self.read, self.constants, self.together = read, constants, together
        self.mean, self.std, self.change_std = (
            np.asarray(figures, np.float32)[:CHANNELS, None] for figures in (mean, std, change_std)
        )
        cells, steps = constants.shape[1], INPUTS + TARGETS
        leading = (INPUTS, CHANNELS), (TARGETS, CHANNELS), (steps, len(FORCINGS)), (2,)
        self.out = [np.ones((size, *shape, cells), np.float32) for shape in leading]

    def batch(self, firsts):
        for first, x, y, forcing, constants in zip(firsts, *self.out, strict=False):
            window = self.read(first)
            for start in range(0, CHANNELS, self.together):
                own = slice(start, min(start + self.together, CHANNELS))
                for step, out in enumerate(x[:, own]):
                    np.subtract(window[step, own], self.mean[own], out=out)
                    out /= self.std[own]
                for step, out in enumerate(y[:, own], INPUTS):
                    np.subtract(window[step, own], window[step - 1, own], out=out)
                    out /= self.change_std[own]
            for step, planes in enumerate(forcing, first):
                write_forcings(step * HOURS, planes.reshape(-1, *SHAPE))
            constants[...] = self.constants
        return dict(zip(FIELDS, self.out, strict=True))


def write_forcings(hours, out):
    """For a time in 2020. Each is computed along one axis, and spread."""
    days = 7304.5 + hours / 24  # Since noon on 1 January 2000.
    mean, anomaly = np.radians([280.460 + 0.9856474 * days, 357.528 + 0.9856003 * days])
    sun = mean + np.radians(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    tilt, north = np.radians(23.439 - 4e-7 * days), np.radians(LATITUDE)[:, None]
    declination = np.arcsin(np.sin(tilt) * np.sin(sun))
    day, year = 2 * np.pi * (hours / 24 + LONGITUDE / 360), 2 * np.pi * hours / (366 * 24)
    angle = day - np.pi + mean - np.arctan2(np.cos(tilt) * np.sin(sun), np.cos(sun))
    by_row = (np.cos(north) * np.cos(declination)).astype(np.float32)
    np.multiply(by_row, np.cos(angle).astype(np.float32), out=out[0])
    out[0] += (np.sin(north) * np.sin(declination)).astype(np.float32)
    for plane, value in zip(
        out[1:], (np.sin(day), np.cos(day), np.sin(year), np.cos(year)), strict=True
    ):
        plane[...] = np.float32(value)


def write_store(store: Path) -> None:
    """The steps in `values.npy` beside it, with anemoi's own arrays, chunks and compression."""
    import zarr
    from anemoi.datasets.create.recipe.output import GriddedOutput

    values, figures = (np.load(store.with_name(f"{n}.npy"), "r") for n in ("values", "figures"))
    axes = dict(
        zip(("dates", "variables", "ensembles", "values"), map(range, values.shape), strict=True)
    )
    root = zarr.open_group(str(store), mode="w")
    root.array("data", values, chunks=GriddedOutput().get_chunking(axes))
    root["dates"] = START + np.arange(len(values)) * HOURS * 3600
    root["latitudes"], root["longitudes"] = (
        axis.ravel() for axis in np.meshgrid(LATITUDE, LONGITUDE, indexing="ij")
    )
    for prefix, mean, std in (
        ("", *figures[:2]),
        ("statistics_tendencies_6h_", 0 * figures[2], figures[2]),
    ):
        for name, own in {"mean": mean, "stdev": std, "minimum": mean, "maximum": mean}.items():
            root[prefix + name] = np.array(own)
    root.attrs.update(variables=NAMES + CONSTANTS, constant_fields=CONSTANTS, frequency="6h")


def serve(store: Path) -> None:
    """Make the batch of the first steps on each line of stdin. The first batch is saved."""
    from anemoi.datasets import open_dataset

    data, peer = open_dataset(str(store)), None
    mean, std = data.statistics["mean"], data.statistics["stdev"]
    constants = (data[0][CHANNELS:, 0] - mean[CHANNELS:, None]) / std[CHANNELS:, None]
    figures = constants.astype(np.float32), mean, std, data.statistics_tendencies("6h")["stdev"]

    def read(first):
        return data[first : first + INPUTS + TARGETS][:, :, 0]

    for line in sys.stdin:
        firsts = list(map(int, line.split()))
        if peer is None:
            peer = Forecasts(read, *figures, len(firsts), together=1)
            np.savez("first.npz", **{name: rows[0] for name, rows in peer.batch(firsts).items()})
        else:
            peer.batch(firsts)
        print(len(firsts), flush=True)


if __name__ == "__main__":
    {"write": write_store, "serve": serve}[sys.argv[1]](Path(sys.argv[2]))
