"""Layouts of particular models and tools, and the options that choose within them."""

import datetime

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import headrace as hr
from tests.weather.data import dataset, steps


def corners(path, **options):
    return steps(path, **options)[:, :, 0, 0].tolist()


def dates(source):
    return [str(source.dates(source[i]["time"])) for i in range(len(source))]


def write_grib(path, *messages):
    """Each message is the keys of one field, and `value` for all its cells."""
    import eccodes

    with open(path, "wb") as file:
        for keys in messages:
            handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            for key, setting in {"centre": 7, **keys}.items():
                if key != "value":
                    eccodes.codes_set(handle, key, setting)
            count = eccodes.codes_get_size(handle, "values")
            eccodes.codes_set_values(handle, np.full(count, float(keys["value"])))
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)
    return path


def test_wrf_with_no_suffix(tmp_path):
    dims = ("Time", "bottom_top", "south_north", "west_east_stag")
    north = np.broadcast_to(np.arange(3.0)[:, None], (2, 3, 4))
    positions = dict.fromkeys(("XLAT_U", "XLONG_U"), ((dims[0], *dims[2:]), north))
    times = np.array(["2020-01-01_00:00:00", "2020-01-01_00:10:30"], "S")
    wind = np.arange(48, dtype="f4").reshape(2, 2, 3, 4)
    data = xr.Dataset({"Times": ("Time", times), "U": (dims, wind), **positions})
    data.to_netcdf(tmp_path / "wrfout_d01")
    data.to_netcdf(tmp_path / "wrfout_d01.bak")
    source = hr.weather.open(tmp_path, target_steps=0)
    assert dates(source) == ["2020-01-01 00:00:00", "2020-01-01 00:10:30"]
    np.testing.assert_array_equal(source.latitude, north[0])
    np.testing.assert_array_equal(steps(tmp_path), wind)


def test_a_group_with_an_auxiliary_clock_and_packed_latitudes(tmp_path):
    data = dataset(range(2))[["sp"]].rename(time="record").drop_vars("record")
    data = data.assign_coords(centre=("record", [0, 1]))
    data.to_netcdf(tmp_path / "a.nc", group="Grid")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        file["Grid/centre"].setncattr_string("units", "days since 2001-02-03")
        file["Grid/lat"].scale_factor = 0.5
    source = hr.weather.open(tmp_path, variables="sp")
    assert (dates(source), source.latitude[0]) == (["2001-02-03 00:00:00"], 45)


def test_any_axis_can_hold_the_steps():
    data = dataset(range(3))[["sp"]].drop_vars("time")
    assert corners(data.rename(time="month")) == [[0], [1], [2]]
    with pytest.raises(hr.DataError, match="time_axis='frame'"):
        hr.weather.open(data.rename(time="frame"), variables="sp")
    assert corners(data.rename(time="frame"), time_axis="frame") == [[0], [1], [2]]
    with pytest.raises(hr.DataError, match="time_axis='frames'"):
        hr.weather.open(data, time_axis="frames")


def test_a_range_of_the_unpacked_type_masks_with_a_warning(tmp_path):
    data = dataset(range(3))[["sp"]]
    data.sp.attrs["valid_range"] = np.float32([0.5, 2])
    packed = {"dtype": "i2", "scale_factor": np.float32(-0.1), "_FillValue": 99}
    data.to_netcdf(tmp_path / "a.nc", encoding={"sp": packed})
    with xr.open_dataset(tmp_path / "a.nc") as decoded:
        for given in (tmp_path, decoded):
            with pytest.warns(hr.DataWarning, match="valid_range=False"):
                np.testing.assert_array_equal(corners(given), [[np.nan], [1], [2]])
    assert corners(tmp_path, valid_range=False) == [[0], [1], [2]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("version", "text"), [(2, object), (2, "S"), (3, object), (3, "U")])
def test_zarr_keeps_the_names_of_channels(tmp_path, version, text):
    data = dataset(range(2))[["t"]].rename(level="channel")
    data = data.assign_coords(channel=np.array(["b", "a"], text))
    data.to_zarr(tmp_path / "a.zarr", zarr_format=version)
    assert corners(tmp_path, variables="a") == [[850], [851]]


@pytest.mark.parametrize("lead", [6, "6h", datetime.timedelta(hours=6), np.timedelta64(360, "m")])
def test_select_takes_a_lead_time_by_value(tmp_path, lead):
    leads = xr.Variable("step", np.array([6, 12], "m8[h]").astype("m8[ns]"))
    data = xr.concat([dataset([0])[["sp"]] + hours for hours in (6, 12)], leads)
    assert corners(data, select={"step": lead}) == [[6]]
    for hours in (0, 6, 12):
        write_grib(tmp_path / f"f{hours:03d}", {"step": hours, "value": hours})
    assert corners(tmp_path, select={"step": lead}) == [[6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": {"membre": 0}}, "select names 'membre'"),
        ({"select": {"number": 1}}, "There is no 1"),
        ({"levels": [500]}, "no level 500, only 850"),
        ({"levels": [500], "variables": "all"}, "no level 500, only 850"),
        ({"variables": {"t": [500]}}, "not a dict"),
    ],
)
def test_a_choice_is_never_passed_over(options, message):
    with pytest.raises((ValueError, hr.DataError), match=message):
        hr.weather.open(dataset(levels=[850]).assign_coords(number=0), **options)


def test_a_file_with_one_step_is_static():
    parts = [dataset(range(3))[["t"]], dataset([9])[["sp"]].rename(sp="t")]
    assert hr.weather.open(parts).input_channels == ("t@500", "t@850")
    assert corners(parts, variables=["t@500", "t@static"]) == [[500, 9], [501, 9], [502, 9]]


def test_grib_fields_that_differ_have_their_own_names(tmp_path):
    rain = {"productDefinitionTemplateNumber": 8, "shortName": "tp", "stepType": "accum"}
    windows = {"0-3": 1, "3-6": 2, "0-6": 3}
    path = write_grib(
        tmp_path / "rain", *({**rain, "stepRange": w, "value": v} for w, v in windows.items())
    )
    assert corners(path, variables=["tp_3h", "tp_total"]) == [[1, 1], [2, 3]]

    rate = {"parameterCategory": 1, "parameterNumber": 7}
    mean = {"productDefinitionTemplateNumber": 8, **rate, "typeOfStatisticalProcessing": 0}
    paths = [
        write_grib(tmp_path / "now", {**rate, "step": 3, "value": 1}),
        write_grib(tmp_path / "mean", {**mean, "stepRange": "0-3", "value": 2}),
    ]
    assert corners(paths) == [[1, 2]]

    layer = {"typeOfLevel": "pressureFromGroundLayer", "scaleFactorOfFirstFixedSurface": 0}
    layer |= {"scaledValueOfFirstFixedSurface": 9000, "scaleFactorOfSecondFixedSurface": 0}
    layers = [{**layer, "scaledValueOfSecondFixedSurface": n, "value": n} for n in (0, 6000)]
    assert corners(write_grib(tmp_path / "layers", *layers)) == [[0, 6000]]


def test_one_grib_quantity_on_two_grids(tmp_path):
    path = write_grib(tmp_path / "a", {"value": 1}, {"Ni": 31, "Nj": 16, "value": 2})
    assert corners(path, variables="t_16x31") == [[2]]


def test_the_files_behind_an_array_are_checked_and_prepared_again(tmp_path):
    shape, folder = (2, 1, 3, 4), tmp_path / "in"
    folder.mkdir()
    np.ones(shape, "f4").tofile(folder / "raw")
    with h5py.File(folder / "part", "w") as file:
        file.create_dataset("v", shape, "f4", external=[("raw", 0, 96)])
    layout = h5py.VirtualLayout(shape, "f4")
    layout[:] = h5py.VirtualSource("part", "v", shape)
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("fields", layout)
    assert corners(folder / "part") == [[1], [1]]
    with pytest.raises(hr.DataError, match="absolute path"):
        hr.weather.open(folder / "all.h5")
    (folder / "raw").write_bytes(bytes(90))
    with pytest.raises(hr.DataError, match="raw: The file is cut short"):
        hr.weather.open(folder / "part")
    for value in (5, 9):
        with h5py.File(folder / "part", "w") as file:
            file["v"] = np.full(shape, value, "f4")
        prepared = hr.prepare(hr.weather.open(folder / "all.h5"), tmp_path / "out")
        assert prepared[0]["x"].max() == value
    with h5py.File(folder / "part", "w") as file:
        file["v"] = np.ones(shape[1:], "f4")
    with pytest.raises(hr.DataError, match="part: Its array 'v' is absent or too small"):
        hr.weather.open(folder / "all.h5")


def test_one_level_needs_no_list():
    assert hr.weather.open(dataset(), levels=850).input_channels == ("t@850", "sp")


def test_the_named_clock_may_have_a_spare_axis(tmp_path):
    data = dataset(range(2)).expand_dims("batch")
    stamps = ("batch", "time"), data.time.values[None]
    data.assign_coords(datetime=stamps, time=[0, 1]).to_netcdf(tmp_path / "a.nc")
    source = hr.weather.open(tmp_path, time_axis="datetime", target_steps=0)
    assert dates(source) == ["2020-01-01 00:00:00", "2020-01-01 01:00:00"]
