import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.generators import generators


@given(st.lists(st.integers(0, 2**64 - 1), max_size=4))
def test_they_are_numpy_s_own_for_each_key(keys):
    for key, found in zip(keys, generators(np.array(keys, np.uint64)), strict=True):
        expected = np.random.Generator(np.random.SFC64(key))
        assert found.bit_generator.seed_seq.entropy == key
        assert pickle.loads(pickle.dumps(found)).bytes(64) == found.bytes(64) == expected.bytes(64)
        for _ in range(2):
            assert found.spawn(2)[1].bytes(8) == expected.spawn(2)[1].bytes(8)
