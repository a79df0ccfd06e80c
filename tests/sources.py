"""Small sources and comparisons that many tests use."""

import time

import numpy as np

import headrace as hr
from headrace.core.random import uniforms


def numbers(length):
    x = np.arange(3 * length, dtype=np.float32).reshape(length, 3)
    return hr.from_arrays({"x": x, "label": np.arange(length) % 3})


class Noisy(hr.Source):
    """Sample i is `width` copies of i and one random draw. It can be slow or damaged."""

    def __init__(self, length, *, width=2, delay=0.0, damaged=()):
        self.length, self.delay, self.damaged = length, delay, set(damaged)
        self.spec = {"value": hr.Field((width,), "float32"), "draw": hr.Field((), "float64")}
        self.rows_read = 0

    def __len__(self):
        return self.length

    def fingerprint(self):
        return {"width": self.spec["value"].shape[0]}

    def groups(self):
        return hr.Groups(np.append(np.arange(0, self.length, 4), self.length), together=2)

    def read(self, request, out):
        if self.delay:
            time.sleep(self.delay * len(request))
        for index in self.damaged.intersection(request.indices.tolist()):
            raise hr.DataError("The checksum is wrong.", f"part{index}.bin")
        if "value" in out:
            out["value"][...] = request.indices[:, None]
        if "draw" in out:
            out["draw"][...] = uniforms(request.keys, 0)
        self.rows_read += len(request)


def run(loader, epochs=1):
    return [batch for _ in range(epochs) for batch in loader]


def joined(ranks):
    """The valid rows of each step's batches, in rank order."""
    return [
        {name: np.concatenate([batch[name][batch["valid"]] for batch in step]) for name in step[0]}
        for step in zip(*ranks, strict=True)
    ]


def assert_same_batches(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert list(one) == list(other)
        for name in one:
            assert (one[name].dtype, one[name].shape) == (other[name].dtype, other[name].shape)
            assert one[name].tobytes() == other[name].tobytes(), name
