"""Real files, and the outputs of FourCastNet's and COSMO's own loaders."""

import json

import numpy as np
import pytest

import headrace as hr
from headrace.testing import check_source

pytestmark = pytest.mark.filterwarnings("ignore::headrace.DataWarning")

CASES = [
    *("raw", "zscore", "channels", "dt2", "history2", "history1_dt2", "two_step", "two_step_dt2"),
    *("orography", "roll", "crop", "roll_crop_orography_two_step", "precip", "tall"),
    *("right_plain", "right_joined", "right_history2_dt2_joined", "right_two_step_dt2"),
    *("right_three_targets", "right_unsorted_channels", "right_grid_linear", "right_everything"),
    *("cosmo_raw", "cosmo_zscore", "cosmo_history2", "cosmo_two_step", "cosmo_dt2"),
]
ROW_AXES = ("lat", "latitude", "rlat")


@pytest.fixture(scope="module")
def data(conformance_data):
    return conformance_data("weather")


@pytest.fixture(scope="module")
def cases(data):
    listed = json.loads((data / "expected/loader.json").read_text())
    listed = listed["cases"] if isinstance(listed, dict) else listed
    assert [case["name"] for case in listed] == CASES
    return {case["name"]: case for case in listed}


def keywords(case, data):
    given, is_cosmo = case["options"], case["data"] == "cosmo"
    options = {
        "variables": given["in_channels"],
        "targets": given.get("out_channels"),
        "input_steps": given["n_history"] + 1,
        "target_steps": given.get("n_targets", 1 + given["two_step_training"]),
        "stride": given["dt"],
        "crop": (given["crop_size_x"], given["crop_size_y"]),
        "grid": given["gridtype"] if given["add_grid"] else None,
        "join_files": case.get("join_files", False),
        "fill_levels": is_cosmo,
    }
    if given["normalize"]:
        options["stats"] = data / ("cosmo" if is_cosmo else "fcn")
    if given["orography"]:
        name = "orography_tall.h5" if case["name"] == "tall" else "orography.h5"
        options["orography"] = data / "fcn" / name
    if "precip" in given:
        options.update(targets=None, precipitation=data / given["precip"], precipitation_offset=2)
    return options


def steps_of(source):
    """Each sample's steps, counted across all files."""
    return source._stacks["x"].raw.moments[source._windows.steps(np.arange(len(source)))]


@pytest.mark.parametrize("name", CASES)
def test_samples_match_the_original_loaders(data, cases, name):
    case, expected = cases[name], np.load(data / "expected/loader.npz")
    options = keywords(case, data)
    source = hr.weather.open(data / case["data"], **options)
    steps = steps_of(source)
    if case["data"] == "cosmo":
        steps = (steps - steps.min()) // 3600
    listed = [sample["input_steps"] + sample["target_steps"] for sample in case["samples"]]
    if case["made_by"] == "reference":
        assert steps.tolist() == listed
    for row, sample in enumerate(case["samples"]):
        assert (listed[row] in steps.tolist()) == sample.get("sound", True)
        if listed[row] not in steps.tolist():
            continue
        corner = (sample.get("row0", 0), sample.get("col0", 0))
        if sample.get("roll") or any(corner):
            source = hr.weather.open(
                data / case["data"], **options, roll=sample["roll"], corner=corner
            )
        else:
            source = hr.weather.open(data / case["data"], **options)
        found = source[steps.tolist().index(listed[row])]
        for field in "xy":
            wanted = expected[f"{name}.{field}"][row]
            assert (found[field].dtype, found[field].shape) == (np.float32, wanted.shape)
            if case["data"] == "cosmo" and "stats" not in options:
                np.testing.assert_allclose(found[field], wanted, rtol=1e-5, atol=0)
            elif case["data"] == "cosmo" or options["grid"] or "precipitation" in options:
                np.testing.assert_allclose(found[field], wanted, rtol=0, atol=1e-5)
            else:
                np.testing.assert_array_equal(found[field], wanted)


def all_steps(path, **options):
    source = hr.weather.open(path, target_steps=0, **options)
    return source, hr.Loader(source, len(source), threads=0).batch(0, 0)


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("folder", ["real", "cf"])
def test_every_file_decodes_as_xarray_does(data, folder, mmap):
    described = json.loads((data / f"expected/{folder}.json").read_text())
    expected = np.load(data / f"expected/{folder}.npz")
    assert set(described) == {p.name for p in (data / folder).iterdir() if p.suffix != ".npy"}
    for file, content in described.items():
        for name, variable in content["variables"].items():
            source, batch = all_steps(data / folder / file, variables=name, mmap=mmap)
            wanted, dims = expected[f"{file}:{name}"], variable["dims"]
            if dims[-1] in ROW_AXES:
                wanted = wanted.swapaxes(-1, -2)
            if "expver" in dims:
                wanted = np.where(np.isnan(wanted[:, 0]), wanted[:, 1], wanted[:, 0])
            grid = wanted.shape[-1:] if dims[-1] == "cell" else wanted.shape[-2:]
            wanted = wanted.reshape(len(source), -1, *grid)
            np.testing.assert_array_equal(batch["x"], wanted, err_msg=f"{file}:{name}", strict=True)
            times = content["times"].get("valid_time") or content["times"]["time"]
            assert [date.isoformat() for date in source.dates(batch["time"])] == times["values"]
            for axis in ("latitude", "longitude"):
                if f"{file}:{axis}" in expected:
                    np.testing.assert_allclose(getattr(source, axis), expected[f"{file}:{axis}"])


def test_each_file_keeps_its_own_packing(data):
    expected = np.load(data / "expected/real.npz")
    (sample,) = hr.weather.open(data / "real/era5_2t_*.nc")
    np.testing.assert_array_equal(sample["x"], expected["era5_2t_1.nc:t2m"])
    np.testing.assert_array_equal(sample["y"], expected["era5_2t_2.nc:t2m"])


def test_one_variable_a_file_is_joined_along_channels(data):
    expected = np.load(data / "expected/real.npz")
    source = hr.weather.open(data / "real/era5_hourly_*.nc", variables=["t2m", "sp"])
    assert len(source) == 139
    np.testing.assert_array_equal(source[5]["y"][1], expected["era5_hourly_sp.nc:sp"][6])
    np.testing.assert_array_equal(source[5]["x"][0], expected["era5_hourly_t2m.nc:t2m"][5])


def test_a_missing_step_is_left_out_and_reported(data):
    with pytest.warns(hr.DataWarning, match="2 samples are left out"):
        source = hr.weather.open(data / "cf/records_*.nc")
    assert (len(source), source.left_out) == (10, 2)


def test_a_month_in_two_files_needs_a_choice(data):
    with pytest.raises(hr.DataError, match="360day_a.nc.*2099-12-16.*360day_b.nc"):
        hr.weather.open(data / "real/360day_?.nc")
    expected = np.load(data / "expected/real.npz")
    for keep, wanted in (("first", "360day_a.nc:tas"), ("last", "360day_b.nc:tas")):
        source = hr.weather.open(data / "real/360day_?.nc", duplicates=keep)
        assert len(source) == 229 + 300 - 2
        np.testing.assert_array_equal(source[228]["x"][0], expected[wanted][-(keep == "first")])


def test_cosmo_without_the_fill_rule(data):
    expected = np.load(data / "expected/loader.npz")["cosmo_unfilled"]
    np.testing.assert_array_equal(all_steps(data / "cosmo")[1]["x"], expected)


def test_a_subset_of_cosmo_finds_its_statistics(data):
    whole = hr.weather.open(data / "cosmo", stats=data / "cosmo", fill_levels=True)
    names = ["RELHUM", "PS", whole.input_channels[18]]
    part = hr.weather.open(data / "cosmo", variables=names, stats=data / "cosmo", fill_levels=True)
    rows = [whole.input_channels.index(label) for label in part.input_channels]
    np.testing.assert_array_equal(part[2]["x"], whole[2]["x"][rows])


def test_the_rotated_pole_gives_the_files_own_positions(data):
    grid = hr.weather.open(data / "real/rotated_pole_pr.nc")._place.grid
    # The file's pole attributes (18, -140.75) contradict its positions, which are EURO-CORDEX's.
    computed = type(grid)(grid.shape, grid.rows, grid.columns, pole=(39.25, -162)).positions()
    np.testing.assert_allclose(computed, grid.positions(), atol=1e-3)


def test_statistics_match_numpy(data):
    expected = np.load(data / "expected/loader.npz")
    found = hr.statistics(hr.weather.open(data / "fcn/years"))
    for name, tolerance in (("mean", 1e-12), ("std", 1e-12), ("diff_std", 1e-7)):
        wanted = expected[f"stats.{name}"].ravel()
        np.testing.assert_allclose(getattr(found, name), wanted, rtol=tolerance)
    np.testing.assert_allclose(found.time_mean, expected["stats.time_mean"][0], rtol=1e-12)


@pytest.mark.parametrize(
    "path", ["real/era5_new_cds.nc", "real/era5_levels.grib", "cf/v3_sharded.zarr", "cf/chunks.nc"]
)
def test_real_sources_keep_the_contract(data, path):
    check_source(hr.weather.open(data / path), samples=3)


@pytest.mark.parametrize(
    ("pattern", "shape", "time", "missing", "means"),
    [
        (
            "cfrzr*",
            (4, 45, 90),
            "2023-05-10T23",
            0,
            [1.34556448e-5, 1.39505299e-5, 0.0012345679, 0.00148148148],
        ),
        ("MET9*", (1, 461, 421), "2009-09-21T00", 0, [82.718602]),
        ("ukv*", (1, 227, 390), "2010-09-08T21", 2051, [266.398443]),
        ("lfric*", (4, 864), "2016-01-01T21", 0, [278.75]),
    ],
)
def test_files_that_users_reported(data, pattern, shape, time, missing, means):
    source = hr.weather.open(data / "reported" / pattern, target_steps=0)
    (x,) = (source[index]["x"].astype(np.float64) for index in range(len(source)))
    assert (x.shape, np.isnan(x).sum()) == (shape, missing)
    assert source.dates(source[0]["time"]).isoformat() == f"{time}:00:00"
    np.testing.assert_allclose(np.nanmean(x.reshape(len(means), -1), 1), means, rtol=1e-6)
