"""Times as int64 seconds since 1970-01-01, counted in the data's own calendar."""

from __future__ import annotations

import datetime
import functools
import re
from typing import Any, NamedTuple

import cftime
import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import StoredArray

HOUR = 3600
DAY = 24 * HOUR

_EPOCH = "seconds since 1970-01-01"
_CALENDARS = {
    "standard": "standard",
    "gregorian": "standard",
    "proleptic_gregorian": "proleptic_gregorian",
    **dict.fromkeys(("noleap", "no_leap", "365", "365_day", "365_days"), "noleap"),
    **dict.fromkeys(("all_leap", "366", "366_day", "366_days"), "all_leap"),
    **dict.fromkeys(("360", "360_day", "360_days"), "360_day"),
    "julian": "julian",
}
GREGORIAN_REFORM = -12_219_292_800  # 1582-10-15, from when the two Gregorian calendars agree.
_UNITS = {"week": 7 * DAY, "day": DAY, "d": DAY, "hour": HOUR, "hr": HOUR, "h": HOUR}
_UNITS |= {"minute": 60, "min": 60, "second": 1, "sec": 1, "s": 1}
_MONTHS = {"month": 1, "mon": 1, "year": 12, "yr": 12}
_FRACTIONS = {"millisecond": 10**3, "microsecond": 10**6, "nanosecond": 10**9}
# Dates further than 200,000 years away are damage, and cftime cannot represent them.
_FURTHEST = 200_000 * 365 * DAY
_DATE = re.compile(r"(\d{1,6})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?")
# cftime passes over whatever it does not know in a reference time, such as the hour in "T06Z".
_REFERENCE = re.compile(
    r"(?:(\d{4})(\d\d)(\d\d)|(-?\d{1,6})(?:-(\d\d?)(?:-(\d\d?))?)?)"
    r"(?:[T_\s]+(\d\d?)(?::?(\d\d?)(?::?(\d\d?(?:\.\d*)?))?)?)?"
    r"\s*(?:Z|\(?UTC?\)?|GMT)?\s*(?:([-+]|\s)(\d\d?)(?::?(\d\d))?)?",
    re.IGNORECASE,
)
# CDO's absolute times, and how many pairs of digits follow the year in each.
ABSOLUTE_DAYS = "day as %Y%m%d.%f"
_ABSOLUTE = {ABSOLUTE_DAYS: 2, "month as %Y%m.%f": 1, "year as %Y.%f": 0}


class Period(NamedTuple):
    """The first and the last second of a stretch of time."""

    first: int
    last: int


def is_time(array: StoredArray) -> bool:
    """Whether an array holds dates."""
    units = str(array.attrs.get("units", ""))
    has_units = " since " in units.lower() or units in _ABSOLUTE
    return has_units or array.dtype.kind == "M" or array.name == "timestamp"


def unit_seconds(units: object) -> int | None:
    """The length of a unit such as "hours", or None if it is no duration."""
    name = str(units).lower()
    return _UNITS.get(name) or _UNITS.get(name.removesuffix("s"))


def decode_times(array: StoredArray, values: Array) -> tuple[Array, str]:
    """The seconds and the calendar of a time coordinate, which holds `values`."""
    try:
        if values.dtype.kind == "M":
            nearest = np.timedelta64(500 * (values.dtype > np.dtype("M8[s]")), "ms")
            seconds, calendar = (values + nearest).astype("M8[s]").view(np.int64), "standard"
        else:
            named = str(array.attrs.get("calendar", "standard")).strip().lower()
            if named not in _CALENDARS:
                raise ValueError(f"there is no calendar {named!r}")
            calendar = _CALENDARS[named]
            seconds = _seconds(values, str(array.attrs.get("units", _EPOCH)), calendar)
        if not (np.abs(seconds.astype(np.float64)) < _FURTHEST).all():
            raise ValueError("some are missing or out of range")
    except (ValueError, TypeError, OverflowError) as error:
        raise array.error(
            f"does not hold readable times: {error}. Correct its units, calendar or values."
        ) from error
    if calendar == "proleptic_gregorian" and (seconds >= GREGORIAN_REFORM).all():
        calendar = "standard"
    return seconds.astype(np.int64), calendar


def from_dates(dates: Array) -> tuple[Array, dict[str, str]]:
    """cftime dates as numbers, and the attributes that describe those."""
    calendar = dates.flat[0].calendar
    attrs = {"units": _EPOCH, "calendar": calendar}
    return np.asarray(cftime.date2num(dates, _EPOCH, calendar)), attrs


def to_date(seconds: Any, calendar: str) -> Any:
    """cftime dates for one time or an array of them."""
    return cftime.num2date(seconds, _EPOCH, calendar)


def format_time(seconds: int, calendar: str) -> str:
    """A time as ISO 8601 text."""
    return str(to_date(int(seconds), calendar).isoformat())


def format_duration(seconds: int) -> str:
    """A duration in the largest unit that divides it, such as "6h"."""
    units = ((DAY, "d"), (HOUR, "h"), (60, "min"), (1, "s"))
    return next(f"{seconds // size}{name}" for size, name in units if seconds % size == 0)


def parse_duration(name: str, text: str) -> int:
    """The seconds in an option such as "6h" or "1 day"."""
    match = re.fullmatch(r"\s*([1-9]\d*)\s*([a-z]+?)s?\s*", text.lower())
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"{name} takes a time such as '90s', '6h' or '11d'; got {text!r}.")
    return int(match[1]) * _UNITS[match[2]]


def duration_text(value: Any) -> Any:
    """A time delta as `parse_duration` takes it. Any other value is returned as it is."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return f"{np.timedelta64(value) / np.timedelta64(1, 's'):.15g}s"
    return value


def period(name: str, value: object, calendar: str) -> Period:
    """The time that a date covers, as precise as it is written: "2016" is all that year."""
    if getattr(value, "tzinfo", None) is not None:
        value = (value - value.utcoffset()).replace(tzinfo=None)  # type: ignore[attr-defined]
    text = value.isoformat() if hasattr(value, "isoformat") else str(value)
    match = _DATE.fullmatch(re.sub(r"(\.\d+)?Z?$", "", text.strip()))
    try:
        if match is None:
            raise ValueError("write it as '2016', '2016-03-01' or '2016-03-01T06:00'")
        parts = [int(part) for part in match.groups() if part is not None]
        first = _date_seconds(parts, calendar)
    except ValueError as error:
        raise ValueError(f"{name}={value!r} is not a {calendar} date: {error}.") from None
    if len(parts) > 2:
        return Period(first, first + (DAY, HOUR, 60, 1)[len(parts) - 3] - 1)
    year, month = parts[0], 12 if len(parts) == 1 else parts[1]
    return Period(first, _date_seconds([year + month // 12, month % 12 + 1], calendar) - 1)


def month_numbers(seconds: Array, calendar: str) -> Array:
    """Months since the year 0."""
    return np.array([12 * date.year + date.month for date in to_date(seconds, calendar)], np.int64)


def _date_seconds(parts: list[int], calendar: str) -> int:
    date = cftime.datetime(*parts, *[1, 1][len(parts) - 1 :], calendar=calendar)
    return int(cftime.date2num(date, _EPOCH, calendar))


def _seconds(values: Array, units: str, calendar: str) -> Array:
    if values.dtype.kind not in "iuf":
        raise ValueError(f"they are {values.dtype}")
    if not np.isfinite(values).all():
        raise ValueError("some are missing")
    if units in _ABSOLUTE:
        return _absolute_seconds(values, _ABSOLUTE[units], calendar)
    unit, origin = _parse_units(units, calendar)
    if unit in _MONTHS and calendar != "360_day":
        return months_later(origin, values.astype(np.float64) * _MONTHS[unit], calendar)
    if unit in _FRACTIONS:
        per_second = _FRACTIONS[unit]
        seconds: Array = (values.astype(np.int64) + per_second // 2) // per_second + origin
        return seconds
    length = 30 * DAY * _MONTHS[unit] if unit in _MONTHS else _UNITS[unit]
    seconds = values.astype(np.float64) * length + origin
    if values.dtype.kind == "f" and values.size:
        # float32 days are only good to some seconds, which would look like gaps.
        error = float(np.spacing(np.abs(values).max())) * length
        for grain in (HOUR, 900, 600, 60):
            rounded: Array = np.rint(seconds / grain) * grain
            if np.abs(rounded - seconds).max() <= error:
                return rounded
    return np.rint(seconds)


def _absolute_seconds(values: Array, pairs: int, calendar: str) -> Array:
    """Dates written as digits, such as 20200131.5. The fraction is of a day, month or year."""
    seconds = []
    for value in values.ravel().tolist():
        whole = int(value)
        parts = [whole // 100**pairs, *(whole // 100**n % 100 for n in reversed(range(pairs)))]
        first, last = period("time", "-".join(map(str, parts)), calendar)
        seconds.append(first + round((value - whole) * (last + 1 - first)))
    return np.array(seconds, np.int64).reshape(values.shape)


def months_later(origin: int, months: Array, calendar: str) -> Array:
    """Counts calendar months. A fraction is a share of the month in which it falls."""
    date = to_date(origin, calendar)
    days, clock = divmod(origin - _date_seconds([date.year, date.month], calendar), DAY)

    def after(count: int) -> int:
        year, month = divmod(12 * date.year + date.month - 1 + count, 12)
        first, last = period("time", f"{year}-{month + 1}", calendar)
        return min(first + days * DAY, last + 1 - DAY) + clock

    seconds = []
    for value in months.ravel().tolist():
        whole, share = divmod(round(value, 3), 1)  # A twelfth of a year is not exact.
        start = after(int(whole))
        seconds.append(start + round(share * (after(int(whole) + 1) - start)))
    return np.array(seconds, np.int64).reshape(months.shape)


@functools.lru_cache(maxsize=64)
def _parse_units(units: str, calendar: str) -> tuple[str, int]:
    words = re.fullmatch(r"\s*([a-z]+?)s?\s+since\s+(.*?)\s*", units, re.IGNORECASE)
    unit = words[1].lower() if words else ""
    if words is None or unit not in (*_UNITS, *_FRACTIONS, *_MONTHS):
        raise ValueError(f"the units are {units!r}, not one of seconds to years since a date")
    if (match := _REFERENCE.fullmatch(words[2])) is None:
        raise ValueError(f"{words[2]!r} is not a date such as '2000-01-01 06:00:00'")
    *date, hour, minute, second, sign, zone_hours, zone_minutes = match.groups()
    clock = int(hour or 0) * HOUR + int(minute or 0) * 60 + round(float(second or 0))
    zone = (int(zone_hours or 0) * HOUR + int(zone_minutes or 0) * 60) * (-1 if sign == "-" else 1)
    return unit, _date_seconds([int(part) for part in date if part], calendar) + clock - zone
