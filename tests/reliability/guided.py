"""Coverage-guided fuzzing of the parsers that are written here. It needs atheris.

python -m tests.reliability.guided --seconds 20 --folder kept [PARSER ...]

atheris cannot see the branches of machine code. So a kernel first runs as plain Python, whose
integers overflow differently, only to gather inputs. They are then tried on the compiled kernel.
"""

import argparse
import inspect
import itertools
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from pathlib import Path

import atheris
import numpy as np

from tests.reliability.fuzz import ROOT, worker_environment
from tests.reliability.parsers import PARSERS
from tests.reliability.worker import cap_memory

# Seconds on the clock, which a busy machine stretches.
_LIBFUZZER_FLAGS = ("-timeout=150", "-rss_limit_mb=0", "-verbosity=0")


def _word(data, position, dtype):
    return np.frombuffer(data, dtype, 1, int(position))


# For plain Python, the few operations that parsers take from LLVM.
_INTRINSICS = {
    "read_u16": lambda data, position: int(_word(data, position, np.uint16)[0]),
    "uint32_at": lambda data, position: _word(data, position, np.uint32)[0],
    "uint64_at": lambda data, position: _word(data, position, np.uint64)[0],
    "put_uint64": lambda data, position, value: _word(data, position, np.uint64).fill(value),
    "float_of": lambda bits: bits.view(f"f{bits.itemsize}"),
    "byte_swapped": lambda value: value.byteswap(),
    "trailing_zeros": lambda value: int(value & -value).bit_length() - 1,
}


def _our_modules():
    return [module for name, module in sys.modules.items() if name.startswith("headrace.")]


def _replace_intrinsics():
    for names in map(vars, _our_modules()):
        names.update({name: plain for name, plain in _INTRINSICS.items() if name in names})


def _instrument(call):
    """Trace the functions and methods of the modules that `call` uses. Kernels are neither."""
    used = set()
    sys.setprofile(lambda frame, *_: used.add(frame.f_globals.get("__name__")))
    call()
    sys.setprofile(None)
    for module in (module for module in _our_modules() if module.__name__ in used):
        own = [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]
        members = [m for kind in own if inspect.isclass(kind) for m in vars(kind).values()]
        for function in filter(inspect.isfunction, own + members):
            atheris.instrument_func(function)


def fuzz(name, folder, seconds):
    """In this process, which ends with the number of faults as its status."""
    is_interpreted, faults = "NUMBA_DISABLE_JIT" in os.environ, set()
    warnings.simplefilter("ignore")
    if is_interpreted:
        _replace_intrinsics()
    cap_memory()
    corpus = folder / name
    corpus.mkdir(exist_ok=True)
    sound, attempt = PARSERS[name].prepare(Path(tempfile.mkdtemp(prefix="data-", dir=folder)))
    for number, content in enumerate(sound):
        (corpus / f"sound-{number}").write_bytes(content)
        attempt(content)  # Imports the modules and compiles the kernels.
    _instrument(lambda: attempt(sound[0]))
    end, executions = time.process_time() + seconds, itertools.count(1)

    def try_input(content):
        try:
            attempt(content)
        except Exception as error:
            place = str(traceback.extract_tb(error.__traceback__)[-1])
            if not is_interpreted and place not in faults:
                faults.add(place)
                (kept := corpus / f"fault-{zlib.crc32(content):08x}").write_bytes(content)
                print(f"== {kept}\n{traceback.format_exc()}")
        count = next(executions)
        if time.process_time() > end:
            print(f"{name}{', interpreted' * is_interpreted}: {count:,} executions", flush=True)
            os._exit(len(faults))  # libFuzzer never returns.

    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}/", *_LIBFUZZER_FLAGS], try_input)
    atheris.Fuzz()


def _in_subprocess(name, folder, seconds, **variables):
    call = f"fuzz({name!r}, Path({str(folder)!r}), {seconds})"
    command = [sys.executable, "-c", f"from tests.reliability.guided import *; {call}"]
    env = worker_environment() | variables
    done = subprocess.run(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, errors="replace")
    if done.returncode:
        print(f"{name} failed:\n{done.stderr[-1500:]}", flush=True)
    return done.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="PARSER", help=", ".join(PARSERS))
    parser.add_argument("--seconds", type=float, default=20, help="of processor time, for each")
    parser.add_argument("--folder", type=Path, help="keeps the inputs, for a second run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(PARSERS):
        parser.error(f"no such parser: {', '.join(unknown)}")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.folder or scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.names or PARSERS:
            seconds = arguments.seconds
            if PARSERS[name].is_kernel:
                seconds /= 2
                failures += bool(_in_subprocess(name, folder, seconds, NUMBA_DISABLE_JIT="1"))
            failures += bool(_in_subprocess(name, folder, seconds))
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
