"""Every forecast option gives the same batches however a training job loads them."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr

import headrace as hr
from tests.weather.data import dataset

STEPS = {"input_steps": 2, "target_steps": 2, "thin": 2, "augment": True}


def weather(folder, **options):
    data = np.sqrt(dataset(range(12))).assign(co2=("time", np.arange(12.0)))
    members = xr.concat([data.t, data.t * 2], "member").assign_coords(member=[0, 1])
    data.assign(t=members, lsm=data.sp[0].drop_vars("time")).to_netcdf(folder / "a.nc")
    data.isel(lon=slice(None, None, 2)).to_netcdf(folder / "b.nc")
    options |= {"constants": ["lsm", "sin_latitude"], "forcings": ["co2", "cos_zenith"]}
    options |= {"select": {"member": "all"}, "mask_nan": True, "roll": True, **STEPS}
    stats = hr.statistics(hr.weather.open(folder / "a.nc", **options))
    return hr.weather.open(folder / "a.nc", **options, stats=stats)


def simulation(folder, **options):
    rng = np.random.default_rng(0)
    for name, size in (("a.nc", 8), ("b.nc", 4)):
        sizes = {"b": 3, "t": 9, "x": size, "y": size, "c": 2}
        axes = {"u": "btxyc", "heat": "btxy", "mask": "xy", "re": "b"}
        arrays = {n: (tuple(own), rng.random([sizes[a] for a in own])) for n, own in axes.items()}
        xr.Dataset(arrays).to_netcdf(folder / name)
    options |= {"variables": "u", "constants": "mask", "forcings": "heat", "scalars": "re"}
    options |= {"stored_layout": "BTXYC", "vectors": "u", "boundary": "periodic", **STEPS}
    return hr.simulation.open(folder / "a.nc", **options, normalize="zscore", split_ratio=1)


@pytest.fixture(scope="module", params=[weather, simulation])
def opener(request):
    return request.param


@pytest.fixture(scope="module", params=["differences", "target_path"])
def source(request, opener, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    if request.param == "differences":
        return opener(folder, differences=True, layout="THWC", dtype="float16")
    return opener(folder, target_path=folder / "b.nc", lead=0)


def batches(source, size=4, state=None, **options):
    with hr.Loader(source, size, shuffle=True, drop_last=True, **options) as loader:
        if state:
            loader.load_state_dict(state)
        return list(map(dict, loader))


@pytest.mark.slow
def test_ranks_resume_on_prepared_data(source, tmp_path):
    with hr.Loader(source, 4, shuffle=True, drop_last=True) as loader:
        next(iter(loader))
        state = json.loads(json.dumps(loader.state_dict()))
    hr.prepare(source, tmp_path, progress=False)
    copies = hr.open_prepared(tmp_path), pickle.loads(pickle.dumps(source))
    ranks = [batches(each, 2, state, rank=n, world_size=2) for n, each in enumerate(copies)]
    for whole, *parts in zip(batches(source)[1:], *ranks, strict=True):
        joined = {name: np.concatenate([part[name] for part in parts]) for name in whole}
        for name in whole:
            found, expected = (each[name][each["index"].argsort()] for each in (joined, whole))
            np.testing.assert_array_equal(found, expected, name, strict=True)


@pytest.mark.slow
def test_a_loading_process_makes_the_same_batches(source):
    np.testing.assert_equal(batches(source, processes=1), batches(source))
