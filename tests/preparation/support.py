"""Sources and comparisons for the tests of prepared data. Child processes import it too."""

import os
import time
from pathlib import Path

import numpy as np

import headrace as hr
from tests.sources import assert_same_batches, run

ROOT = Path(__file__).parents[2]


class Rows(hr.Source):
    """Random bytes. The first process to read row `stall_at` leaves its id in `note`, and waits."""

    def __init__(self, length=64, width=40_000, *, seed=0, stall_at=None, note=None):
        self.length, self.seed, self.stall_at, self.note = length, seed, stall_at, note
        self.spec = {"x": hr.Field((width,), "uint8"), "label": hr.Field((), "int64")}
        self.rows_read = 0

    def __len__(self):
        return self.length

    def fingerprint(self):
        return {"seed": self.seed}

    def read(self, request, out):
        for row, index in enumerate(request.indices.tolist()):
            if index == self.stall_at and not os.path.exists(self.note):
                Path(f"{self.note}.new").write_text(str(os.getpid()))
                os.rename(f"{self.note}.new", self.note)
                time.sleep(120)
            if "x" in out:
                rng = np.random.default_rng([self.seed, index])
                out["x"][row] = rng.integers(0, 16, out["x"].shape[1], np.uint8)
            if "label" in out:
                out["label"][row] = index % 3
            self.rows_read += 1


def assert_same_source(found, expected, batch_size=3, **options):
    """Equal fields, fingerprints and batches, over two epochs of each kind of shuffle."""
    assert list(found.spec.items()) == list(expected.spec.items())
    assert found.fingerprint() == expected.fingerprint()
    for shuffle in (True, "block"):
        batches = [
            run(hr.Loader(one, batch_size, shuffle=shuffle, seed=5, threads=0, **options), 2)
            for one in (found, expected)
        ]
        assert_same_batches(*batches)


def shards(folder):
    return sorted(Path(folder).glob("*/*.npz"))


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in shards(folder)}


def contents(folder):
    """Every file's bytes, hidden ones included."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0x10
    path.write_bytes(data)


def wait_for(path, seconds=60):
    deadline = time.monotonic() + seconds
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} did not appear."
        time.sleep(0.01)
