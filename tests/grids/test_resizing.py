import numpy as np
import pytest

from headrace.grids.resizing import Taps, filtered, resized


@pytest.mark.heavy
@pytest.mark.parametrize("shape", [(7, 1, 30), (3, 9, 4), (14, 6, 1)])
def test_resizing_equals_pytorch(shape):
    import torch

    values = np.random.default_rng(0).normal(size=(7, 6, 10))
    for nearest, mode in ((False, "trilinear"), (True, "nearest-exact")):
        tensor = torch.from_numpy(values)[None, None]
        expected = torch.nn.functional.interpolate(tensor, shape, mode=mode)[0, 0]
        np.testing.assert_allclose(resized(values, shape, nearest=nearest), expected, atol=1e-12)


def test_taps_beyond_the_array_are_refused():
    with pytest.raises(IndexError):
        filtered(np.zeros(3), [Taps(np.array([[3]]), np.ones((1, 1)))])
