import datetime

import numpy as np
import pytest
import xarray as xr

import headrace as hr
from tests.weather.data import dataset, everything


def hours_of(source):
    """The hour of each sample's inputs and target, which the values of `sp` hold."""
    batch = everything(source)
    return np.concatenate([batch["x"], batch["y"]], axis=1)[:, :, 0, 0].tolist()


def with_times(values, units, calendar="standard"):
    data = dataset(range(len(values)))[["sp"]]
    return data.assign_coords(time=("time", values, {"units": units, "calendar": calendar}))


def test_files_are_ordered_by_time_and_gaps_are_reported(tmp_path):
    dataset([3, 4, 6, 7])[["sp"]].to_netcdf(tmp_path / "a.nc")
    dataset([1, 2])[["sp"]].to_netcdf(tmp_path / "b.nc", format="NETCDF3_64BIT")
    with pytest.warns(hr.DataWarning, match="2 samples are left out.*T04:00:00 to .*T06:00:00"):
        source = hr.weather.open(tmp_path)
    assert hours_of(source) == [[1, 2], [2, 3], [3, 4], [6, 7]]
    with pytest.warns(hr.DataWarning):
        assert hours_of(hr.weather.open(tmp_path, stride=2)) == [[1, 3], [2, 4], [4, 6]]


@pytest.mark.parametrize(
    "start",
    [
        "2020-01-01T22",
        "2020-01-01 22:00:00Z",
        datetime.datetime(2020, 1, 1, 22),
        datetime.datetime.fromisoformat("2020-01-01T23:00+01:00"),
        np.datetime64("2020-01-01T22", "ns"),
    ],
)
def test_a_range_limits_every_frame(start):
    source = hr.weather.open(
        dataset(range(60))[["sp"]], input_steps=2, start=start, end="2020-01-02"
    )
    assert (hours_of(source)[0], hours_of(source)[-1]) == ([22, 23, 24], [45, 46, 47])


def test_thinning_by_the_clock_or_by_steps():
    data = dataset(range(3, 25))[["sp"]]
    assert hours_of(hr.weather.open(data, every="6h", stride=6)) == [[6, 12], [12, 18], [18, 24]]
    assert hours_of(hr.weather.open(data, every=9)) == [[3, 4], [12, 13], [21, 22]]


def test_a_time_found_twice_names_both_files(tmp_path):
    dataset([0, 1, 2])[["sp"]].to_netcdf(tmp_path / "a.nc")
    (dataset([2, 3])[["sp"]] + 100).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(hr.DataError, match="a.nc: The time 2020-01-01T02:00:00 .*b.nc"):
        hr.weather.open(tmp_path)
    assert hours_of(hr.weather.open(tmp_path, duplicates="first"))[1:] == [[1, 2], [2, 103]]
    assert hours_of(hr.weather.open(tmp_path, duplicates="last"))[1:] == [[1, 102], [102, 103]]
    assert len(hr.weather.open(tmp_path, end="2020-01-01T01")) == 1


@pytest.mark.parametrize(
    ("calendar", "after_28_february"),
    [
        *[(name, "1900-03-01") for name in ("gregorian", "proleptic_gregorian", "365_day")],
        *[(name, "1900-02-29") for name in ("all_leap", "360_day", "julian")],
    ],
)
def test_each_calendar_has_its_own_days(calendar, after_28_february):
    data = with_times([57, 58, 59, 60], "days since 1900-1-1", calendar)
    for given in (data, xr.decode_cf(data)):
        source = hr.weather.open(given, start="1900-02-28")
        assert source.dates(source[1]["time"]).isoformat().startswith(after_28_february)
        assert len(source) == (3 if calendar == "360_day" else 2)  # Its January is a day short.


def test_calendars_are_never_mixed():
    parts = [with_times([0, 1], "days since 2000-01-01", name) for name in ("noleap", "standard")]
    with pytest.raises(hr.DataError, match="standard calendar, but .* noleap"):
        hr.weather.open(parts)


def test_months_are_steps_of_unequal_length():
    data = with_times([15.5, 45, 74.5, 135.5, 166], "days since 2001-01-01")
    with pytest.warns(hr.DataWarning):
        assert hours_of(hr.weather.open(data)) == [[0, 1], [1, 2], [3, 4]]


def test_hours_stored_as_float32_days_have_no_gaps():
    days = (2922 + np.arange(30) / 24).astype(np.float32)
    assert len(hr.weather.open(with_times(days, "days since 1950-01-01 00:00:00.0"))) == 29


@pytest.mark.parametrize(
    ("values", "units", "calendar"),
    [
        ([0, 1], "fortnights since 2000-01-01", "standard"),
        ([0, 1], "days since 2000-01-01", "lunar"),
        ([0, np.nan], "days since 2000-01-01", "standard"),
        ([0, 9.97e36], "days since 2000-01-01", "standard"),
    ],
)
def test_unreadable_times_are_refused(values, units, calendar):
    with pytest.raises(hr.DataError, match="does not hold readable times"):
        hr.weather.open(with_times(values, units, calendar))


@pytest.mark.parametrize(
    ("values", "units", "calendar", "second"),
    [
        ([0, 1], "months since 1979-01-31", "standard", "1979-02-28T00:00"),
        ([0.5, 1.5], "months since 1960-01", "360", "1960-02-16T00:00"),
        ([0, 1], "years since 2000-7-1", "365_days", "2001-07-01T00:00"),
        ([0, 1], "hours since 2000-01-01T06Z", "standard", "2000-01-01T07:00"),
        ([0, 1], "hours since 2000-01-01 06:30:00 -6:00", "standard", "2000-01-01T13:30"),
        ([20000228.75, 20000229.25], "day as %Y%m%d.%f", "standard", "2000-02-29T06:00"),
        ([20201201, 20210101], "1", "standard", "2021-01-01T00:00"),
    ],
)
def test_ways_of_writing_times(values, units, calendar, second):
    source = hr.weather.open(with_times(values, units, calendar), target_steps=0)
    assert source.dates(source[1]["time"]).isoformat().startswith(second)


def test_uneven_steps_are_counted_or_joined():
    data = with_times([0, 10, 20, 31, 41, 51, 59, 79], "days since 2001-01-01")
    with pytest.warns(hr.DataWarning, match="7 samples are left out.*max_gap='11d'"):
        assert len(hr.weather.open(data)) == 1
    with pytest.warns(hr.DataWarning, match="2 samples are left out"):
        assert hours_of(hr.weather.open(data, max_gap="11d")) == [[n, n + 1] for n in range(6)]


def test_steps_that_one_channel_lacks_are_counted():
    with pytest.warns(hr.DataWarning, match="2 samples are left out.*different times"):
        hr.weather.open([dataset(range(6))[["t"]], dataset(range(4))[["sp"]]])


def test_every_keeps_to_midnight():
    with pytest.raises(hr.DataError, match="midnight.*every=2"):
        hr.weather.open(dataset(range(3, 40, 6)), every="12h")


@pytest.mark.parametrize("delta", [datetime.timedelta(hours=2), np.timedelta64(7200 * 10**9, "ns")])
def test_a_time_delta_serves_as_a_duration(delta):
    assert len(hr.weather.open(dataset(), every=delta)) == 3
    assert len(hr.weather.open(dataset([0, 1, 3, 5]), max_gap=delta)) == 3
