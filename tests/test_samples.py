import re
from pathlib import Path

import pytest

import headrace as hr
from headrace.images import generate
from headrace.samples import sample_writers

NAMES = [name for domain in hr._DOMAINS for name in sample_writers(domain)]


def test_the_manual_lists_every_name_and_no_other():
    page = (Path(__file__).parents[1] / "docs/sample-data.md").read_text()
    assert sorted(re.findall(r'^\| `"(.*?)"`', page, re.MULTILINE)) == sorted(NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_data_set_has_files(name):
    assert any(path.is_file() for path in hr.sample_data(name).rglob("*"))


def test_a_data_set_is_written_once_and_whole(tmp_path, monkeypatch):
    calls = []

    def write(folder):
        calls.append(folder)
        (folder / f"part{len(calls)}").touch()
        if len(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    monkeypatch.setitem(generate.SAMPLES, "images", write)
    with pytest.raises(KeyboardInterrupt):
        hr.sample_data("images")
    folder = hr.sample_data("images")
    assert hr.sample_data("images") == folder
    assert [path.name for path in folder.parent.rglob("*")] == ["images", "part2"]


@pytest.mark.parametrize(("name", "offered"), [("era5", "simulation"), ("mri/../..", "mri")])
def test_an_unknown_name_is_answered_with_the_known_ones(name, offered):
    with pytest.raises(ValueError, match=f"no sample data named.*Choose one of:.*{offered}"):
        hr.sample_data(name)


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "file"))
    with pytest.raises(OSError, match="cannot be written to .*file.*Set HEADRACE_CACHE"):
        hr.sample_data("images")
