"""Every domain and prepared data give the same bytes from a store as from a disk."""

import functools
import itertools
import pickle
import shutil

import numpy as np
import pytest
import xarray

import headrace as hr
from headrace.cli.main import main
from headrace.events import generate as events
from headrace.images import generate as images
from headrace.motion import generate as motion
from headrace.motion.generate_argoverse import write_argoverse
from headrace.mri import generate as mri
from headrace.simulation import generate as simulation
from headrace.testing import check_source
from headrace.weather import generate as weather
from tests.remote.support import assert_same_batches, batches

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Consolidated metadata")]

LAYOUTS = {}


def layout(write):
    """`write(folder)` makes some data, and returns the function that opens a copy of the folder."""
    LAYOUTS[write.__name__] = write
    return write


@layout
def fourcastnet(folder):
    weather.write_fourcastnet(folder, {2016: 5, 2017: 5}, channels=3, shape=(60, 120))
    options = {"crop": (20, 30), "roll": True, "augment": True}
    return lambda root: hr.weather.open(f"{root}/train", stats=f"{root}/stats", **options)


@layout
def argoverse(folder):
    write_argoverse(folder / "train", 4, roads=1, agents=6)
    options = {"representation": "polylines", "agents": "interest", "max_polylines": 16}
    return lambda root: hr.motion.open(f"{root}/train", augment=True, **options)


@layout
def netcdf(folder):
    weather.write_era5(folder / "a.nc", range(4), service="old", shape=(40, 80))
    weather.write_era5(folder / "b.nc", range(4, 8), shape=(40, 80))
    return lambda root: hr.concat([hr.weather.open(f"{root}/{name}") for name in ("a.nc", "b*")])


@layout
def zarr(folder, version=3):
    weather.write_era5(folder / "a.nc", range(6))
    with xarray.open_dataset(folder / "a.nc") as dataset:
        chunks = {name: {"chunks": (2, 3, 4, 6)} for name in dataset.data_vars}
        dataset.drop_encoding().to_zarr(folder / "a.zarr", zarr_format=version, encoding=chunks)
    return lambda root: hr.weather.open(f"{root}/a.zarr")


@layout
def grib(folder):
    import eccodes

    with (folder / "a.grib").open("wb") as file:
        for hour in range(5):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            eccodes.codes_set(message, "dataTime", 100 * hour)
            count = eccodes.codes_get_size(message, "values")
            eccodes.codes_set_values(message, np.random.default_rng(hour).random(count))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return hr.weather.open


@layout
def mattflow(folder):
    simulation.write_run(folder, frames=40, size=16)
    return hr.simulation.open


@layout
def well(folder):
    states = simulation.trajectories(5, 6, 16)
    simulation.write_well(folder / "a.hdf5", states, compression="gzip")
    return hr.simulation.open


@layout
def waymo(folder):
    motion.write_scenes(folder / "a.tfrecord", 2, roads=2, agents=8)
    motion.write_scenes(folder / "b.tfrecord.gz", 2, seed=2, roads=2, agents=8)
    return hr.motion.open


@layout
def nmnist(folder):
    events.write_dataset(folder, "nmnist", classes=3, events=500)
    return functools.partial(hr.events.open, dataset="nmnist")


@layout
def gestures(folder):
    events.write_dataset(folder, "dvsgesture", files=1, classes=3, events=30_000)
    return functools.partial(hr.events.open, dataset="dvsgesture")


@layout
def cifar(folder):
    images.write_cifar(folder, train=20, test=5)
    return functools.partial(hr.images.open, dataset="cifar10")


@layout
def mnist(folder):
    images.write_mnist(folder, train=20, test=5, suffix=".gz")
    return functools.partial(hr.images.open, dataset="mnist")


@layout
def pictures(folder):
    images.write_class_folders(folder / "train", 3, classes=["a", "b c"], sizes=[(40, 50)])
    return functools.partial(hr.images.open, dataset="folder", size=32)


@layout
def skm(folder):
    mri.write_skm(folder, [(32, 32, 12)] * 2)
    return functools.partial(hr.mri.open, patch=8, patches_per_scan=3, augment=True)


@layout
def nifti_and_dicom(folder):
    values = np.random.default_rng(0).integers(0, 999, (3, 40, 40, 8), np.int16)
    mri.write_nifti(folder / "a.nii", values[0])
    mri.write_nifti(folder / "b.nii.gz", values[1])
    mri.write_dicom(folder / "c", values[2])
    return functools.partial(hr.mri.open, patch=4, patches_per_scan=2)


@layout
def prepared(folder, write=fourcastnet, **options):
    raw = folder.with_name(f"{folder.name}-raw")
    raw.mkdir()
    hr.prepare(write(raw)(raw), folder, shard_bytes=200_000, **options)
    return hr.open_prepared


@layout
def prepared_and_compressed(folder):
    return prepared(folder, skm, compress=True)


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        return folder, LAYOUTS[name](folder)

    return write


@pytest.fixture(params=LAYOUTS)
def opener(request, written, bucket):
    folder, opener = written(request.param)
    shutil.copytree(folder, bucket, dirs_exist_ok=True)
    return opener


def assert_same_source(remote, local):
    assert (len(remote), remote.spec) == (len(local), local.spec)
    assert remote.fingerprint() == local.fingerprint()
    assert_same_batches(batches(pickle.loads(pickle.dumps(remote))), batches(local))


@pytest.mark.heavy
def test_each_store(bucket, store, opener):
    assert_same_source(opener(store), opener(bucket))


@pytest.mark.heavy
def test_a_server_that_does_everything_wrong(bucket, web, url, opener):
    faults = itertools.cycle([None, 503, None, "cut", None, None, "drop", None, None, 429, None])
    web.fault, web.delay, web.ranges = lambda: next(faults), 0.001, "ignored"
    hr.configure_remote(url, retries=30)
    assert_same_source(opener(url), opener(bucket))


def test_the_contract(bucket, url):
    check_source(netcdf(bucket)(url), samples=3)


@pytest.mark.parametrize("write", [zarr, functools.partial(zarr, version=2), prepared])
def test_a_server_that_lists_no_folders(bucket, web, url, write):
    opener = write(bucket)
    web.lists_folders = False
    assert_same_source(opener(url), opener(bucket))


def test_inspect_finds_the_domain(bucket, url, opener, capsys):
    status = main(["inspect", str(bucket)])
    local = capsys.readouterr().out
    assert main(["inspect", url]) == status
    assert capsys.readouterr().out == local.replace(str(bucket), url)


def test_preparing_again_sees_a_replaced_picture(bucket, store, tmp_path):
    images.write_class_folders(bucket / "train", 20, classes=["a"], sizes=[(8, 8)])
    for _ in range(2):
        source = hr.images.open(store, dataset="folder", size=8, augment=False)
        stored = hr.prepare(source, tmp_path / "pictures")
        assert_same_batches(batches(stored, 1, 20), batches(source, 1, 20))
        # The fingerprint looks into 16 files, and not into this one.
        shutil.copy(bucket / "train/a/image_0001.jpg", bucket / "train/a/image_0005.jpg")
