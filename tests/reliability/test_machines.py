"""Machines unlike the developer's. Each test compiles kernels anew, in a process of its own."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import headrace as hr
from tests.reliability.formats import OF_EACH_DOMAIN
from tests.reliability.fuzz import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

DIGEST = """
import dataclasses, hashlib, sys
from pathlib import Path
import numpy as np
import headrace as hr
from headrace.base.dtypes import as_dtype
from headrace.ops.convert import unpack_into
from tests.reliability.formats import DATA_SETS

def show(arrays):
    print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())

usual, folder = DATA_SETS[sys.argv[1]], Path(sys.argv[2])
halved = dataclasses.replace(usual, options=usual.options | {"dtype": "float16"})
for one in (usual, halved):
    with hr.Loader(one.open(folder), 2, threads=2) as loader:
        show(values for batch in loader for values in batch.values())
if usual.domain == "weather":  # Only outputs far larger than these are streamed.
    stored = np.random.default_rng(0).normal(0, 3e4, (2, 9, 333)).astype(np.float32)
    for dtype in ("float32", "float16", "bfloat16"):
        unpack_into(out := np.empty(stored.shape, as_dtype(dtype)), stored, stream=True)
        assert out.tobytes() == stored.astype(dtype).tobytes()
"""


def python(*words, env, prefix=(), cwd=ROOT):
    command = [*prefix, sys.executable, *map(str, words)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", OF_EACH_DOMAIN)
def test_a_generic_processor_gives_the_same_bytes(fuzzer, name):
    words = ("-c", DIGEST, name, fuzzer.original(name))
    generic = python(*words, env=os.environ | {"NUMBA_CPU_NAME": "generic"})
    assert len(generic.split()) == 2
    assert generic == python(*words, env=os.environ)


def test_a_damaged_cache_gives_the_same_bytes_and_is_mended(fuzzer, tmp_path):
    def digests_and_files():
        name, env = "simulation/npy-mattflow", os.environ | {"HEADRACE_CACHE": str(tmp_path)}
        digests = python("-c", DIGEST, name, fuzzer.original(name), env=env)
        return digests, {p: p.read_bytes() for p in sorted(tmp_path.rglob("*")) if p.is_file()}

    expected, files = digests_and_files()
    assert {path.suffix for path in files} == {".kernel", ".npz"}
    harms = (lambda data: data[:-9], lambda data: data[:-99] + b"?" + data[-98:], lambda data: b"")
    damaged = {path: harm(files[path]) for path, harm in zip(files, itertools.cycle(harms))}
    for path, content in damaged.items():
        path.write_bytes(content)
    found, mended = digests_and_files()
    assert found == expected
    assert all(mended[path] != content for path, content in damaged.items())


def test_a_read_only_install_home_and_data(fuzzer, tmp_path):
    install, home = tmp_path / "install", tmp_path / "home"
    stale = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(hr.__file__).parent, install / "headrace", ignore=stale)
    data = shutil.copytree(fuzzer.original("events/aedat3-dvsgesture"), tmp_path / "data")
    home.mkdir()
    prefix = []
    if os.geteuid() == 0:  # Root ignores permissions, unless it gives that right up.
        if not shutil.which("setpriv"):
            pytest.skip("As root, this needs setpriv.")
        prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(install)}
    before = sorted(tmp_path.rglob("*"))
    for path in before:
        path.chmod(0o555)
    try:
        where = "import os, headrace; print(headrace.__file__, os.access('.', os.W_OK))"
        found = python("-c", where, env=env, prefix=prefix, cwd=home)
        assert found.strip() == f"{install}/headrace/__init__.py False"
        words = ("-m", "headrace", "inspect", data, "--check", "--json")
        report = json.loads(python(*words, env=env, prefix=prefix, cwd=home))
    finally:
        for path in before:
            path.chmod(0o755)
    assert (report["samples"], report["damaged"]) == (2, {})
    assert sorted(tmp_path.rglob("*")) == before
