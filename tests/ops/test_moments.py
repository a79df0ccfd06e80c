import numpy as np
import pytest

from headrace.ops import moments


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("length", [1, 63, 64, 1000])
def test_merged_moments_equal_numpy(dtype, length):
    values = (np.random.default_rng(0).normal(30000, 3, (4, 3, length))).astype(dtype)
    if dtype != "i2":
        values[0, 0] = values[1, 1, 0] = np.nan
    found = moments.merged(moments.moments(values))
    exact = values.astype(np.float64)
    assert np.array_equal(found[:, moments.COUNT], (~np.isnan(exact)).sum((0, 2)))
    assert np.allclose(found[:, moments.MEAN], np.nanmean(exact, (0, 2)), rtol=1e-14, atol=0)
    assert np.allclose(moments.deviation(found), np.nanstd(exact, (0, 2)), rtol=1e-11, atol=0)
    assert np.array_equal(found[:, moments.LOWEST], np.nanmin(exact, (0, 2)))
    assert np.array_equal(found[:, moments.HIGHEST], np.nanmax(exact, (0, 2)))


def test_equal_values_have_no_deviation_at_all():
    found = moments.merged(moments.moments(np.full((7, 300), 0.1)))
    assert (found[moments.MEAN], moments.deviation(found)) == (0.1, 0)
