"""Each domain: batches equal the original's with its files gone, and no changed file is missed."""

import os
import shutil

import numpy as np
import pytest
import xarray

import headrace as hr
from headrace.base.kinds import kind_of
from headrace.events import generate as events
from headrace.images import generate as images
from headrace.motion import generate as motion
from headrace.mri import generate as mri
from headrace.preparation.manifest import Manifest
from headrace.preparation.shards import lay_out
from headrace.simulation import generate as simulation
from headrace.weather import generate as weather
from tests.preparation.support import assert_same_source, shards, stamps
from tests.sources import assert_same_batches, run

# The ERA5 file has a gap on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::headrace.DataWarning")

E, P = hr.events, hr.images
STATS = hr.Statistics(np.arange(1, 5), np.arange(2, 6))


def write_pairs(folder):
    rng = np.random.default_rng(0)
    for name, shape, dtype in [("a", (40, 70, 9), "i2"), ("b", (35, 33, 36), "f4")]:
        values = (rng.random(shape) * 999).astype(dtype)
        for kind, array in [("images", values), ("labels", (values > 990).astype("u1"))]:
            (folder / kind).mkdir(exist_ok=True)
            mri.write_nifti(folder / kind / f"{name}.nii.gz", array)


def write_zarr(folder):
    weather.write_era5(folder / "a.nc", range(0, 60, 6))
    with xarray.open_dataset(folder / "a.nc") as dataset:
        dataset.drop_encoding().drop_vars("expver", errors="ignore").to_zarr(
            folder / "a.zarr", zarr_format=2, consolidated=False
        )
    (folder / "a.nc").unlink()


WRITERS = {
    "fourcastnet": lambda f: weather.write_fourcastnet(f, {2015: 7, 2016: 5}, 4, (9, 16)),
    "era5": lambda f: weather.write_era5(f / "a.nc", [0, 6, 12, 24, 30, 36, 42], service="old"),
    "cosmo": lambda f: weather.write_cosmo(f, range(4), (12, 14)),
    "zarr": write_zarr,
    "mattflow": lambda f: simulation.write_run(f, 40, 8),
    "well": lambda f: simulation.write_well(f / "a.h5", simulation.trajectories(3, 6, 8)),
    "records": lambda f: motion.write_scenes(f / "a.tfrecord", 2, roads=2),
    "nmnist": lambda f: events.write_dataset(f, "nmnist", events=300, classes=3),
    "gestures": lambda f: events.write_dataset(f, "dvsgesture", files=1, events=300, classes=3),
    "cifar": lambda f: images.write_cifar(f, 10, 5),
    "photos": lambda f: images.write_class_folders(f, 2, sizes=[(40, 50), (61, 37)]),
    "skm": lambda f: mri.write_skm(f, [(40, 36, 20), (40, 36, 20)]),
    "nifti": write_pairs,
}
DRAWN = {"augment": True, "roll": True, "crop": (5, 7)}
CASES = [
    ("weather", "fourcastnet", {**DRAWN, "stats": STATS, "noise": 0.1, "input_steps": 2}),
    ("weather", "fourcastnet", {"targets": [2], "stride": 2, "grid": "linear", "layout": "HWC"}),
    ("weather", "era5", {**DRAWN, "zenith": True, "latitude_order": "ascending"}),
    ("weather", "era5", {"longitude": (300, 60), "dtype": "bfloat16", "every": 2}),
    ("weather", "era5", {**DRAWN, "dtype": "int16", "target_steps": 2}),
    ("weather", "cosmo", {"fill_levels": True, "fill_nan": 0, "target_steps": 0}),
    ("weather", "zarr", {"corner": (1, 2), "crop": 4}),
    ("simulation", "mattflow", {"normalize": "channelwise_train_ds"}),
    ("simulation", "mattflow", {"normalize": "batch", "layout": "HWC", "target_steps": 2}),
    ("simulation", "well", {"split": "all", "augment": True, "dtype": "float64", "stride": 2}),
    ("motion", "records", {"size": 32, "vectors": True}),
    (
        "events",
        "nmnist",
        {"dataset": "nmnist", "augment": True, "label_transform": np.eye(10).__getitem__},
    ),
    ("events", "nmnist", {"dataset": "nmnist", "augment": False, "size": None, "time_first": True}),
    ("events", "nmnist", {"dataset": "nmnist", "time_window": 70_000, "layout": "THWC"}),
    ("events", "nmnist", {"dataset": "nmnist", "representation": "events"}),
    ("events", "nmnist", {"dataset": "nmnist", "representation": "voxels", "dtype": "float16"}),
    ("events", "gestures", {"dataset": "dvsgesture"}),
    (
        "events",
        "gestures",
        {
            "dataset": "dvsgesture",
            "event_transform": [E.CenterCrop(100), E.RandomFlip(), E.MergePolarities()],
        },
    ),
    ("images", "cifar", {"dataset": "cifar10", "label_transform": lambda label: label % 2}),
    ("images", "cifar", {"dataset": "cifar10", "split": "test", "time_steps": 2}),
    ("images", "photos", {"dataset": "folder", "size": 16}),
    ("images", "photos", {"dataset": "folder", "size": 16, "augment": False, "layout": "HWC"}),
    (
        "images",
        "photos",
        {
            "dataset": "folder",
            "transform": [P.Resize(24), P.RandomCrop(20), P.RandomFlip().fixed(flip=True)],
        },
    ),
    ("mri", "skm", {"echo": "echo1-echo2-mc", "normalize": "standard_score", "augment": True}),
    ("mri", "skm", {"echo": "rss", "patch": 24, "grid": True, "layout": "XYZC", "flip_rl": True}),
    ("mri", "nifti", {"patch": (8, 34, 20), "patches_per_scan": 4, "foreground": 0.5}),
    ("mri", "nifti", {"shape": (20, 38, 50), "normalize": "min_max", "dtype": "float16"}),
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folders = {}

    def folder(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            WRITERS[name](folders[name])
        return folders[name]

    return folder


def opened(domain, folder, options):
    if (folder / "labels").exists():
        return hr.mri.open(folder / "images", labels=folder / "labels", **options)
    return getattr(hr, domain).open(folder, **options)


def keys(source):
    return list(Manifest(source, lambda table: lay_out(table, 1 << 28, False)).tables)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES)), ids=lambda c: str(c)[:20])
def test_batches_are_the_same_without_the_original_files(written, tmp_path, number, case):
    domain, data, options = case
    source = opened(domain, written(data), options)
    shutil.copytree(written(data), tmp_path / "copy")
    copy = opened(domain, tmp_path / "copy", options)
    hr.prepare(copy, tmp_path / "out", compress=number % 2, shard_bytes=300_000, version=1)
    shutil.rmtree(tmp_path / "copy")
    prepared = hr.open_prepared(tmp_path / "out")
    assert_same_source(prepared, source)
    assert prepared.summary() == source.summary()
    np.testing.assert_equal(prepared.draws(1, seed=3), source.draws(1, seed=3))
    assert list(getattr(prepared, "classes", None) or ()) == list(
        getattr(source, "classes", None) or ()
    )
    hr.testing.check_source(prepared, samples=2)
    # The copy has the same sizes and dates, so with a version nothing is written again.
    before = stamps(tmp_path / "out")
    hr.prepare(source, tmp_path / "out", compress=number % 2, shard_bytes=300_000, version=1)
    assert stamps(tmp_path / "out") == before


@pytest.mark.parametrize("data", [name for name in WRITERS if name != "cifar"])
def test_every_file_that_is_read_counts(written, data):
    domain, _, options = next(case for case in CASES if case[1] == data)
    folder = written(data)
    # These are read whole when the data is opened, or belong to another split.
    files = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and path.suffix not in (".json", ".csv", ".txt")
        and not {"test", "Test", "stats"} & set(path.parts)
        and not path.name.startswith(("user24", "drop"))
    ]
    assert files
    for path in files[:: max(1, len(files) // 8)]:
        before = keys(opened(domain, folder, options))
        os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
        assert keys(opened(domain, folder, options)) != before, path


@pytest.mark.parametrize(
    ("domain", "data", "common", "stored", "on_top"),
    [
        ("weather", "fourcastnet", {}, [{"variables": [1, 0, 2, 3]}], [DRAWN, {"stats": STATS}]),
        ("weather", "cosmo", {}, [{"fill_levels": True}], [{"input_steps": 2}]),
        ("simulation", "mattflow", {}, [{"variables": [0, 2, 1]}], [{"ghost": 0}]),
        ("motion", "records", {}, [{"metres_per_pixel": 2}], []),
        (
            "events",
            "nmnist",
            {"dataset": "nmnist"},
            [{"lossless": True}, {"event_transform": E.Denoise(9)}, {"resize": "count"}],
            [{"augment": False}],
        ),
        (
            "images",
            "photos",
            {"dataset": "folder", "transform": [P.Resize(24), P.RandomCrop(9)]},
            [{"reduce_to": 8}, {"transform": [P.Resize(25), P.RandomCrop(9)]}],
            [{"transform": [P.Resize(24), P.RandomCrop(8)]}],
        ),
        (
            "mri",
            "skm",
            {},
            [{"echo": "echo2"}, {"aggregate_cartilage": False}, {"normalize": "min_max"}],
            [{"patch": 8}],
        ),
    ],
)
def test_only_options_that_shape_rows_rebuild_them(written, domain, data, common, stored, on_top):
    before = keys(opened(domain, written(data), common))
    for options in stored + on_top:
        found = keys(opened(domain, written(data), common | options))
        assert (found == before) == (options in on_top), options


def test_weather_stores_each_step_once_and_keeps_its_attributes(written, tmp_path):
    source = hr.weather.open(written("era5"), input_steps=2, latitude=(0, 90))
    prepared = hr.prepare(source, tmp_path).base
    with np.load(*shards(tmp_path)) as shard:
        assert len(shard["values/00000"]) == 7
    assert prepared.input_channels == source.input_channels
    assert prepared.dates(prepared[0]["time"]) == source.dates(source[0]["time"])
    np.testing.assert_array_equal(prepared.latitude, source.latitude)


@pytest.mark.parametrize("data", ["fourcastnet", "era5"])
def test_prepared_weather_has_the_statistics_of_its_files(written, tmp_path, data):
    source = hr.weather.open(written(data), **DRAWN)
    found, expected = hr.statistics(hr.prepare(source, tmp_path)), hr.statistics(source)
    for name, figures in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), figures)


def test_statistics_of_prepared_weather_cover_the_stored_steps(written, tmp_path):
    source = hr.weather.open(written("fourcastnet"), variables=[0], targets=[0, 3])
    found = hr.statistics(hr.prepare(source, tmp_path / "a"))
    inputs, targets = ([sample[name][-1] for sample in source] for name in "xy")
    assert found.names == hr.statistics(source).names
    np.testing.assert_allclose(found.mean, np.mean([inputs, targets], (1, 2, 3), float), 1e-12)
    filled = hr.prepare(hr.weather.open(written("cosmo"), fill_levels=True), tmp_path / "b")
    with pytest.raises(ValueError, match="levels filled"):
        hr.statistics(filled)


def test_a_symmetry_is_stored_without_code(written, tmp_path):
    source = hr.simulation.open(written("well")).transform(hr.simulation.Symmetry("mirrors"))
    hr.prepare(source, tmp_path)
    assert_same_source(hr.open_prepared(tmp_path), source)


def test_an_xarray_dataset_counts_by_all_its_values(written, tmp_path):
    dataset = xarray.load_dataset(written("era5") / "a.nc").isel(time=slice(3))
    hr.prepare(hr.weather.open(dataset), tmp_path)
    dataset["t"][2, 2, 0, 0] += 1
    source = hr.weather.open(dataset)
    assert_same_source(hr.prepare(source, tmp_path), source)


def test_a_simulation_keeps_its_normalizer_and_statistics(written, tmp_path):
    source = hr.simulation.open(written("mattflow"), normalize="train_ds")
    prepared = hr.prepare(source, tmp_path)
    assert (prepared.base.normalizer, prepared.base.padding) == (source.normalizer, source.padding)
    np.testing.assert_array_equal(prepared.base.statistics.std, source.statistics.std)
    np.testing.assert_array_equal(hr.statistics(prepared).diff_std, hr.statistics(source).diff_std)


@pytest.mark.parametrize("case", [CASES[10], CASES[11], CASES[20]], ids=lambda case: case[0])
def test_classes_are_balanced_as_before(written, tmp_path, case):
    source = opened(case[0], written(case[1]), case[2])
    both = (hr.prepare(source, tmp_path), source)
    assert_same_batches(*(run(hr.Loader(one, 4, weights="balanced")) for one in both))


def halve(value):
    return value[::2] if isinstance(value, np.ndarray) else value.reduce(2)


@pytest.mark.parametrize(
    ("domain", "data", "options"),
    [
        ("events", "nmnist", {"dataset": "nmnist", "event_transform": halve}),
        ("events", "nmnist", {"dataset": "nmnist", "frame_transform": halve}),
        ("images", "photos", {"dataset": "folder", "transform": [halve, P.RandomCrop(9)]}),
        ("images", "cifar", {"dataset": "cifar10", "transform": [P.Pad(2), halve]}),
    ],
)
def test_functions_run_on_top_and_are_passed_back(written, tmp_path, domain, data, options):
    source = opened(domain, written(data), options)
    hr.prepare(source, tmp_path)
    assert_same_source(hr.open_prepared(tmp_path, code=[halve]), source)
    with pytest.raises(ValueError, match="halve"):
        hr.open_prepared(tmp_path)


def test_every_exported_transform_can_be_restored():
    for domain, base in [(E, E.EventTransform), (P, hr.Transform)]:
        exported = [getattr(domain, name) for name in domain.__all__]
        for kind in (one for one in exported if isinstance(one, type) and one is not base):
            assert kind_of(object.__new__(kind)), kind
