"""`headrace compile` leaves nothing for a domain's default options to compile."""

import dataclasses
import gc
import subprocess
import sys
from pathlib import Path

import pytest

import headrace as hr
from headrace.cli.arguments import DOMAINS
from headrace.cli.main import main
from tests.reliability.formats import DATA_SETS

# Data that needs one of these options is not read with the default ones.
NO_DEFAULTS = {"variables", "representation", "masks"}
# These only say which data to read.
KEPT = {"dataset", "split", "normalize", "select"}


def signatures():
    kernels = [each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher"]
    return {f"{kernel.py_func} {own}" for kernel in kernels for own in kernel.signatures}


def check_every_format(domain, folder):
    """It runs in a new interpreter, whose kernels are only those that the command has loaded."""
    assert main(["compile", domain]) == 0
    data_sets = {
        name: each
        for name, each in DATA_SETS.items()
        if each.domain == domain and NO_DEFAULTS.isdisjoint([*each.options, *each.paths])
    }
    for number, data_set in enumerate(data_sets.values()):
        (folder / str(number)).mkdir()
        data_set.write(folder / str(number))
    known = signatures()
    for number, (name, data_set) in enumerate(data_sets.items()):
        kept = {k: v for k, v in data_set.options.items() if k in KEPT}
        source = dataclasses.replace(data_set, options=kept).open(folder / str(number))
        assert list(hr.Loader(source, 2, shuffle=True))
        assert not signatures() - known, (name, signatures() - known)


@pytest.mark.heavy
@pytest.mark.parametrize("domain", DOMAINS)
def test_no_format_needs_another_kernel(domain, tmp_path):
    code = "from tests.test_compile import *; check_every_format(sys.argv[1], Path(sys.argv[2]))"
    command = [sys.executable, "-c", code, domain, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "file"))
    assert main(["compile", "mri"]) == 1
    assert str(tmp_path / "file") in capsys.readouterr().err


def test_an_unknown_domain_is_refused(capsys):
    assert main(["compile", "wether"]) == 1
    assert "weather" in capsys.readouterr().err
