import numpy as np
import pytest
from matplotlib.figure import Figure

import headrace as hr
from headrace import events as ev
from headrace.events.tools import detect, encode, plot
from headrace.testing import check_source
from tests.events.reference import counts, made_up

SENSOR = (304, 240)
EVENTS = made_up(3000, SENSOR, 300_000)
# t, x, y, w, h and the class. The table is not in time order.
ROWS = [
    (100_000, 280, -5, 40, 45, 1),
    (20_000, 10, 20, 3, 4, 0),
    (100_000, 100, 60, 52, 30, 0),
    (130_000, 310, 10, 40, 40, 1),
    (150_000, 8, 16, 30, 40, 1),
]


def write(root, rows=ROWS, time="t", name="a"):
    (root / "train").mkdir(exist_ok=True)
    (root / f"train/{name}_td.dat").write_bytes(encode.dat(EVENTS))
    fields = [(time, "<u8"), *((side, "<f4") for side in "xywh"), ("class_id", "u1")]
    np.save(root / f"train/{name}_bbox.npy", np.array(rows, fields))
    return root


def opened(root, **options):
    return ev.open(root, dataset="gen1", **{"size": None, "n_time_bins": 2} | options)


@pytest.mark.parametrize("time", ["t", "ts"])
def test_each_labelled_time_is_a_sample(tmp_path, time):
    samples = list(opened(write(tmp_path, time=time)))
    assert [sample["time"] for sample in samples] == [20_000, 100_000, 130_000, 150_000]
    assert samples[1]["boxes"].tolist() == [[280, 0, 304, 40], [100, 60, 152, 90]]
    assert samples[1]["box_labels"].tolist() == [1, 0]
    assert samples[2]["boxes"].shape == (0, 4)
    for sample in samples:
        places = (EVENTS["t"] - sample["time"] + 50_000) // 25_000
        wanted = counts(EVENTS, SENSOR, [places == 0, places == 1])
        np.testing.assert_array_equal(sample["frames"], wanted)
    assert [len(opened(tmp_path, min_box_diagonal=d)[0]["boxes"]) for d in (5, 5.1)] == [1, 0]
    assert detect.recognise(str(tmp_path)) == {"dataset": "gen1"}


def test_boxes_follow_size_crop_and_flip(tmp_path):
    source = opened(write(tmp_path), size=(120, 76), augment=True, crop_padding=9)
    for epoch in range(12):
        draws, wanted = source.draws(1, epoch=epoch), []
        for left, top, right, bottom in [(70, 0, 76, 20), (25, 30, 38, 45)]:
            mask = np.zeros((138, 94), bool)
            mask[top + 9 : bottom + 9, left + 9 : right + 9] = True
            mask = mask[draws["top"] :, draws["left"] :][:120, :76]
            y, x = np.nonzero(mask[:, ::-1] if draws["flip"] else mask)
            wanted += [[x.min(), y.min(), x.max() + 1, y.max() + 1]] if len(x) else []
        assert source.sample(1, epoch=epoch)["boxes"].tolist() == wanted


def test_sequences(tmp_path):
    sample, single = opened(write(tmp_path), sequence=4)[3], opened(tmp_path)
    assert sample["box_step"].tolist() == [1, 2, 2, 3]
    assert sample["boxes"][:, 0].tolist() == [10, 280, 100, 8]
    np.testing.assert_array_equal(sample["frames"][2:], [single[1]["frames"], single[3]["frames"]])
    assert not sample["frames"][0].any()


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "uint8", "augment": True, "size": (24, 32), "resize": "count"},
        {"sequence": 2, "size": 16, "layout": "THWC", "frame_transform": np.sqrt},
        {"representation": "events"},
    ],
)
def test_contract_and_prepare(tmp_path, options):
    (tmp_path / "in").mkdir()
    source = opened(write(tmp_path / "in"), **options)
    check_source(source, samples=4)
    if "frame_transform" not in options:
        hr.prepare(source, tmp_path / "out")
        for ours, stored in zip(source, hr.open_prepared(tmp_path / "out"), strict=True):
            np.testing.assert_equal(stored, ours)


def mirrored(events):
    events["x"] = 303 - events["x"]
    return events


def test_what_would_leave_boxes_behind_is_refused(tmp_path):
    with pytest.raises(ValueError, match="rotate"):
        opened(write(tmp_path), augment=["rotate"])
    movers = ev.RandomFlip(), ev.CenterCrop(100), ev.Downsample(0.5), ev.SpatialJitter(), mirrored
    for transform in movers:
        with pytest.raises(ValueError, match="but not their boxes"):
            opened(tmp_path, event_transform=transform)
    others = [ev.RandomFlip(axis="p"), ev.EventDrop(), ev.HotPixels(99), lambda e: e[::2]]
    assert len(opened(tmp_path, event_transform=others)[1]["boxes"]) == 2


def test_files_that_do_not_belong_together(tmp_path):
    write(tmp_path, [*ROWS, (900_000, 0, 0, 9, 9, 0), (900_000, 5, 0, 9, 9, 0)])
    with pytest.warns(hr.DataWarning, match=r"2 box\(es\) in 1 file"):
        opened(tmp_path)
    (write(tmp_path, name="b") / "train/a_td.dat").unlink()
    with pytest.warns(hr.DataWarning, match=r"1 _bbox.npy file.*a_bbox"):
        assert len(opened(tmp_path)) == 4
    with pytest.raises(hr.DataError, match=r"Row 0 has x = nan"), pytest.warns(hr.DataWarning):
        opened(write(tmp_path, [(5, np.nan, 0, 1, 1, 0)], name="b"))
    (tmp_path / "train/b_td.dat").unlink()
    with pytest.raises(hr.DataError, match=r"lack their _td\.dat"):
        opened(tmp_path)


def test_a_recording_without_events(tmp_path):
    (write(tmp_path) / "train/a_td.dat").write_bytes(encode.dat(EVENTS[:0]))
    with pytest.warns(hr.DataWarning, match=r"5 box\(es\)"):
        assert not opened(tmp_path)[1]["frames"].any()


def test_boxes_are_drawn(tmp_path):
    plot.draw(opened(write(tmp_path), sequence=2), [3], figure := Figure())
    assert [len(axes.patches) for axes in figure.axes] == [2, 2, 1, 1]


def test_1mpx_has_its_own_sensor_and_classes(tmp_path):
    events = made_up(3000, (1280, 720), 300_000)
    write(tmp_path, [(100_000, 1200, 700, 100, 40, 6), (100_000, 400, 300, 40, 20, 2)])
    (tmp_path / "train/a_td.dat").write_bytes(encode.dat(events))
    assert detect.recognise(str(tmp_path)) == {"dataset": "1mpx"}
    source = ev.open(tmp_path, dataset="1mpx", n_time_bins=1, size=(360, 640), resize="count")
    (sample,) = source
    assert sample["boxes"].tolist() == [[600, 350, 640, 360], [200, 150, 220, 160]]
    assert [source.classes[label] for label in sample["box_labels"]] == ["traffic light", "car"]
    whole = counts(events, (1280, 720), [events["t"] // 50_000 == 1])
    np.testing.assert_array_equal(sample["frames"], whole.reshape(1, 2, 360, 2, 640, 2).sum((3, 5)))
    with pytest.raises(hr.DataError, match="outside the sensor of 304 × 240"):
        opened(tmp_path)[0]


def test_recordings_with_names_of_other_lengths_can_be_joined(tmp_path):
    for name in ("a", "longer"):
        (tmp_path / name).mkdir()
    joined = hr.concat([opened(write(tmp_path / name, name=name)) for name in ("a", "longer")])
    assert [joined[at]["recording"] for at in (0, 4)] == ["train/a_td.dat", "train/longer_td.dat"]
