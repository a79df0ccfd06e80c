import collections

import numpy as np
import pytest

import headrace as hr
from headrace import events as ev
from tests.events.reference import events_of, made_up, table

SENSOR = (34, 30)
EVENTS = made_up(2000, SENSOR, duration=300_000, start=500)
ROWS = EVENTS.tolist()
LAST = ROWS[-1][0]
EXACT = [
    (
        ev.Downsample(0.3, 0.01),
        [(int(t * 0.01), int(x * 0.3), int(y * 0.3), p) for t, x, y, p in ROWS],
    ),
    (ev.CropTime(ROWS[9][0], ROWS[50][0]), ROWS[9:51]),
    (ev.CropTime(ROWS[9][0]), ROWS[9:]),
    (
        ev.CenterCrop((10, 21)),
        [(t, x - 6, y - 10, p) for t, x, y, p in ROWS if 6 <= x < 27 and 10 <= y < 20],
    ),
    (ev.MergePolarities(), [(t, x, y, 0) for t, x, y, _ in ROWS]),
    (ev.TimeAlignment(), [(t - ROWS[0][0], x, y, p) for t, x, y, p in ROWS]),
    (ev.FirstSaccade(), [row for row in ROWS if row[0] < 100_000]),
    (ev.RandomFlip(1), [(t, 33 - x, y, p) for t, x, y, p in ROWS]),
    (ev.RandomFlip(1, axis="y"), [(t, x, 29 - y, p) for t, x, y, p in ROWS]),
    (ev.RandomFlip(1, axis="p"), [(t, x, y, 1 - p) for t, x, y, p in ROWS]),
    (ev.RandomFlip(0), ROWS),
    (ev.RandomTimeReversal(1), [(LAST - t, x, y, 1 - p) for t, x, y, p in ROWS[::-1]]),
    (ev.RandomTimeReversal(1, False), [(LAST - t, x, y, p) for t, x, y, p in ROWS[::-1]]),
]
OTHERS = [
    ev.Denoise(10_000),
    ev.Refractory(1000),
    ev.Stabilize(),
    ev.RandomCrop(20),
    ev.DropEvent(),
    ev.DropEventByTime(),
    ev.DropEventByArea(),
    ev.EventDrop(),
    ev.TimeJitter(100),
    ev.SpatialJitter(),
]
GRID = events_of(*((1000 + 10 * x + y, x, y, 0) for x in range(10) for y in range(10)))


@pytest.mark.parametrize(("transform", "rows"), EXACT, ids=lambda v: type(v).__name__)
def test_exact_rules(transform, rows):
    assert transform(EVENTS, SENSOR).tolist() == rows


@pytest.mark.parametrize("transform", [t for t, _ in EXACT] + OTHERS, ids=repr)
def test_input_is_kept_and_seeds_repeat(transform):
    result = transform(EVENTS, SENSOR, 3)
    assert EVENTS.tolist() == ROWS
    assert not np.shares_memory(result, EVENTS)
    assert result.tolist() == transform(EVENTS, SENSOR, 3 if transform.random else 4).tolist()
    assert len(transform(events_of(), SENSOR)) == 0


def test_denoise_and_refractory():
    last, with_neighbour, rested = {}, [], []
    for row in ROWS:
        t, x, y, _ = row
        around = [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]
        if any(t - last.get(pixel, 0) < 4000 for pixel in around):
            with_neighbour.append(row)
        if t - last.get((x, y), -4000) > 4000:
            rested.append(row)
        last[x, y] = t
    assert ev.Denoise(4000)(EVENTS, SENSOR).tolist() == with_neighbour
    assert ev.Refractory(4000)(EVENTS, SENSOR).tolist() == rested


def test_stabilize():
    events = events_of((0, 1, 1, 0), (105_000, 2, 9, 0), (105_000, 2, 4, 0), (315_000, 1, 1, 1))
    assert table(ev.Stabilize()(events, (34, 34)))[:, 1:3].tolist() == [[5, 3], [2, 4], [5, 3]]


def test_flips_happen_half_the_time():
    flips = sum(ev.RandomFlip()(GRID, rng=seed)["x"][0] == 9 for seed in range(400))
    assert 160 < flips < 240


def test_random_windows_reach_every_place():
    crops = [ev.RandomCrop((9, 8))(GRID, rng=seed) for seed in range(60)]
    assert {(len(c), *c[0].item()) for c in crops} == {
        (72, 1000 + 10 * left + top, 0, 0, 0) for left in range(3) for top in range(2)
    }
    everything = set(GRID["t"])
    holes = [everything - set(ev.DropEventByArea(0.85)(GRID, rng=s)["t"]) for s in range(90)]
    assert {len(hole) for hole in holes} == {64}
    assert len({min(hole) for hole in holes}) == 9
    gaps = [everything - set(ev.DropEventByTime(0.5)(GRID, rng=s)["t"]) for s in range(90)]
    assert {max(gap) - min(gap) + 1 for gap in gaps} == {len(gap) for gap in gaps} == {49, 50}
    assert np.ptp([min(gap) for gap in gaps]) > 40


def test_drops():
    kept = [ev.DropEvent(0.125)(GRID, rng=seed)["t"] for seed in range(200)]
    assert {len(times) for times in kept} == {87}
    assert np.bincount(np.concatenate(kept) - 1000).min() > 150
    sizes = collections.Counter(len(ev.EventDrop()(EVENTS, SENSOR, seed)) for seed in range(400))
    assert 70 < sum(sizes[size] for size in range(200, 2000, 200)) < 135
    assert 70 < sizes[2000] < 160


def test_jitter():
    still = events_of(*[(1000, 50, 50, 1)] * 5000)
    times = ev.TimeJitter(1000)(still, rng=0)["t"]
    assert (np.diff(times, prepend=0) >= 0).all()
    assert len(times) / 5000 == pytest.approx(0.841, abs=0.02)
    moved = ev.SpatialJitter(25, 9, -12)(still, (100, 100), 0)
    np.testing.assert_allclose(np.cov(moved["x"], moved["y"]), [[25, -12], [-12, 9]], rtol=0.06)
    moved = ev.SpatialJitter(25, 0)(still, (51, 51), 0)
    assert moved["x"].max() == 50
    assert len(moved) / 5000 == pytest.approx(0.579, abs=0.02)


def test_bad_options_and_events():
    for make in (lambda: ev.Denoise(-1), lambda: ev.DropEvent(2), lambda: ev.CropTime(5, 1)):
        with pytest.raises(ValueError, match="must be at"):
            make()
    with pytest.raises(ValueError, match="does not fit"):
        ev.CenterCrop(31)(EVENTS, SENSOR)
    with pytest.raises(hr.DataError, match="outside the sensor"):
        ev.Denoise(10)(EVENTS, (5, 5))
