"""Damage that once gave something other than a `DataError`."""

import pytest

from tests.reliability.envelopes import inside_shard


def at(marker, distance, new):
    """Overwrites the bytes that lie `distance` after the start of the first `marker`."""

    def change(data):
        start = data.index(marker) + distance
        return data[:start] + new + data[start + len(new) :]

    return change


def _without_latitudes(data):
    return data.replace(b"latitude", b"xxxxxxxx").replace(b"north", b"xxxxx")


def _with_axes(count):
    return lambda data: data.replace(b"NDims = 3", b"NDims = " + count)


def _zeroed_index(data):
    return inside_shard(data, lambda index: bytes(len(index)))


FINDINGS = {
    "an empty heap object": ("weather/netcdf4-plain", "*.nc", at(b"GCOL", 16, bytes(16))),
    "an empty section": ("weather/grib2", "*.grib", at(b"GRIB", 16, bytes(4))),
    "data shorter than its head": ("weather/grib1", "*.grib", at(b"GRIB", 110, b"\0\0\x08")),
    "more unused bits than bits": ("weather/grib1", "*.grib", at(b"GRIB", 110, b"\0\0\x0b\x0f")),
    "no unit of time": ("weather/grib2", "*.grib", at(b"\0\0\0\x22\x04", 17, b"\xff")),
    "deep metadata": ("weather/zarr3-zstd", "zarr.json", lambda data: b"[" * 100_000),
    "deep statistics": ("weather/statistics", "statistics.json", lambda data: b"[" * 100_000),
    "no time means": ("weather/statistics", "time_means.npy", at(b"(1, ", 1, b"0")),
    "an index of zeros": ("prepared/simulation", "000000.npz", _zeroed_index),
    "no channels": ("simulation/npy", "*.npy", at(b"(4, 3,", 4, b"0")),
    "too many axes": ("mri/metaimage", "*.mha", _with_axes(b"4294967296")),
    "a negative number of axes": ("mri/metaimage", "*.mha", _with_axes(b"-3")),
    "zenith without places": ("weather/netcdf3-era5", "*.nc", _without_latitudes),
    "zenith without times": ("weather/netcdf3-era5", "*.nc", at(b"hours since", 6, b"x")),
}


@pytest.mark.parametrize("finding", FINDINGS)
def test_it_is_refused(fuzzer, finding):
    name, pattern, change = FINDINGS[finding]
    copy = fuzzer.copy(name)
    path = min(copy.rglob(pattern))
    path.write_bytes(change(path.read_bytes()))
    outcome = fuzzer.attempt(name, copy)
    assert outcome.kind == "refused", outcome.detail
