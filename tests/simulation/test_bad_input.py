"""Bad files and bad options."""

import contextlib
import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.simulation import generate
from tests.simulation.reference import everything, random_run, random_states, save_run

RUN, STATES = random_run(), random_states()
NAME = "mattflow_data_40x3x10x10.npy"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "valid"}, "Did you mean 'val'"),
        ({"split_ratio": 1.5}, "split_ratio"),
        ({"split_ratio": 1, "split": "test"}, "no examples"),
        ({"split_ratio": 0, "split": "test", "normalize": "custom"}, "no frames to take"),
        ({"split_by": "file"}, "split_by"),
        ({"frames": (9, 3)}, "stop of frames"),
        ({"frames": 9}, "start, stop"),
        ({"variables": ["hw"]}, f"{NAME}: There is no variable 'hw'; there are h, hu, hv"),
        ({"variables": [3]}, "at most 2"),
        ({"variables": ["h", 0]}, "each once"),
        ({"variables": []}, "one or more"),
        ({"input_steps": 0}, "input_steps"),
        ({"input_steps": 30}, "up to 25 frames, and an example spans 31"),
        ({"stride": 0}, "stride"),
        ({"ghost": 11}, "ghost.*at most 10"),
        ({"boundary": "slip"}, "boundary"),
        ({"boundary": ["wall"]}, "each of 2 axes"),
        ({"boundary": ["wall", ("periodic", "wall")]}, "both sides"),
        ({"normalize": "frames"}, "Did you mean 'frame'"),
        ({"augment": "yes"}, "augment"),
        ({"symmetries": [8]}, "at most 7"),
        ({"symmetries": 5, "variables": ["hu"]}, "both components"),
        ({"symmetries": 1, "augment_rate": 0}, "can occur"),
        ({"vectors": [(1,)]}, "own channels for x, y"),
        ({"dtype": "int8"}, "dtype"),
        ({"layout": "WHC"}, "layout"),
        ({"stored_layout": "TTYX"}, "one letter an axis"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        hr.simulation.open(save_run(tmp_path, RUN), **options)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros(9), "does not fit the axes"),
        (np.zeros((9, 3, 0, 4)), "holds no values"),
        (np.zeros((9, 3, 4, 4), complex), "real numbers"),
        (np.zeros((0, 10**9, 9, 9)), "limit is 1,024"),
        (np.zeros((0, 3, 10**6, 10**6)), "over the limit"),
    ],
)
def test_arrays_that_are_not_frames(tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(hr.DataError, match=f"a.npy: .*{message}"):
        hr.simulation.open(tmp_path)


@pytest.mark.parametrize("drops", [[[0, 3]], [0.5], [-1], ["a"], [np.nan]])
def test_bad_drop_lists(tmp_path, drops):
    with pytest.raises(hr.DataError, match="drop_iters_list.*frame numbers"):
        hr.simulation.open(save_run(tmp_path, RUN, drops))


@pytest.mark.parametrize(("drops", "count"), [([], 23), ([9.0, 3.0, 3.0], 21)])
def test_unusual_drop_lists(tmp_path, drops, count):
    assert len(hr.simulation.open(save_run(tmp_path, RUN, drops))) == count


def test_wrong_files(tmp_path):
    folder = save_run(tmp_path / "run", RUN, [0])
    with h5py.File(tmp_path / "other.h5", "w") as root:
        root["pictures"] = np.zeros(3)
    for path, message in [
        (tmp_path / "absent", "no such file"),
        (tmp_path / "other.h5", "neither like The Well.*It holds: pictures"),
        (folder / "drop_iters_list_40x3x10x10.npy", "list of drops"),
        ([folder, folder / NAME], "given twice"),
        (
            [folder, save_run(tmp_path / "small", RUN[..., :9])],
            "x=9, but that of .* is y=10 × x=10",
        ),
        (save_run(tmp_path / "two", RUN[:, :2]), "A mattflow run is"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            hr.simulation.open(path)


def test_cut_files(tmp_path):
    for path in (save_run(tmp_path, RUN) / NAME, generate.write_well(tmp_path / "a.h5", STATES)):
        source = hr.simulation.open(path)
        os.truncate(path, 3000)
        with pytest.raises(hr.DataError, match=f"{path.name}: .*cut short.*frame 4"):
            source[2]
        with pytest.raises(hr.DataError, match=f"{path.name}: .*cut short"):
            hr.simulation.open(path)


def test_a_run_that_blew_up_has_no_statistics(tmp_path):
    run = RUN.copy()
    run[3, 1, 0, 0] = np.inf
    with pytest.raises(hr.DataError, match="'hu' hold infinity"):
        hr.simulation.open(save_run(tmp_path, run), normalize="train_ds")


def replace(root, name, values):
    attrs = dict(root[name].attrs)
    del root[name]
    root.create_dataset(name, data=values).attrs.update(attrs)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: root.pop("t0_fields/height"), "lacks 't0_fields/height'.*momentum"),
        (lambda root: replace(root, "t1_fields/momentum", np.zeros((3, 5, 9, 5, 2))), "6 frames"),
        (lambda root: replace(root, "dimensions/time", [0, 1, 2, 2, 3, 4]), "time 2 twice"),
        (lambda root: replace(root, "dimensions/x", np.arange(9)), "another spacing along x"),
        (lambda root: root["t0_fields"].attrs.create("field_names", []), "list of variables"),
        (lambda root: root.pop("boundary_conditions/x_wall"), "or give boundary"),
        (lambda root: root["boundary_conditions/x_wall"].attrs.pop("bc_type"), "The kinds are"),
    ],
)
def test_inconsistent_well_files(tmp_path, damage, message):
    generate.write_well(tmp_path / "a.h5", STATES)
    with h5py.File(generate.write_well(tmp_path / "b.h5", STATES), "a") as root:
        damage(root)
    with pytest.raises(hr.DataError, match=f"b.h5: .*{message}"):
        hr.simulation.open(tmp_path)


@pytest.mark.parametrize("normalize", [None, "batch"])
def test_a_damaged_chunk_spoils_only_its_examples(tmp_path, normalize):
    path = tmp_path / "a.h5"
    generate.write_pdebench_groups(path, STATES, compression="gzip", chunks=(1, 9, 5, 3))
    with h5py.File(path) as root:
        offset = root["0001/data"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 9)
        file.write(bytes(50))
    source = hr.simulation.open(path, split="all", normalize=normalize)
    with pytest.raises(hr.DataError, match="damaged.*frame 2 of trajectory 0001"):
        everything(source)
    assert np.flatnonzero(~everything(source, on_error="skip")["valid"]).tolist() == [4]


ODD_VALUES = st.sampled_from(
    [0, -1, 2.5, "x", "wall", ["x"], ["x", "x"], ["x", "y", "z"], ["height"] * 2, [], [True]]
    + [np.zeros(shape) for shape in [(1,), (3, 6), (3, 6, 9), (3, 6, 9, 5, 3), (3, 0, 9, 5)]]
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "write", [generate.write_well, generate.write_pdebench_groups, generate.write_pdebench_fields]
)
@given(data=st.data(), value=ODD_VALUES)
def test_any_odd_entry_gives_values_or_a_clear_error(tmp_path, write, data, value):
    with h5py.File(write(tmp_path / "a.h5", STATES), "a") as root:
        names = []
        root.visit(names.append)
        places = [(name, key) for name in ["/", *names] for key in root[name].attrs]
        name, key = data.draw(st.sampled_from(places + [(name, None) for name in names]))
        if key is None:
            replace(root, name, value)
        else:
            root[name].attrs[key] = value
    with contextlib.suppress(hr.DataError):
        source = hr.simulation.open(tmp_path / "a.h5", split="all", ghost=0)
        assert everything(source)["y"].shape[1:] == source.spec["y"].shape


@given(position=st.integers(0, 127), byte=st.sampled_from(b"019(),-<>fiuTF \x00\xff"))
def test_any_npy_header_gives_values_or_a_clear_error(tmp_path, position, byte):
    with (save_run(tmp_path, RUN) / NAME).open("r+b") as file:
        file.seek(position)
        file.write(bytes([byte]))
    try:
        source = hr.simulation.open(tmp_path, split="all", ghost=0)
    except hr.DataError as error:
        assert NAME in str(error)  # noqa: PT017
    else:
        assert source[-1]["y"].shape == source.spec["y"].shape
