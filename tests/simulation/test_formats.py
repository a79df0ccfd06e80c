"""Each file layout, however it was saved."""

import os

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.io.local import MOST_OPEN_FILES
from headrace.simulation import generate
from headrace.simulation.tools import detect
from headrace.testing import check_source
from tests.simulation import reference
from tests.simulation.reference import RAW, everything, joined, random_run, random_states, save_run

STATES = random_states()
WRITERS = {
    "well": (generate.write_well, {}),
    "groups": (generate.write_pdebench_groups, {"vectors": [(1, 2)]}),
    "fields": (generate.write_pdebench_fields, {"variables": ["density", "Vx", "Vy"]}),
}
STORAGE = [
    {},
    {"dtype": ">f8"},
    {"compression": "lzf", "chunks": True},
    {"compression": "gzip", "shuffle": True},
    {"chunks": True},
]


def add_field(root, rank, name, values, **attrs):
    group = root[f"t{rank}_fields"]
    group.attrs["field_names"] = [*group.attrs["field_names"], name]
    group.create_dataset(name, data=values).attrs.update(attrs)


def labels(path, **options):
    return everything(hr.simulation.open(path, **RAW, **options))["y"]


def stored_labels(states):
    return np.concatenate(states[:, 2:]).swapaxes(2, 3)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("layout", WRITERS)
def test_hdf5_values(tmp_path, layout, storage):
    write, options = WRITERS[layout]
    path = write(tmp_path / "a.h5", STATES, **storage)
    batch = everything(hr.simulation.open(path, split="all", stride=2, **options))
    assert_array_equal(batch["y"], np.concatenate(STATES[:, 4:]).swapaxes(2, 3))
    inputs = np.concatenate(STATES[:, [[2, 0], [3, 1]]])
    assert_array_equal(batch["x"], joined(reference.pad(inputs, 2)).swapaxes(2, 3))
    assert_array_equal(labels(path, split="all", **options), stored_labels(STATES))


@pytest.mark.parametrize("code", range(8))
@pytest.mark.parametrize("layout", WRITERS)
def test_symmetries_follow_named_axes(tmp_path, layout, code):
    write, options = WRITERS[layout]
    states = random_states(1, 3, 9, 9)
    path = write(tmp_path / "a.h5", states)
    source = hr.simulation.open(path, split="all", augment=True, symmetries=code, **options)
    assert_array_equal(source[0]["y"], reference.turn(states[0, 2], code).swapaxes(1, 2))


@pytest.mark.parametrize("layout", WRITERS)
def test_contract(tmp_path, layout):
    write, options = WRITERS[layout]
    for number in range(2):
        write(tmp_path / f"{number}.h5", STATES + number, compression="gzip")
    source = hr.simulation.open(tmp_path, augment=True, normalize="train_ds", **options)
    check_source(source, samples=4)
    assert source.describe(5) in [f"frame 3 of trajectory {name} of 0.h5" for name in (1, "0001")]
    assert detect.recognise(str(tmp_path)) == {}
    with hr.Loader(source, len(source), shuffle="block", threads=0) as loader:
        assert sorted(loader.batch(0, 0)["index"]) == list(range(len(source)))


def test_chunks_that_span_frames_and_trajectories(tmp_path):
    path = generate.write_pdebench_fields(
        tmp_path / "a.h5", STATES, compression="lzf", chunks=(2, 4, 4, 3)
    )
    found = labels(path, split="all", variables=["density", "Vx", "Vy"])
    assert_array_equal(found, stored_labels(STATES))


@pytest.mark.parametrize("code", range(8))
def test_tensors_turn_and_reflect_like_products_of_vectors(tmp_path, code):
    path = generate.write_well(tmp_path / "a.h5", random_states(1, 3, 8, 8))
    with h5py.File(path, "a") as root:
        one = root["t1_fields/momentum"][...]
        other = np.roll(one, 1, axis=2)
        add_field(root, 1, "other", other)
        add_field(root, 2, "stress", one[..., :, None] * other[..., None, :])
    source = hr.simulation.open(path, input_steps=1, augment=True, symmetries=code)
    assert source.variables[5:] == ("stress_xx", "stress_xy", "stress_yx", "stress_yy")
    x = source[0]["x"]
    assert_array_equal(x[5:], (x[1:3, None] * x[None, 3:5]).reshape(4, 12, 12))


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_well_fields_that_lack_an_axis(tmp_path, storage):
    path = generate.write_well(tmp_path / "a.h5", STATES)
    rng = np.random.default_rng(0)
    fields = {
        "steady": ((3, 9, 5), {"time_varying": False}, np.s_[:, None]),
        "shared": ((6, 9, 5), {"sample_varying": False}, np.s_[None]),
        "fixed": ((9, 5), {"sample_varying": False, "time_varying": False}, np.s_[None]),
        "thin": ((3, 6, 1, 5), {"dim_varying": [False, True]}, np.s_[:]),
        "level": ((3, 6), {"dim_varying": [False, False]}, np.s_[..., None, None]),
        "flat": ((3, 6, 9), {"dim_varying": [True, False]}, np.s_[..., None]),
    }
    expected = []
    with h5py.File(path, "a") as root:
        root["t0_fields"].attrs["field_names"] = ["height", *fields]
        for name, (shape, attrs, widened) in fields.items():
            values = rng.random(shape, np.float32)
            root["t0_fields"].create_dataset(name, data=values, **storage).attrs.update(attrs)
            expected.append(np.broadcast_to(values[widened], (3, 6, 9, 5)))
    found = labels(path, variables=list(fields))
    assert_array_equal(found, np.concatenate(np.stack(expected, axis=2)[:, 2:]))
    assert_array_equal(labels(path, variables="fixed")[:, 0], found[:, 2])
    assert_array_equal(labels(path, variables="momentum"), stored_labels(STATES)[:, 1:])


def test_well_boundaries(tmp_path):
    path = generate.write_well(tmp_path / "a.h5", STATES, boundary="periodic")
    with h5py.File(path, "a") as root:
        root["boundary_conditions/y_periodic"].attrs["bc_type"] = "wall"
        root["boundary_conditions/y_periodic/mask"][-1] = False
    source = hr.simulation.open(path, augment=True)
    assert source.padding.boundary == (("periodic", "periodic"), ("wall", "open"))
    assert source.summary()["symmetries"] == "0, 1"


def test_symmetries_need_like_cells(tmp_path):
    path = generate.write_well(tmp_path / "a.h5", random_states(1, 3, 6, 6))
    for stretch, codes in ((np.arange(6), "0, 1, 2, 3"), (np.arange(6) ** 2, "0, 1")):
        with h5py.File(path, "a") as root:
            root["dimensions/y"][:] = stretch
        assert hr.simulation.open(path, augment=True).summary()["symmetries"] == codes
    with h5py.File(path, "a") as root:
        root.attrs["grid_type"] = "spherical"
    with pytest.raises(ValueError, match="Cartesian"):
        hr.simulation.open(path, augment=True)


def test_well_splits_are_folders(tmp_path):
    for number, name in enumerate(["train", "valid", "test"]):
        generate.write_well(tmp_path / "data" / name / "a.hdf5", STATES + number)
    for number, split in enumerate(["train", "val", "test"]):
        assert_array_equal(labels(tmp_path, split=split), stored_labels(STATES + number))
    assert len(labels(tmp_path, split="all")) == 36
    for path in (tmp_path, tmp_path / "data" / "valid"):
        stats = hr.simulation.open(path, split="val").statistics
        assert_allclose(stats.mean, STATES.mean((0, 1, 3, 4), dtype=float))
    with pytest.raises(ValueError, match="no 'val' split"):
        hr.simulation.open(tmp_path / "data" / "train", split="val")


def test_pdebench_splits_by_trajectory_across_files(tmp_path):
    states = random_states(8)
    generate.write_pdebench_groups(tmp_path / "part2.h5", states[:3])
    generate.write_pdebench_groups(tmp_path / "part10.h5", states[3:])
    for split, part in {"train": states[:2], "val": states[2:4], "test": states[4:]}.items():
        assert_array_equal(labels(tmp_path, split=split, split_ratio=0.5), stored_labels(part))
    found = labels(tmp_path, split="test", split_ratio=0.6, split_by="time")
    assert_array_equal(found, stored_labels(states[:, 3:]))


def test_pdebench_in_one_dimension(tmp_path):
    values = STATES[:, :, 0, 0]
    with h5py.File(tmp_path / "1D_periodic.hdf5", "w") as root:
        root["tensor"], root["x-coordinate"] = values, np.arange(9)
    options = {"split": "all", "input_steps": 1, "augment": True, "symmetries": 1}
    x = hr.simulation.open(tmp_path, vectors=["tensor"], **options)[0]["x"]
    assert_array_equal(x[0], np.pad(-values[0, 0, ::-1], 2, "wrap"))


@pytest.mark.parametrize("code", [0, 3, 6])
@pytest.mark.parametrize("stored_layout", ["TCZYX", "TXYZC"])
def test_volumes(tmp_path, code, stored_layout):
    run = np.random.default_rng(0).random((3, 4, 3, 9, 9), np.float32)
    order = ["TCZYX".index(letter) for letter in stored_layout]
    np.save(tmp_path / "a.npy", run.transpose(order).copy())
    options = {"augment": True, "symmetries": code, "vectors": [(1, 2, 3)], "input_steps": 1}
    source = hr.simulation.open(tmp_path, split="all", stored_layout=stored_layout, **options)
    layers = run[0].swapaxes(0, 1)
    planar = reference.pad(reference.turn(layers[:, :3], code), 2)
    upward = reference.pad(reference.turn(layers[:, [3, 3, 3]], code), 2)[:, :1]
    expected = np.concatenate([planar, upward], 1).swapaxes(0, 1)
    expected = np.pad(expected, [(0, 0), (2, 2), (0, 0), (0, 0)], "symmetric")
    expected[3, [0, 1, -2, -1]] *= -1
    axes = ["channel", "z", "y", "x"]
    expected = expected.transpose([axes.index(axis) for axis in source.spec["x"].axes])
    assert_array_equal(source[0]["x"], expected)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda run: run.astype(">f4"), {}),
        (lambda run: run.astype(np.int16), {}),
        (lambda run: run.astype(np.float16), {}),
        (np.asfortranarray, {}),
        (lambda run: np.moveaxis(run, 1, -1).copy(), {}),
        (lambda run: np.moveaxis(run, 0, -1).copy(), {"stored_layout": "CYXT"}),
        (lambda run: run[:, None], {"stored_layout": "TBCHW"}),
    ],
)
def test_npy_however_saved(tmp_path, change, options):
    run = np.round(random_run(7, 9, 11) * 10)
    np.save(tmp_path / "a.npy", change(run))
    assert_array_equal(labels(tmp_path, split="all", **options), run[2:])
    assert_array_equal(labels(tmp_path, split="all", variables=[2, 1], **options), run[2:, [2, 1]])


@pytest.mark.parametrize("shape", [(6, 7), (6, 5, 7)])
def test_npy_without_channels(tmp_path, shape):
    run = np.random.default_rng(0).random(shape, np.float32)
    np.save(tmp_path / "a.npy", run)
    assert_array_equal(labels(tmp_path, split="all"), run[2:, None])


def test_unnamed_channels_are_not_turned_silently(tmp_path):
    np.save(tmp_path / "a.npy", random_run())
    assert hr.simulation.open(tmp_path).summary()["symmetries"] == "0"
    with pytest.warns(UserWarning, match="which channels are vectors"):
        hr.simulation.open(tmp_path, augment=True)


def test_many_runs_keep_few_files_open(tmp_path):
    runs = [random_run(3 + number % 3, 4, 4, number) for number in range(3 * MOST_OPEN_FILES)]
    for number, run in enumerate(runs):
        save_run(tmp_path / f"run{number}", run, [0, 3])
    np.save(tmp_path / "notes.npy", np.arange(3))
    before = len(os.listdir("/dev/fd"))
    expected = np.concatenate([run[2::2] for run in runs])
    assert_array_equal(labels(tmp_path, split="all"), expected)
    assert len(os.listdir("/dev/fd")) <= before + MOST_OPEN_FILES


def test_recognise(tmp_path):
    assert detect.recognise(str(save_run(tmp_path / "run", random_run()))) == {}
    np.save(tmp_path / "global_means.npy", np.zeros((1, 3, 1, 1)))
    with h5py.File(tmp_path / "2018.h5", "w") as root:
        root["fields"] = np.zeros((4, 2, 3, 3))
    for name in ("global_means.npy", "2018.h5", "absent.txt"):
        assert detect.recognise(str(tmp_path / name)) is None
