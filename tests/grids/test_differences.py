import numpy as np
import pytest

from headrace.grids.differences import mark_valid, write_differences


@pytest.mark.parametrize("columns", [1, 15, 16, 53])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_differences_are_numpys(columns, stream, in_place):
    stored = np.random.default_rng(0).normal(size=(7, 3, 5, columns + 2)).astype(np.float32)
    stored[2, 1, 3] = np.nan
    values, std = stored[:, :, ::-1, 1:-1], np.array([0.5, 3, 1e-4])
    expected = np.nan_to_num(np.diff(values, axis=0) / std.astype("f4")[:, None, None], nan=7)
    out = values[1:].copy()
    steps = [values[0].copy(), *out] if in_place else values
    write_differences(out, [[step[:1], step[1:]] for step in steps], std, 7, stream)
    np.testing.assert_array_equal(out, expected)


def test_marking_replaces_nan():
    values, valid = np.array([1, np.nan, np.inf], np.float32), np.zeros(3, bool)
    mark_valid(values, np.float32(-1), valid)
    assert (values.tolist(), valid.tolist()) == ([1, -1, np.inf], [True, False, True])
