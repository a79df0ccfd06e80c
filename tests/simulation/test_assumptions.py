"""What a file does not state is found from its data, warned about or refused."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error::headrace.DataWarning")
RAW = {"split": "all", "ghost": 0, "input_steps": 1}


def counting(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def saved(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def fields(path, values):
    coordinates = {"x-coordinate": np.arange(8.0), "t-coordinate": np.arange(6.0)}
    return saved(path, tensor=values, **coordinates)


@pytest.mark.parametrize("shape", [(5, 8), (3, 5, 8), (1, 3, 5, 8), (3, 1, 5, 8), (3, 5, 8, 1)])
def test_pdebench_axes_follow_the_coordinates(tmp_path, shape):
    source = hr.simulation.open(fields(tmp_path / "a.h5", counting(*shape)), **RAW)
    wanted = counting(*shape).reshape(-1, 5, 8)[:, 1:].reshape(-1, 1, 8)
    assert_array_equal([sample["y"] for sample in source], wanted)


@pytest.mark.parametrize("shape", [(3, 8, 5), (2, 3, 5, 8), (8,)])
def test_pdebench_axes_that_do_not_fit(tmp_path, shape):
    with pytest.raises(hr.DataError, match="for coordinates of the lengths"):
        hr.simulation.open(fields(tmp_path / "a.h5", counting(*shape)), **RAW)


def test_a_group_without_a_channel_axis(tmp_path):
    arrays = {"0/data": counting(3, 6, 7), "0/grid/x": counting(6), "0/grid/y": counting(7)}
    source = hr.simulation.open(saved(tmp_path / "a.h5", **arrays), **RAW)
    assert_array_equal(source[0]["y"], arrays["0/data"][1:2])


def test_incompressible_flow(tmp_path):
    velocity, dye, force = counting(2, 3, 5, 6, 2), -counting(2, 3, 5, 6, 1), counting(2, 5, 6, 2)
    path = saved(tmp_path / "a.h5", velocity=velocity, particles=dye, force=force)
    source = hr.simulation.open(path, **RAW)
    assert source.variables == ("velocity_x", "velocity_y", "particles", "force_x", "force_y")
    wanted = np.concatenate([velocity[1, 2], dye[1, 2], force[1]], axis=-1)
    assert_array_equal(source[3]["y"], np.moveaxis(wanted, -1, 0))


def test_ghost_cells_from_an_unstated_boundary(tmp_path):
    path = fields(tmp_path / "non-periodic.h5", counting(3, 5, 8))
    with pytest.warns(hr.DataWarning, match="does not state its boundaries"):
        hr.simulation.open(path)
    hr.simulation.open(path, boundary="wall")
    with pytest.raises(ValueError, match="not a dict"):
        hr.simulation.open(path, variables={"tensor": False})


def test_a_npy_file_warns_when_its_ghost_cells_are_made(tmp_path, recwarn):
    np.save(path := tmp_path / "a.npy", counting(6, 1, 8, 8))
    source = hr.simulation.open(path)
    list(hr.Loader(source, 2, fields=("y",)))
    assert not recwarn
    with pytest.warns(hr.DataWarning, match="does not state its boundaries"):
        source[0]


def test_a_doubtful_npy_layout(tmp_path):
    np.save(path := tmp_path / "a.npy", counting(6, 3, 8))
    with pytest.warns(hr.DataWarning, match="axes TYX"):
        hr.simulation.open(path, **RAW)
    assert hr.simulation.open(path, stored_layout="TCX", **RAW).spec["y"].shape == (3, 8)


def test_drops_from_another_folder(tmp_path):
    (tmp_path / "lists").mkdir()
    np.save(run := tmp_path / "mattflow_data_a.npy", counting(5, 3, 6, 6))
    for name in "ab":
        np.save(tmp_path / f"lists/drop_iters_list_{name}.npy", [3])
    source = hr.simulation.open([run, tmp_path / "lists/drop_iters_list_a.npy"], **RAW)
    assert [sample["frame"] for sample in source] == [1, 2, 4]
    with pytest.warns(hr.DataWarning, match="was not used"):
        hr.simulation.open([run, tmp_path / "lists/drop_iters_list_b.npy"], **RAW)
