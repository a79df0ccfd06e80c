import numpy as np
import pytest

import headrace as hr

VALUES = np.random.default_rng(0).normal(1000, 2, (9000, 3, 4)).astype(np.float32)
VALUES[::7, 1] = np.nan
EXACT = VALUES.astype(np.float64)


@pytest.mark.parametrize(("axis", "over"), [("channel", (0, 2)), (-1, (0, 1)), (None, None)])
def test_statistics_equal_numpy_on_any_thread_count(axis, over):
    source = hr.from_arrays({"label": np.arange(9000), "x": VALUES})
    found = hr.statistics(source, axis=axis, threads=0)
    np.testing.assert_allclose(found.mean, np.nanmean(EXACT, over), rtol=1e-12)
    np.testing.assert_allclose(found.std, np.nanstd(EXACT, over), rtol=1e-11)
    np.testing.assert_array_equal(found.maximum, np.nanmax(EXACT, over))
    assert found.count.sum() == np.isfinite(VALUES).sum()
    assert hr.statistics(source, axis=axis, threads=3).std.tobytes() == found.std.tobytes()


def test_every_rank_measures_everything(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert hr.statistics(hr.from_arrays({"x": np.arange(5)})).mean.tolist() == [2]


def test_padding_is_not_measured():
    found = hr.statistics(hr.from_arrays({"v": [np.array([2.0]), np.array([]), np.full(3, 6.0)]}))
    assert (found.mean.tolist(), found.count.tolist()) == ([5], [4])


def test_saved_statistics_come_back_whole(tmp_path):
    found = hr.statistics(hr.from_arrays({"x": VALUES}))
    found.save(tmp_path / "new" / "stats")
    assert np.load(tmp_path / "new/stats/global_means.npy").shape == (1, 3, 1, 1)
    loaded = hr.Statistics.load(tmp_path / "new/stats")
    for name in ("mean", "std", "count", "minimum", "maximum"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(found, name), strict=True)
    np.save(tmp_path / "new/stats/global_stds.npy", np.ones((1, 3, 1, 1)))
    with pytest.raises(hr.DataError, match="global_stds.npy: It is not the file"):
        hr.Statistics.load(tmp_path / "new/stats")
