import dataclasses
import io
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import headrace as hr
from headrace import events as ev
from headrace.events import generate
from headrace.events.formats import reading
from headrace.events.sample import augmentation
from headrace.events.tools import encode, plot
from headrace.testing import check_source
from tests.events.reference import augmented, events_of, resized, table


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("events")
    for dataset in ("nmnist", "ncaltech101", "ncars", "cifar10dvs", "dvsgesture"):
        generate.write_dataset(root / dataset, dataset, events=500, classes=3)
    return root


def opened(root, dataset="nmnist", **options):
    return ev.open(root / dataset, dataset=dataset, **options)


def first_events(source):
    return ev.read(source._recordings[0].path)


def batches(source, size=6, epochs=1):
    with hr.Loader(source, size, threads=0) as loader:
        return [batch for _ in range(epochs) for batch in loader], loader.report()


def halved(frames):
    return frames[:, :1, ::2] / 2


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("nmnist", {}),
        ("nmnist", {"time_first": True, "dtype": "bfloat16", "size": (20, 30)}),
        ("nmnist", {"time_window": 70_000, "event_transform": [ev.Denoise(9000), ev.EventDrop()]}),
        ("nmnist", {"representation": "events", "event_transform": ev.TimeJitter(50)}),
        ("ncars", {"representation": "voxels", "layout": "THWC"}),
        ("ncaltech101", {"frame_transform": halved, "resize": "count"}),
        ("cifar10dvs", {"n_event_bins": 3}),
        ("dvsgesture", {}),
    ],
)
def test_contract(root, dataset, options):
    check_source(opened(root, dataset, **options), samples=4)


@pytest.mark.parametrize("size", [(48, 48), (34, 34), (13, 25), (1, 70), (3, 4), (40, 50)])
def test_resize_and_augmentation(root, size):
    source = opened(root, size=size)
    frames = resized(ev.to_frames(first_events(source), (34, 34), n_time_bins=10), *size)
    np.testing.assert_allclose(
        opened(root, size=size, augment=False)[0]["frames"], frames, atol=1e-4
    )
    for epoch in range(4):
        wanted = augmented(frames, **source.draws(0, epoch=epoch))
        np.testing.assert_allclose(source.sample(0, epoch=epoch)["frames"], wanted, atol=1e-4)


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize("size", [(16, 16), (48, 48), (13, 25)])
def test_non_temporal_stores_change_nothing(root, size, time_first, monkeypatch):
    source = opened(root, size=size, time_first=time_first)
    expected = batches(source)[0][0]["frames"]
    monkeypatch.setattr(augmentation, "STREAMING_BYTES", 0)
    assert batches(source)[0][0]["frames"].tobytes() == expected.tobytes()


def test_default_augmentation(root):
    draws = [opened(root).draws(0, epoch=epoch) for epoch in range(150)]
    assert {d["top"] for d in draws} == {d["left"] for d in draws} == set(range(9))
    assert 50 < sum(d["flip"] for d in draws) < 100
    assert 14 < max(abs(d["angle"]) for d in draws) <= 15
    assert set(opened(root, "dvsgesture").draws(0)) == {"top", "left"}
    assert set(opened(root, augment=["rotate", "crop"]).draws(0)) == {"top", "left", "angle"}
    assert opened(root, split="test").draws(0) == {}


def test_count_preserving_resize(root):
    source = opened(root, "ncars", resize="count", lossless=True, augment=False, size=16)
    events = first_events(source)
    for axis in "xy":
        events[axis] = events[axis] * 16 // (events[axis].max() + 1)
    wanted = ev.to_frames(events, (16, 16), n_time_bins=10, lossless=True)
    np.testing.assert_array_equal(source[0]["frames"], wanted)
    assert wanted.sum() == len(events)


def test_recordings_of_their_own_size(tmp_path):
    (tmp_path / "ant").mkdir()
    (tmp_path / "ant/image_0001.bin").write_bytes(
        encode.atis(events_of((0, 5, 7, 1), (9, 8, 8, 1)))
    )
    options = {"dataset": "ncaltech101", "augment": False, "n_event_bins": 1}
    assert ev.open(tmp_path, size=(2, 4), **options)[0]["frames"][0, 1].tolist() == [
        [1, 0, 0, 0],
        [0, 0, 0, 1],
    ]
    canvas = ev.open(tmp_path, size=None, **options)[0]["frames"]
    assert canvas.shape == (1, 2, 180, 240)
    assert np.argwhere(canvas).tolist() == [[0, 1, 0, 0], [0, 1, 1, 3]]
    with pytest.raises(hr.DataError, match="image_0001.bin.*does not fit"):
        ev.open(tmp_path, event_transform=ev.CenterCrop(3), **options)[0]


def test_a_hot_pixel_an_empty_file_and_a_bad_coordinate(tmp_path):
    (tmp_path / "Test/0").mkdir(parents=True)
    for number, rows in enumerate([[(0, 1, 1, 0)] * 512, [], [(0, 34, 0, 0)]]):
        (tmp_path / f"Test/0/{number}.bin").write_bytes(encode.atis(events_of(*rows)))
    source = ev.open(tmp_path, dataset="nmnist", split="test", n_event_bins=1, size=None)
    assert [source[index]["frames"].sum() for index in (0, 1)] == [512, 0]
    with pytest.raises(hr.DataError, match=r"2\.bin: Event 0 has x = 34"):
        source[2]


def test_dtypes_and_axis_orders(root):
    def frames(**options):
        return batches(opened(root, **options))[0][0]["frames"]

    plain = frames()
    for dtype in ("float16", "bfloat16"):
        np.testing.assert_array_equal(frames(dtype=dtype), plain.astype(dtype), strict=True)
    np.testing.assert_array_equal(frames(layout="THWC"), plain.transpose(0, 1, 3, 4, 2))
    np.testing.assert_array_equal(frames(layout="CTHW"), plain.swapaxes(1, 2))
    np.testing.assert_array_equal(frames(time_first=True), plain.swapaxes(0, 1))
    assert frames(time_first=True).flags.c_contiguous


@pytest.mark.parametrize("time_first", [False, True])
def test_padded_batches(root, time_first):
    source = opened(root, event_count=50, size=None, augment=False, time_first=time_first)
    batch = batches(source)[0][0]
    assert len(set(batch["frames_length"])) > 1
    for row, frames in enumerate(batch["frames"].swapaxes(0, int(time_first))):
        wanted = ev.to_frames(ev.read(source._recordings[row].path), (34, 34), event_count=50)
        assert batch["frames_length"][row] == len(wanted)
        np.testing.assert_array_equal(frames[: len(wanted)], wanted)
        assert not frames[len(wanted) :].any()


def test_raw_events_and_voxels(root):
    source = opened(root, representation="events")
    batch, events = batches(source)[0][0], first_events(source)
    np.testing.assert_array_equal(batch["events"][0, : batch["events_length"][0]], table(events))
    voxels = opened(root, representation="voxels", n_time_bins=5, augment=False)[0]["frames"]
    wanted = resized(ev.to_voxel_grid(events, (34, 34), n_time_bins=5), 48, 48)
    np.testing.assert_allclose(voxels, wanted, atol=1e-4)


@dataclasses.dataclass(frozen=True)
class OnlyOn(ev.EventTransform):
    random = False

    def apply(self, events, sensor, rng):
        return events[events["p"] == 1]


@pytest.mark.parametrize(
    ("transform", "reads"),
    [(None, 6), (OnlyOn(), 6), ([OnlyOn(), ev.DropEvent()], 12), (lambda events: events, 12)],
)
def test_frames_are_cached_unless_a_random_step_precedes_them(root, monkeypatch, transform, reads):
    source, files = opened(root, event_transform=transform), []
    content = reading.Content
    monkeypatch.setattr(reading, "Content", lambda *a: files.append(a) or content(*a))
    (first, second), _ = batches(source, epochs=2)
    assert len(files) == reads
    assert (first["frames"] != second["frames"]).any(axis=(1, 2, 3, 4)).all()


def test_other_options_or_files_never_meet_cached_frames(root, tmp_path):
    shutil.copytree(root / "nmnist", tmp_path / "nmnist")
    source = opened(tmp_path)
    assert source[0]["frames"][:, 0].any()
    assert source.fingerprint() == opened(root).fingerprint()
    changed = opened(tmp_path, event_transform=OnlyOn())
    assert not changed[0]["frames"][:, 0].any()
    (tmp_path / "nmnist/Train/0/00001.bin").write_bytes(b"")
    assert not opened(tmp_path)[0]["frames"].any()
    others = [changed, opened(tmp_path), opened(root, size=9), opened(root, lossless=True)]
    assert len({str(other.fingerprint()) for other in [*others, opened(root)]}) == 5


def test_own_transforms(root):
    def later(events):
        events["t"] += 5
        return {name: events[name] for name in "xytp"}

    source = opened(root, representation="events", event_transform=later)
    np.testing.assert_array_equal(source[0]["events"][:, 0], first_events(source)["t"] + 5)
    source = opened(root, frame_transform=halved, label_transform=lambda label: label + 1)
    np.testing.assert_array_equal(source[2]["frames"], halved(opened(root)[2]["frames"]))
    assert [source[2]["label"] for _ in range(2)] == [2, 2]
    assert opened(root, label_transform=lambda n: np.eye(10)[n])[2]["label"].argmax() == 1
    steps = [ev.Downsample(0.5), ev.MergePolarities()]
    assert opened(root, size=None, event_transform=steps)[0]["frames"].shape == (10, 1, 17, 17)


def test_balanced_sampling(root):
    files = ["ant/image_0001.bin", *(f"bass/image_{n:04}.bin" for n in range(199))]
    for name in files:
        (root / "uneven" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "uneven" / name).touch()
    source = ev.open(root / "uneven", dataset="ncaltech101", split="all")
    with hr.Loader(source, 200, weights="balanced", fields=("label",)) as loader:
        assert 70 < (next(iter(loader))[0] == source.classes.index("ant")).sum() < 130


@pytest.mark.parametrize(
    "options",
    [
        {"split": "training"},
        {"split": []},
        {"size": 0},
        {"size": 100_000},
        {"n_time_bins": 5, "time_window": 10},
        {"representation": "voxels", "event_count": 10},
        {"representation": "events", "augment": True},
        {"augment": ["mirror"]},
        {"layout": "CTHW", "time_first": True},
        {"event_transform": ev.Denoise},
        {"event_transform": ev.CenterCrop(35)},
        {"frame_transform": np.ravel},
        {"label_transform": 3},
        {"sensor_size": (5000, 5)},
    ],
)
def test_bad_options_are_refused_at_open(root, options):
    with pytest.raises(ValueError, match="|".join([*options, "values", "crop"])):
        opened(root, **options)


def test_demo_and_plots(root, tmp_path):
    source = generate.demo(tmp_path)
    assert source.summary()["samples a class"] == "4 to 4"
    plot.draw(source, [0, 7], figure := Figure())
    assert [len(figure.axes), figure.axes[10].get_ylabel()] == [20, "sample 7\narm roll"]
    for options in ({"representation": "events"}, {"representation": "voxels", "layout": "CTHW"}):
        plot.draw(opened(root, n_time_bins=2, **options), [0], figure := Figure())
        assert figure.axes[0].images[0].get_array().min() < 0.5
    plot.animate(opened(root, n_time_bins=2), [0], file := io.BytesIO())
    assert Image.open(file).n_frames == 2


@pytest.mark.parametrize(
    ("transforms", "fields"),
    [
        ([ev.FirstSaccade()], ["frames"]),
        ([ev.FirstSaccade(), ev.DropEvent()], ["events", "sensor"]),
    ],
)
def test_the_raw_source_stops_before_the_first_random_step(root, transforms, fields):
    (raw,) = opened(root, event_transform=transforms).parents
    unaugmented = opened(root, event_transform=transforms, augment=False)
    assert list(raw.spec) == fields
    for name in fields:
        assert np.array_equal(raw.sample(1, seed=1)[name], raw.sample(1, seed=2)[name])
    if "events" in fields:
        assert np.array_equal(raw[0]["events"], transforms[0](first_events(raw)))
    else:
        assert np.array_equal(raw[0]["frames"], unaugmented[0]["frames"])
