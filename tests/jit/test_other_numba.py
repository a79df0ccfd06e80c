"""Loaders work on a Numba that has lost private names."""

import os
import subprocess
import sys

import pytest

# Numba keeps what it needs itself, so each name is hidden only while headrace imports.
PROGRAM = """
import warnings
import numba, numpy as np
from numba.core import caching, compiler, compiler_lock, cpu, dispatcher, runtime, serialize
from numba.core.runtime import nrt

numba.njit(lambda: 0)()
hidden = [(owner, name, vars(owner).get(name)) for owner, name in {names}]
for owner, name, _ in hidden:
    delattr(owner, name)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import headrace as hr, headrace.ops.gather
    hr.Loader
for owner, name, value in hidden:
    if value is not None:
        setattr(owner, name, value)
rows = np.arange(640).reshape(10, 64)
(batch,) = hr.Loader(hr.from_arrays(dict(x=rows)), batch_size=10, shuffle=True)
assert (np.sort(batch["x"], axis=0) == rows).all()
print(*[each.message for each in caught if "Numba" in str(each.message)], sep="\\n")
"""
NAMES = {
    "cache": """[(caching, "NullCache"), (runtime, "rtsys"), (serialize, "dumps"),
        (compiler.CompileResult, "_reduce"), (compiler.CompileResult, "_rebuild"),
        (compiler_lock, "global_compiler_lock"), (cpu.CPUTargetOptions.__mro__[1], "_nrt")]""",
    "hooks": """[(caching.NullCache, "load_overload"), (caching._Cache, "load_overload")]""",
}


@pytest.mark.slow
@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_kernels_compile_without_the_cache_and_warn_once(names, tmp_path):
    command = [sys.executable, "-c", PROGRAM.format(names=names)]
    environment = {**os.environ, "HEADRACE_CACHE": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (warning,) = done.stdout.splitlines()
    assert "compiles its kernels anew" in warning
    assert not list(tmp_path.rglob("*.kernel"))
