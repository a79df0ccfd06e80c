"""Waymo's Scenarios as polylines."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.cli.main import main
from headrace.formats.records.tfrecord import RecordFile
from headrace.motion import generate
from headrace.motion.formats.scene import SceneError
from headrace.motion.polylines import scenario
from headrace.motion.polylines.sorting import sort_by_keys
from headrace.motion.tools.encode import double, message, number, single, varint
from tests.motion import polyline_reference as reference

SMALL = {"max_agents": 6, "max_polylines": 30, "polyline_points": 7, "map_offset": (5, -9)}
INPUTS = ("agents", "agents_valid", "agent_id", "polylines", "polyline_type", "lights")
open_polylines = functools.partial(hr.motion.open, representation="polylines")


def world(seed=0, agents=14):
    return generate.detailed(generate.traffic(seed, roads=1, agents=agents))


def write(folder, *payloads):
    return generate.write_records(folder / "a.tfrecord", payloads)


def parsed(path):
    file = RecordFile(str(path))
    return [reference.waymo(file.read(record)[0].tobytes()) for record in range(len(file))]


def track(track_id, x, steps=range(11), kind=1):
    state = double(2, x), single(8, 7.4), number(11, 1)
    states = (message(3, *(state if step in steps else ())) for step in range(max(steps) + 1))
    return message(2, number(1, track_id), number(2, kind), *states)


def points(field, *xyz):
    """As protobuf 3 would write them, with no zeros."""
    return [message(field, *(double(n, v) for n, v in enumerate(p, 1) if v)) for p in xyz]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    payloads = (generate.scenario_payload(world(seed)) for seed in range(2))
    return write(tmp_path_factory.mktemp("scenarios"), *payloads)


@pytest.mark.parametrize("agents", ["predict", "all", "interest", "scene"])
def test_samples_are_the_references(path, agents):
    reference.check(open_polylines(path, agents=agents, **SMALL), parsed(path), agents, **SMALL)


@pytest.mark.parametrize(
    "name", ["motion_data_one_scenario.tfrecord", "synthetic_scenarios.tfrecord.gz"]
)
def test_conformance_records_give_the_references_samples(conformance_data, name):
    path = conformance_data("motion") / name
    scenes = parsed(path)
    for agents in ("predict", "scene"):
        reference.check(open_polylines(path, agents=agents), scenes, agents)


def test_nothing_is_cut_to_128_tracks_or_8_requests(tmp_path):
    crowded = dataclasses.replace(world(agents=300), requests=40)
    path = write(tmp_path, generate.scenario_payload(crowded))
    source, sizes = open_polylines(path, **SMALL | {"max_agents": 300}), SMALL | {"max_agents": 300}
    reference.check(source, parsed(path), **sizes)
    assert len(source) > 8
    assert source[0]["agents_valid"].any(axis=1).sum() > 128


def test_ties_short_features_and_many_lights(tmp_path):
    lights = [message(1, number(2, n % 9), *points(3, (n % 7, 1, 0))) for n in range(20)]
    payload = b"".join(
        [
            *(track(7, 0), track(-3, 2), track(0, -2, [4], kind=0), track(5, 0), track(9, 1, [11])),
            *(number(4, 5), number(4, 1), number(4, 9), message(5, b"edges"), number(6, 1)),
            *(message(7, *lights), message(7), message(7, lights[0])),
            message(
                8, message(3, number(2, 3), *points(8, *[(1, 0, 0)] * 2, (1, 3, 4), (0, 0, 0)))
            ),
            message(8, message(7, *points(2, (0, 2, 0)))),
            message(8, message(8, *points(1, (1, 1, 0), (2, 1, 0), (2, 2, 0)))),
            message(8, message(4)) + message(8),
            *(message(11, number(1, row)) for row in (3, 2, 0, 3)),
        ]
    )
    path, sizes = write(tmp_path, payload), SMALL | {"polyline_points": 3}
    for agents in ("predict", "interest", "scene"):
        reference.check(open_polylines(path, agents=agents, **sizes), parsed(path), agents, **sizes)
    second = open_polylines(path, **sizes)[1]
    assert second["agent_id"].tolist() == [5, 7, -3, 0, 0, 0]
    assert second["agent_role"].tolist() == [3, 1, 4, 1, 0, 0]


def test_ids_of_interest_may_be_packed(tmp_path):
    payload = track(300, 0) + track(1, 1) + track(-2, 2) + message(4, varint(-2), varint(300))
    source = open_polylines(write(tmp_path, payload), agents="interest", **SMALL)
    assert [sample["agent_id"][0] for sample in source] == [300, -2]


def test_no_input_depends_on_the_future(tmp_path):
    whole = world(agents=40)
    past = dataclasses.replace(whole, states=dict(whole.states))
    past.states["valid"] = whole.states["valid"] & (np.arange(91) <= 10)
    source = open_polylines(write(tmp_path, *map(generate.scenario_payload, (whole, past))))
    assert not source[8]["futures_valid"].any()
    for name in INPUTS:
        np.testing.assert_array_equal(source[0][name], source[8][name])


def test_to_world_undoes_the_frame(path):
    sample, states = open_polylines(path, **SMALL)[0], world().states
    found = hr.motion.to_world(sample["futures"][0, :, :2], sample["shift"], sample["yaw"])
    np.testing.assert_allclose(found.T, [states[axis][0, 11:] for axis in "xy"], 0, 1e-3)


@pytest.mark.parametrize("augment", [["flip", "rotate"], ["flip"], "rotate"])
def test_augmentation_mirrors_and_then_turns(path, augment):
    plain, source = (open_polylines(path, augment=one, **SMALL) for one in (False, augment))
    draws = [source.draws(index) for index in range(len(source))]
    assert {bool(one["flip"]) for one in draws} == {False, "flip" in augment}
    assert (5 < max(abs(one["angle"]) for one in draws) <= 15) == ("rotate" in augment)
    for found, expected, drawn in zip(source, plain, draws, strict=True):
        sign, angle = -1 if drawn["flip"] else 1, np.radians(drawn["angle"])
        vectors = {"agents": (0, 7), "futures": (0, 3), "polylines": (0, 3), "lights": (0,)}
        for name, columns in vectors.items():
            values = expected[name] = expected[name].astype(float)
            for at in columns:
                turned = (values[..., at] + 1j * sign * values[..., at + 1]) * np.exp(1j * angle)
                values[..., at], values[..., at + 1] = turned.real, turned.imag
            if at := {"agents": 6, "futures": 2}.get(name):
                values[..., at] = reference.wrap(sign * values[..., at] + angle)
            values[~expected[f"{name}_valid"]] = 0
            np.testing.assert_allclose(found[name], values, 1e-7, 1e-9)
        for name in found.keys() - vectors.keys():
            np.testing.assert_array_equal(found[name], expected[name])


def test_prepared_data_is_augmented_afresh(path, tmp_path):
    source = open_polylines(path, augment=True, **SMALL)
    hr.testing.check_source(source)
    hr.prepare(source, tmp_path / "out")
    prepared = hr.open_prepared(tmp_path / "out")
    assert prepared.base.road_types[18] == "crosswalk"
    assert prepared.classes == source.classes
    assert prepared.draws(3, epoch=1) == source.draws(3, epoch=1) != source.draws(3)
    np.testing.assert_equal(prepared.sample(3, epoch=1), source.sample(3, epoch=1))


def test_targets_of_some_types(path):
    everyone = open_polylines(path, agents="all", **SMALL)
    source = open_polylines(path, agents="all", agent_types=["cyclist"], **SMALL)
    assert [sample["agent_type"][0] for sample in source] == source.labels().tolist()
    assert source.labels().tolist() == [3] * (everyone.labels() == 3).sum() != []


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_tf_examples_are_refused(tmp_path, on_error):
    path = generate.write_scenes(tmp_path / "a.tfrecord", 1, roads=1, agents=3)
    with pytest.raises(hr.DataError, match=r"a.tfrecord.*need Scenario records.*tf\.Example"):
        open_polylines(path, on_error=on_error)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (message(11, number(1, 5)), "refers to track 5"),
        (track(2, 0, kind=9), "agent has type 9"),
        (message(8, message(5, number(1, 30))), "feature has type 44"),
        (message(7, message(1, message(3, b"\x09"))), "not well-formed"),
        (number(10, 3), "current step is 3"),
    ],
)
def test_a_bad_record_is_named_or_skipped(tmp_path, fault, cause):
    path = write(tmp_path, track(1, 0) + fault, track(8, 0))
    with pytest.raises(hr.DataError, match=f"record 0.*{cause}"):
        open_polylines(path)
    with pytest.warns(hr.DataWarning, match=cause):
        source = open_polylines(path, agents="scene", on_error="skip", **SMALL)
    assert [sample["agent_id"][0] for sample in source] == [8]


@pytest.mark.parametrize("outliers", [[], [-1, np.inf], [1e300]])
@pytest.mark.parametrize("count", [0, 1, 33, 1001])
def test_the_sort_is_stable(count, outliers):
    keys = np.append(outliers, np.random.default_rng(count).integers(300, size=count) ** 2.0)
    order = np.tile(np.arange(len(keys)), (3, 1))
    sort_by_keys(len(keys), keys, order)
    np.testing.assert_array_equal(order[0], keys.argsort(kind="stable"))


@pytest.mark.slow
def test_too_many_points_are_refused(monkeypatch):
    monkeypatch.setattr(scenario, "MOST_POINTS", 100)
    with pytest.raises(SceneError, match="more than 100 map points"):
        scenario.parse_full_scenario(np.frombuffer(generate.scenario_payload(world()), np.uint8))


_TINY = b"".join(
    [
        track(1, 2.5, range(3)),
        message(4, varint(1)),
        message(7, message(1, number(2, 4), *points(3, (1, 2, 3)))),
        message(8, message(3, *points(8, (1, 2, 3), (4, 0, 6)))),
        message(11, number(1, 0)),
    ]
)


@given(st.dictionaries(st.integers(0, len(_TINY) - 1), st.integers(0, 255), max_size=4))
def test_damage_is_refused_or_leaves_a_consistent_scene(changes):
    payload = np.frombuffer(_TINY, np.uint8).copy()
    payload[list(changes)] = list(changes.values())
    try:
        scene = scenario.parse_full_scenario(payload)
    except SceneError:
        return
    assert (scene.point_edges[-1], scene.light_edges[-1]) == (len(scene.points), len(scene.lights))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"representation": "polyline"}, "Did you mean"),
        ({"max_agents": 0}, "max_agents"),
        ({"max_polylines": 1 << 24}, "at most"),
        ({"map_offset": 30}, "map_offset"),
        ({"augment": ["zoom"]}, "augment"),
        ({"agent_types": ["bus"]}, "agent_types"),
        ({"vectors": True}, "vectors has no effect"),
        ({"representation": "raster", "max_agents": 5}, "max_agents has no effect"),
        ({"representation": "raster", "augment": True}, "needs representation"),
        ({"representation": "raster", "agents": "scene"}, "needs representation"),
    ],
)
def test_bad_options_are_refused(path, options, cause):
    with pytest.raises(ValueError, match=cause):
        open_polylines(path, **options)


def test_show_draws_polylines(path, tmp_path):
    flags = ["--representation=polylines", "--map-offset=-5,0", "--augment=flip", "--index=0"]
    assert main(["show", "motion", str(path), *flags, f"--out={tmp_path}/a.svg"]) == 0
    assert (tmp_path / "a.svg").read_text().count("<path") > 200
