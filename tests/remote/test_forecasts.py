"""Forecast options whose files, targets and statistics lie in a store."""

import numpy as np
import pytest
import zarr

import headrace as hr
from headrace.simulation import generate
from tests.weather.data import dataset, everything, write_anemoi

pytestmark = pytest.mark.slow


def assert_alike(open_at, bucket, store):
    local, remote = (everything(open_at(root)) for root in (bucket, store))
    np.testing.assert_equal(dict(remote), dict(local))


def test_weather(bucket, store):
    values = np.random.default_rng(0).random((6, 2, 2, 84), np.float32)
    path = write_anemoi(bucket / "a.zarr", values, ["t", "z"], constant_fields=["z"])
    zarr.consolidate_metadata(path)
    dataset().assign(co2=("time", np.arange(6.0))).to_netcdf(bucket / "a.nc")
    options = {"select": {"member": "all"}, "constants": "z", "differences": True, "stride": 2}

    def members(root):
        return hr.weather.open(f"{root}/a.zarr", stats=f"{root}/a.zarr", **options)

    def pairs(root):
        return hr.weather.open(f"{root}/a.nc", target_path=f"{root}/a.nc", forcings="co2", thin=2)

    assert_alike(members, bucket, store)
    assert_alike(pairs, bucket, store)


def test_simulation(bucket, store):
    states = generate.trajectories(2, 5, 6)
    generate.write_well(bucket / "a.hdf5", states)
    (bucket / "stats.yaml").write_text("mean: {height: 1}\nstd: {height: 2}")
    np.save(bucket / "drops.npy", [3])
    zarr.open_group(bucket / "a.zarr", mode="w", zarr_format=2).create_array("u", data=states)
    zarr.consolidate_metadata(bucket / "a.zarr")
    options = {"normalize": "zscore", "ghost": 0, "split_ratio": 1, "scalars": True}

    def well(root):
        files = {"stats": f"{root}/stats.yaml", "drops": f"{root}/drops.npy"}
        return hr.simulation.open(f"{root}/a.hdf5", variables="height", **files, **options)

    def named(root):
        arrays = {"variables": "u", "stored_layout": "BTCYX"}
        return hr.simulation.open(f"{root}/a.zarr", **arrays, differences=True, **options)

    assert_alike(well, bucket, store)
    assert_alike(named, bucket, store)
