"""The polyline workloads of `benchmarks.motion`.

Scenes are generated at the real size. To measure on your own, name a plain file of Scenario
records in MOTION_SCENARIOS, and a folder of Argoverse 2 scenarios in MOTION_ARGOVERSE.
"""

import dataclasses
import itertools
import os
import shutil
import statistics
import time
import uuid
from pathlib import Path

from benchmarks import harness  # isort: skip
import numpy as np

import headrace as hr
from benchmarks.peers import motion_polylines as peer
from benchmarks.peers.motion_opencv import payloads
from benchmarks.results import Comparison, Cost, Role
from headrace.motion import generate
from headrace.motion.generate_argoverse import write_argoverse
from tests.motion import polyline_reference as reference

BATCH = 32
ROUNDS = 7
DISTINCT_SCENES = 6
RECORDS = 192
# The real Scenario in the conformance data has 83 tracks, 3 requests and 19,600 map points.
TRACKS, REQUESTS = 96, 4
FULL_BATCHES = 6
BLOCK_CACHE_BYTES = 160 << 20
FOLDERS = 200_000


def open_polylines(path, **options):
    return hr.motion.open(path, representation="polylines", **options)


def batches(source, shuffle, count=None):
    """Work for `rates`: a new epoch's batches, made on this thread.

    A full shuffle of a real data set finds nothing in the cache, so it gets none here.
    """
    cache_bytes = BLOCK_CACHE_BYTES if shuffle == "block" else 0
    memory = 2 * BATCH * sample_bytes(source) + cache_bytes
    loader = hr.Loader(source, BATCH, shuffle=shuffle, threads=0, memory=memory)
    stream = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda: harness.epoch_samples(itertools.islice(stream, count))


def sample_bytes(source):
    return sum(field.nbytes for field in source.spec.values())


def write_waymo(folder):
    if given := os.environ.get("MOTION_SCENARIOS"):
        seeds = list(itertools.islice(payloads(given), DISTINCT_SCENES))
    else:
        worlds = (generate.traffic(seed, agents=TRACKS) for seed in range(DISTINCT_SCENES))
        worlds = (dataclasses.replace(generate.detailed(w), requests=REQUESTS) for w in worlds)
        seeds = list(map(generate.scenario_payload, worlds))
    generate.write_records(folder / "records", itertools.islice(itertools.cycle(seeds), RECORDS))
    pickles = [peer.preprocess(reference.waymo(payload)) for payload in seeds]
    for number in range(RECORDS):
        (folder / f"{number}.pkl").write_bytes(pickles[number % len(pickles)])


def polylines(folder):
    """Scenario records to batches, beside NumPy on scenes that were parsed and pickled before."""
    folder = harness.generated(folder / "waymo", write_waymo)
    # The file has a new name for each round, so that no scene is ever met twice.
    laps = [folder / f"records-{lap}" for lap in range(ROUNDS + 1)]
    for lap in laps:
        if not lap.exists():
            lap.symlink_to("records")
    source = open_polylines(laps)
    per_lap = len(source) // len(laps)
    scenes = np.searchsorted(source.groups().edges, range(per_lap), side="right") - 1
    rows = [int(source.describe(index).rpartition(" ")[2]) for index in range(per_lap)]
    targets = [(folder / f"{scene}.pkl", row) for scene, row in zip(scenes, rows, strict=True)]
    out = {name: np.empty((BATCH, *f.shape), f.dtype) for name, f in source.spec.items()}

    def peer_batch(indices):
        for row, index in enumerate(indices):
            for name, values in peer.sample(*targets[index]).items():
                out[name][row] = values
        return len(indices)

    peer_batch(range(BATCH))
    check_equal(hr.Loader(source, BATCH, threads=0).batch(0, 0), out)
    rng = np.random.default_rng(0)
    rates = harness.rates(
        {
            "block": batches(source, "block", per_lap // BATCH),
            "full": batches(source, True, FULL_BATCHES),
            "peer": lambda: sum(peer_batch(rng.choice(per_lap, BATCH)) for _ in range(2)),
            "memcpy": harness.memcpy(4 * BATCH * sample_bytes(source), 4 * BATCH),
        },
        ROUNDS,
    )
    for order, target in (("block", 5), ("full", 2.5)):
        name = f"Waymo polylines, {order} shuffle"
        yield Comparison(name, "NumPy on pickled scenes", rates[order], rates["peer"], target)
        yield Comparison(name, "memcpy", rates[order], rates["memcpy"], role=Role.LIMIT)


def check_equal(found, expected):
    """The peer turns in float32, and may then wrap a heading of ±π to the other end."""
    for name, values in expected.items():
        if values.dtype != np.float32:
            np.testing.assert_array_equal(found[name], values, name)
            continue
        errors = found[name] - values
        if heading := {"agents": 6, "futures": 2}.get(name):
            errors[..., heading] = reference.wrap(errors[..., heading])
        np.testing.assert_allclose(errors, 0, atol=1e-4, err_msg=name)


def write_scenarios(folder):
    seeds = os.environ.get("MOTION_ARGOVERSE") or write_argoverse(folder / "seeds", DISTINCT_SCENES)
    seeds = sorted(Path(seeds).iterdir())[:RECORDS]
    for number, seed in zip(range(RECORDS), itertools.cycle(seeds)):
        place = folder / "train" / str(uuid.UUID(int=number))
        place.mkdir(parents=True)
        for file in seed.iterdir():
            shutil.copyfile(file, place / file.name.replace(seed.name, place.name))


def argoverse(folder):
    """Scenarios' files to batches, beside av2, which loads them and makes no sample."""
    import pyarrow
    from av2.datasets.motion_forecasting import scenario_serialization
    from av2.map.map_api import ArgoverseStaticMap

    pyarrow.set_cpu_count(1)
    split = harness.generated(folder / "scenarios", write_scenarios) / "train"
    places = sorted(split.iterdir())

    def load(place):
        table = place / f"scenario_{place.name}.parquet"
        road_map = ArgoverseStaticMap.from_json(place / f"log_map_archive_{place.name}.json")
        return scenario_serialization.load_argoverse_scenario_parquet(table), road_map

    source = open_polylines(split)
    for index in range(2):
        check_av2(source[index], *load(places[index]))
    shuffled = itertools.cycle(np.random.default_rng(0).permutation(places))
    rates = harness.rates(
        {
            "ours": batches(source, True, FULL_BATCHES // 2),
            "av2": lambda: sum(1 for place in itertools.islice(shuffled, 12) if load(place)),
            "memcpy": harness.memcpy(4 * BATCH * sample_bytes(source), 4 * BATCH),
        },
        ROUNDS,
    )
    name = "Argoverse 2 polylines, full shuffle"
    yield Comparison(name, "av2, loading alone", rates["ours"], rates["av2"], 8)
    yield Comparison(name, "memcpy", rates["ours"], rates["memcpy"], role=Role.LIMIT)


def check_av2(sample, scenario, road_map):
    """The sample has av2's states at the current step, its focal path and its lanes' boundaries."""

    def positions(field, valid):
        return hr.motion.to_world(field[valid, :2], sample["shift"], sample["yaw"])

    def check_same_points(found, expected):
        distances = np.linalg.norm(found[:, None] - np.array(expected), axis=-1)
        assert len(found) == len(expected)
        assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-3

    states = {track.track_id: track.object_states for track in scenario.tracks}
    now = [state.position for own in states.values() for state in own if state.timestep == 49]
    check_same_points(positions(sample["agents"][:, -1], sample["agents_valid"][:, -1]), now)
    future = [state.position for state in states[scenario.focal_track_id] if not state.observed]
    check_same_points(positions(sample["futures"][0], sample["futures_valid"][0]), future)
    lanes = road_map.vector_lane_segments.values()
    sides = [side for lane in lanes for side in (lane.left_lane_boundary, lane.right_lane_boundary)]
    is_side = sample["polylines_valid"] & (sample["polyline_type"] == 5)[:, None]
    expected = np.concatenate([side.xyz[:, :2] for side in sides])
    check_same_points(positions(sample["polylines"], is_side), expected)


def write_folders(folder):
    """Opening looks at the names alone, so the folders are empty but for one."""
    names = sorted(str(uuid.uuid4()) for _ in range(FOLDERS))
    for name in names:
        (folder / name).mkdir()
    (folder / names[0] / f"scenario_{names[0]}.parquet").touch()


def argoverse_opening(folder):
    split = harness.generated(folder / "folders", write_folders)
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        assert len(open_polylines(split)) == FOLDERS
        seconds.append(time.perf_counter() - start)
    name = f"Opening {FOLDERS:,} Argoverse 2 folders again"
    yield Cost(name, statistics.median(seconds[1:]), "s", most=2)


WORKLOADS = {"polylines": polylines, "argoverse": argoverse, "argoverse-opening": argoverse_opening}
