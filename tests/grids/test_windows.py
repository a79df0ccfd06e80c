import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from headrace.grids.windows import Windows, run_ticks


@given(
    ticks=st.sets(st.integers(-20, 20)).map(sorted),
    offsets=st.lists(st.integers(-4, 4), min_size=1, max_size=4),
    chunk_steps=st.integers(1, 9),
)
def test_windows_are_exactly_those_whose_steps_exist(ticks, offsets, chunk_steps):
    expected = [
        [ticks.index(tick + offset) for offset in offsets]
        for tick in ticks
        if all(tick + offset in ticks for offset in offsets)
    ]
    windows = Windows(np.array(ticks, np.int64), offsets)
    assert windows.steps(np.arange(len(windows))).tolist() == expected
    edges = windows.groups(100, chunk_steps).edges
    assert (edges[0], edges[-1]) == (0, len(expected))
    assert (np.diff(edges) > 0).all()


def test_no_window_crosses_runs():
    windows = Windows(run_ticks([3, 0, 1, 4]), [-1, 0, 1])
    assert windows.steps(np.arange(len(windows))).tolist() == [[0, 1, 2], [4, 5, 6], [5, 6, 7]]


def test_anchors_and_usable_steps_limit_the_windows():
    steps = np.arange(8)
    windows = Windows(steps, [0, 1], usable=[steps >= 0, steps != 3], anchors=steps % 2 == 0)
    assert windows.anchors.tolist() == [0, 4, 6]
