import numpy as np
import pytest

import headrace as hr
from tests.weather.data import dataset, stacked

NAMES = ("t@500", "t@850", "sp")
DATA = dataset(range(12))


def assert_figures_of(found, steps):
    values = stacked(DATA)[steps].astype(np.float64)
    assert found.names == NAMES
    np.testing.assert_array_equal(found.count, len(steps) * 84)
    np.testing.assert_allclose(found.mean, values.mean((0, 2, 3)), 1e-12)
    np.testing.assert_allclose(found.std, values.std((0, 2, 3)), 1e-9)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_subset_measures_each_raw_step_of_its_samples_once(tmp_path, prepared):
    stats = hr.Statistics([1, 2, 3], [4, 5, 6], NAMES)
    source = hr.weather.open(DATA, input_steps=2, stats=stats, augment=True, crop=3, noise=1)
    if prepared:
        source = hr.prepare(source, tmp_path)
    found = hr.statistics(source.subset([7, 0, 1, 1]))
    assert_figures_of(found, [0, 1, 2, 3, 7, 8, 9])
    # Every step is one more than the last, so a difference across the gap would show.
    np.testing.assert_array_equal(found.diff_std, 0)


def test_a_concat_measures_the_steps_of_all_its_parts():
    early = hr.weather.open(DATA, end="2020-01-01T02")
    late = hr.weather.open(DATA, start="2020-01-01T08")
    assert_figures_of(hr.statistics(hr.concat([early, late.subset([0])])), [0, 1, 2, 8, 9])


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_statistics_of_a_field_normalise_each_channel_with_its_own(layout):
    source = hr.weather.open(DATA, input_steps=2, grid="linear", layout=layout)
    stats = hr.statistics(source, "x")
    assert stats.names == (*NAMES, *NAMES, "grid_x", "grid_y")
    reordered = hr.weather.open(DATA, variables=["sp", "t@850", "t@500"], stats=stats)
    assert np.abs(reordered[5]["x"]).max() < 1


def test_statistics_of_a_field_are_not_taken_for_another_level():
    stats = hr.statistics(hr.weather.open(dataset(levels=[500])), "x")
    with pytest.raises(hr.DataError, match="no statistics for 't@850'"):
        hr.weather.open(dataset(levels=[850]), stats=stats)
