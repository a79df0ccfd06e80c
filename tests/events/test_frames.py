import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.events import to_frames, to_voxel_grid
from tests.events.reference import counts, events_of, made_up

SENSOR = (9, 7)
RECORDINGS = st.builds(
    made_up,
    count=st.integers(30, 200),
    sensor=st.just(SENSOR),
    duration=st.integers(100, 3000),
    start=st.sampled_from([0, 77, 1_600_000_000_000_000]),
    seed=st.integers(0, 9),
)


def expected(events, places, number, origin, stride, length, to_end=False):
    starts = origin + np.arange(number) * stride
    ends = starts + length
    masks = [(places >= start) & (places < end) for start, end in zip(starts, ends, strict=True)]
    if to_end:
        masks[-1] = places >= starts[-1]
    return counts(events, SENSOR, masks)


@given(RECORDINGS, st.integers(1, 9), st.sampled_from([0, 0.1, 0.25, 0.5]), st.booleans())
def test_fixed_numbers_of_frames(events, bins, overlap, lossless):
    options = {"overlap": overlap, "lossless": (lossless := lossless and not overlap)}
    times = events["t"]
    length = (times[-1] - times[0]) // bins * (1 + overlap)
    wanted = expected(events, times, bins, times[0], length * (1 - overlap), length, lossless)
    np.testing.assert_array_equal(to_frames(events, SENSOR, n_time_bins=bins, **options), wanted)
    length = math.floor(len(events) // bins * (1 + overlap))
    stride = math.floor(length * (1 - overlap))
    wanted = expected(events, np.arange(len(events)), bins, 0, stride, length, lossless)
    np.testing.assert_array_equal(to_frames(events, SENSOR, n_event_bins=bins, **options), wanted)


@given(RECORDINGS, st.integers(20, 400), st.integers(0, 15), st.booleans())
def test_fixed_lengths(events, length, overlap, incomplete):
    options = {"overlap": overlap, "include_incomplete": incomplete}
    rounded, stride, times = math.ceil if incomplete else math.floor, length - overlap, events["t"]
    number = max(1, rounded((times[-1] - times[0] - length) / stride) + 1)
    wanted = expected(events, times, number, times[0], stride, length)
    np.testing.assert_array_equal(to_frames(events, SENSOR, time_window=length, **options), wanted)
    number = rounded((len(events) - min(length, len(events))) / stride) + 1
    wanted = expected(events, np.arange(len(events)), number, 0, stride, length)
    np.testing.assert_array_equal(to_frames(events, SENSOR, event_count=length, **options), wanted)


def test_window_edges():
    events = events_of(*((t, 0, 0, 1) for t in (10, 15, 20, 30)))

    def totals(**options):
        return to_frames(events, time_window=10, **options).sum((1, 2, 3)).tolist()

    assert totals() == totals(include_incomplete=True) == [2, 1]
    assert totals(lossless=True) == [2, 2]
    assert totals(start_time=-4, end_time=46) == [0, 2, 1, 1, 0]


def test_times_that_step_back_are_sorted_stably():
    events = made_up(300, SENSOR, duration=40)[np.random.default_rng(0).permutation(300)]
    ordered = events[np.argsort(events["t"], kind="stable")]
    for mode in ("n_time_bins", "n_event_bins"):
        found, wanted = (to_frames(e, SENSOR, **{mode: 7}) for e in (events, ordered))
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("mode", "number"),
    [("n_time_bins", 4), ("n_event_bins", 4), ("time_window", 1), ("event_count", 1)],
)
def test_no_events_give_zeros_of_the_usual_shape(mode, number):
    found = to_frames(events_of(), (*SENSOR, 2), **{mode: 4})
    np.testing.assert_array_equal(found, np.zeros((number, 2, 7, 9)), strict=False)
    assert found.shape == (number, 2, 7, 9)


def test_counts_do_not_wrap_and_one_polarity_keeps_its_channel():
    events = {"t": np.arange(40_000), **dict.fromkeys("xyp", np.ones(40_000, bool))}
    assert to_frames(events, n_event_bins=1)[0, :, 1, 1].tolist() == [0, 40_000]


@pytest.mark.parametrize("event", [(5, -1, 0, 0), (5, 9, 0, 0), (5, 0, 7, 0), (5, 0, 0, 2)])
def test_an_event_off_the_sensor_is_refused(event):
    for function in (to_frames, to_voxel_grid):
        with pytest.raises(hr.DataError, match="Event 1 .*outside the sensor of 9 × 7"):
            function(events_of((0, 0, 0, 0), event), SENSOR, n_time_bins=2)


def test_a_wild_time_is_refused_before_allocating():
    with pytest.raises(hr.DataError, match="limit"):
        to_frames(events_of((0, 0, 0, 0), (2**50, 0, 0, 0)), SENSOR, time_window=10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_time_bins": 2, "event_count": 2},
        {"n_time_bins": 0},
        {"n_time_bins": 2, "overlap": 1},
        {"time_window": 5, "overlap": 5},
        {"event_count": 5, "overlap": 0.5},
        {"n_time_bins": 2, "start_time": 0},
        {"n_time_bins": 2, "overlap": 0.5, "lossless": True},
    ],
)
def test_bad_slicing(options):
    with pytest.raises(ValueError, match="|".join([*options, "exactly one"])):
        to_frames(events_of(), SENSOR, **options)


@given(RECORDINGS, st.integers(1, 6))
def test_voxel_grid(events, bins):
    elapsed = events["t"] - events["t"][0]
    places = bins * elapsed / elapsed[-1]
    shares = np.maximum(0, 1 - abs(places - np.arange(bins)[:, None])) * (2 * events["p"] - 1)
    wanted = np.zeros((bins, 1, 7, 9))
    np.add.at(wanted, (slice(None), 0, events["y"], events["x"]), shares)
    np.testing.assert_allclose(to_voxel_grid(events, SENSOR, n_time_bins=bins), wanted, atol=1e-5)


def test_a_voxel_grid_of_one_instant():
    grid = to_voxel_grid(events_of((7, 0, 0, 0), (7, 1, 0, 1)), n_time_bins=2)
    assert grid.tolist() == [[[[-1, 1]]], [[[0, 0]]]]
