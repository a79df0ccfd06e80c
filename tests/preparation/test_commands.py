import json

import numpy as np
import pytest

import headrace as hr
from headrace.cli.main import main
from headrace.motion.generate import write_scenes
from headrace.preparation import statistics as summing
from headrace.weather.generate import write_fourcastnet
from tests.preparation.support import Rows, assert_same_source, contents, flip_byte, shards


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    folder = tmp_path_factory.mktemp("years")
    write_fourcastnet(folder, {2015: 9, 2016: 8}, 3, (8, 16))
    return folder


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(summing, "_MOST_ROWS", 2)
    monkeypatch.setattr(summing, "_LEAST_ROWS_WITH_CELLS", 4)


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_prepare_in_parts_then_inspect_and_bench(years, tmp_path, command):
    out = tmp_path / "prepared"
    words = ["prepare", "weather", years, "--out", out, "--shard-bytes", "7k", "--compress"]
    words += ["--augment", "--roll"]
    first = command(*words, "--part", "1/2")
    assert (first["written"], first["kept"], first["missing"]) == (2, 0, 3)
    assert main(["inspect", str(out)]) == 1
    assert command(*words) == {**first, "written": 3, "kept": 2, "missing": 0}
    assert_same_source(hr.open_prepared(out), hr.weather.open(years, augment=True, roll=True))

    found = command("inspect", out)
    assert (found["domain"], found["samples"]) == ("prepared", 15)
    assert found["python"] == f"source = hr.open_prepared({str(out)!r})"
    assert command("bench", "prepared", out, "--samples", 8)["samples"] >= 8
    flip_byte(shards(out)[1], 999)
    assert list(command("inspect", out, "--check", status=1)["damaged"]) == [str(shards(out)[1])]


def test_stats_in_parts_write_the_same_files(years, tmp_path, command, small_pieces):
    expected = command("stats", "weather", years, "--out", tmp_path / "whole")
    words = ["stats", "weather", years, "--out", tmp_path / "parts", "--part"]
    assert command(*words, "2/3")["files"] == command(*words, "0/3")["files"] == []
    assert command(*words, "1/3")["channels"] == expected["channels"]
    assert contents(tmp_path / "whole").items() < contents(tmp_path / "parts").items()


def test_statistics_keep_only_sound_and_current_sums(tmp_path, small_pieces):
    expected, source = hr.statistics(Rows(9, 50), axis=None, threads=3), Rows(9, 50)
    assert hr.statistics(source, axis=None, part="0/2", directory=tmp_path) is None
    flip_byte(shards(tmp_path)[0], 200)
    with pytest.raises(hr.DataError, match="sums are damaged"):
        hr.statistics(source, axis=None, part="1/2", directory=tmp_path)
    evidence = 2 * 9  # For each call.
    assert source.rows_read == 9 + 2 * evidence
    found = hr.statistics(source, axis=None, directory=tmp_path, threads=0)
    assert (found.mean, found.std, source.rows_read - 3 * evidence) == (
        expected.mean,
        expected.std,
        11,
    )
    assert found.std == pytest.approx(np.std([sample["x"] for sample in source]), rel=1e-12)
    assert hr.statistics(Rows(9, 50, seed=1), axis=None, part="0/2", directory=tmp_path) is None
    with pytest.raises(ValueError, match="give a directory"):
        hr.statistics(source, part="0/2")


def test_prerender_in_parts_writes_the_same_files(tmp_path, command):
    data = write_scenes(tmp_path / "a.tfrecord", 3, roads=2)
    words = ["prerender", "--data", data, "--size", 32, "--n-jobs", 1, "--out"]
    command(*words, tmp_path / "whole")
    records = [command(*words, tmp_path / "parts", "--part", f"{i}/2")["records"] for i in (0, 1)]
    assert records == [2, 1]
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_a_bad_part_is_refused_before_any_work(capsys):
    with pytest.raises(SystemExit):
        main(["prepare", "weather", "nowhere", "--out", "nowhere", "--part", "4/4"])
    assert "counted from 0" in capsys.readouterr().err
