import numpy as np
import pytest

from headrace.ops.gather import gather_rows


@pytest.mark.parametrize(
    "shape", [(0, 4), (3, 0), (1,), (40, 7), (5, 32), (9, 33), (30, 3, 1001), (3, 200_003)]
)
def test_gathering_equals_indexing(shape):
    rng = np.random.default_rng(0)
    rows, out = rng.integers(1, 2**15, (9, *shape[1:]), np.int16), np.zeros(shape, np.int16)
    indices = rng.integers(0, len(rows), len(out))
    gather_rows(rows.ctypes.data + indices * rows.strides[0], out)
    np.testing.assert_array_equal(out, rows[indices])
