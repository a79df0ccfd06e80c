"""What file systems and their users do to data, in every format."""

import importlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest

import headrace as hr
from headrace.cli.arguments import DOMAINS
from headrace.cli.main import main
from tests.reliability.formats import DATA_SETS, OF_EACH_DOMAIN
from tests.reliability.sweep import SWEEP
from tests.sources import assert_same_batches

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:The number of bytes of comp")
every_format = pytest.mark.parametrize("name", SWEEP)
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        " + bytes(100)


@pytest.fixture
def folder(fuzzer, name, tmp_path):
    return shutil.copytree(fuzzer.original(name), tmp_path / "data")


def batches(name, folder):
    with hr.Loader(DATA_SETS[name].open(folder), 1, threads=0) as loader:
        return list(loader)


@pytest.fixture
def expected(fuzzer, name):
    return batches(name, fuzzer.original(name))


def delete(path):
    path.unlink()


def shorten(path):
    """Cuts off about half, and inside a record: a recording may end after any whole one."""
    size = path.stat().st_size
    os.truncate(path, max(0, size - 40 * (size // 80) - 3))


def overwrite(path):
    path.write_bytes(path.read_bytes()[::-1])


def replace(path):
    (other := path.with_name("new")).write_bytes(path.read_bytes()[::-1])
    other.replace(path)


@every_format
@pytest.mark.filterwarnings("error:.*cut short:headrace.DataWarning")
@pytest.mark.parametrize("accident", [delete, shorten, overwrite, replace])
def test_files_that_change_mid_epoch_give_the_old_values_or_name_the_file(
    name, folder, expected, accident
):
    for path in DATA_SETS[name].files(folder):
        os.utime(path, (0, 0))  # Or the accident might fall within the same tick of the clock.
    found, blamed = [], None
    # Two epochs, because some of these data sets have one sample.
    with hr.Loader(DATA_SETS[name].open(folder), 1, threads=0) as loader:
        wanted = expected + [loader.batch(1, step) for step in range(len(expected))]
    with hr.Loader(DATA_SETS[name].open(folder), 1, threads=0) as loader:
        try:
            for batch in (batch for _ in range(2) for batch in loader):
                if not found:
                    for path in DATA_SETS[name].files(folder):
                        accident(path)
                found.append(batch)
        except (hr.DataError, hr.DataWarning) as error:
            blamed = str(error)
    assert_same_batches(found, wanted[: len(found)])
    assert len(found) == len(wanted) or blamed.startswith(str(folder))


@every_format
def test_spaces_accents_and_brackets_in_the_path(name, folder, expected, tmp_path):
    (parent := tmp_path / "mes données [2024] #1 100% ü e\u0301 数据").mkdir()
    assert_same_batches(batches(name, folder.rename(parent / "jeu d'été")), expected)


@every_format
def test_stray_files_from_a_mac(name, folder, expected):
    for path in [folder, *folder.rglob("*")]:
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
        if path.is_dir():
            (path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1" + bytes(100))
    assert_same_batches(batches(name, folder), expected)


@every_format
def test_links_to_files_and_to_folders(name, folder, expected, tmp_path):
    files = shutil.copytree(folder, tmp_path / "files", copy_function=os.symlink)
    (entries := tmp_path / "entries").mkdir()
    for entry in folder.iterdir():
        (entries / entry.name).symlink_to(entry)
    (whole := tmp_path / "whole").symlink_to(folder)
    for linked in (files, entries, whole):
        assert_same_batches(batches(name, linked), expected)


@pytest.mark.parametrize("name", [*OF_EACH_DOMAIN, "events/atis", "mri/dicom", "mri/nifti"])
def test_links_in_a_circle_add_no_samples(name, folder, expected):
    for inner in [folder, *filter(Path.is_dir, list(folder.rglob("*")))]:
        (inner / "back").symlink_to(inner)
    assert_same_batches(batches(name, folder), expected)


@pytest.mark.parametrize("name", OF_EACH_DOMAIN)
def test_a_link_whose_file_is_gone_is_named(name, folder, tmp_path):
    link = max(DATA_SETS[name].files(folder), key=lambda path: path.stat().st_size)
    link.unlink()
    link.symlink_to(tmp_path / "gone")
    with pytest.raises(hr.DataError, match=re.escape(link.name)):
        batches(name, folder)


@every_format
def test_inputs_are_never_written_to(name, folder):
    def state():
        found = {path: path.stat() for path in [folder, *folder.rglob("*")]}
        return {path: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()}

    for path in state():
        os.utime(path, (0, 0))
    before = state()
    with hr.Loader(DATA_SETS[name].open(folder), 2, threads=2) as loader:
        for batch in loader:
            for values in batch.values():  # A batch that was a view of a file would write to it.
                values[...] = 0
    assert state() == before


def inspect(capsys, *words):
    status = main(["inspect", *map(str, words), "--json"])
    printed = capsys.readouterr()
    assert printed.out, printed.err
    return status, json.loads(printed.out)


@pytest.mark.slow
@pytest.mark.parametrize("domain", DOMAINS)
def test_inspect_recognises_the_demo(domain, tmp_path, capsys):
    generate = importlib.import_module(f"headrace.{domain}.generate")
    source = generate.demo(tmp_path)
    status, found = inspect(capsys, tmp_path)
    assert (status, found["domain"]) == (0, domain)
    assert (found["samples"] > 0, list(found["fields"])) == (True, list(source.spec))


@pytest.mark.parametrize("name", [*OF_EACH_DOMAIN, "prepared/events"])
def test_check_lists_a_damaged_file(name, folder, capsys):
    # With its only file destroyed, a folder can no longer be recognised.
    dataset = DATA_SETS[name].options.get("dataset")
    words = [
        DATA_SETS[name].domain,
        folder,
        "--check",
        *(["--dataset", dataset] if dataset else []),
    ]
    assert inspect(capsys, *words)[1]["damaged"] == {}
    victim = max(DATA_SETS[name].files(folder), key=lambda path: path.stat().st_size)
    overwrite(victim)
    status, found = inspect(capsys, *words)
    assert (status, list(found["damaged"])) == (1, [str(victim)])
