import functools
import pickle

import hdf5plugin
import numpy as np
import pytest

import headrace as hr
from headrace import events as ev
from headrace.events import generate
from headrace.events.tools import encode
from headrace.io.files import File
from headrace.testing import check_source
from tests.events import writers
from tests.events.reference import augmented, counts, events_of, made_up, resized, table

SENSOR = (34, 30)
FORMATS = {
    "a.bin": encode.atis,
    "a.dat": encode.dat,
    "evt2.raw": functools.partial(encode.evt2, sensor_size=SENSOR),
    "evt3.raw": functools.partial(encode.evt3, sensor_size=SENSOR),
    "two.aedat": encode.aedat_2,
    "three.aedat": functools.partial(encode.aedat_3, packet_events=100),
    "a.aedat4": functools.partial(encode.aedat_4, sensor_size=SENSOR, packet_events=100),
    "a.npy": encode.npy,
    "a.npz": encode.npz,
    "a.csv": writers.csv,
    "dsec.h5": functools.partial(writers.dsec, chunks=(256,), **hdf5plugin.Blosc("zstd")),
    "mvsec.h5": writers.mvsec,
}


def opened(folder, events, name="a.dat", **options):
    (folder / name).write_bytes(FORMATS[name](events))
    usual = {"sample_window": 10_001, "n_time_bins": 3, "size": None, "sensor_size": SENSOR}
    return ev.open(folder / name, dataset="recordings", **usual | options)


def binned(events, start, window=10_001, bins=3, sensor=SENSOR):
    places = bins * (events["t"] - start) // window
    return counts(events, sensor, [places == step for step in range(bins)])


@pytest.mark.parametrize("name", FORMATS)
def test_windows_of_each_format(tmp_path, name):
    events = made_up(6000, start=777)
    events = events[(events["t"] < 15_000) | (events["t"] > 33_000)]
    source = pickle.loads(pickle.dumps(opened(tmp_path, events, name, sample_step=7000)))
    ends = np.arange(events["t"][0] + 10_001, events["t"][-1] + 1, 7000)
    assert list(source.spec) == ["frames", "recording", "time"]
    for sample, end in zip(source, ends, strict=True):
        assert (sample["recording"], sample["time"]) == (name, end)
        np.testing.assert_array_equal(sample["frames"], binned(events, end - 10_001))
    assert not source[3]["frames"].any()


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "a.npz"])
def test_a_window_reads_little_more_than_its_own_bytes(tmp_path, monkeypatch, name):
    events = made_up(80_000, duration=1_000_000)
    source = opened(tmp_path, events, name, sample_window=50_000)
    sizes, read_into = [], File.read_into
    monkeypatch.setattr(File, "read_into", lambda *a: (sizes.append(a[2].nbytes), read_into(*a)))
    source[9]
    assert sum(sizes) <= 1.5 * (tmp_path / name).stat().st_size / 20


def test_times_that_step_back_and_the_last_window(tmp_path):
    events = made_up(3000)
    events[[5, 2500]] = events[[2500, 5]]
    for sample in opened(tmp_path, events):
        np.testing.assert_array_equal(sample["frames"], binned(events, sample["time"] - 10_001))
    edges = events_of((5, 0, 0, 1), (25, 1, 1, 0))
    assert [s["time"] for s in opened(tmp_path, edges, sample_window=10)] == [15, 25]
    with pytest.raises(hr.DataError, match="shorter than sample_window"):
        opened(tmp_path, edges, sample_window=21)


def test_the_extent_is_the_whole_recordings(tmp_path):
    events = events_of((0, 1, 1, 1), (15, 9, 4, 0), (20, 0, 0, 0))
    source = opened(tmp_path, events, sample_window=10, sensor_size=None, size=(3, 4))
    np.testing.assert_allclose(
        source[0]["frames"], resized(binned(events, 0, 10, sensor=(10, 5)), 3, 4), atol=1e-6
    )
    assert opened(tmp_path, events, sample_window=10, sensor_size=None)[0]["frames"].shape[2:] == (
        5,
        10,
    )


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16"])
@pytest.mark.parametrize("steps", [["crop", "flip"], ["crop", "rotate"]])
def test_augmented_windows_saturate(tmp_path, dtype, steps):
    events = made_up(6000)
    events[["x", "y", "p"]][:1500] = 15, 15, 1
    source = opened(tmp_path, events, dtype=dtype, augment=steps, max_angle=40)
    for index, sample in enumerate(source):
        wanted = augmented(binned(events, sample["time"] - 10_001), **source.draws(index))
        wanted = wanted.clip(0, 255) if dtype == "uint8" else wanted
        np.testing.assert_array_equal(sample["frames"], wanted)
    assert source[0]["frames"].max() >= 255


def test_padding_and_angle_are_options(tmp_path):
    source = opened(tmp_path, made_up(), augment=True, crop_padding=7, max_angle=2)
    draws = [source.draws(0, epoch=epoch) for epoch in range(300)]
    assert {draw["top"] for draw in draws} == set(range(15))
    assert 1.5 < max(abs(draw["angle"]) for draw in draws) <= 2


@pytest.mark.parametrize(("rule", "reach"), [("tonic", 3), ("e2vid", 2)])
def test_voxels_take_the_windows_edges(tmp_path, rule, reach):
    events = made_up()
    sample = opened(tmp_path, events, representation="voxels", voxel_rule=rule, sequence=2)[2]
    for grid, end in zip(sample["frames"], sample["time"] - np.array([10_001, 0]), strict=True):
        own = events[(events["t"] >= end - 10_001) & (events["t"] < end)]
        places, wanted = reach * (own["t"] - end + 10_001) / 10_001, np.zeros(grid.shape)
        for step, plane in enumerate(wanted[:, 0]):
            weights = (1 - abs(places - step)).clip(0) * (2 * own["p"] - 1)
            np.add.at(plane, (own["y"], own["x"]), weights)
        np.testing.assert_allclose(grid, wanted, atol=1e-5)
    events["p"] = 1
    total = ev.to_voxel_grid(events, n_time_bins=5, voxel_rule=rule).sum() / len(events)
    assert total == pytest.approx(1, abs=1e-6) if rule == "e2vid" else 0.87 < total < 0.93


@pytest.mark.parametrize("window", [None, 12_000])
def test_surfaces(tmp_path, window):
    events = made_up()
    options = {"n_time_bins": None, "time_window": 4000, "tau": 3000, "sample_window": window}
    frames = opened(tmp_path, events, representation="surfaces", **options)[-1]["frames"]
    start = events["t"][0] + (36_000 if window else 0)
    assert len(frames) == (3 if window else 12)
    for step, frame in enumerate(frames):
        end, last = start + (step + 1) * 4000, np.full(frame.shape, -np.inf)
        own = events[(events["t"] >= start) & (events["t"] < end)]
        last[own["p"], own["y"], own["x"]] = own["t"]
        np.testing.assert_allclose(frame, np.exp((last - end) / 3000), atol=1e-6)


def test_transforms_of_time_take_the_window_along(tmp_path):
    events = made_up(start=10**6)
    aligned = opened(tmp_path, events, event_transform=ev.TimeAlignment())[1]
    np.testing.assert_array_equal(aligned["frames"], binned(events, aligned["time"] - 10_001))
    backwards = opened(tmp_path, events, event_transform=ev.RandomTimeReversal(1.0))[1]
    events["t"], events["p"] = aligned["time"] - 1 - events["t"], 1 - events["p"]
    np.testing.assert_array_equal(backwards["frames"], binned(events, 0))


def test_hot_pixels():
    events = events_of(*[(t, 1, 1, t % 2) for t in range(3)], (5, 2, 1, 0), (10**6, 2, 1, 1))
    assert ev.HotPixels(2)(events)["x"].tolist() == [2, 2]
    assert len(ev.HotPixels(3)(events)) == 5


def test_to_frames_takes_padded_rows():
    events = made_up(start=5)
    wanted = ev.to_frames(events, SENSOR, n_time_bins=4)
    for rows in (table(events), np.pad(table(events), [(0, 3), (0, 0)])):
        np.testing.assert_array_equal(ev.to_frames(rows, SENSOR, n_time_bins=4), wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": "ncaltech101", "split": "all"},
        {"dataset": "dvsgesture", "event_transform": [ev.TimeAlignment(), ev.DropEvent()]},
        {"dataset": "nmnist", "sequence": 2, "time_first": True, "dtype": "uint8"},
    ],
)
def test_windows_of_labelled_recordings(tmp_path, options):
    generate.write_dataset(tmp_path / "in", options["dataset"], files=1, events=900, classes=2)
    window = 2_000_000 if options["dataset"] == "dvsgesture" else 100_000
    source = ev.open(tmp_path / "in", sample_window=window, size=20, **options)
    assert source.labels().tolist() == [0, 0, 1, 1]
    assert source.groups().edges.tolist() == [0, 2, 4]
    check_source(source, samples=4)
    hr.prepare(source, tmp_path / "out")
    for ours, stored in zip(source, hr.open_prepared(tmp_path / "out"), strict=True):
        np.testing.assert_equal(stored, ours)


def test_recordings_by_folder_glob_or_list(tmp_path):
    files = [tmp_path / f"{name}.dat" for name in ("a2", "a10")]
    for file in files:
        file.write_bytes(encode.dat(made_up()))
    for path in (tmp_path, tmp_path / "*.dat", files):
        source = ev.open(path, dataset="recordings", sample_window=30_000)
        assert [sample["recording"] for sample in source] == ["a2.dat", "a10.dat"]


@pytest.mark.parametrize(
    "options",
    [
        {"sample_window": 0},
        {"sample_window": None, "sample_step": 5},
        {"sample_window": None, "sequence": 2},
        {"overlap": 0.5},
        {"tau": 5},
        {"representation": "surfaces"},
        {"voxel_rule": "e2vid"},
        {"min_box_diagonal": 30},
        {"event_transform": ev.Downsample(time_factor=0.5)},
    ],
)
def test_options_that_do_not_fit(tmp_path, options):
    with pytest.raises(ValueError, match=r"window|tau|voxel_rule|boxes"):
        opened(tmp_path, made_up(), **options)
