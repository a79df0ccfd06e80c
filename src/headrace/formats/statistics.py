"""Statistics of a data set, and the folder in which they are stored."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from headrace.base.checks import check_int
from headrace.base.errors import DataError
from headrace.base.fingerprint import digest_arrays
from headrace.base.kinds import stored_as
from headrace.base.storage import write_atomically
from headrace.base.types import Array, PathLike
from headrace.formats.arrays.npy import open_npy
from headrace.io import paths
from headrace.io.files import File, read_file
from headrace.ops import moments

_MANIFEST = "statistics.json"
_FORMAT = "headrace.statistics"
_VERSION = 1
_MOST_MANIFEST_BYTES = 1 << 26
_FILES = {
    "mean": "global_means.npy",
    "std": "global_stds.npy",
    "diff_std": "time_diff_stds.npy",
    "time_mean": "time_means.npy",
}
_LISTED = {"count": np.int64} | dict.fromkeys(("minimum", "maximum", "stride_diff_std"), np.float64)


@stored_as(
    "core.Statistics", always=("names", "count", "minimum", "maximum", "diff_std", "time_mean")
)
@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    """Figures for each channel, summed in float64 with NaN left out. Arrays are (channels,).

    Attributes:
        mean: The mean of the values that were not NaN.
        std: The population standard deviation.
        names: The channels' names, where the source has them.
        count: How many values were not NaN.
        minimum: The least value.
        maximum: The greatest value.
        diff_std: The standard deviation of one-step differences, for time series.
        time_mean: (channels, *grid): the mean over time at each cell, for time series.
        stride: The steps between the frames of the source's samples, for time series.
        stride_diff_std: The standard deviation of differences over `stride` steps.

    Examples:
        `statistics` computes one. Figures that you already have can be given by hand.

        >>> paths = hr.Statistics(mean=[280.0], std=[20.0], names=("t2m",)).save("stats")
        >>> [path.name for path in paths]
        ['global_means.npy', 'global_stds.npy', 'statistics.json']
        >>> hr.Statistics.load("stats").mean
        array([280.])
    """

    mean: Array
    std: Array
    names: tuple[str, ...] | None = None
    count: Array | None = None
    minimum: Array | None = None
    maximum: Array | None = None
    diff_std: Array | None = None
    time_mean: Array | None = dataclasses.field(default=None, repr=False)
    stride: int | None = None
    stride_diff_std: Array | None = None

    def __post_init__(self) -> None:
        mean, std = (np.array(values, np.float64).ravel() for values in (self.mean, self.std))
        if len(mean) != len(std) or (self.names is not None and len(self.names) != len(mean)):
            raise ValueError("mean, std and names must have one entry for each channel.")
        if self.stride_diff_std is not None and np.size(self.stride_diff_std) != len(mean):
            raise ValueError("stride_diff_std must have one entry for each channel.")
        mean.flags.writeable = std.flags.writeable = False
        vars(self).update(mean=mean, std=std)

    def save(self, directory: PathLike) -> list[Path]:
        """Write FourCastNet's `.npy` files and a `statistics.json`; returns their paths."""
        target = Path(directory).expanduser()
        manifest: dict[str, Any] = {"format": _FORMAT, "version": _VERSION, "names": self.names}
        arrays = {name: values for name in _FILES if (values := getattr(self, name)) is not None}
        manifest["digests"] = {name: digest_arrays([values]) for name, values in arrays.items()}
        if self.stride is not None:
            manifest["stride"] = int(self.stride)
        for name in _LISTED:
            if (values := getattr(self, name)) is not None:
                # As text, because JSON has no NaN or infinity.
                manifest[name] = [repr(value) for value in np.ravel(values).tolist()]
        # No file appears until all are written. The manifest then comes first, because its
        # digests refuse the folder for as long as an array is old or missing.
        with contextlib.ExitStack() as written:
            for name, values in arrays.items():
                file = written.enter_context(write_atomically(target / _FILES[name]))
                np.save(file, values[None] if name == "time_mean" else values[None, :, None, None])
                file.flush()
            with write_atomically(target / _MANIFEST) as file:
                file.write(json.dumps(manifest, indent=1).encode())
        return [target / _FILES[name] for name in arrays] + [target / _MANIFEST]

    @classmethod
    def load(cls, directory: PathLike) -> Statistics:
        """Read what `save` wrote, or any folder with `global_means.npy` and `global_stds.npy`."""
        return _load(directory, with_cells=True)


def statistics_of(sums: Array, names: tuple[str, ...] | None, **others: Any) -> Statistics:
    """The figures of (channels, 5) `ops.moments`. A channel without values gets NaN."""
    present = np.where(sums[:, moments.COUNT] > 0, 1.0, np.nan)
    return Statistics(
        mean=sums[:, moments.MEAN] * present,
        std=moments.deviation(sums),
        names=names,
        count=sums[:, moments.COUNT].astype(np.int64),
        minimum=sums[:, moments.LOWEST] * present,
        maximum=sums[:, moments.HIGHEST] * present,
        **others,
    )


def given_statistics(stats: Statistics | PathLike) -> Statistics:
    """What the option `stats` stands for. From a folder, the mean at each cell is not read."""
    return stats if isinstance(stats, Statistics) else _load(stats, with_cells=False)


def _load(folder: PathLike, *, with_cells: bool) -> Statistics:
    folder = paths.resolve(folder)
    if paths.is_file(folder):
        raise DataError("Give the folder that holds global_means.npy and global_stds.npy.", folder)
    location = paths.join(folder, _MANIFEST)
    try:
        manifest = _read_manifest(location)
        digests = manifest.get("digests", {"mean": None, "std": None})
        values: dict[str, Any] = {}
        for name, digest in digests.items():
            if name != "time_mean" or with_cells:
                values[name] = _read_array(paths.join(folder, _FILES[name]), name, digest)
        for name in _LISTED.keys() & manifest.keys():
            values[name] = np.array(manifest[name]).astype(_LISTED[name])
        if "stride" in manifest:
            values["stride"] = check_int("stride", manifest["stride"], 1)
        names = manifest.get("names")
        return Statistics(names=None if names is None else tuple(map(str, names)), **values)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise DataError(
            f"The statistics are damaged ({error}). Compute them again with 'headrace stats'.",
            folder,
        ) from error


def _read_manifest(path: str) -> dict[str, Any]:
    if not paths.is_file(path):
        return {}
    manifest = json.loads(read_file(path, _MOST_MANIFEST_BYTES))
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        return {}  # Some other program's file of that name.
    if manifest["version"] != _VERSION:
        raise DataError(f"It has format version {manifest['version']}. Upgrade headrace.", path)
    return manifest


def _read_array(path: str, name: str, digest: str | None) -> Array:
    stored = open_npy(File(path)).read().astype(np.float64)
    if name != "time_mean" and stored.size != max(stored.shape, default=1):
        raise DataError(f"Expected one value a channel, as (1, C, 1, 1); got {stored.shape}.", path)
    values: Array = stored[0] if name == "time_mean" else stored.ravel()
    if digest not in (None, digest_arrays([values])):
        raise DataError(
            f"It is not the file that {_MANIFEST} beside it describes. Compute the statistics "
            f"again, or delete {_MANIFEST} if you replaced this file on purpose.",
            path,
        )
    return values
