import h5py
import numpy as np
import pytest

import headrace as hr
from headrace import events as ev
from headrace.events import generate
from headrace.events.tools import detect
from headrace.testing import check_source


def write(path, times, units, types=("f2", "u2"), **storage):
    with h5py.File(path, "w") as file:
        for name, rows, kind in zip(("times", "units"), (times, units), types, strict=True):
            array = file.create_dataset(
                f"spikes/{name}", len(rows), h5py.vlen_dtype(kind), **storage
            )
            for number, row in enumerate(rows):
                array[number] = np.array(row, kind)
        file["labels"] = np.arange(len(times))


@pytest.mark.parametrize(
    ("types", "storage"),
    [
        (("f2", "u2"), {}),
        (("f2", "u2"), {"chunks": (2,), "compression": "gzip", "shuffle": True}),
        (("f4", "i4"), {"chunks": (3,), "maxshape": (None,)}),
    ],
)
def test_counts(tmp_path, types, storage):
    rng = np.random.default_rng(0)
    times = [np.sort(rng.random(n)).astype(types[0]) for n in (5000, 0, 1, 77, 900)]
    units = [rng.integers(0, 700, len(row)) for row in times]
    write(tmp_path / "shd_train.h5", times, units, types, **storage)
    source = ev.open(tmp_path, dataset="shd", n_time_bins=7)
    for label, (sample, seconds, x) in enumerate(zip(source, times, units, strict=True)):
        t, wanted = (seconds.astype(float) * 1e6).astype(int), np.zeros((7, 1, 1, 700))
        if len(t) > 1:
            places = (t - t[0]) // ((t[-1] - t[0]) // 7)
            np.add.at(wanted[:, 0, 0], (places[places < 7], x[places < 7]), 1)
        np.testing.assert_array_equal(sample["frames"], wanted)
        assert sample["label"] == label


@pytest.mark.parametrize("options", [{}, {"time_window": 90_000, "dtype": "uint8", "split": "val"}])
def test_contract_and_prepare(tmp_path, options):
    generate.write_spikes(tmp_path / "in/SSC", "ssc", samples=5, events=300)
    assert detect.recognise(str(tmp_path / "in")) == {"dataset": "ssc"}
    check_source(source := ev.open(tmp_path / "in", dataset="ssc", **options), samples=4)
    assert source.describe(2) == f"row 2 of ssc_{'valid' if options else 'train'}.h5"
    hr.prepare(source, tmp_path / "out")
    for ours, stored in zip(source, hr.open_prepared(tmp_path / "out"), strict=True):
        np.testing.assert_equal(stored, ours)


@pytest.mark.parametrize(
    ("times", "units", "message"),
    [([0.1], [700], "outside the sensor"), ([np.nan], [1], "NaN"), ([0.1], [1, 2], "in number")],
)
def test_bad_rows(tmp_path, times, units, message):
    write(tmp_path / "shd_train.h5", [times, [0.1] * 3], [units, [1] * 3])
    with pytest.raises(hr.DataError, match=rf"shd_train.h5.*{message}"):
        ev.open(tmp_path, dataset="shd")[0]


@pytest.mark.parametrize("options", [{"size": 64}, {"augment": True}, {"sample_window": 1000}])
def test_audio_is_never_resized_or_augmented(tmp_path, options):
    with pytest.raises(ValueError, match="piking audio"):
        ev.open(tmp_path, dataset="shd", **options)
