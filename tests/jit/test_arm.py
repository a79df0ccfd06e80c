"""Kernels are translated for aarch64 by the LLVM at hand, whatever the processor. None is run."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from headrace.base.storage import cache_folder
from headrace.jit import intrinsics, vectors
from headrace.jit.decorators import jit
from headrace.ops.convert import unpack_into


@jit
def hand_written(source, target):
    start, place = np.intp(source.ctypes.data), (np.intp(target.ctypes.data) + 63) // 64 * 64
    intrinsics.prefetch(start)
    intrinsics.prefetch_later(start)
    intrinsics.copy_line(place, start)
    intrinsics.stream_line(place + 64, start)
    intrinsics.finish_streaming()
    vectors.copy_run(source, 0, target, 100)
    vectors.reverse_run(source, 0, target, 200)
    vectors.transpose_tile(source, 0, 16, target, 300, 16)
    return intrinsics.trailing_zeros(intrinsics.byte_swapped(vectors.nonzero_mask(source, 0)))


def translated(*prefixes):
    # From the root, because unpickling a kernel imports its module, which may be this one.
    command = [sys.executable, "-m", "tests.jit.for_arm", cache_folder(), *prefixes]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout.split()[-1:], done.stderr)
    return done.stdout.split()


def test_intrinsics_and_vector_code_compile_for_aarch64():
    hand_written(np.ones(1024, np.int32), np.empty(1024, np.int32))
    unpack_into(np.empty((1, 8, 64), np.float32), np.ones((1, 8, 64), np.float32), stream=True)
    names = translated(hand_written.py_func.__module__, "headrace.ops.convert")
    assert names[0].startswith("headrace.ops.convert")
    assert names[-1].endswith("hand_written")


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_every_kernel_that_the_other_tests_compiled_compiles_for_aarch64():
    names = translated("headrace.")
    domains = {"weather", "simulation", "motion", "events", "images", "mri"}
    if len(domains & {name.split(".")[1] for name in names}) < 4:
        pytest.skip("Run 'make test' first: it fills the cache of kernels.")
    assert any(name.startswith("headrace.ops.") for name in names)
