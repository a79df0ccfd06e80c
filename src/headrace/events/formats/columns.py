"""Events in arrays and text, where the order of the columns and the unit of time may be unstated.

What is assumed about either is checked against some of the rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.errors import DataError, warn
from headrace.base.types import Array
from headrace.events.formats.events import COLUMNS, EventBuffer, write_columns

MICROSECONDS = {"s": 1_000_000, "ms": 1000, "us": 1, "ns": 0.001}
SAMPLE_ROWS = 256
# A whole number of microseconds that was stored as a float is this near to one.
SLACK = 0.01
ORDER_ADVICE = "Give the order of its columns, such as columns='txyp', and its time_unit."

_UNIT_ADVICE = "Give time_unit='s', 'ms', 'us' or 'ns'."
_NAME = re.compile(
    r"(?:(?P<t>t|ts|times?|time_?stamps?)(?:[\W_]+(?:in_)?(?P<unit>[a-zµμ]+))?"
    r"|(?P<x>xs?)|(?P<y>ys?)|(?P<p>ps?|pol|polarity|polarities|on))(?:_pos|_coord|@\d+)?\W*"
)
_UNIT_WORDS = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "msec", "milliseconds"),
    "us": ("us", "µs", "μs", "usec", "microseconds"),
    "ns": ("ns", "nsec", "nanoseconds"),
}
_POLARITIES = ({-1, 0, 1}, {0, 255})
# Fewer distinct times may all be round by chance.
_TELLING_TIMES = 20
# This many microseconds are three thousand years, and this many nanoseconds three.
_LATEST_PLAUSIBLE = 10**17


class Hints(NamedTuple):
    """What the user says about files that do not say it themselves. `read` describes them."""

    chip: str | None = None
    columns: str | None = None
    time_unit: str | None = None


class Named(NamedTuple):
    """The positions of t, x, y and p among some names, and the unit that t's name gives."""

    places: tuple[int, ...]
    unit: str | None


def find_named(names: Iterable[str]) -> Named | None:
    """Recognise names such as t, xs, Polarity or "time (ms)"; None unless each is there once."""
    names = list(names)
    if set(COLUMNS) <= set(names):
        return Named(tuple(map(names.index, COLUMNS)), None)
    found = [_NAME.fullmatch(name.strip(" \"'").lower()) for name in names]
    places = [[at for at, match in enumerate(found) if match and match[c]] for c in COLUMNS]
    if any(len(own) != 1 for own in places):
        return None
    word = next(match["unit"] for match in found if match and match["t"])
    return Named(tuple(own[0] for own in places), unit_named(word))


def unit_named(word: str | None) -> str | None:
    """The `time_unit` for a word such as "sec" or "µs"."""
    return next((unit for unit, words in _UNIT_WORDS.items() if word in words), None)


def fields_of(records: Array) -> list[Array]:
    """The columns t, x, y and p of records whose fields `find_named` recognises."""
    names = records.dtype.names or ()
    named = find_named(names)
    assert named is not None
    return [records[names[place]] for place in named.places]


def places_in(order: str) -> tuple[int, ...]:
    """The positions of t, x, y and p in an order such as "xytp"."""
    return tuple(map(order.index, COLUMNS))


def check_order(rows: Array, order: str, is_assumed: bool) -> None:
    """Refuse an order of columns that some (n, 4) rows contradict."""
    _check_polarities(rows[:, order.index("p")], f" {ORDER_ADVICE}")
    falls = np.count_nonzero(rows[1:] < rows[:-1], axis=0)
    rises = np.count_nonzero(rows[1:] > rows[:-1], axis=0)
    is_a_clock = (falls == 0) & (rises >= _TELLING_TIMES)
    if is_assumed and is_a_clock.any() and 4 * falls[order.index("t")] > len(rows):
        raise DataError(
            f"Its columns were taken for {order}, but it is column {is_a_clock.argmax() + 1} that "
            f"rises as times do. {ORDER_ADVICE}"
        )


def usual_unit(times: Array, path: str) -> str:
    """Seconds if some times have fractions, and otherwise microseconds.

    Either way a camera's clock shows in the last three digits, so it warns if those are zeros.
    """
    times = times[np.isfinite(times)]
    unit = "s" if has_fractions(times) else "us"
    _check_size(times, unit)
    distinct = np.unique(microseconds(times, unit))
    if len(distinct) >= _TELLING_TIMES and not (distinct % 1000).any():
        warn(f"Its times were taken for {unit}, but seem too round for that. {_UNIT_ADVICE}", path)
    return unit


def check_stored_unit(times: Array, unit: str, path: str) -> None:
    """Check the unit that a format prescribes, "ms" or "us", against some times."""
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not len(times):
        return
    if unit == "us" and times.dtype.kind != "f":
        _check_size(times[-1:], unit)
        return
    scaled = times[np.isfinite(times)].astype(np.float64)
    is_coarse = unit == "ms" and not has_fractions(scaled)
    scaled *= MICROSECONDS[unit]
    slack = SLACK + 1e-6 * np.abs(scaled) * (times.dtype.itemsize < 8 and unit == "ms")
    ticks = scaled - scaled[:1] if unit == "ms" else scaled
    if not is_coarse and (np.abs(ticks - np.rint(ticks)) <= slack).all():
        return
    distinct = len(np.unique(scaled))
    if 2 * len(np.unique(np.trunc(scaled))) <= distinct > 0:
        raise DataError(
            f"Its times, such as {times[-1]}, would collapse to a few microseconds if they were "
            f"in {unit}. {_UNIT_ADVICE}"
        )
    if not is_coarse or distinct >= _TELLING_TIMES:
        warn(f"Its times were taken for {unit}, but do not look like it. {_UNIT_ADVICE}", path)


def has_fractions(values: Array) -> bool:
    """Whether any finite value is not whole."""
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())


def refuse_fractions(times: Array) -> None:
    """Refuse times that were taken for microseconds on the grounds that they are whole."""
    if has_fractions(times):
        raise DataError(f"Its times have fractions, and their unit is unknown. {_UNIT_ADVICE}")


def microseconds(times: Array, unit: str) -> Array:
    """Round to the nearest microsecond; nanoseconds are rounded down."""
    if times.dtype.kind == "f":
        with np.errstate(all="ignore"):
            wide = times.astype(np.float64)
            rounded: Array = wide // 1000 if unit == "ns" else np.rint(wide * MICROSECONDS[unit])
        return rounded
    if times.dtype.kind not in "iu" or unit == "us":
        return times
    if unit == "ns":
        return (times if times.dtype.itemsize == 8 else times.astype(np.int64)) // 1000
    if len(times) and max(-int(times.min()), int(times.max())) * MICROSECONDS[unit] >= 2**63:
        raise DataError(f"Its times are out of range for {unit}. {_UNIT_ADVICE}")
    return times.astype(np.int64) * int(MICROSECONDS[unit])


def write_table(
    columns: Sequence[Array], unit: str | None, buffer: EventBuffer, *, is_named: bool
) -> None:
    """Append the columns t, x, y and p. With no `unit`, times are truncated microseconds.

    Args:
        is_named: Whether the file names them, so that their order cannot be at fault.
    """
    t, x, y, p = columns
    advice = "" if is_named else f" {ORDER_ADVICE}"
    _check_polarities(p, advice or " Save it with those.")
    try:
        write_columns({"t": microseconds(t, unit) if unit else t, "x": x, "y": y, "p": p}, buffer)
    except DataError as error:
        raise DataError(error.cause + advice) from None


def _check_polarities(values: Array, advice: str) -> None:
    if values.dtype.kind not in "iuf" or not values.size:
        return
    if values.min() >= -1 and values.max() <= 1 and not has_fractions(values):
        return
    found = np.unique(values).tolist()
    if not any(set(found) <= known for known in _POLARITIES):
        raise DataError(
            f"Its polarity column has values from {found[0]} to {found[-1]}, so some are out of "
            f"range: a polarity is 1 for ON, and 0 or -1 for OFF.{advice}"
        )


def _check_size(times: Array, unit: str) -> None:
    if len(times) and float(times.max()) * MICROSECONDS[unit] > _LATEST_PLAUSIBLE:
        raise DataError(f"Its time {times.max()} is too large to be in {unit}. {_UNIT_ADVICE}")
