"""Targets, constants, forcings, differences, scalars, named arrays and PDEBench's other parts."""

import h5py
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.base.errors import DataError, DataWarning
from headrace.simulation import generate
from headrace.simulation.tools import plot
from headrace.testing import check_source
from tests.simulation.reference import everything, random_run, save_run

RNG = np.random.default_rng(0)
STATES = RNG.normal(1, 0.0005, (3, 9, 3, 8, 8)).astype(np.float32)
VALUES = STATES.swapaxes(-1, -2)  # As The Well stores them: (x, y).
SLOPE = RNG.normal(size=(3, 8, 8, 2)).astype(np.float32)
SCALARS = {"Re": np.float32(40), "mass": RNG.random(3), "heat": RNG.random((3, 9))}


@pytest.fixture(scope="module")
def well(tmp_path_factory):
    path = generate.write_well(tmp_path_factory.mktemp("well") / "a.hdf5", STATES)
    with h5py.File(path, "a") as file:
        file.create_dataset("t1_fields/slope", data=SLOPE).attrs["time_varying"] = False
        file["t1_fields"].attrs["field_names"] = ["momentum", "slope"]
        file["scalars"].attrs["field_names"] = list(SCALARS)
        for name, values in SCALARS.items():
            flags = {"sample_varying": values.ndim > 0, "time_varying": values.ndim > 1}
            file.create_dataset(f"scalars/{name}", data=values).attrs.update(flags)
    return path


def assert_same_prepared(source, folder):
    check_source(source, samples=3)
    prepared = hr.prepare(source, folder, progress=False)
    for name, values in everything(source).items():
        assert_array_equal(everything(prepared)[name], values, name)
    return prepared


@pytest.mark.parametrize("layout", ["CHW", "HWC", "TCHW", "THWC"])
def test_z_scored_differences(well, layout, tmp_path):
    options = {"constants": "slope", "stride": 2, "target_steps": 2, "ghost": 0, "layout": layout}
    source = hr.simulation.open(well, **options, normalize="zscore", differences=True)
    wide, axes = VALUES.astype(np.float64), (0, 1, 3, 4)
    std = (wide[:, 2:] - wide[:, :-2]).std(axes)
    x = ((wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True))[0, 1:4:2]
    changes = np.diff(wide[0, 3::2], axis=0)

    def laid_out(steps):
        steps = steps if "T" in layout else np.concatenate(steps)
        return np.moveaxis(steps, -3, -1) if layout.endswith("C") else steps

    sample = source[1]
    assert_allclose(sample["x"], laid_out(x if "T" in layout else x[::-1]), atol=2e-4)
    assert_allclose(sample["y"], laid_out(changes / std[:, None, None]), rtol=1e-5)
    assert_allclose(source.denormalize(sample["y"][None])[0], laid_out(changes), rtol=1e-5)
    slope = source.denormalize(sample["constants"], "constants")
    assert_allclose(slope if layout[-1] == "C" else np.moveaxis(slope, 0, -1), SLOPE[0], atol=1e-6)
    for each in (source, assert_same_prepared(source, tmp_path)):
        stats = hr.statistics(each)
        assert (stats.stride, stats.names[3:]) == (2, ("slope_x", "slope_y"))
        assert_allclose(stats.stride_diff_std, [*std, 0, 0], rtol=1e-6)
    with pytest.raises(ValueError, match="are for stride 2"):
        hr.simulation.open(well, constants="slope", differences=True, stats=stats)


def test_all_fields_share_the_symmetry_and_ghost_cells(well, tmp_path):
    options = {"augment": True, "thin": 2, "input_steps": 1, "layout": "TCHW"}
    plain = everything(hr.simulation.open(well, **options, target_steps=2))
    source = hr.simulation.open(
        well,
        **options,
        target_steps=2,
        variables="height",
        targets="momentum",
        constants="slope",
        forcings=["momentum", "heat"],
        differences=True,
    )
    batch = everything(source)
    assert_array_equal(batch["constants"], plain["x"][:, 0, 3:])
    assert_array_equal(batch["forcing"][:, 0, :2], plain["x"][:, 0, 1:3])
    assert_array_equal(batch["forcing"][:, 1:, :2, 2:-2, 2:-2], plain["y"][:, :, 1:3])
    assert_array_equal(batch["y"], np.diff(batch["forcing"][:, :, :2, 2:-2, 2:-2], axis=1))
    assert_allclose(batch["forcing"][8, :, 2, 0, 5], SCALARS["heat"][1, 1:4], rtol=1e-6)
    thinned = hr.simulation.open(well, thin=3, ghost=0)[0]["y"][:3]
    assert_array_equal(thinned, VALUES[0, 2, :, ::3, ::3])
    assert_same_prepared(source, tmp_path)


def test_scalars_and_trajectories(well, tmp_path):
    (copy := tmp_path / "b.hdf5").write_bytes(well.read_bytes())
    options = {"split": "test", "split_by": "trajectory", "split_ratio": 0.9, "every": 3}
    source = hr.simulation.open([well, copy], **options, scalars=True)
    batch = everything(source)
    assert batch["trajectory"].tolist() == [4, 4, 5, 5]
    assert batch["frame"].tolist() == [4, 7, 4, 7]
    assert_allclose(batch["scalars"][1], [40, SCALARS["mass"][1], SCALARS["heat"][1, 6]], 1e-6)
    assert hr.simulation.open(well, scalars=["mass", "Re"])[0]["scalars"][1] == 40
    assert_same_prepared(source, tmp_path / "prepared")
    with pytest.raises(ValueError, match="no scalar 'Ra'"):
        hr.simulation.open(well, scalars="Ra")


def test_the_wells_statistics(well, tmp_path):
    (stats := tmp_path / "stats.yaml").write_text(
        "mean: {height: 1.0, momentum: [0.0, 2.0], slope: [0.0, 0.0]}\n"
        "std: {height: 5E-4, momentum: [2.0, 4.0], slope: [1.0, 1.0]}\n"
        "std_delta: {height: 1.0E-05, momentum: [0.5, 0.25]}\n"
    )
    options = {"constants": "slope", "normalize": "zscore", "stats": stats, "ghost": 0}
    assert_allclose(hr.simulation.open(well, **options)[0]["y"][2], (VALUES[0, 2, 2] - 2) / 4)
    y = hr.simulation.open(well, **options, differences=True)[0]["y"]
    assert_allclose(y[0], (VALUES[0, 2, 0] - VALUES[0, 1, 0]) / 1e-5, rtol=1e-6)
    with pytest.raises(ValueError, match="are for stride 1"):
        hr.simulation.open(well, **options, differences=True, stride=2)
    stats.write_text("mean: {height: [1, 2]}\nstd: {height: 1}")
    with pytest.raises(DataError, match="stats.yaml.*The Well's statistics"):
        hr.simulation.open(well, **options)


def test_other_targets_are_matched_by_trajectory_and_frame(well, tmp_path):
    fine = STATES[:2, :7].repeat(2, -1).repeat(2, -2)
    paths = [generate.write_well(tmp_path / f"{n}.hdf5", fine[n : n + 1]) for n in range(2)]
    options = {"lead": 0, "input_steps": 1, "ghost": 0, "augment": True, "constants": "slope"}
    with pytest.warns(DataWarning, match="13 samples are left out"):
        source = hr.simulation.open(well, target_path=paths, **options, normalize="zscore")
    batch = everything(source)
    x, y = (source.denormalize(batch[name], name) for name in "xy")
    assert_allclose(y[..., ::2, ::2], x, atol=1e-6)
    assert batch["frame"].tolist() == [*range(7)] * 2
    assert_same_prepared(source, tmp_path / "prepared")
    with pytest.raises(ValueError, match="no time in common"):
        hr.simulation.open(well, target_path=paths, frames=(7, 9))


@pytest.mark.parametrize("kind", ["NETCDF3_64BIT", "NETCDF4", "zarr", "h5"])
def test_any_arrays_are_read_by_name(kind, tmp_path):
    data = xr.Dataset(
        {
            "u": (("run", "t", "c", "a", "b"), VALUES[:, :, 1:] * 1000),
            "p": (("run", "t", "a", "b"), VALUES[:, :, 0] * 1000),
            "mask": (("a", "b"), SLOPE[0, ..., 0]),
            "depth": (("run", "once", "a", "b"), SLOPE[:, None, ..., 1]),
            "tide": ("t", SCALARS["heat"][0]),
            "mass": ("run", SCALARS["mass"]),
        }
    )
    path = tmp_path / "in" / f"a.{kind if kind.islower() else 'nc'}"
    path.parent.mkdir()
    packed = {"p": {"dtype": "i2", "scale_factor": 1e-3, "add_offset": 1000.0, "_FillValue": -9999}}
    data.p[1, 3, 0, 0] = np.nan
    if kind == "h5":
        with h5py.File(path, "w") as file:
            file.update({name: array.values for name, array in data.items()})
    elif kind == "zarr":
        data.to_zarr(path, encoding=packed, zarr_format=2)
    else:
        data.to_netcdf(path, format=kind, encoding=packed)
    options = {"constants": ["mask", "depth"], "forcings": "tide", "scalars": "mass", "ghost": 0}
    options |= {"variables": ["p", "u"], "stored_layout": "BTCXY", "split": "all"}
    source = hr.simulation.open(path.parent, **options)
    sample = source[8]
    assert source.variables == ("p", "u_0", "u_1")
    assert_allclose(sample["y"], [data.p[1, 3], *data.u[1, 3]], atol=1e-3)
    assert_array_equal(sample["constants"], [data["mask"], data.depth[1, 0]])
    assert_allclose(sample["forcing"][:, 2, 2], data.tide[1:4], rtol=1e-6)
    assert_allclose(sample["scalars"], data.mass[1:2], rtol=1e-6)
    assert_same_prepared(source, tmp_path / "prepared")
    with pytest.raises(ValueError, match="no variable 'q'"):
        hr.simulation.open(path, variables="q", stored_layout="BTXY")


def test_darcy_flow_and_pdebenchs_test_set(tmp_path):
    nu, solution = RNG.random((25, 8, 8), "f4"), RNG.random((25, 1, 8, 8), "f4")
    with h5py.File(path := tmp_path / "2D_DarcyFlow_beta1.0_Train.hdf5", "w") as file:
        file.update({"nu": nu, "tensor": solution, "x-coordinate": range(8)})
        file["y-coordinate"] = range(8)
    options = {"variables": ["nu"], "targets": ["tensor"], "input_steps": 1, "lead": 0}
    common = {"split_by": "pdebench", "ghost": 0}
    for split, rows in (("test", slice(2)), ("train", slice(2, None))):
        batch = everything(hr.simulation.open(path, split=split, **options, **common))
        assert_array_equal(batch["x"][:, 0], nu[rows])
        assert_array_equal(batch["y"], solution[rows])
    groups = generate.write_pdebench_groups(tmp_path / "g.h5", STATES[:, :3].repeat(5, 0))
    source = hr.simulation.open(groups, split="test", **common, scalars=True)
    assert everything(source)["trajectory"].tolist() == [13, 14]
    check_source(source)
    assert_same_prepared(source, tmp_path / "prepared")
    with pytest.raises(DataError, match="only a training and a test split"):
        hr.simulation.open(groups, split="val", **common)


def test_the_force_can_be_a_constant(tmp_path):
    with h5py.File(tmp_path / "ns_incom.h5", "w") as file:
        file.update({"velocity": np.moveaxis(VALUES[:, :, 1:], 2, -1), "force": SLOPE})
    source = hr.simulation.open(tmp_path, split="all", constants=["force"], ghost=0)
    assert source.variables == ("velocity_x", "velocity_y")
    assert_array_equal(source[-1]["constants"], np.moveaxis(SLOPE[2], -1, 0))
    with pytest.raises(ValueError, match="changes with time"):
        hr.simulation.open(tmp_path, constants=["velocity"], ghost=0)


def test_drops_are_named_and_respect_the_lead(tmp_path):
    folder = save_run(tmp_path / "run", random_run(), [0, 3])
    np.save(folder / "mine.npy", [0, 6])
    options = {
        "drops": folder / "mine.npy",
        "frames": (0, 10),
        "input_steps": 1,
        "split": "all",
        "ghost": 0,
    }
    for lead, labels in ((0, range(10)), (2, [2, 3, 4, 5, 8, 9])):
        batch = everything(hr.simulation.open(folder, lead=lead, **options))
        assert batch["frame"].tolist() == list(labels)
        assert_array_equal(batch["x"], random_run()[batch["frame"] - lead])


def test_steps_on_an_axis_are_drawn_in_order(well):
    source = hr.simulation.open(well, targets="momentum", layout="THWC", lead=2)
    plot.draw(source, [0], figure := Figure())
    titles = [axes.get_title() for axes in figure.axes[:3]]
    assert titles == ["input: frame 0", "input: frame 1", "label: frame 3"]


@pytest.mark.parametrize("kind", ["train_ds", "channelwise_frame", "channelwise_batch"])
def test_forcings_are_normalised_like_any_channel(well, kind):
    names = ["height", "momentum"]
    options = {"variables": names, "forcings": names, "normalize": kind, "layout": "TCHW"}
    batch = everything(hr.simulation.open(well, **options))
    if kind == "channelwise_batch":  # Each field is measured by itself.
        assert_allclose(batch["forcing"][..., 2:-2, 2:-2].mean((0, 1, 3, 4)), 0, atol=1e-4)
    else:
        assert_array_equal(batch["forcing"][:, :2], batch["x"])


def test_values_are_not_taken_for_paths(well):
    with pytest.raises(ValueError, match="read from files"):
        hr.simulation.open(xr.Dataset({"u": ("t", [1, 2])}))
    with pytest.raises(ValueError, match="drops takes the path"):
        hr.simulation.open(well, drops=[3, 5])
