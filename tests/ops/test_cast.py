import numpy as np
import pytest

from headrace.base.checks import check_dtype
from headrace.jit.decorators import jit
from headrace.jit.intrinsics import finish_streaming
from headrace.ops.cast import cast_into, stream_copy


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_casts_round_as_numpy_does(name):
    # Every upper half, with the lower halves that lie at and around each kind of tie.
    lower = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000, 0xFFFF])
    values = ((np.arange(1 << 16)[:, None] << 16) | lower).astype(np.uint32).view(np.float32)
    out = np.empty(values.shape, check_dtype(name))
    cast_into(out, values)
    with np.errstate(all="ignore"):
        expected = values.astype(out.dtype)
        assert np.array_equal(np.isnan(out), np.isnan(values))
    assert out[~np.isnan(values)].tobytes() == expected[~np.isnan(values)].tobytes()


@jit
def _stream(source, target):
    stream_copy(source, target)
    finish_streaming()


def test_streaming_copies_any_length_at_any_alignment():
    source = np.arange(1, 101, dtype=np.float32)
    for start in range(17):
        for count in (0, 1, 15, 16, 17, 64, 100):
            target = np.zeros(140, np.float32)
            _stream(source[:count], target[start : start + count])
            assert np.array_equal(target, np.pad(source[:count], (start, 140 - start - count)))
