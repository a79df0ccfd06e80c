import h5py
import numpy as np

import headrace as hr
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.request import Context


def write_bytes(path, size, seed=0):
    data = np.random.default_rng(seed).bytes(size)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return data


def write_fields(path, shape=(12, 2, 64, 128), **storage):
    """Noise in FourCastNet's layout."""
    values = np.random.default_rng(0).random(shape, np.float32)
    with h5py.File(path, "w") as file:
        file.create_dataset("fields", data=values, **storage)
    return values


def batches(source, count=3, size=2, **options):
    with hr.Loader(source, size, shuffle=True, seed=1, **options) as loader:
        return [batch for batch, _ in zip(loader, range(count), strict=False)]


def assert_same_batches(found, expected):
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for name in other:
            assert (one[name].shape, one[name].dtype) == (other[name].shape, other[name].dtype)
            assert one[name].tobytes() == other[name].tobytes(), name


def first_rows(count):
    """A request with a cache of its own."""
    return hr.Request(
        np.arange(count), np.zeros(count, np.uint64), Context(Cache(1 << 26), Pool(0))
    )
