"""The grid reader gives NumPy's values, however they are stored and whatever it keeps."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.request import Context
from headrace.formats.arrays.hdf5 import open_hdf5
from headrace.formats.arrays.npy import open_npy
from headrace.grids.reading import Keep, Plan, Rows
from headrace.io.files import File

VALUES = np.arange(3 * 5 * 4 * 9000, dtype=np.float32).reshape(3, 5, 4, 9000)
STORAGE = {
    "contiguous": {},
    "big-endian": {"dtype": ">f4"},
    "chunked": {"chunks": (1, 2, 3, 4000)},
    "deflated": {"chunks": (2, 2, 3, 4000), "compression": 1},
    "small chunks": {"chunks": (1, 2, 3, 500)},
    "small deflated chunks": {"chunks": (2, 1, 3, 700), "compression": 1, "shuffle": True},
}
NAMES = [*STORAGE, "copied", "fortran"]


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grids")
    with h5py.File(folder / "a.h5", "w") as file:
        for name, storage in STORAGE.items():
            file.create_dataset(name, data=VALUES, **storage)
    np.save(folder / "f.npy", np.asfortranarray(VALUES))
    return {
        **open_hdf5(File(folder / "a.h5")).arrays,
        "copied": open_hdf5(File(folder / "a.h5"), mapped=False).arrays["contiguous"],
        "fortran": open_npy(File(folder / "f.npy")),
    }


def context(cache_bytes=1 << 26):
    return Context(Cache(cache_bytes), Pool(0))


def spans(size):
    ends = st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True)
    return st.just(slice(0, size)) | ends.map(lambda pair: slice(*sorted(pair)))


boxes = st.tuples(*map(spans, VALUES.shape))


@given(st.sampled_from(NAMES), st.lists(boxes, max_size=3), st.sampled_from(Keep))
def test_a_plan_fills_each_box(arrays, name, wanted, keep):
    targets = [np.full_like(VALUES[box], -1) for box in wanted]
    Plan(arrays[name], wanted, keep).fill(targets, context())
    for box, target in zip(wanted, targets, strict=True):
        np.testing.assert_array_equal(target, VALUES[box])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axes", [(), (0,), (0, 1), (1, 0), (2,)])
@pytest.mark.parametrize("cache_bytes", [0, 1 << 26])
def test_rows_come_in_the_order_asked(arrays, name, axes, cache_bytes):
    positions = [np.array([0, 1, 2, 2, 2, 0]), np.array([0, 1, 0, 1, 2, 2])][: len(axes)]
    box = (slice(0, 3), slice(0, 5), slice(0 if 2 in axes else 1, 3), slice(0, 9000))
    rows = Rows(arrays[name], axes, box)
    out = np.empty((6, *rows.shape), np.float32)
    rows.fill(positions, out, context(cache_bytes))
    expected = np.moveaxis(VALUES[box], axes, range(len(axes)))[tuple(positions)]
    np.testing.assert_array_equal(out, np.broadcast_to(expected, out.shape))


@pytest.mark.parametrize(
    ("name", "keep", "entries"),
    [
        ("deflated", Keep.NOTHING, 0),
        ("deflated", Keep.CHUNKS, 18),
        ("contiguous", Keep.CHUNKS, 0),
        ("contiguous", Keep.BOXES, 2),
        ("contiguous", Keep.ARRAY, 1),
        ("copied", Keep.ARRAY, 0),
    ],
)
def test_the_cache_keeps_what_was_asked_for(arrays, name, keep, entries):
    array, own = arrays[name], context()
    list(Plan(array, [array.box(0), array.box(1)], keep).views(own))
    assert own.cache.misses == entries
