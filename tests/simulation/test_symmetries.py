"""Symmetries as physics, their odds, and the solver that they are checked with."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.core.order import sample_keys
from headrace.grids import symmetries
from headrace.simulation import Symmetry, generate
from headrace.simulation.tools import plot, solver
from headrace.testing import check_source
from tests.simulation import reference
from tests.simulation.reference import RAW, everything, random_run, save_run

SPACING = generate.SPACING


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return generate.write_run(tmp_path_factory.mktemp("solved"), frames=150, size=20)


def step(state):
    return solver.heun_step(state, SPACING, solver.time_step(state, SPACING))


def codes_of(source):
    return {int(source.draws(0, epoch=epoch).get("symmetry", 0)) for epoch in range(60)}


@pytest.mark.parametrize("code", range(8))
def test_stepping_a_turned_state_gives_the_turned_label(solved, code):
    batch = everything(hr.simulation.open(solved, input_steps=1, ghost=0, symmetries=code))
    assert_allclose([step(x) for x in batch["x"]], batch["y"], rtol=0, atol=2e-5)


@pytest.mark.parametrize("code", range(1, 8))
def test_moving_cells_alone_is_not_physics(solved, code):
    options = {"input_steps": 1, "ghost": 0, "symmetries": code, "vectors": []}
    sample = hr.simulation.open(solved, **options)[10]
    assert abs(step(sample["x"]) - sample["y"]).max() > 0.1


def test_ghost_cells_are_the_solvers_walls(solved):
    sample = hr.simulation.open(solved, input_steps=1)[30]
    seconds = solver.time_step(sample["x"], SPACING)
    stepped = solver.heun_step(sample["x"], SPACING, seconds)
    assert_allclose(stepped[:, 2:-2, 2:-2], sample["y"], rtol=0, atol=1e-5)


def test_solver_equals_numpy():
    state = abs(random_run(1, 5, 7)[0]) + np.float32(0.5)

    def rate_along_x(cells):
        h, hu, hv = padded = reference.pad(cells, 1)[:, 1:-1].astype(float)
        flux = np.stack([hu, hu**2 / h + 9.81 * h**2 / 2, hu * hv / h])
        speed = abs(hu / h) + np.sqrt(9.81 * h)
        damping = np.maximum(speed[:, 1:], speed[:, :-1]) * np.diff(padded)
        return -np.diff(flux[..., 1:] + flux[..., :-1] - damping) / 2 / SPACING

    rate = rate_along_x(state) + reference.turn(rate_along_x(reference.turn(state, 4)), 4)
    assert_allclose(solver.euler_step(state, SPACING, 1e-4), state + 1e-4 * rate, atol=1e-5)


def test_generated_water_is_kept_between_drops(solved):
    run = np.load(solved / "mattflow_data_150x3x20x20.npy")
    drops = np.load(solved / "drop_iters_list_150x3x20x20.npy")
    changes = abs(np.diff(run[:, 0].mean((1, 2), dtype=float)))
    assert (np.flatnonzero(changes > 1e-6) + 1).tolist() == drops[1:-1].tolist()
    assert run[:, 0].min() > 0
    assert drops[-1] >= 150


def test_only_training_draws_and_afresh_each_epoch(solved):
    assert codes_of(hr.simulation.open(solved)) == set(range(8))
    assert codes_of(hr.simulation.open(solved, split="val")) == {0}
    assert codes_of(hr.simulation.open(solved, split="val", augment=True)) == set(range(8))


@pytest.mark.parametrize(
    ("columns", "options", "codes"),
    [
        (6, {"symmetries": "mirrors"}, {0, 1, 2, 3}),
        (7, {}, {0, 1, 2, 3}),
        (6, {"variables": ["h", "hu"]}, {0, 1, 2, 3}),
        (6, {"variables": ["h"]}, set(range(8))),
        (6, {"boundary": ["wall", "periodic"]}, {0, 1, 2, 3}),
        (6, {"boundary": ["wall", ("wall", "open")]}, {0, 2}),
        (6, {"boundary": [("wall", "open")] * 2}, {0, 4}),
    ],
)
def test_only_true_symmetries_are_drawn(tmp_path, columns, options, codes):
    source = hr.simulation.open(save_run(tmp_path, random_run(9, 6, columns)), **options)
    assert codes_of(source) == codes


@pytest.mark.parametrize(
    ("codes", "rate", "odds"),
    [
        (range(8), None, [16] * 8),
        (range(8), 0.25, [54, 18, 18, 6, 6, 10, 10, 6]),
        (range(4), 0.25, [72, 24, 24, 8]),
    ],
)
def test_odds(codes, rate, odds):
    drawn = symmetries.draw_codes(sample_keys(np.arange(128_000), 0, 0), 0, codes, rate)
    assert_allclose(np.bincount(drawn) / 1000, odds, atol=0.6)


def test_rate_zero_never_turns(solved):
    assert codes_of(hr.simulation.open(solved, augment_rate=0)) == {0}


@pytest.mark.parametrize("code", range(8))
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_transform_equals_the_fused_read(solved, code, layout):
    plain = hr.simulation.open(solved, augment=False, layout=layout)
    fused = hr.simulation.open(solved, symmetries=code, layout=layout)
    for name, values in plain.transform(Symmetry().fixed(code=code))[9].items():
        assert_array_equal(values, fused[9][name])


def test_transform_keeps_the_contract_and_the_shape(tmp_path):
    oblong = hr.simulation.open(save_run(tmp_path, random_run(20, 6, 7)), **RAW)
    source = oblong.transform(Symmetry())
    check_source(source, samples=4)
    assert {source.draws(0, epoch=n)["Symmetry.code"] for n in range(40)} == {0, 1, 2, 3}
    with pytest.raises(ValueError, match="square grid"):
        oblong.transform(Symmetry([5]))
    with pytest.raises(ValueError, match="axis named 'x'"):
        hr.from_arrays({"a": np.zeros((2, 3, 3))}).transform(Symmetry())


def test_demo_is_drawn_with_arrows(tmp_path):
    figure = Figure()
    plot.draw(generate.demo(tmp_path), [20, 200], figure)
    panels = [panel for panel in figure.axes if panel.images]
    assert [panel.get_title()[:5] for panel in panels] == ["input", "input", "label"] * 2
    assert all(
        np.hypot(panel.collections[0].U, panel.collections[0].V).max() > 1 for panel in panels
    )


@pytest.mark.parametrize("shape", [(9, 12), (9, 2, 5, 6, 7)])
def test_lines_and_volumes_are_drawn(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random(shape))
    figure = Figure()
    plot.draw(hr.simulation.open(tmp_path, normalize="frame", layout="HWC"), [0], figure)
    assert sum(bool(panel.get_title()) and panel.has_data() for panel in figure.axes) == 3
