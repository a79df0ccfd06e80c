import numpy as np

from headrace.jit.decorators import holds_gil_when_brief, lean_jit


@lean_jit
def total(values, start):
    for value in values:
        start += value
    return start


def test_only_large_arrays_reach_the_kernel_that_gives_up_the_gil():
    either = holds_gil_when_brief(total)
    assert either(np.ones(10, np.int64), 5) == 15
    assert not total.signatures
    assert either(np.ones(1 << 17, np.int64), 0) == 1 << 17
    assert total.signatures
