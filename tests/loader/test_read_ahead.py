"""Reads that are started before their batch: they are the right ones, and change no value."""

import functools
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.core.fetch import Fetch, Fetched
from headrace.core.request import shared_context
from headrace.formats.arrays.npy import open_npy
from headrace.io import ahead
from headrace.io.files import File
from tests.reliability.formats import DATA_SETS
from tests.remote.support import assert_same_batches, first_rows

PLANNED = [
    "weather/netcdf3-era5",
    "weather/netcdf4-deflated",
    "weather/zarr3-zstd",
    "weather/zarr3-sharded",
    "simulation/hdf5-well",
    "simulation/netcdf3-named",
    "motion/scenario",
    "motion/scenario-polylines",
    "motion/argoverse",
    "events/atis",
    "events/gen1",
    "events/shd",
    "images/jpeg",
    "images/tar",
    "images/zip-deflated",
    "images/parquet",
    "mri/nifti-2",
    "mri/nifti-gzip",
    "prepared/weather",
    "prepared/images",
]


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    path = tmp_path_factory.mktemp("ahead") / "a.npy"
    np.save(path, np.zeros((5, 9, 3000), np.int16))
    return open_npy(File(path))


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANNED)
def test_cold_files_are_read_ahead_and_give_the_same_batches(name, tmp_path, monkeypatch):
    DATA_SETS[name].write(tmp_path)
    source = DATA_SETS[name].open(tmp_path)
    expected = list(hr.Loader(source, 1, shuffle=True, threads=0))
    probed = []
    monkeypatch.setattr(ahead, "_waits", lambda descriptor, pieces: not probed.append(pieces))
    with hr.Loader(DATA_SETS[name].open(tmp_path), 1, shuffle=True, threads=2) as loader:
        assert_same_batches(list(loader), expected)
    fetches = list(source._plan(first_rows(1), source.spec))
    assert fetches
    assert all(fetch.result().was_cold for fetch in fetches)
    assert probed


@given(st.data())
def test_a_box_s_spans_hold_its_values_and_no_wide_gap(array, data):
    corners = [
        sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in array.shape
    ]
    box = tuple(slice(*pair) for pair in corners)
    offsets = array.offset + 2 * np.arange(np.prod(array.shape)).reshape(array.shape)[box].ravel()
    covered = np.zeros(array.file.size, bool)
    for start, stop in array.spans([box], shared_context()):
        covered[start:stop] = True
    assert covered[offsets].all()
    assert covered[offsets + 1].all()
    gaps = np.diff(offsets) - 2
    assert covered.sum() == 2 * len(offsets) + gaps[gaps <= 1 << 14].sum()


@given(st.lists(st.tuples(st.integers(0, 1 << 20), st.integers(1, 1 << 19)), min_size=1))
def test_announced_pieces_cover_the_spans_and_are_short(pairs):
    spans = np.cumsum(pairs, axis=1)
    pieces = ahead._pieces(spans)
    covered = np.zeros(1 << 21, bool)
    for start, stop in pieces:
        covered[start:stop] = True
    assert all(covered[start:stop].all() for start, stop in spans)
    assert np.diff(pieces).max() <= ahead._ANNOUNCED_BYTES


class Slow(hr.Source):
    """It notes which rows were fetched, and waits at row 1 until a much later one has been."""

    _reads_files = True

    def __init__(self, fails=False):
        self.spec = {"x": hr.Field((), np.int64)}
        self.fails, self.was_ahead = fails, False
        self.later = threading.Event()

    def __len__(self):
        return 64

    def fingerprint(self):
        return {}

    def read(self, request, out):
        if request.indices[0] == 1 and not self.fails:
            self.was_ahead = self.later.wait(20)
        time.sleep(0.002)
        out["x"][:] = request.indices

    def _plan(self, request, names):
        return [Fetch(functools.partial(self.fetch, index), 1) for index in request.indices]

    def fetch(self, index):
        if self.fails:
            raise OSError("No such luck.")
        if index >= 12:
            self.later.set()
        return Fetched(True)


def test_later_batches_are_fetched_while_an_early_one_waits():
    source = Slow()
    with hr.Loader(source, 1, threads=1) as loader:
        assert [int(batch["x"][0]) for batch in loader] == list(range(64))
    assert source.was_ahead


def test_a_fetch_that_fails_is_left_to_the_read():
    with hr.Loader(Slow(fails=True), 1, threads=1) as loader:
        assert [int(batch["x"][0]) for batch in loader] == list(range(64))
