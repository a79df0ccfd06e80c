"""Input channels that are not stored with the fields: position, orography and the sun."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from headrace.base.checks import check_choice, check_switches
from headrace.base.errors import DataError, MismatchError, listing
from headrace.base.types import Array
from headrace.weather.formats import times
from headrace.weather.formats.find import ParseOptions, find_inputs
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.tracks import find_tracks
from headrace.weather.sample.area import Area, Placement, positions
from headrace.weather.sample.raw_steps import FileSteps

GRID_CHANNELS = {
    "linear": ("grid_x", "grid_y"),
    "sinusoidal": ("grid_sin_x", "grid_sin_y", "grid_cos_x", "grid_cos_y"),
}

_OROGRAPHY_NAMES = ("orog", "orography", "z", "HSURF", "geopotential_at_surface")
_J2000 = 946_728_000  # 2000-01-01T12:00, in seconds.
_DAYS_A_YEAR = {"noleap": 365, "all_leap": 366, "360_day": 360}
_TROPICAL_YEAR = 365.2422
_JULIAN_LAG_DAYS = 13  # 1970-01-01 in the Julian calendar is the Gregorian 14 January.


@dataclasses.dataclass(frozen=True)
class Extras:
    """The options of `open` that append channels to `x`, as FourCastNet's loader does."""

    grid: str | None = None
    orography: Any = None
    zenith: bool = False

    def __post_init__(self) -> None:
        check_choice("grid", self.grid, (None, *GRID_CHANNELS))
        check_switches(zenith=self.zenith)

    def __bool__(self) -> bool:
        return bool(self.grid or self.orography is not None or self.zenith)

    def labels(self, input_steps: int) -> list[str]:
        """The names of the channels."""
        static = [*GRID_CHANNELS.get(self.grid or "", ())]
        static += ["orography"] * (self.orography is not None)
        return static + ["cos_zenith"] * (input_steps if self.zenith else 0)

    def static(self, place: Placement, path: str) -> Array | None:
        """Those that never change, on the stored grid so that any area can be cut from them."""
        (grid, area), parts = place, []
        if self.grid is not None:
            if grid.is_flat:
                raise MismatchError(
                    "grid needs rows and columns, but the data is a list of cells.", path
                )
            parts.append(grid_channels(self.grid, area.shape))
        if self.orography is not None:
            parts.append(read_orography(self.orography, grid, area))
        if not parts:
            return None
        static = np.zeros((sum(map(len, parts)), *grid.shape), np.float32)
        static[:, np.array(area.rows)[:, None], area.columns] = np.concatenate(parts)
        return static

    def upward(self, grid: HorizontalGrid, calendar: str | None, path: str) -> Array | None:
        """The `upward_vectors` of the stored grid, if the zenith angle is wanted."""
        if self.zenith and calendar is None:
            raise MismatchError("zenith needs times, which the files do not have.", path)
        return upward_vectors(*positions(grid, "zenith", path)) if self.zenith else None


def grid_channels(kind: str, shape: tuple[int, int]) -> Array:
    """float32 (2 or 4, rows, columns): each cell's place, from 0 to 1 across and down, encoded."""
    across, down = np.meshgrid(np.linspace(0, 1, shape[1]), np.linspace(0, 1, shape[0]))
    places = np.stack([across, down])
    if kind == "linear":
        return (2 * places - 1).astype(np.float32)
    return np.concatenate([np.sin(2 * np.pi * places), np.cos(2 * np.pi * places)], dtype="f4")


def read_orography(path: Any, grid: HorizontalGrid, area: Area) -> Array:
    """float32 (1, rows, columns) of the area, as stored. A file may lack a dropped last row."""
    archive = WeatherArchive(find_inputs(path), ParseOptions())
    known = [channel for channel in archive.channels if channel.name in _OROGRAPHY_NAMES]
    channels, where = known or archive.channels, archive.inputs[0].path
    if len(channels) > 1:
        names = listing(channel.name for channel in archive.channels)
        raise DataError(
            f"Expected one field of orography, or one named 'orog'; got {names}.", where
        )
    own = archive.common_grid(channels)
    is_already_cut = own.shape == (grid.shape[0] - 1, grid.shape[1])
    is_already_cut &= area.row_span.stop <= own.shape[0]
    if not (own.matches(grid) or (is_already_cut and own.rows is None)):
        raise DataError(f"The orography is on {own}, but the fields are on {grid}.", where)
    (track,) = find_tracks(archive, channels)
    moments = np.zeros(1, np.int64) if track.moments is None else track.moments
    return np.asarray(FileSteps(channels, [track], moments, area)[0]["values"])


def upward_vectors(latitude: Array, longitude: Array) -> Array:
    """float32 (3, ...): the unit vector to the zenith at positions in degrees, in Earth's frame."""
    north, east = np.radians(latitude), np.radians(longitude)
    parts = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    return np.stack(parts).astype(np.float32)


def sun_vector(seconds: int, calendar: str) -> Array:
    """float32 (3,): the unit vector to the sun in Earth's frame, good to about 0.01 degrees.

    These are the Astronomical Almanac's low-precision formulas. In a model calendar the season
    is taken from the share of its year that has passed, and the hour from its clock.
    """
    days = (seconds - _J2000) / times.DAY + _JULIAN_LAG_DAYS * (calendar == "julian")
    if calendar in _DAYS_A_YEAR:
        days = (seconds / times.DAY / _DAYS_A_YEAR[calendar]) % 1 * _TROPICAL_YEAR - 0.5
    mean_longitude = np.radians(280.460 + 0.9856474 * days)
    anomaly = np.radians(357.528 + 0.9856003 * days)
    longitude = mean_longitude + np.radians(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    tilt = np.radians(23.439 - 4e-7 * days)
    right_ascension = np.arctan2(np.cos(tilt) * np.sin(longitude), np.cos(longitude))
    declination = np.arcsin(np.sin(tilt) * np.sin(longitude))
    from_noon = 2 * np.pi * (seconds % times.DAY / times.DAY - 0.5)
    hour_angle = from_noon + mean_longitude - right_ascension
    return upward_vectors(np.degrees(declination), -np.degrees(hour_angle))
