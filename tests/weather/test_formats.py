import json
import os
import shutil

import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.testing import check_source
from headrace.weather import generate
from tests.weather.data import LATITUDE, LONGITUDE, dataset, everything, stacked, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

PACKED = {"dtype": "i2", "scale_factor": -0.02, "add_offset": 600.0, "_FillValue": -32767}
CHUNKS = (4, 1, 3, 5)
WRITERS = {
    "classic.nc": {"format": "NETCDF3_CLASSIC", "encoding": {"t": PACKED}},
    "records.nc": {
        "format": "NETCDF3_64BIT",
        "unlimited_dims": ["time"],
        "encoding": {"t": PACKED},
    },
    "plain.nc": {},
    "deflated.nc": {"encoding": {"t": {"zlib": True, "fletcher32": True, "chunksizes": CHUNKS}}},
    "blosc.zarr": {"zarr_format": 2, "encoding": {"t": {"chunks": CHUNKS, **PACKED}}},
    "filtered.zarr": {
        "zarr_format": 2,
        "encoding": {"t": {"compressors": [numcodecs.Zlib()], "filters": [numcodecs.Shuffle(4)]}},
    },
    "zstd.zarr": {"zarr_format": 3, "encoding": {"t": {"chunks": CHUNKS, "_FillValue": -1.0}}},
    "transposed.zarr": {
        "zarr_format": 3,
        "encoding": {
            "t": {
                "filters": [zarr.codecs.TransposeCodec(order=(2, 0, 3, 1))],
                "serializer": zarr.codecs.BytesCodec(endian="big"),
                "compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()],
            }
        },
    },
    "sharded.zarr": {
        "zarr_format": 3,
        "encoding": {"t": {"chunks": CHUNKS, "shards": (8, 2, 6, 5)}},
    },
}


def write(folder, name, data=None):
    if data is None:
        data = dataset()
        data.t[4:, 0] = np.nan
    (data.to_zarr if name.endswith(".zarr") else data.to_netcdf)(folder / name, **WRITERS[name])
    return folder / name


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_reads_as_xarray_reads_it(tmp_path, name):
    path = write(tmp_path, name)
    with xr.open_dataset(path) as lazy:
        np.testing.assert_array_equal(
            steps(lazy, variables=["t", "sp"]), stacked(lazy).astype("f4")
        )
        expected = np.roll(stacked(lazy).astype(np.float32), 4, axis=-1)[:, :, 1:6, 2:9]
    options = {"variables": ["t", "sp"], "crop": (5, 7), "corner": (1, 2), "roll": 4}
    np.testing.assert_array_equal(steps(tmp_path, **options), expected)
    check_source(hr.weather.open(path), samples=3)


def test_old_and_new_downloads_join(tmp_path):
    generate.write_era5(tmp_path / "old.nc", [0, 6], service="old", levels=(500, 850))
    generate.write_era5(tmp_path / "new.nc", [12, 18], levels=(850, 500))
    source = hr.weather.open(tmp_path, variables=["t@500"])
    assert len(source) == 3
    with xr.open_dataset(tmp_path / "old.nc") as old:
        np.testing.assert_array_equal(source[1]["x"][0], old.t[1, 0].astype(np.float32))
    np.testing.assert_array_equal(source[1]["y"][0], generate.frame(12, 4, (7, 12))[3])


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_unsigned_bytes_in_a_lone_record_variable(tmp_path, kind):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=kind) as file:
        for name, size in (("time", None), ("y", 1), ("x", 3)):
            file.createDimension(name, size)
        cloud = file.createVariable("cloud", "i1", ("time", "y", "x"), fill_value=-1)
        cloud[:2] = [[[-2, -1, 3]], [[4, 5, -128]]]
        cloud.setncatts({"_Unsigned": "true", "scale_factor": np.float32(0.5)})
    np.testing.assert_array_equal(steps(tmp_path).ravel(), [127, np.nan, 1.5, 2, 2.5, 64])


def test_one_variable_or_level_a_file_and_a_constant_field(tmp_path):
    data = dataset()
    data[["sp"]].to_netcdf(tmp_path / "sp.nc")
    for level in (500, 850):
        part = data[["t"]].sel(level=level)
        part.assign_coords(level=((), level * 100, {"units": "Pa"})).to_netcdf(
            tmp_path / f"{level}.nc"
        )
    data.sp.isel(time=0, drop=True).rename("mask").to_netcdf(tmp_path / "mask.nc")
    np.testing.assert_array_equal(steps(tmp_path), stacked(data))
    assert (steps(tmp_path, variables=["t@85000", "mask"])[:, 1] == data.sp.values[0]).all()


def test_any_axis_order():
    data = dataset()
    turned = data.transpose("lon", "level", "lat", "time").copy(deep=True)
    np.testing.assert_array_equal(steps(turned), stacked(data))


def test_expver_takes_final_values_and_then_preliminary_ones():
    data = dataset()
    early = data.time < data.time[3]
    both = xr.concat([data.where(~early) + 1, data.where(early)], xr.Variable("expver", [5, 1]))
    np.testing.assert_array_equal(steps(both), stacked(data.where(early, data + 1)))


def test_ensemble_members_need_a_choice():
    members = xr.concat([dataset(), dataset() + 1], xr.Variable("number", [3, 4]))
    with pytest.raises(hr.DataError, match=r"further axis 'number', with 3, 4.*select="):
        hr.weather.open(members)
    np.testing.assert_array_equal(steps(members, select={"member": 4}), stacked(dataset() + 1))


def test_a_forecast_is_dated_by_its_valid_time():
    data = xr.concat([dataset(), dataset() + 1], xr.Variable("step", [0, 6]))
    data = data.assign_coords(valid_time=data.time + data.step * np.timedelta64(1, "h"))
    source = hr.weather.open(data, select={"step": 6})
    assert source.describe(0).startswith("2020-01-01T06:00")
    np.testing.assert_array_equal(source[0]["x"], stacked(dataset() + 1)[0])


def test_makani_files_join_by_their_timestamps(tmp_path):
    values = stacked(dataset())
    for year, rows in ((2019, slice(0, 2)), (2020, slice(2, 6))):
        with h5py.File(tmp_path / f"{year}.h5", "w") as file:
            file["fields"] = values[rows]
            seconds = 1577836800.0 + 21600 * (np.arange(6)[rows] - 2)
            scales = {
                "timestamp": seconds,
                "channel": [b"a", b"b", b"c"],
                "lat": LATITUDE,
                "lon": LONGITUDE,
            }
            for axis, (name, scale) in enumerate(scales.items()):
                file[name] = scale
                file[name].make_scale(name)
                file["fields"].dims[axis].attach_scale(file[name])
    source = hr.weather.open(tmp_path, variables=["c", "a"], latitude=(60, 90))
    np.testing.assert_array_equal(everything(source)["y"], values[1:, [2, 0], :2])


def test_unnamed_channels_can_be_named(tmp_path):
    generate.write_fourcastnet(tmp_path, {2018: 2}, channels=26, shape=(3, 4))
    with pytest.raises(ValueError, match="channel_names"):
        hr.weather.open(tmp_path / "train", variables=["t2m"])
    names = [f"c{number}" for number in range(26)]
    found = steps(tmp_path / "train", variables=["c25"], channel_names=names)
    np.testing.assert_array_equal(found[0, 0], generate.frame(0, 26, (3, 4))[25])


def test_anemoi_cells_regions_and_missing_dates(tmp_path):
    values = stacked(dataset()).reshape(6, 3, 1, 84)
    store = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    dates = dataset().time.values.astype("M8[s]")
    positions = {"latitudes": np.repeat(LATITUDE, 12), "longitudes": np.tile(LONGITUDE, 7)}
    for name, array in {"data": values, "dates": dates, **positions}.items():
        store.create_array(name, data=array)
    store.attrs.update(variables=["t_500", "t_850", "sp"], missing_dates=[str(dates[4])])
    source = hr.weather.open(tmp_path / "a.zarr", variables=["sp"], longitude=(0, 30))
    assert source.spec["x"].axes == ("channel", "cell")
    np.testing.assert_array_equal(
        everything(source)["y"], values[1:4, 2][..., np.arange(84) % 12 < 2]
    )


def write_grib(path, hours, **keys):
    import eccodes

    values = dataset(hours).t.values
    values[0, 0, 0, 0] = 9999
    grid = {
        "Ni": 12,
        "Nj": 7,
        "iDirectionIncrementInDegrees": 30,
        "jDirectionIncrementInDegrees": 30,
    }
    grid |= {"latitudeOfFirstGridPointInDegrees": 90, "latitudeOfLastGridPointInDegrees": -90}
    grid |= {"longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 330}
    with open(path, "wb") as file:
        for hour, levels in zip(hours, values, strict=True):
            for level, field in zip((500, 850), levels, strict=True):
                message = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
                when = {"dataDate": 20200101, "dataTime": 0, "step": hour, "level": level}
                settings = {**grid, **when, "bitsPerValue": 24, "bitmapPresent": 1, **keys}
                for key, value in settings.items():
                    eccodes.codes_set(message, key, value)
                by_columns = keys.get("jPointsAreConsecutive")
                eccodes.codes_set_values(
                    message, field.ravel("F" if by_columns else "C").astype(float)
                )
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    return np.where(values == 9999, np.nan, values)


@pytest.mark.parametrize("by_columns", [0, 1])
def test_grib_by_level_and_valid_time(tmp_path, by_columns):
    values = write_grib(tmp_path / "a.grib", [6, 0, 12], jPointsAreConsecutive=by_columns)
    np.testing.assert_array_equal(steps(tmp_path, levels=[500, 850]), values[[1, 0, 2]])
    source = hr.weather.open(tmp_path)
    assert (source.latitude.tolist(), source.longitude.tolist()) == (
        list(LATITUDE),
        list(LONGITUDE),
    )
    assert os.listdir(tmp_path) == ["a.grib"]
    check_source(source, samples=2)
    os.truncate(tmp_path / "a.grib", (tmp_path / "a.grib").stat().st_size - 9)
    with pytest.raises(hr.DataError, match="a.grib: A GRIB message is cut short"):
        hr.weather.open(tmp_path)


def test_a_block_shuffle_decodes_each_chunk_once(tmp_path):
    path = write(tmp_path, "blosc.zarr", dataset(range(40)))
    loader = hr.Loader(hr.weather.open(path, variables="t", input_steps=3), 4, shuffle="block")
    assert sum(len(batch["x"]) for batch in loader) == 37
    assert loader.report().cache_misses == 10 * 2 * 3 * 3


@pytest.mark.parametrize("name", ["records.nc", "deflated.nc"])
def test_a_cut_file_fails_on_opening(tmp_path, name):
    path = write(tmp_path, name)
    os.truncate(path, path.stat().st_size - 5)
    with pytest.raises(hr.DataError, match=f"{name}: The file is cut short"):
        hr.weather.open(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "It is empty"), (b"PK\3\4..", "zip"), (b"<html>", "<html>")]
)
def test_a_failed_download_is_named(tmp_path, content, message):
    (tmp_path / "era5.nc").write_bytes(content)
    with pytest.raises(hr.DataError, match=f"era5.nc: .*{message}"):
        hr.weather.open(tmp_path)


@pytest.mark.parametrize("change", [{"lat": slice(None, None, -1)}, {"lon": slice(6)}])
def test_grids_that_differ_name_both_files(tmp_path, change):
    dataset([0, 1]).to_netcdf(tmp_path / "a.nc")
    dataset([2, 3]).isel(change).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(
        hr.DataError, match="b.nc: The grids differ.*a.nc is on 7 x 12, latitude 90"
    ):
        hr.weather.open(tmp_path)


def test_train_and_test_folders_are_not_read_as_one(years, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(years[0] / "train", tmp_path / split)
    with pytest.raises(hr.DataError, match="splits test, train"):
        hr.weather.open(tmp_path)


def test_a_file_cut_in_mid_epoch_is_named_or_skipped(tmp_path):
    generate.write_fourcastnet(tmp_path, {2015: 4, 2016: 4}, channels=2, shape=(300, 600))
    source = hr.weather.open(tmp_path / "train")
    skipping = hr.Loader(source, 2, on_error="skip", threads=0)
    assert all(batch["valid"].all() for batch in skipping)
    os.truncate(tmp_path / "train/2016.h5", 100)
    with pytest.raises(hr.DataError, match=r"2016.h5: The file has been cut short.*sample 3: 2016"):
        list(hr.Loader(source, 2, threads=2))
    assert [batch["valid"].sum() for batch in skipping] == [2, 1, 0]


@pytest.mark.parametrize(
    ("name", "chunk"),
    [("blosc.zarr", "t/0.1.0.0"), ("zstd.zarr", "t/c/0/1/0/0"), ("sharded.zarr", "t/c/0/0/0/0")],
)
def test_a_cut_zarr_chunk_or_a_deleted_store_is_an_error(tmp_path, name, chunk):
    path = write(tmp_path, name)
    source = hr.weather.open(path)
    os.truncate(path / chunk, (path / chunk).stat().st_size - 3)
    with pytest.raises(hr.DataError, match=f"{chunk}: The chunk of 't'"):
        everything(source)
    shutil.rmtree(path)
    with pytest.raises(hr.DataError, match="no such file"):
        everything(source)


def test_a_store_changed_in_place_is_read_afresh_when_opened_again(tmp_path):
    path = write(tmp_path, "zstd.zarr")
    assert hr.weather.open(path, variables="t")[0]["x"][0, 0, 0] == 500
    zarr.open_array(path / "t", mode="r+")[0] = 7
    assert hr.weather.open(path, variables="t")[0]["x"][0, 0, 0] == 7


def test_the_end_of_a_full_size_year(tmp_path):
    with open(tmp_path / "probe", "wb") as probe:
        probe.truncate(1 << 20)
    if (tmp_path / "probe").stat().st_blocks:
        pytest.skip("The file system has no sparse files, and the year would take 127 GB.")
    last = generate.frame(0, 21, (721, 1440))
    with h5py.File(tmp_path / "2018.h5", "w") as file:
        file.create_dataset("fields", (1460, *last.shape), np.float32)[-1] = last
    source = hr.weather.open(tmp_path)
    assert len(source) == 1459
    assert np.array_equal(source[-1]["y"], last[:20, :720])
    (tmp_path / "2018.h5").unlink()


def test_a_zarr_store_is_never_unpickled(tmp_path):
    metadata = write(tmp_path, "blosc.zarr") / "t/.zarray"
    metadata.write_text(
        json.dumps({**json.loads(metadata.read_text()), "filters": [{"id": "pickle"}]})
    )
    with pytest.raises(hr.DataError, match="codec 'pickle' makes Python objects"):
        hr.weather.open(tmp_path)


@pytest.fixture(scope="module")
def small_netcdf(tmp_path_factory):
    return write(tmp_path_factory.mktemp("fuzz"), "records.nc").read_bytes()


@given(changes=st.dictionaries(st.integers(4, 900), st.integers(0, 255), min_size=1, max_size=3))
def test_a_changed_netcdf3_header_gives_samples_or_an_error(
    small_netcdf, tmp_path_factory, changes
):
    content = bytearray(small_netcdf)
    for position, byte in changes.items():
        content[position] = byte
    path = tmp_path_factory.mktemp("changed") / "a.nc"
    path.write_bytes(content)
    try:
        outcome = str(hr.weather.open(path)[0]["x"].dtype)
    except hr.DataError as error:
        outcome = error.path
    assert outcome in ("float32", str(path))
