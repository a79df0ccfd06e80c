"""What an earlier release wrote must go on opening. See `write.py` and `states.py`."""

import json
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace.weather.generate import frame
from tests.compatibility import states
from tests.compatibility.write import arrays, loader

VERSION_1 = Path(__file__).parent / "version-1"


@pytest.mark.parametrize(
    "name", ["arrays", "views", "weather", "simulation", "motion", "events", "images", "mri"]
)
def test_prepared_data_gives_the_batch_that_its_source_gave(name):
    batch = loader(hr.open_prepared(VERSION_1 / "prepared" / name)).batch(0, 0)
    with np.load(VERSION_1 / "prepared" / f"{name}.npz") as expected:
        assert list(batch) == expected.files
        for field, values in expected.items():
            np.testing.assert_array_equal(batch[field], values, strict=True)


def test_statistics_hold_the_figures_of_their_frames():
    found = hr.Statistics.load(VERSION_1 / "statistics")
    frames = np.stack([frame(step, 2, (4, 8)) for step in range(4)]).astype(np.float64)
    assert (len(found.names), found.count.tolist()) == (2, [128, 128])
    expected = {
        "mean": frames.mean((0, 2, 3)),
        "std": frames.std((0, 2, 3)),
        "minimum": frames.min((0, 2, 3)),
        "maximum": frames.max((0, 2, 3)),
        "diff_std": np.diff(frames, axis=0).std((0, 2, 3)),
        "time_mean": frames.mean(0),
    }
    for name, values in expected.items():
        # The frames are float32 sines, whose last bits differ between processors.
        np.testing.assert_allclose(getattr(found, name), values, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_loader_goes_on_from_its_state(is_prepared):
    saved = json.loads((VERSION_1 / "loader.json").read_text())
    resumed = loader(hr.open_prepared(VERSION_1 / "prepared/arrays") if is_prepared else arrays())
    resumed.load_state_dict(saved["state"])
    assert [batch["index"].tolist() for batch in resumed] == saved["rest"]
    assert resumed.epoch == 3


@pytest.mark.slow
@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize("name", states.SOURCES)
def test_each_domain_and_transform_goes_on_from_its_state(name, is_prepared):
    folder = VERSION_1 / "states"
    if is_prepared:
        source = hr.open_prepared(folder / "prepared" / name)
    else:
        source = states.SOURCES[name](folder / "raw")
    resumed = states.loader(source)
    resumed.load_state_dict(json.loads((folder / f"{name}.json").read_text()))
    found = states.following(resumed)
    with np.load(folder / f"{name}.npz") as expected:
        assert list(found) == expected.files
        for field, values in expected.items():
            np.testing.assert_array_equal(found[field], values, strict=True)
