import shutil

import h5py
import numpy as np
import pytest

import headrace as hr
from headrace.testing import check_source
from headrace.weather import generate
from headrace.weather.formats.times import period
from headrace.weather.sample.extras import sun_vector
from tests.weather.data import LATITUDE, dataset, everything, stacked, steps

MEAN, STD = (
    values[:, None, None] for values in (generate.climate(21).mean, generate.climate(21).std)
)


def test_windows_channels_and_scores(years):
    folder, values = years
    source = hr.weather.open(
        folder / "train",
        variables=["t2m", 0, 2, -1],
        targets=["z500"],
        input_steps=2,
        target_steps=2,
        stride=2,
        join_files=True,
        stats=folder / "stats",
    )
    scored = ((values - MEAN).astype(np.float32) / STD).astype(np.float32)
    assert len(source) == 11 - 3 * 2
    assert source.input_channels == ("t2m", "u10", "t2m", "sst") * 2
    for index, sample in enumerate(source):
        x = scored[[index, index + 2]][:, [2, 0, 2, 20]].reshape(8, 7, 12)
        np.testing.assert_array_equal(sample["x"], x, strict=True)
        np.testing.assert_array_equal(sample["y"], scored[[index + 4, index + 6], 14])


def test_samples_stay_inside_each_file_and_use_its_own_length(years):
    folder, values = years
    source = hr.weather.open(folder / "train")
    batch = everything(source)
    np.testing.assert_array_equal(batch["x"], values[[0, 1, 2, 3, 5, 6, 7, 8, 9], :20])
    np.testing.assert_array_equal(source[-1]["y"], values[10, :20])
    assert source.dates(batch["time"][5]).isoformat() == "2016-01-01T06:00:00"
    assert len(hr.weather.open(folder / "train", start=2016)) == 5


@pytest.mark.parametrize("mmap", [True, False])
def test_full_size_fields_lose_only_the_south_pole(tmp_path, mmap):
    generate.write_fourcastnet(tmp_path, {2018: 2}, channels=2)
    source = hr.weather.open(tmp_path / "train", roll=101, mmap=mmap)
    for _ in range(2):
        expected = np.roll(generate.frame(1, 2, (721, 1440))[:, :720], 101, axis=-1)
        np.testing.assert_array_equal(source[0]["y"], expected)
    assert source.latitude[[0, -1]].tolist() == [90, -89.75]
    assert hr.weather.open(tmp_path / "train", drop_pole=False).spec["x"].shape == (2, 721, 1440)


def test_a_taller_grid_keeps_every_row(tmp_path):
    generate.write_fourcastnet(tmp_path, {2018: 2}, channels=1, shape=(1441, 2))
    assert hr.weather.open(tmp_path / "train").spec["x"].shape == (1, 1441, 2)


def test_roll_and_crop_move_inputs_statics_and_targets_together(years):
    folder, values = years
    options = {"variables": [3], "grid": "linear", "orography": folder / "orography.h5"}
    source = hr.weather.open(folder / "train", **options, augment=True, roll=True, crop=(3, 10))
    across, down = np.meshgrid(np.linspace(-1, 1, 12), np.linspace(-1, 1, 7))
    whole = np.stack([values[1, 3], across, down, np.arange(84).reshape(7, 12), values[2, 3]])
    seen = []
    for epoch in range(120):
        sample, draws = source.sample(1, epoch=epoch), source.draws(1, epoch=epoch)
        (row, column), roll = draws["corner"], draws["roll"]
        expected = np.roll(whole, roll, -1)[:, row : row + 3, column : column + 10]
        np.testing.assert_allclose(np.concatenate([sample["x"], sample["y"]]), expected, atol=1e-7)
        seen.append((row, column, roll))
    assert [set(draws) for draws in zip(*seen, strict=True)] == [set(range(n)) for n in (5, 3, 12)]


def test_evaluation_ignores_roll_and_noise_and_crops_at_the_corner(years):
    folder, values = years
    source = hr.weather.open(folder / "train", roll=True, noise=1.0, crop=(None, 4))
    np.testing.assert_array_equal(source[0]["x"], values[0, :20, :, :4])


def test_noise_is_fresh_float32_and_only_on_inputs(years):
    options = {"stats": years[0] / "stats", "grid": "sinusoidal", "augment": True}
    clean = everything(hr.weather.open(years[0] / "train", **options))
    source = hr.weather.open(years[0] / "train", **options, noise=0.5)
    noisy = everything(source)
    noise = noisy["x"] - clean["x"]
    assert noise.dtype == np.float32
    assert np.allclose(noise.std(axis=(0, 2, 3)), 0.5, atol=0.05)
    assert abs(np.corrcoef(noise[0].ravel(), noise[1].ravel())[0, 1]) < 0.1
    assert not np.array_equal(source.sample(0, epoch=1)["x"], noisy["x"][0])
    np.testing.assert_array_equal(noisy["y"], clean["y"])


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_dtypes_and_layouts_hold_the_same_values(years, dtype, layout, noise):
    options = {"stats": years[0] / "stats", "zenith": True, "augment": True, "roll": True}
    usual = hr.weather.open(years[0] / "train", **options, noise=noise)[2]
    source = hr.weather.open(years[0] / "train", **options, noise=noise, dtype=dtype, layout=layout)
    for name in "xy":
        expected = usual[name].transpose(1, 2, 0) if layout == "HWC" else usual[name]
        assert source[2][name].tobytes() == expected.astype(dtype).tobytes()


def test_precipitation_is_aligned_by_a_stated_offset(years, tmp_path):
    rain = np.random.default_rng(0).random((11, 7, 12), np.float32) / 100
    for year, values in ((2014, rain[:1]), (2015, rain[2:5]), (2016, rain[5:])):
        with h5py.File(tmp_path / f"{year}.h5", "w") as file:
            file["tp"] = values
    with pytest.raises(hr.DataError, match="2015.h5.*precipitation_offset=2"):
        hr.weather.open(years[0] / "train", precipitation=tmp_path)
    source = hr.weather.open(years[0] / "train", precipitation=tmp_path, precipitation_offset=2)
    batch = everything(source)
    anchors = np.array([1, 2, 3, 5, 6, 7, 8, 9])
    np.testing.assert_array_equal(batch["x"], years[1][anchors, :20])
    np.testing.assert_allclose(batch["y"][:, 0], np.log1p(rain[anchors + 1] / 1e-5), atol=1e-5)
    assert source.left_out == 1


@pytest.mark.filterwarnings("ignore:.*cover different times")
def test_precipitation_is_aligned_by_time(tmp_path):
    rain = dataset(range(20)).rename(sp="tp")
    rain.tp[:, 1, 1] = np.nan
    rain.to_netcdf(tmp_path / "rain.nc")
    options = {"precipitation": tmp_path, "precipitation_eps": 1, "fill_nan": 5}
    source = hr.weather.open(dataset([6, 12, 18]), **options)
    assert source[0]["y"][0, 1, 1] == 5
    np.testing.assert_allclose(np.expm1(everything(source)["y"][:, 0, 0, 0]), [12, 18], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"variables": ["sp", "t"]}, [2, 0, 1]),
        (
            {"variables": ["t@850", "t500", "t_850", ("t", 500), ("t", [850, 500])]},
            [1, 0, 1, 0, 1, 0],
        ),
        ({"levels": [850]}, [1, 2]),
        ({"variables": "sp"}, [2]),
    ],
)
def test_channels_by_name_and_level(options, rows):
    np.testing.assert_array_equal(steps(dataset(), **options), stacked(dataset())[:, rows])


@pytest.mark.parametrize("flip", [False, True])
def test_a_region_in_either_latitude_order_and_across_the_seam(flip):
    data = dataset().isel(lat=slice(None, None, -1)) if flip else dataset()
    options = {"latitude": (0, 60), "longitude": (-60, 30)}
    expected = data.sel(lat=[0, 30, 60] if flip else [60, 30, 0], lon=[300, 330, 0, 30])
    np.testing.assert_array_equal(steps(data, **options), stacked(expected))
    source = hr.weather.open(data, **options, latitude_order="ascending", crop=2, corner=(1, 1))
    assert (source.latitude.tolist(), source.longitude.tolist()) == ([0, 30, 60], [300, 330, 0, 30])
    np.testing.assert_array_equal(source[0]["x"], stacked(data.sel(lat=[30, 60], lon=[330, 0]))[0])


def test_the_zenith_channel_follows_the_sun():
    source = hr.weather.open(dataset([0, 12, 24]), variables="sp", input_steps=2, zenith=True)
    midnight, noon = source[0]["x"][2:]
    assert source.input_channels[2:] == ("cos_zenith",) * 2
    # On 1 January the sun stands 23.0 degrees south, and about one degree from the meridian.
    np.testing.assert_allclose(noon[:, 0], np.cos(np.radians(LATITUDE + 23.02)), atol=1e-3)
    np.testing.assert_allclose(midnight[:, 6], noon[:, 0], atol=2e-3)


@pytest.mark.parametrize(
    ("date", "declination", "minutes_fast"),
    [
        ("2024-06-20T20:51", 23.44, -1.8),
        ("2024-03-20T03:06", 0, -7.4),
        ("2024-11-03T12", -15.3, 16.4),
    ],
)
def test_the_sun_stands_where_almanacs_put_it(date, declination, minutes_fast):
    seconds = period("date", date, "standard")[0]
    x, y, z = sun_vector(seconds, "standard")
    assert np.degrees(np.arcsin(z)) == pytest.approx(declination, abs=0.03)
    mean_sun = 180 - seconds % 86400 / 240
    assert (mean_sun - np.degrees(np.arctan2(y, x))) * 4 == pytest.approx(minutes_fast, abs=0.15)


def test_a_model_calendar_keeps_its_seasons():
    seconds = period("date", "2400-06-19", "360_day")[0]
    assert np.degrees(np.arcsin(sun_vector(seconds, "360_day")[2])) == pytest.approx(23.44, abs=0.1)


def test_the_fill_rule_equals_numpy_and_precedes_the_crop(tmp_path):
    generate.write_cosmo(tmp_path, [22, 23, 24], shape=(9, 11))
    expected = steps(tmp_path, variables="T")
    assert np.isnan(expected[:, 5:]).any(axis=(2, 3)).all()
    np.testing.assert_array_equal(
        steps(tmp_path, variables="T", fill_nan=-1), np.nan_to_num(expected, nan=-1)
    )
    for step in expected:
        for before, level in zip(step, step[1:], strict=False):  # noqa: RUF007
            missing = np.isnan(level)
            level[missing] = before[missing] * np.nanmean(level) / np.nanmean(before)
    np.testing.assert_allclose(
        steps(tmp_path, variables="T", fill_levels=True), expected, rtol=1e-5
    )
    found = steps(
        tmp_path, variables=["T@1000", "T@5000"], fill_levels=True, crop=(4, 9), corner=(3, 1)
    )
    np.testing.assert_allclose(found, expected[:, [6, 0], 3:7, 1:10], rtol=1e-5)
    assert hr.weather.open(tmp_path).input_channels[:6] == (
        "U_10M",
        "V_10M",
        "PMSL",
        "PS",
        "T_2M",
        "FI@50",
    )


def test_the_fill_rule_when_other_levels_lack_cells_at_each_step():
    data = dataset(range(5), levels=(100, 200, 300, 400, 500))[["t"]]
    for step, levels in enumerate([[], [4], [2, 3], [0, 1, 4], [3]]):
        data.t[step, levels, 1:3, step:] = np.nan
    expected = data.t.values.copy()
    for step in expected:
        for level in range(1, 5):
            ratio = np.nanmean(step[level]) / np.nanmean(step[level - 1])
            step[level] = np.where(np.isnan(step[level]), step[level - 1] * ratio, step[level])
    np.testing.assert_allclose(steps(data, fill_levels=True), expected, rtol=1e-5)
    np.testing.assert_allclose(steps(data, fill_levels=True, levels=[400]), expected[:, 3:4], 1e-5)
    check_source(hr.weather.open(data, fill_levels=True))


def test_packed_values_can_travel_as_stored(tmp_path):
    for number, hours in enumerate(([0, 1], [2, 3])):
        generate.write_era5(tmp_path / f"{number}.nc", hours, service="old")
    options = {"stats": generate.climate(6), "input_steps": 2, "roll": 5}
    usual = everything(hr.weather.open(tmp_path, **options))
    source = hr.weather.open(tmp_path, **options, dtype="int16")
    packed = everything(source)
    for name in "xy":
        assert packed[name].dtype == np.int16
        values = (packed[name] - packed[f"{name}_mean"]) / packed[f"{name}_std"]
        # Near 32,768 a float32 mean is exact to 2**-9 of a packing step, and so is the difference.
        assert (np.abs(values - usual[name]) <= 1e-5 + 2**-8 / packed[f"{name}_std"]).all()
    check_source(source)


def test_statistics_count_each_raw_step_once_and_go_by_name(tmp_path):
    data = dataset([0, 1, 2, 5, 6, 7, 8])
    data["sp"] = data.sp**2
    data.sp[1, 0, 0] = np.nan
    with pytest.warns(hr.DataWarning):
        found = hr.statistics(hr.weather.open(data, input_steps=2, end="2020-01-01T07", crop=2))
    values = stacked(data)[:6].astype(np.float64)
    np.testing.assert_allclose(found.mean, np.nanmean(values, (0, 2, 3)), rtol=1e-12)
    np.testing.assert_allclose(found.std, np.nanstd(values, (0, 2, 3)), rtol=1e-12)
    np.testing.assert_allclose(found.time_mean, np.nanmean(values, 0), rtol=1e-12)
    changes = np.diff(values, axis=0)[[0, 1, 3, 4]]
    np.testing.assert_allclose(found.diff_std, np.nanstd(changes, (0, 2, 3)), rtol=1e-6)
    found.save(tmp_path)
    scored = steps(data.isel(time=[0, 1]), variables=["sp", "t@500"], stats=tmp_path)
    expected = (values[:2] - found.mean[:, None, None]) / found.std[:, None, None]
    np.testing.assert_allclose(scored, expected[:, [2, 0]], atol=1e-5)


def test_state_survives_moving_the_files_but_not_other_options(years, tmp_path):
    state = hr.Loader(hr.weather.open(years[0] / "train"), 2).state_dict()
    moved = shutil.copytree(years[0] / "train", tmp_path / "elsewhere", copy_function=shutil.copy)
    hr.Loader(hr.weather.open(moved), 2).load_state_dict(state)
    with pytest.raises(ValueError, match="channels: saved u10 v10"):
        hr.Loader(hr.weather.open(moved, variables=[1]), 2).load_state_dict(state)


def test_everything_at_once_keeps_the_contract(years):
    folder = years[0]
    options = {"crop": (4, 9), "roll": True, "noise": 0.1, "grid": "sinusoidal", "zenith": True}
    options |= {"orography": folder / "orography.h5", "stats": folder / "stats", "input_steps": 2}
    check_source(hr.weather.open(folder / "train", augment=True, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": ["SP"]}, r"Did you mean 'sp'.*holds: t \(levels 500, 850\), sp"),
        ({"variables": ["t@700"]}, "'t' has no level 700"),
        ({"targets": [3]}, "no channel 3"),
        ({"crop": (8, 2)}, "8 × 2 .* does not fit the grid of 7 × 12"),
        ({"crop": 5, "corner": (3, 0)}, "does not fit"),
        ({"roll": True, "longitude": (0, 90)}, "circles the globe"),
        ({"input_steps": 6}, "no samples.*7 steps in a row"),
        ({"start": "2021"}, "no samples.*runs from 2020-01-01"),
        ({"end": "January"}, "not a standard date"),
        ({"stride": 0}, "stride must be at least 1"),
        ({"every": "90min"}, "multiple of the data's step"),
        ({"grid": "polar"}, "grid must be one of"),
        ({"dtype": "float64"}, "dtype must be one of"),
        ({"latitude": (1, 2)}, "No cell lies in that region"),
        ({"stats": hr.Statistics([0, 0], [1, 1])}, "statistics are for 2 channels"),
        ({"stats": hr.Statistics([0, 0, 0], [1, 0, 1])}, "'t@850' has the mean 0 and the std 0"),
        (
            {"stats": hr.Statistics([0, 0, 0], [1, 1, np.nan])},
            "'sp' has the mean 0 and the std nan",
        ),
    ],
)
def test_bad_options_fail_on_opening(options, message):
    with pytest.raises(ValueError, match=message):
        hr.weather.open(dataset(), **options)
