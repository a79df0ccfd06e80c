"""Made-up weather in the real on-disk layouts, for the demo, the tests and the benchmarks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from headrace.core.source import Source
from headrace.core.types import Array
from headrace.io.statistics import Statistics
from headrace.weather.opening import open as open_weather
from headrace.weather.stacks import FOURCASTNET_CHANNELS

# A plausible mean and deviation, in SI units, for each of FourCastNet's channels.
_CLIMATE = np.array(
    [
        *((0, 5.5), (0, 4.7), (278, 21), (96_700, 9600), (100_950, 1330), (274, 15.6), (0, 6.1)),
        *((0, 5.3), (740, 1070), (1.4, 8.2), (0, 6.3), (13_750, 1470), (6.6, 12), (0, 9.2)),
        *((54_100, 3350), (253, 13), (199_300, 5900), (50, 34), (69, 26), (18, 16), (287, 11)),
    ]
)
_WAVES = 12


def climate(channels: int) -> Statistics:
    """Roughly the statistics of `frame`'s channels."""
    rows = np.arange(channels) % len(_CLIMATE)
    return Statistics(_CLIMATE[rows, 0], _CLIMATE[rows, 1])


def frame(step: int, channels: int, shape: tuple[int, int], seed: int = 0) -> Array:
    """float32 (channels, rows, columns): waves that drift east, over a pole-to-pole gradient."""
    rng = np.random.default_rng(seed)
    north = np.linspace(np.pi / 2, -np.pi / 2, shape[0])[:, None]
    east = np.linspace(0, 2 * np.pi, shape[1], endpoint=False)
    statistics = climate(channels)
    out = np.empty((channels, *shape), np.float32)
    for channel, (mean, std) in enumerate(zip(statistics.mean, statistics.std, strict=True)):
        across, up = rng.integers(1, 9, (2, _WAVES))
        phases = rng.uniform(0, 2 * np.pi, (2, _WAVES))
        by_row = np.cos(north) * np.sin(2 * up * north + phases[0]) / np.sqrt(across)
        by_column = np.sin(across[:, None] * (east - 0.06 * step) + phases[1][:, None])
        # The gradient is one more wave, the same in every column.
        by_row = np.hstack([std * by_row, mean + std * np.cos(2 * north)])
        by_column = np.vstack([by_column, np.ones(shape[1])])
        np.matmul(by_row.astype(np.float32), by_column.astype(np.float32), out=out[channel])
    return out


def write_fourcastnet(
    folder: Path,
    years: Mapping[int, int],
    channels: int = len(FOURCASTNET_CHANNELS),
    shape: tuple[int, int] = (721, 1440),
    seed: int = 0,
) -> None:
    """Write `train/YYYY.h5` with the given number of steps for each year, and `stats/`."""
    (folder / "train").mkdir(parents=True, exist_ok=True)
    written = 0
    for year, steps in years.items():
        with h5py.File(folder / "train" / f"{year}.h5", "w") as file:
            fields = file.create_dataset("fields", (steps, channels, *shape), np.float32)
            for step in range(steps):
                fields[step] = frame(written + step, channels, shape, seed)
        written += steps
    climate(channels).save(folder / "stats")


def demo(folder: Path) -> Source:
    """Two short years at two degrees in FourCastNet's layout, opened for training."""
    write_fourcastnet(folder, {2016: 40, 2017: 40}, shape=(91, 180))
    return open_weather(folder / "train", stats=folder / "stats")
