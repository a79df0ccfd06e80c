import os

import numpy as np
import pytest
from matplotlib.figure import Figure

import headrace as hr
from headrace.formats.records.tfrecord import RecordFile
from headrace.motion import generate
from headrace.motion.tools.detect import recognise
from headrace.motion.tools.plot import draw
from headrace.testing import check_source
from tests.motion import reference
from tests.motion.helpers import small_features, write_examples


@pytest.fixture
def features():
    return small_features()


@pytest.fixture
def opened(tmp_path):
    def open_records(*records, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tfrecord"
        return hr.motion.open(write_examples(path, *records), **options)

    return open_records


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    generate.write_scenes(folder / "a.tfrecord", 2, roads=1, agents=12)
    generate.write_scenes(folder / "b.tfrecord.gz", 2, seed=2, roads=1, agents=5, scenario=True)
    (folder / "c.tfrecord").touch()
    return folder


@pytest.mark.parametrize(
    "options",
    [{}, {"agents": "all", "vectors": True, "layout": "CWH", "dtype": "float16", "fixes": "all"}],
)
def test_keeps_the_contract(folder, options):
    check_source(hr.motion.open(folder, size=(50, 70), **options), samples=6)


def test_raster_follows_the_rules(features, opened):
    lanes = features["traffic_light_state/current/id"]
    lanes[:8] = 7, 7, 8, 8, 18, 18, 28, 38
    features["traffic_light_state/current/state"][:8] = 3, 2, 5, 4, 6, 9, 0, 1
    features["traffic_light_state/current/valid"][:7] = True
    features["roadgraph_samples/id"][100:120] = 30
    features["roadgraph_samples/id"][300:320] = -1
    features["roadgraph_samples/type"][:73] = -1
    features["roadgraph_samples/valid"][500:510] = False
    features["state/id"][1:5] = 0, -1, 50, 50
    source = opened(features)
    for target in (0, 1, 2, 3):
        np.testing.assert_array_equal(source[target]["raster"], reference.raster(features, target))


@pytest.mark.parametrize("rule", ["pixel", "subpixel"])
def test_size_scale_position_and_road_rule(features, opened, rule):
    options = {"size": (61, 90), "metres_per_pixel": 2, "agent_position": (20.5, 70)}
    line = reference.segment if rule == "pixel" else reference.subpixel_segment
    expected = reference.raster(features, 0, (61, 90), 0.5, (20.5, 70), line)
    found = opened(features, road_rule=rule, **options)[0]["raster"]
    np.testing.assert_array_equal(found, expected)
    assert found[21, 70, 13] == 255


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["HWC", "CHW", "CWH"])
def test_layouts_and_dtypes(folder, layout, dtype):
    plain = hr.motion.open(folder, size=(37, 53))[3]["raster"]
    expected = plain.transpose(["HWC".index(axis) for axis in layout])
    if dtype != "uint8":
        expected = (expected.astype(np.float32) / 255).astype(dtype)
    found = hr.motion.open(folder, size=(37, 53), layout=layout, dtype=dtype)[3]["raster"]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("value", [np.nan, np.inf, -4e6, 1e38, 3e5])
def test_points_that_cannot_be_drawn_are_skipped(features, opened, value):
    features["roadgraph_samples/xyz"][::50, 0] = value
    features["state/past/x"][:, 4] = value
    features["state/past/bbox_yaw"][:, 6] = value
    features["state/current/length"][3] = value
    with np.errstate(all="ignore"):
        expected = reference.raster(features, 0)
    np.testing.assert_array_equal(opened(features, vectors=True)[0]["raster"], expected)


def test_other_fields(features, opened):
    sample = opened(features)[2]
    future = np.stack([features["state/future/x"], features["state/future/y"]], -1).astype("f4")
    shift = np.float32([[features["state/current/x"][2, 0], features["state/current/y"][2, 0]]])
    yaw = np.float32(features["state/current/bbox_yaw"][2, 0])
    expected = {
        "shift": shift,
        "yaw": yaw,
        "object_id": np.float32(features["state/id"][2]),
        "self_type": np.float32(features["state/type"][2:3]),
        "scenario_id": np.str_(features["scenario/id"].decode()),
        "_gt_marginal": future[2],
        "gt_marginal": reference.turn(future[2] - shift, yaw),
        "future_val_marginal": np.ones(80, np.int64),
        "gt_joint": future[:8],
        "future_val_joint": np.ones((8, 80), np.int64),
    }
    assert sample.keys() == {"raster", *expected}
    for name, value in expected.items():
        np.testing.assert_array_equal(sample[name], value, name, strict=True)


def test_vectors(features, opened):
    expected = reference.vectors(features, 1)
    assert expected[:, 33].any(), "the scene has a driveway"
    exact = opened(features, vectors=True, fixes=["float32_vectors"])[1]["vector_data"]
    np.testing.assert_allclose(exact[:, :2], expected[:, :2], atol=1e-4)
    np.testing.assert_array_equal(exact[:, 2:], expected[:, 2:].astype(np.float32), strict=True)
    half = opened(features, vectors=True)[1]["vector_data"]
    np.testing.assert_allclose(half[:, :2], expected[:, :2], rtol=2**-10, atol=1e-4)
    np.testing.assert_array_equal(half[:, 2:], expected[:, 2:].astype(np.float16), strict=True)


@pytest.mark.parametrize("size", [0, 3500])
def test_a_scene_without_roads(features, opened, size):
    features["roadgraph_samples/valid"][:] = False
    features |= {name: rows[:size] for name, rows in features.items() if "roadgraph" in name}
    sample = opened(features, vectors=True)[0]
    assert (sample["raster"][..., :3] == 255).all()
    assert len(sample["vector_data"]) == reference.history(features, "valid").sum()


def test_targets_by_mode_and_type(features, opened):
    features["state/type"][:14] = [1, 2, 3, 4, 0, 1, 1, 1, 2, 2, 1, 1, 1, 1]
    features["state/current/valid"][:14, 0] = np.arange(14) != 5
    features["state/future/valid"][:14] = (np.arange(14) != 6)[:, None]
    without_targets = small_features(1) | {"state/tracks_to_predict": np.zeros(128, int)}

    def rows(source):
        return [features["state/id"].tolist().index(sample["object_id"]) for sample in source]

    source = opened(without_targets, features, size=8)
    assert rows(source) == [0, 1, 2, 3, 4, 6, 7]
    assert source.labels().tolist() == [1, 2, 3, 4, 0, 1, 1]
    assert source.groups().edges.tolist() == [0, 7]
    assert "record 1" in source.describe(5)
    assert source.summary()["targets"] == "1 unset, 3 vehicle, 1 pedestrian, 1 cyclist, 1 other"
    assert rows(opened(features, size=8, agents="all")) == [0, 1, 2, 3, 4, *range(7, 14)]
    walkers = opened(features, size=8, agents="all", agent_types=["pedestrian", "cyclist"])
    assert rows(walkers) == [1, 2, 8, 9]


def test_agent_zero_can_be_left_undrawn(features, opened):
    features["state/id"][0] = 0
    assert opened(features)[0]["raster"][..., 3:14].any()
    assert not opened(features, draw_agent_zero=False)[0]["raster"][..., 3:14].any()


def test_fix_last_size(features, opened):
    for name in ("x", "y", "bbox_yaw"):
        features[f"state/past/{name}"][9] = features[f"state/past/{name}"][0]
    features["state/past/valid"][9] = np.arange(10) < 7
    features["state/current/valid"][9] = False
    features["state/past/length"][9], features["state/past/width"][9] = np.arange(10), 3
    features["state/current/length"][9] = features["state/current/width"][9] = -1
    features["state/past/valid"][10:] = features["state/current/valid"][10:] = False
    np.testing.assert_array_equal(opened(features)[0]["raster"], reference.raster(features, 0))
    found = opened(features, fixes=["last_size"], vectors=True)[0]
    features["state/current/length"][9], features["state/current/width"][9] = 6, 3
    np.testing.assert_array_equal(found["raster"], reference.raster(features, 0))
    table = found["vector_data"]
    assert table[table[:, 47] == features["state/id"][9], 5:7].tolist() == [[6, 3]] * 7


def test_fix_stop_signs_and_driveways(features, opened):
    types = features["roadgraph_samples/type"]
    features["roadgraph_samples/valid"] &= (types == 17) | (types == 20)
    options = {"metres_per_pixel": 2, "agent_position": (112, 112)}
    plain = opened(features, **options)[0]["raster"][..., :3]
    fixed = opened(features, fixes=["stop_signs", "driveways"], **options)[0]["raster"][..., :3]
    driveway = (plain != 255).any(axis=-1)
    assert np.unique(plain[driveway], axis=0).tolist() == [[255, 0, 0]]
    assert np.unique(fixed[driveway], axis=0).tolist() == [[0, 0, 255]]
    assert fixed[(fixed != 255).any(axis=-1) & ~driveway].tolist() == [[216, 0, 0]] * 9


def test_fix_invalid_future_angles_and_lights(features, opened):
    features["state/future/valid"][0, 50:] = False
    features["state/past/bbox_yaw"][1] += 40
    features["traffic_light_state/current/id"][:2] = 1, 2
    features["traffic_light_state/current/state"][:2] = 8, 9
    plain = opened(features, vectors=True, fixes=["float32_vectors"])[0]
    fixed = opened(features, vectors=True, fixes="all")[0]
    assert plain["gt_marginal"][50:].any()
    np.testing.assert_array_equal(fixed["gt_marginal"][:50], plain["gt_marginal"][:50])
    assert not fixed["gt_marginal"][50:].any()
    before, after = plain["vector_data"], fixed["vector_data"]
    assert np.abs(after[:, 3:5]).max() <= np.float32(np.pi) < 30 < np.abs(before[:, 3:5]).max()
    np.testing.assert_allclose(np.exp(1j * after[:, 3:5]), np.exp(1j * before[:, 3:5]), atol=1e-5)
    assert not before[:, 34:43].any()
    first_road = after[:, 44] == after[after[:, 13:34].any(axis=1), 44].min()
    np.testing.assert_array_equal(after[:, 34:43], first_road[:, None] & (np.arange(9) == 8))


def test_to_world_undoes_the_targets_frame(folder):
    batch = hr.Loader(hr.motion.open(folder, size=8), 5, threads=0).batch(0, 0)
    local, world, pose = batch["gt_marginal"], batch["_gt_marginal"], (batch["shift"], batch["yaw"])
    np.testing.assert_allclose(hr.motion.to_world(local, *pose), world, rtol=0, atol=1e-4)
    modes = hr.motion.to_world(np.stack([local] * 6, axis=1), *pose)
    np.testing.assert_allclose(modes[:, 4], world, rtol=0, atol=1e-4)
    single = hr.motion.to_world(local[2], pose[0][2], pose[1][2])
    np.testing.assert_allclose(single, world[2], rtol=0, atol=1e-4)
    with pytest.raises(ValueError, match="Expected points"):
        hr.motion.to_world(local[:4], *pose)


def test_a_block_shuffle_parses_each_scene_once(folder):
    source = hr.motion.open(folder, size=8)
    with hr.Loader(source, 4, shuffle="block", fields=("index", "raster"), threads=0) as loader:
        seen = np.concatenate([indices for indices, _ in loader])
        assert loader.report().cache_misses == 4
    assert sorted(seen) == list(range(len(source))) != seen.tolist()


def test_the_index_is_saved_and_follows_the_file(tmp_path, features, monkeypatch):
    path = write_examples(tmp_path / "data" / "scenes.tfrecord", features)
    first = hr.motion.open(path)
    assert os.listdir(path.parent) == [path.name]
    with monkeypatch.context() as patch:
        patch.setattr(RecordFile, "read", None)
        assert len(hr.motion.open(path, agents="all")) > len(hr.motion.open(path)) == 8
    write_examples(path, features, features)
    second = hr.motion.open(path)
    assert len(second) == 16
    assert second.fingerprint() != first.fingerprint()
    assert second.fingerprint() != hr.motion.open(path, fixes="driveways").fingerprint()


def test_stray_files_and_damaged_records_are_named_or_skipped(tmp_path, features):
    path = write_examples(tmp_path / "scenes.tfrecord", features, features, features)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    (tmp_path / "README.txt").write_text("These are some driving scenes.")
    with pytest.raises(hr.DataError, match=r"README.txt: In record 0 at byte 0.*on_error='skip'"):
        hr.motion.open(tmp_path)
    with pytest.raises(hr.DataError, match=f"record 1 at byte {len(data) // 3:,}.*checksum"):
        hr.motion.open(path)
    assert recognise(str(tmp_path)) == {"on_error": "skip"}
    with pytest.warns(hr.DataWarning) as warnings:
        source = hr.motion.open(tmp_path, on_error="skip")
    assert (len(source), len(warnings)) == (16, 2)
    assert "record 2" in source.describe(8)


@pytest.mark.parametrize(
    "options",
    [
        {"agents": "validate"},
        {"agent_types": ["car"]},
        {"agent_types": []},
        {"layout": "WHC"},
        {"dtype": "int8"},
        {"size": 0},
        {"size": 5000},
        {"metres_per_pixel": 0},
        {"agent_position": 3},
        {"agent_position": (1, float("nan"))},
        {"road_rule": "old"},
        {"fixes": ["everything"]},
        {"on_error": "ignore"},
    ],
)
def test_bad_options(folder, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hr.motion.open(folder, **options)


def test_recognise(folder, tmp_path):
    assert recognise(str(folder / "a.tfrecord")) == recognise(str(folder / "b.tfrecord.gz")) == {}
    assert recognise(str(folder)) == {}
    assert recognise(str(tmp_path)) is None
    assert recognise(str(write_examples(tmp_path / "other.tfrecord", {"image": b"..."}))) is None


def test_demo_and_picture(tmp_path):
    source, figure = generate.demo(tmp_path), Figure()
    draw(source.subset(range(9)), [0, 8], figure)
    assert [len(axes.lines[0].get_xdata()) for axes in figure.axes] == [80, 80]
    assert str(source[8]["scenario_id"]) in figure.axes[1].get_title()
