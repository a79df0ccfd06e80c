"""Constants, forcings, differences, other targets, members, and the way back, against xarray."""

import itertools

import h5py
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.base.errors import DataWarning
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.request import Context, Request
from headrace.testing import check_source
from headrace.weather import generate
from headrace.weather.tools import plot
from tests.weather.data import everything, write_anemoi

GRID = ("latitude", "longitude")
TIMES = np.datetime64("2020-12-30", "ns") + np.arange(14) * np.timedelta64(6, "h")


def fields(rows=6, columns=12, seed=0, times=TIMES):
    def random(*shape):
        return rng.normal(280, 9, (len(times), *shape, rows, columns)).astype(np.float32)

    rng = np.random.default_rng(seed)
    return xr.Dataset(
        {
            "z": (("time", "plev", *GRID), random(2), {"units": "m2 s-2"}),
            "sst": (("time", *GRID), random(), {"units": "K"}),
            "tisr": (("time", *GRID), random()),
            "co2": ("time", 400 + rng.random(len(times))),
        },
        {
            "time": times,
            "plev": ("plev", [50000.0, 85000.0], {"units": "Pa"}),
            "latitude": 90 - (np.arange(rows) + 0.5) * 180 / rows,
            "longitude": (np.arange(columns) + 0.5) * 360 / columns,
        },
    )


DATA = fields()
DATA.sst[5, 1, 2] = np.nan
GROUND = fields(seed=1, times=TIMES[:1] - np.timedelta64(400, "D"))[["sst", "tisr"]]
GROUND = GROUND.rename(sst="z", tisr="lsm")
STATE = np.concatenate([DATA.z, DATA.sst.values[:, None]], axis=1)
ROLES = {"constants": ["lsm", "sin_latitude", "z"], "forcings": ["co2", "cos_zenith", "tisr"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("era5")
    DATA.to_netcdf(folder / "data.nc")
    GROUND.to_netcdf(folder / "invariants.nc")
    return folder


def z_score(values):
    return (values - np.nanmean(values, dtype="f8")) / np.nanstd(values, dtype="f8")


def assert_same_prepared(source, folder):
    check_source(source, samples=3)
    prepared = hr.prepare(source, folder, progress=False)
    for name, values in everything(source).items():
        assert_array_equal(everything(prepared)[name], values, name)
    return prepared


def test_constants_and_forcings_are_normalised_and_leave_the_state(folder):
    options = {**ROLES, "input_steps": 2, "stride": 2}
    stats = hr.statistics(hr.weather.open(folder, **options))
    source = hr.weather.open(folder, **options, stats=stats)
    assert stats.names == ("z@500", "z@850", "sst", "lsm", "z", "co2", "tisr")
    assert source.target_channels == ("z@500", "z@850", "sst")
    sample = source[1]
    north = np.broadcast_to(np.sin(np.radians(DATA.latitude.values))[:, None], (6, 12))
    expected = [z_score(GROUND.lsm.values[0]), north, z_score(GROUND.z.values[0])]
    assert_allclose(sample["constants"], expected, atol=1e-5)
    forcing = sample["forcing"].reshape(3, 3, 6, 12)
    assert_allclose(forcing[:, 0, 4, 7], z_score(DATA.co2.values)[[1, 3, 5]], atol=1e-3)
    assert_allclose(forcing[:, 2], z_score(DATA.tisr.values)[[1, 3, 5]], atol=1e-5)
    zenith = hr.weather.open(folder, zenith=True, input_steps=3, stride=2)[1]["x"][-3:]
    assert_array_equal(forcing[:, 1], zenith)
    physical = source.denormalize(sample["forcing"], "forcing")
    assert_allclose(physical[2::3], DATA.tisr[[1, 3, 5]], rtol=1e-6)
    named = hr.weather.open(folder, variables=["sst", "tisr"], forcings="tisr")
    assert named.input_channels == named.target_channels == ("sst", "tisr")


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_computed_forcings_follow_the_clock_and_the_calendar(calendar):
    dates = xr.date_range("2020-12-30", periods=14, freq="6h", calendar=calendar, use_cftime=True)
    names = [f"{f}_{of}" for of in ("time_of_day", "time_of_year") for f in ("sin", "cos")]
    data = DATA.assign_coords(time=dates)
    source = hr.weather.open(data, forcings=[*names, "cos_longitude"], target_steps=0)
    for date, forcing in zip(dates, everything(source)["forcing"], strict=True):
        day = 2 * np.pi * (date.hour / 24 + DATA.longitude.values / 360)
        days = 360 if calendar == "360_day" else 365 + (date.year == 2020)
        year = np.full(12, 2 * np.pi * (date.dayofyr - 1 + date.hour / 24) / days)
        east = np.cos(np.radians(DATA.longitude.values))
        expected = [np.sin(day), np.cos(day), np.sin(year), np.cos(year), east]
        assert_allclose(forcing[:, 3], expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_non_temporal_stores_write_the_same(dtype, monkeypatch):
    forcings = ["cos_zenith", "tisr", "sin_time_of_day", "sin_time_of_year", "co2", "sin_latitude"]
    options = {"forcings": forcings, "differences": True, "target_steps": 2}
    data = fields(31, 45)
    expected = hr.weather.open(data, **options)[0]
    monkeypatch.setattr("headrace.weather.source.STREAMING_BYTES", 0)
    found = hr.weather.open(data, **options, dtype=dtype)[0]
    for name in ("y", "forcing"):
        assert_array_equal(found[name], expected[name].astype(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["CHW", "HWC", "TCHW", "THWC"])
@pytest.mark.parametrize("cut", [{}, {"roll": 5, "crop": (3, 9), "corner": (2, 1)}])
def test_differences_and_the_way_back(folder, layout, cut, tmp_path):
    options = {**ROLES, "input_steps": 2, "target_steps": 3, "stride": 2}
    stats = hr.statistics(hr.weather.open(folder, **options))
    std = np.nanstd(STATE[2:] - STATE[:-2], (0, 2, 3), "f8")
    assert stats.stride == 2
    assert_allclose(stats.stride_diff_std[:3], std, rtol=1e-6)
    assert_allclose(stats.diff_std[:3], np.nanstd(np.diff(STATE, axis=0), (0, 2, 3)), rtol=1e-5)
    stats.save(tmp_path / "stats")
    options |= {"differences": True, "mask_nan": True, "stats": tmp_path / "stats", **cut}
    source = hr.weather.open(folder, **options, layout=layout)
    truth = DATA[["z", "sst"]].isel(time=[5, 7, 9])
    expected = np.diff(STATE[3:10:2], axis=0) / std[:, None, None]
    if cut:
        expected = np.roll(expected, 5, -1)[..., 2:5, 1:10]
        truth = truth.roll(longitude=5, roll_coords=True)
        truth = truth.isel(latitude=slice(2, 5), longitude=slice(1, 10))
    expected = expected if "T" in layout else np.concatenate(expected)
    expected = np.moveaxis(expected, -3, -1) if layout.endswith("C") else expected
    sample = source[1]
    assert_allclose(sample["y"], expected, rtol=1e-5)
    assert_array_equal(sample["y_valid"], ~np.isnan(expected))
    assert sample["constants"].ndim == 3
    for each in (source, assert_same_prepared(source, tmp_path / "prepared").base):
        found = each.to_xarray(sample["y"], sample["time"], x=sample["x"])
        xr.testing.assert_allclose(found.z, truth.z, rtol=1e-5)
        assert (found.sst.units, found.plev.units) == ("K", "Pa")
        assert each.area_weights.shape == truth.sst.shape[1:]


def test_differences_of_packed_targets_that_are_no_inputs(tmp_path):
    generate.write_era5(tmp_path / "old.nc", range(5), service="old")
    options = {"variables": "u", "targets": "t", "target_steps": 2, "differences": True}
    source = hr.weather.open(tmp_path, **options, dtype="float16", fill_nan=0)
    stored = everything(hr.weather.open(tmp_path, variables="t", target_steps=0))["x"]
    assert_array_equal(source[1]["y"], np.concatenate(np.diff(stored[1:4], axis=0), dtype="f2"))
    with pytest.raises(ValueError, match="not among the inputs"):
        source.to_xarray(source[1]["y"], source[1]["time"], x=source[1]["x"])


def test_a_rollout_is_dated_beyond_the_data():
    source = hr.weather.open(DATA, stride=2)
    found = source.to_xarray(source[0]["y"], source[-1]["time"] + 86400)
    assert found.time == TIMES[-1] + np.timedelta64(1, "D")
    months = DATA.assign_coords(time=xr.date_range("2020-01-01", periods=14, freq="MS"))
    source = hr.weather.open(months, target_steps=2)
    found = source.to_xarray(source[0]["y"], np.datetime64("2023-01-01", "s").astype(int))
    assert found.time.dt.strftime("%F").values.tolist() == ["2023-02-01", "2023-03-01"]


@pytest.mark.parametrize("time", [TIMES[3], DATA.time[3], "2020-12-30T18", None])
def test_the_way_back_takes_a_date(time):
    source = hr.weather.open(DATA)
    sample = source[3]
    time = source.dates(sample["time"]) if time is None else time
    assert source.to_xarray(sample["y"], time).time == TIMES[4]
    with pytest.raises(ValueError, match="time must be that of one sample"):
        source.to_xarray(sample["y"], TIMES)


@pytest.mark.parametrize("thin", [2, 3, 5])
def test_thinning_follows_the_region_and_the_order(folder, thin, tmp_path):
    options = {"latitude": (-50, 80), "latitude_order": "ascending", "thin": thin}
    source = hr.weather.open(folder, variables=["z", "sst"], **options, differences=True)
    kept = STATE[:, :, 4::-1][:, :, ::thin, ::thin]
    assert_array_equal(source[0]["x"], kept[0])
    assert_array_equal(source[0]["y"], kept[1] - kept[0])
    assert_array_equal(source.latitude, DATA.latitude[4::-1][::thin])
    generate.write_era5(tmp_path / "old.nc", range(2), service="old")
    whole, part = (hr.weather.open(tmp_path, dtype="int16", thin=n)[0]["x"] for n in (1, thin))
    assert_array_equal(part, whole[:, ::thin, ::thin])


def test_area_weights_are_clipped_at_the_poles(tmp_path):
    generate.write_era5(tmp_path / "a.nc", range(2))
    bands = -np.diff(np.sin(np.radians([90, 75, 45, 15, -15, -45, -75, -90])))
    expected = np.repeat(bands / bands.mean(), 12)
    assert_allclose(hr.weather.open(tmp_path).area_weights, expected.reshape(7, 12))
    store = write_anemoi(tmp_path / "a.zarr", np.ones((3, 1, 1, 84), "f4"), ["t"])
    assert_allclose(hr.weather.open(store).area_weights, expected)


@pytest.mark.parametrize("is_finer", [True, False])
def test_other_targets_are_matched_by_time_and_cut_alike(is_finer, tmp_path):
    fine = fields(12, 36, seed=2)[["sst"]]
    coarse = fine.coarsen(latitude=2, longitude=3).mean()
    inputs, targets = (coarse, fine) if is_finer else (fine, coarse)
    targets.drop_isel(time=[3, 4]).to_netcdf(tmp_path / "y.nc")
    options = {"lead": 0, "augment": True, "roll": True, "crop": (4, 6)}
    stats = hr.Statistics([280], [2], ("sst",))
    with pytest.warns(DataWarning, match="2 samples are left out"):
        source = hr.weather.open(
            inputs, target_path=tmp_path / "y.nc", target_stats=stats, **options
        )
    batch = everything(source)
    assert_array_equal(batch["time"], np.delete(TIMES, [3, 4]).astype("M8[s]").astype(int))
    x, y = batch["x"], source.denormalize(batch["y"])
    many, few = (y, x) if is_finer else (x, y)
    blocks = many.reshape(12, 1, few.shape[2], 2, few.shape[3], 3)
    assert_allclose(blocks.mean((3, 5)), few, rtol=1e-5)
    assert hr.statistics(source).count == inputs.sst.size
    assert_same_prepared(source, tmp_path / "prepared")


def test_targets_that_last_longer_cost_no_sample():
    source = hr.weather.open(DATA.isel(time=slice(3, 8)), target_path=fields(seed=3), lead=2)
    assert (len(source), source.left_out) == (5, 0)
    assert_array_equal(source[4]["y"][2], fields(seed=3).sst[9])


def test_undated_files_pair_by_name_and_have_series(years, tmp_path):
    generate.write_fourcastnet(tmp_path, {2016: 6}, shape=(7, 12), seed=1)
    with pytest.warns(DataWarning, match="4 samples are left out"):
        source = hr.weather.open(years[0] / "train", target_path=tmp_path / "train")
    assert_array_equal(source[0]["x"], years[1][5, :20])
    assert_array_equal(source[0]["y"], generate.frame(1, 21, (7, 12), 1)[:20])
    with h5py.File(tmp_path / "own.h5", "w") as file:
        file["fields"], file["co2"] = years[1], np.arange(11.0)
    forcing = hr.weather.open(tmp_path / "own.h5", forcings="co2")[3]["forcing"]
    assert_array_equal(forcing, np.broadcast_to([[[3]], [[4]]], (2, 7, 12)))


@pytest.mark.parametrize(("wanted", "members"), [("all", [3, 5, 8]), ([8, 3], [8, 3])])
def test_each_member_is_a_trajectory(wanted, members, tmp_path):
    data = xr.concat([fields(seed=n)[["sst"]] for n in (3, 5, 8)], "number")
    data = data.assign_coords(number=[3, 5, 8])
    data.to_netcdf(tmp_path / "a.nc")
    GROUND.assign_coords(number=0).to_netcdf(tmp_path / "b.nc")
    options = {"select": {"member": wanted}, "stride": 3, "constants": ["lsm", "z"]}
    source = hr.weather.open(tmp_path, **options, differences=True)
    batch, values = everything(source), data.sst.sel(number=members).values
    changes = values[:, 3:] - values[:, :-3]
    assert_array_equal(batch["member"], np.repeat(members, 11))
    assert_array_equal(batch["y"][:, 0], np.concatenate(changes))
    assert_array_equal(batch["constants"][-1, 0], GROUND.lsm[0])
    for each in (source, assert_same_prepared(source, tmp_path / "prepared")):
        assert_allclose(hr.statistics(each).stride_diff_std, [changes.std(dtype="f8"), 0, 0])


def test_an_anemoi_store_has_constants_and_statistics(tmp_path):
    values = np.random.default_rng(0).normal(5, 2, (8, 4, 1, 84)).astype(np.float32)
    values[:, 1] = values[0, 1]
    names = ["z_500", "z", "cos_latitude", "sst"]
    store = write_anemoi(tmp_path / "a.zarr", values, names, constant_fields=["z"])
    options = {"constants": ["z", "cos_latitude"], "stats": store, "differences": True}
    source = hr.weather.open(store, **options, stride=2)
    assert source.input_channels == ("z_500", "sst")
    assert_allclose(source[1]["constants"][0], z_score(values[0, 1, 0]), atol=1e-5)
    changes = values[2:, 3, 0] - values[:-2, 3, 0]
    assert_allclose(source[1]["y"][1], changes[1] / changes.std(), rtol=1e-5)
    with pytest.raises(ValueError, match="are for stride 2"):
        hr.weather.open(store, **options)
    other = hr.weather.open(DATA, variables="z@500", stats=store)[0]["x"][0]
    assert_allclose(other, (DATA.z[0, 0] - values[:, 0].mean()) / values[:, 0].std(), rtol=1e-5)


def test_xarray_statistics_are_matched_by_name():
    means, stds = DATA.mean(("time", *GRID)), DATA.std(("time", *GRID))
    stats = means, stds.isel(plev=[1, 0])[["sst", "z"]]
    x = hr.weather.open(DATA, variables=["sst", "z"], stats=stats)[0]["x"]
    expected = ((DATA - means) / stds).isel(time=0)
    assert_allclose(x, [expected.sst, *expected.z], atol=1e-5)


@pytest.mark.heavy
def test_tensors_are_denormalised_with_their_gradient():
    torch = pytest.importorskip("torch")
    source = hr.weather.open(DATA, stats=hr.statistics(hr.weather.open(DATA)), layout="THWC")
    y = torch.tensor(everything(source)["y"], requires_grad=True)
    physical = source.denormalize(y[None])
    assert physical.requires_grad
    assert_allclose(physical.detach()[0, :, 0, ..., 3], DATA.tisr[1:], rtol=1e-6)
    assert source.denormalize(y.bfloat16()).dtype == torch.float32


STRIDE_1 = hr.Statistics([0], [1], ("sst",), stride=1, stride_diff_std=np.zeros(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constants": ["sst"]}, "changes with time"),
        ({"constants": ["cos_zenith"]}, "changes with time"),
        ({"forcings": ["tsir"]}, "no variable 'tsir'.*cos_zenith"),
        ({"targets": ["sst", "cos_zenith"]}, "computed, not stored. Name it in forcings"),
        ({"targets": []}, "one or more channels"),
        ({"levels": ["high"]}, "levels must be"),
        ({"forcings": "tisr", "stats": STRIDE_1}, "no statistics for 'tisr'.*and forcings"),
        ({"differences": True, "lead": 0}, "needs lead=1"),
        ({"differences": True, "target_path": DATA}, "target_path"),
        ({"differences": True, "stats": STRIDE_1, "stride": 2}, "are for stride 1"),
        ({"differences": True, "stats": STRIDE_1}, "standard deviation 0"),
        ({"target_stats": STRIDE_1}, "target_path"),
        ({"target_path": fields(times=TIMES + np.timedelta64(1, "h"))}, "no time in common"),
        ({"target_path": fields(9, 18), "crop": 2}, "whole ratio"),
        ({"target_path": DATA.sortby("latitude"), "crop": 2}, "same area"),
        ({"thin": 5, "roll": 1}, "thin must divide"),
        ({"layout": "TCHW", "zenith": True}, "step axis"),
        ({"dtype": "int16", "differences": True}, "int16.*differences"),
        ({"select": {"member": "all"}}, "select names 'member'"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hr.weather.open(DATA, variables="sst", **options)


def test_every_field_is_planned(folder):
    options = {**ROLES, "differences": True, "mask_nan": True, "layout": "THWC", "input_steps": 2}
    source = hr.weather.open(folder, **options)
    request = Request(np.zeros(1, np.int64), np.zeros(1, np.uint64), Context(Cache(0), Pool(0)))
    for name in ("y_valid", "constants", "forcing"):
        assert list(source._plan(request, [name])), name


@pytest.mark.parametrize("layout", ["CHW", "THWC"])
def test_a_plot_shows_the_step_that_it_names(layout):
    source = hr.weather.open(DATA, input_steps=2, differences=True, layout=layout)
    plot.draw(source, [0], figure := Figure())
    assert figure.axes[0].get_title() == "input z@500, 2020-12-30T06:00:00"
    assert_array_equal(figure.axes[0].collections[0].get_array(), DATA.z[1, 0])
    assert figure.axes[3].get_title() == "target change of z@500"


def test_grib_members_and_units(tmp_path):
    import eccodes

    with (tmp_path / "a.grib").open("wb") as file:
        for member, hour in itertools.product((2, 7), (0, 6)):
            message = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
            keys = {"productDefinitionTemplateNumber": 1, "number": member, "dataTime": 100 * hour}
            for key, value in (keys | {"shortName": "t", "level": 850}).items():
                eccodes.codes_set(message, key, value)
            size = eccodes.codes_get_size(message, "values")
            eccodes.codes_set_values(message, np.full(size, 10.0 * member + hour))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    source = hr.weather.open(tmp_path, select={"member": "all"})
    assert everything(source)["member"].tolist() == [2, 7]
    found = source.to_xarray(source[1]["y"], source[1]["time"]).t
    assert (found.sel(level=850) == 76).all()
    assert found.units == "K"
