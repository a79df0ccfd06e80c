import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.core.field import empty_rows
from headrace.core.request import shared_context
from headrace.motion import generate
from headrace.motion.formats import scene
from headrace.motion.formats.records import parse_scene
from headrace.motion.options import MotionOptions
from headrace.motion.sample.fields import SampleMaker
from headrace.motion.tools import encode
from headrace.motion.tools.encode import double, message, number, single
from tests.motion.helpers import small_features, write_examples

FEATURES = small_features()


def parse(payload):
    return parse_scene(np.frombuffer(bytearray(payload), np.uint8))


def assert_same_scene(found, expected):
    np.testing.assert_equal(found._asdict(), expected._asdict())


def test_every_encoding_of_an_example_reads_the_same():
    def entry(name, values):
        if isinstance(values, bytes):
            feature = message(1, message(1, values))
        elif values.dtype.kind == "f":
            flat = values.astype("<f4").ravel()
            runs = [message(1, part.tobytes()) for part in np.array_split(flat[1:], 3)]
            feature = message(2, single(1, flat[0]), number(9, 1), runs[0]) + message(2, *runs[1:])
        else:
            feature = message(3, *(number(1, value) for value in values.ravel()), message(1))
        return message(1, message(2, feature), number(7, 0), message(1, name.encode()))

    stale = entry("state/id", np.zeros(128))
    entries = [entry(*item) for item in reversed(FEATURES.items())]
    payload = message(1, stale, *entries[:20]) + number(15, 3) + message(1, *entries[20:])
    assert_same_scene(parse(payload), parse(encode.example(FEATURES)))


def test_unused_features_may_be_missing():
    unused = ("/z", "/dir", "height", "velocity", "timestamp", "past/length", "past/width")
    fewer = {k: values for k, values in FEATURES.items() if not any(word in k for word in unused)}
    assert_same_scene(parse(encode.example(fewer)), parse(encode.example(FEATURES)))


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("state/current/x", None, "'state/current/x' is missing"),
        ("state/past/y", np.zeros(7), "'state/past/y' has 7 values; expected 1280"),
        ("state/id", np.zeros(128, int), "'state/id' holds int64 values; expected float32"),
        ("roadgraph_samples/xyz", np.zeros(9), "has 9 values; expected 10500"),
        ("roadgraph_samples/type", np.full(3500, 21), "Road 1 has type 21"),
        ("state/type", np.full(128, 5.0), "has type 5"),
        ("state/type", np.full(128, np.nan), "has type nan"),
        ("scenario/id", b"\xff", "not UTF-8"),
        ("scenario/id", b"a" * 200, "the limit is 128"),
    ],
)
def test_a_bad_feature_names_the_file_record_and_offset(tmp_path, name, values, words):
    bad = {key: rows for key, rows in (FEATURES | {name: values}).items() if rows is not None}
    offset = len(encode.example(FEATURES)) + 16
    with pytest.raises(hr.DataError, match=f"x.tfrecord: In record 1 at byte {offset:,}.*{words}"):
        hr.motion.open(write_examples(tmp_path / "x.tfrecord", FEATURES, bad))


def test_a_scenario_has_the_agents_of_its_example():
    world = generate.traffic(5, roads=1, agents=30)
    found = parse(generate.scenario_payload(world))
    expected = parse_scene(
        np.frombuffer(bytearray(encode.example(generate.example_features(world))), np.uint8)
    )
    rows = [expected.ids.tolist().index(agent) for agent in found.ids]
    np.testing.assert_array_equal(found.future, expected.future[rows])
    np.testing.assert_array_equal(found.types, expected.types[rows])
    np.testing.assert_array_equal(found.to_predict, expected.to_predict[rows])
    for quantity in (scene.X, scene.Y, scene.YAW, scene.VALID):
        np.testing.assert_array_equal(found.history[quantity], expected.history[quantity, rows])
    np.testing.assert_allclose(found.history[..., 10], expected.history[:, rows, 10], atol=2e-6)
    np.testing.assert_array_equal(found.roads.lines[:, 2:], expected.roads.lines[:, 2:])


def track(track_id, x=0.0, steps=range(11), kind=1):
    states = (message(3, number(11, step in steps), double(2, x)) for step in range(12))
    return message(2, *states, number(1, track_id), number(2, kind))


def shape(shape_id, kind, point_field, points, *more):
    corners = (message(point_field, *map(double, (1, 2, 3), point)) for point in points)
    return message(8, message(kind, *corners, *more), number(1, shape_id))


def test_rows_of_a_scenario():
    tracks = [
        track(90, steps=[1]),
        track(91, steps=[1, 2, 11]),
        track(92, kind=0),
        track(93, x=5),
        track(94, x=-5),
        track(95, x=1),
        *(track(50 - n, x=100 + n) for n in range(9)),
        *(track(1000 + n, steps=[]) for n in range(200)),
    ]
    requests = [message(11, number(1, row)) for row in (0, 2, 6, 6, *range(7, 15))]
    found = parse(b"".join([*tracks, *requests, number(6, 5), message(12, b"lidar")]))
    assert found.ids[:16].tolist() == [*range(43, 51), 95, 93, 94, 42, 91, 90, 92, 1000]
    assert found.to_predict.tolist() == [1] * 8 + [0] * 120
    assert (found.history[: scene.VALID, 14] == -1).all()
    assert found.future[12, :2].tolist() == [[0, 0, 1], [-1, -1, 0]]


def test_map_of_a_scenario():
    lights = message(7) * 10 + message(7, *(message(1, number(1, 2), number(2, 4)),) * 20)
    parts = [
        shape(1, 5, 2, [(x, 0) for x in range(6)], number(1, 2)),
        shape(2, 3, 8, [(0, 1, 0), (1, 1, 0), (2, 1, 0), (2.001, 1, 0)]),
        shape(3, 8, 1, [(0, 0), (2.5, 0), (2.5, 0.5)]),
        shape(4, 7, 2, [(7, 8)]),
        shape(5, 4, 2, []),
    ]
    roads = parse(b"".join([track(1), lights, *parts])).roads
    assert roads.lines[:, 2:].tolist() == [[1, 16, 0], [2, 0, 1 << 4], [3, 18, 0], [4, 17, 0]]
    assert [roads.points.T[start:stop].tolist() for start, stop in roads.lines[:, :2]] == [
        [[0, 0], [2, 0], [4, 0], [5, 0]],
        [[0, 1], [2, 1]],
        [[0, 0], [1.25, 0], [2.5, 0], [2.5, 0.5], [1.25, 0.25], [0, 0]],
        [[7, 8]],
    ]


@pytest.mark.parametrize("far", [1e5, 1e300, float("inf")])
def test_a_scenario_keeps_30000_points_lanes_first(far):
    parts = [track(1), shape(1, 10, 1, [(0, 0), (far, 0)]), shape(2, 3, 8, [(0, 0), (1, 0)])]
    assert parse(b"".join(parts)).roads.lines[:, :3].tolist() == [[0, 29998, 1], [29998, 30000, 2]]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (number(10, 20), "current step is 20"),
        (number(6, 1), "refers to track 1"),
        (message(11, number(1, -1)), "refers to track -1"),
        (shape(1, 5, 2, [(0, 0)], number(1, 7)), "has type 21"),
        (message(2, message(3, b"\x11\0")), "not well-formed"),
        (number(1, 0) * 70_000, "more than 65,536 parts"),
    ],
    ids=range(6),
)
def test_bad_scenarios(extra, words):
    with pytest.raises(scene.SceneError, match=words):
        parse(track(1) + extra)


MAKER = SampleMaker(MotionOptions(vectors=True, size=32, fixes="all"))
EXAMPLE = encode.example(
    {name: rows[:80] if "roadgraph" in name else rows for name, rows in FEATURES.items()}
)
SHORT_TRAFFIC = generate.traffic(0, roads=1, agents=2)
SHORT_TRAFFIC.roads = [(road, kind, xyz[:4]) for road, kind, xyz in SHORT_TRAFFIC.roads[-9:]]
SCENARIO = generate.scenario_payload(SHORT_TRAFFIC)
# Most of an example is numbers, so damage is aimed at the framing around each name.
EXAMPLE_PLACES = [
    place
    for name in FEATURES
    for start in [EXAMPLE.index(name.encode())]
    for place in (*range(start - 6, start), *range(start + len(name), start + len(name) + 24))
    if 0 <= place < len(EXAMPLE)
]


def draw_or_refuse(payload):
    """Any other exception, such as an index out of bounds, fails the test."""
    with contextlib.suppress(scene.SceneError):
        parsed = parse(payload)
        out = {name: empty_rows(field, 1) for name, field in MAKER.spec(128).items()}
        MAKER.fill([parsed], [object()], np.array([0]), out, shared_context())
        assert out["scenario_id"][0] == parsed.scenario_id.rstrip("\0")


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.booleans())
def test_damaged_payloads(seed, is_example):
    rng = np.random.default_rng(seed)
    payload = bytearray(EXAMPLE if is_example else SCENARIO)
    for place in rng.choice(EXAMPLE_PLACES if is_example else len(payload), rng.integers(1, 4)):
        noise = rng.bytes(1) if rng.random() < 0.7 else b"\xff" * rng.integers(1, 11)
        payload[place : place + len(noise)] = noise
    draw_or_refuse(payload[: rng.integers(len(payload))] if rng.random() < 0.1 else payload)


fields = st.integers(1, 11)
messages = st.recursive(
    st.one_of(
        st.binary(max_size=6),
        st.builds(number, fields, st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3)),
        st.builds(double, fields, st.floats()),
    ),
    lambda inner: st.builds(
        lambda f, parts: message(f, *parts), fields, st.lists(inner, max_size=4)
    ),
    max_leaves=12,
)


@given(st.lists(messages, max_size=4), st.sampled_from([b"", track(1)]))
def test_arbitrary_messages(parts, start):
    draw_or_refuse(b"".join([start, *parts]))


def test_past_only_rows_ignore_the_future():
    world = generate.traffic(3, roads=1, agents=40)
    valid = world.states["valid"]
    valid[20:] = False
    valid[20:25, :2] = valid[20:25, 30:] = valid[25:30, :5] = valid[30:, 20:] = True
    whole = np.frombuffer(bytearray(generate.scenario_payload(world)), np.uint8)
    valid[:, scene.HISTORY_STEPS :] = False
    cut = np.frombuffer(bytearray(generate.scenario_payload(world)), np.uint8)
    assert not np.array_equal(parse_scene(whole).ids, parse_scene(cut).ids)
    one, other = (parse_scene(payload, ["past_only"]) for payload in (whole, cut))
    assert_same_scene(one._replace(future=None), other._replace(future=None))
    assert np.count_nonzero(one.ids != scene.ABSENT) == valid.any(axis=1).sum()


@pytest.mark.heavy
def test_to_world_takes_tensors_with_gradients():
    torch = pytest.importorskip("torch")
    points = torch.tensor([[3.0, 1.0]], dtype=torch.bfloat16, requires_grad=True)
    assert hr.motion.to_world(points, torch.ones(1, 2), torch.tensor(0.0)).tolist() == [[4, 2]]
