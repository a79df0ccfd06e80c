"""Argoverse 2 motion forecasting as polylines."""

import functools
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.cli.main import main
from headrace.motion.generate_argoverse import write_argoverse
from headrace.motion.polylines import argoverse_files
from tests.motion import polyline_reference as reference

SMALL = {"max_agents": 6, "max_polylines": 40, "polyline_points": 5}
open_polylines = functools.partial(hr.motion.open, representation="polylines", **SMALL)


@pytest.fixture
def split(tmp_path):
    return write_argoverse(tmp_path / "train", 3, roads=1, agents=12)


def parsed(split):
    return [reference.argoverse(folder) for folder in sorted(split.iterdir())]


def second(split, suffix):
    return sorted(split.glob(f"*/*.{suffix}"))[1]


def rewrite(path, change, **saving):
    pq.write_table(change(pq.read_table(path)), path, **saving)


def with_first(name, value):
    def change(table):
        column = pa.array([value, *table[name].to_pylist()[1:]], table[name].type)
        return table.set_column(table.schema.get_field_index(name), name, column)

    return change


@pytest.mark.parametrize("agents", ["predict", "all", "interest", "scene"])
def test_samples_are_the_references(split, agents):
    source = open_polylines(split, agents=agents)
    reference.check(source, parsed(split), agents, **SMALL)
    assert source.classes == reference.CLASSES
    assert source.labels().tolist() == [sample["agent_type"][0] for sample in source]


def test_a_real_scenario_gives_the_references_samples(conformance_data):
    split = conformance_data("argoverse")
    for agents in ("predict", "interest", "scene"):
        source = hr.motion.open(split, representation="polylines", agents=agents)
        reference.check(source, parsed(split), agents)


def test_test_files_have_no_future(tmp_path):
    split = write_argoverse(tmp_path, 1, roads=1, agents=5, future=False)
    reference.check(open_polylines(split), parsed(split), **SMALL)
    assert not open_polylines(split)[0]["futures_valid"].any()


def test_files_that_were_saved_again_are_read(split):
    def change(table):
        rows = table.take(np.random.default_rng(0).permutation(len(table)))
        kinds = {"object_type": pa.dictionary(pa.int8(), pa.string()), "timestep": pa.int16()}
        kinds |= {"track_id": pa.large_string(), "heading": pa.float32()}
        return pa.table({n: rows[n].cast(kinds.get(n, rows[n].type)) for n in rows.column_names})

    rewrite(second(split, "parquet"), change, row_group_size=100, compression="zstd")
    road_map = json.loads(second(split, "json").read_text())
    del road_map["pedestrian_crossings"]
    second(split, "json").write_text(json.dumps(road_map, indent=1), "utf-8-sig")
    reference.check(open_polylines(split), parsed(split), **SMALL)


def test_any_path_to_scenarios_is_taken(split):
    folders = sorted(split.iterdir())
    names = [folder.name for folder in folders]
    (split / "notes").mkdir()
    (split / "README.txt").write_text("Notes.")
    for path in (split, folders, split / "*-*", split / "*/*.parquet", split / "*/*"):
        assert [sample["scenario_id"] for sample in open_polylines(path)] == names
    assert [sample["scenario_id"] for sample in open_polylines(folders[1])] == names[1:2]
    shutil.copy(second(split, "json"), split / "notes/log_map_archive_notes.json")
    assert len(open_polylines(split)) == 4


def test_the_default_index_reads_no_file(split):
    for path in split.glob("*/*"):
        path.write_bytes(b"")
    assert len(open_polylines(split)) == 3


def test_a_changed_table_is_indexed_again(split):
    before = open_polylines(split, agents="interest")
    rewrite(second(split, "parquet"), lambda table: table.slice(0, 110))
    assert len(open_polylines(split, agents="interest")) == len(before) - 1
    with pytest.raises(hr.DataError, match="has been changed"):
        before[3]


def _rewriting(change):
    return functools.partial(rewrite, change=change)


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        ("json", lambda path: path.unlink(), "no such file"),
        ("json", lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a sound"),
        ("json", lambda path: path.write_text("{}"), "lane_segments"),
        ("parquet", lambda path: path.unlink(), "no such file"),
        ("parquet", lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a sound"),
        ("parquet", _rewriting(lambda table: table.drop_columns("heading")), "lacks.*heading"),
        ("parquet", _rewriting(lambda table: table.slice(0, 0)), "no rows"),
        ("parquet", _rewriting(lambda table: table.slice(60)), "current step"),
        ("parquet", _rewriting(with_first("timestep", 110)), "timestep 110"),
        ("parquet", _rewriting(with_first("timestep", 1)), "two rows"),
        ("parquet", _rewriting(with_first("position_x", None)), "empty cells"),
        ("parquet", _rewriting(with_first("object_type", "tram")), "tram"),
        ("parquet", _rewriting(with_first("focal_track_id", "x")), "focal track 'x'"),
    ],
)
def test_a_bad_file_is_named_or_skipped(split, suffix, damage, cause, recwarn):
    path = second(split, suffix)
    damage(path)
    with pytest.raises(hr.DataError, match=cause) as caught:
        open_polylines(split)[1]
    assert caught.value.path == str(path)
    assert len(open_polylines(split, on_error="skip")) == 2
    assert "current step" in cause or str(path) in str(recwarn.pop(hr.DataWarning).message)


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_TRACKS"])
def test_too_large_a_table_is_refused(split, monkeypatch, limit):
    monkeypatch.setattr(argoverse_files, limit, 3)
    with pytest.raises(hr.DataError, match="the limit is 3"):
        open_polylines(split)[0]


def test_rasters_are_refused(split):
    for path in (split, second(split, "json").parent):
        with pytest.raises(ValueError, match="Argoverse 2.*representation='polylines'"):
            hr.motion.open(path)


def test_it_keeps_the_contract_and_can_be_prepared(split, tmp_path):
    source = open_polylines(split, augment=["flip", "rotate"])
    hr.testing.check_source(source)
    hr.prepare(source, tmp_path / "out")
    expected = source.sample(2, epoch=3)
    assert open_polylines(split.rename(tmp_path / "moved"), augment=True).fingerprint() == (
        hr.open_prepared(tmp_path / "out").fingerprint()
    )
    np.testing.assert_equal(hr.open_prepared(tmp_path / "out").sample(2, epoch=3), expected)


def test_inspect_recognises_it_and_finds_damage(split, capsys):
    (path := second(split, "json")).unlink()
    assert main(["inspect", str(split), "--check", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["samples"], list(found["damaged"])) == (3, [str(path)])
    assert "representation='polylines'" in found["python"]
