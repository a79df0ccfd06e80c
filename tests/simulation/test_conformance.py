"""Against the values that SmartFlow and mattflow computed."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.datasets.splits import SPLITS
from headrace.simulation import Padding
from headrace.simulation.formats import splits
from headrace.simulation.sample.normalizer import BATCH_KINDS, KINDS
from headrace.simulation.tools import solver
from tests.simulation.reference import RAW, everything, joined, save_run

CLOSE = {"rtol": 0, "atol": 2e-5}


@pytest.fixture
def data(conformance_data):
    return conformance_data("simulation")


@pytest.fixture
def expected(data):
    return json.loads((data / "expected.json").read_text())


@pytest.fixture
def run(data):
    return np.load(data / "run" / "mattflow_data_150x3x16x16.npy")


def test_labels(data, expected):
    for name, labels in expected["labels"].items():
        split, history = name.split("_history")
        for stride, key in ((1, "right"), (3, "right_stride3")):
            options = {"split": split, "input_steps": int(history), "stride": stride}
            source = hr.simulation.open(data / "run", **options)
            assert everything(source)["frame"].tolist() == labels[key]


def test_split_limits(expected):
    for case in expected["original_splits"]:
        train, val, (test, _) = case["limits"]
        found = [splits.share(case["frames"], case["ratio"], name) for name in SPLITS]
        assert [[s.start, s.stop] for s in found] == [train, val, [test, case["frames"]]]


def test_training_statistics(data, expected):
    figures = expected["train_stats"]
    measured = hr.statistics(hr.simulation.open(data / "run"))
    for stats in (hr.simulation.open(data / "run", split="test").statistics, measured):
        assert_allclose(stats.mean, figures["mean"], rtol=1e-12)
        assert_allclose(stats.std, figures["std"], rtol=1e-12)
        assert_array_equal(np.maximum(stats.maximum, -stats.minimum), figures["abs_max"])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("history", [1, 3])
def test_windows(data, channels, history):
    options = {"split": "val", "input_steps": history, "variables": range(channels)}
    batch = everything(hr.simulation.open(data / "run", **options))
    windows, name = np.load(data / "windows.npz"), f"c{channels}_h{history}"
    rows = np.isin(batch["frame"], windows[f"{name}_label"])
    assert_array_equal(batch["x"][rows], windows[f"{name}_x"])
    assert_array_equal(batch["y"][rows].reshape(rows.sum(), -1), windows[f"{name}_y"])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_ghost_cells(data, tmp_path, channels, width):
    ghost = np.load(data / "ghost.npz")
    save_run(tmp_path, np.stack([ghost["state"]] * 2))
    options = {"split": "all", "input_steps": 1, "variables": range(channels), "ghost": width}
    source = hr.simulation.open(tmp_path, **options)
    for found in (source[0]["x"], source.padding(ghost["state"][:channels])):
        assert_array_equal(found, ghost[f"c{channels}_g{width}"])
    assert_array_equal(Padding(width)(ghost["state"]), ghost[f"c3_g{width}"])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_normalizer(data, run, channels, kind):
    values = np.load(data / "normalize.npz")
    source = hr.simulation.open(data / "run", variables=range(channels), normalize=kind)
    found = source.normalizer(run[values["frames"], :channels])
    assert_allclose(found, values[f"c{channels}_{kind}"], **CLOSE)


@pytest.mark.parametrize("code", [0, 5])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in BATCH_KINDS])
def test_pipeline(data, kind, code):
    values = np.load(data / "pipeline.npz")
    options = {"split": "val", "input_steps": 3, "augment": True, "symmetries": code}
    batch = everything(hr.simulation.open(data / "run", normalize=kind, **options))
    (found,) = batch["x"][batch["frame"] == values["label"]]
    assert_allclose(found, values[f"right_{kind}_sym{code}"], **CLOSE)


@pytest.mark.parametrize("code", range(8))
def test_symmetries(data, tmp_path, code):
    values, step = np.load(data / "symmetry.npz"), np.load(data / "solver.npz")
    stepped = solver.euler_step(values["state"], step["dx"], step["dt"])
    save_run(tmp_path, np.stack([values["state"], stepped]))
    options = {"split_ratio": 1, "input_steps": 1, "ghost": 0, "symmetries": code}
    sample = hr.simulation.open(tmp_path, **options)[0]
    assert_array_equal(sample["x"], values["turned"][code])
    assert_allclose(sample["y"], values["turned_then_stepped"][code], **CLOSE)


def test_solver(data):
    values = np.load(data / "solver.npz")
    state, spacing, seconds = values["state"], float(values["dx"]), float(values["dt"])
    assert solver.time_step(state, spacing) == pytest.approx(seconds, rel=1e-6)
    assert_allclose(solver.euler_step(state, spacing, seconds), values["euler"], **CLOSE)
    assert_allclose(solver.heun_step(state, spacing, seconds), values["heun"], **CLOSE)
    heap = solver.drop_shape((np.arange(20) - 9.5) * spacing, 0.05, -0.03, 6e-4, 0.9)
    assert_allclose(heap[2:-2, 2:-2] - heap.mean() / 2, values["drop"], rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("well.hdf5", {}),
        ("pdebench_groups.h5", {"split": "all"}),
        ("pdebench_fields.hdf5", {"split": "all", "variables": ["density", "Vx", "Vy"]}),
    ],
)
def test_layouts(data, run, name, options):
    source = hr.simulation.open(data / "layouts" / name, **RAW, **options)
    assert source.spec["x"].axes == ("channel", "x", "y")
    frames, labels = run[:12, :, :10].swapaxes(2, 3), np.array([2, 3, 4, 5, 8, 9, 10, 11])
    batch = everything(source)
    assert_array_equal(batch["frame"], labels % 6)
    assert_array_equal(batch["y"], frames[labels])
    assert_array_equal(batch["x"], joined(frames[labels[:, None] - [1, 2]]))
