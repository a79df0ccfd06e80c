"""Coverage-guided fuzzing of one file of a format, with atheris. Run by hand.

python -m tests.reliability.guided weather/netcdf3-records records.nc -max_total_time=600

Further flags go to libFuzzer, which saves an input that fails in the current folder.
"""

import inspect
import itertools
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import atheris

from tests.reliability.formats import DATA_SETS
from tests.reliability.worker import read_everything


def instrument(*packages):
    """Trace plain functions and methods. Kernels are left alone: Numba must read their bytecode."""
    for name, module in list(sys.modules.items()):
        if name.startswith(packages):
            own = [v for v in vars(module).values() if getattr(v, "__module__", None) == name]
            members = [m for kind in own if inspect.isclass(kind) for m in vars(kind).values()]
            for function in filter(inspect.isfunction, own + members):
                atheris.instrument_func(function)


def main():
    name, pattern, *flags = sys.argv[1:]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        data, corpus = Path(temporary, "data"), Path(temporary, "corpus")
        data.mkdir()
        corpus.mkdir()
        DATA_SETS[name].write(data)
        victim = min(data.rglob(pattern))
        shutil.copy(victim, corpus)
        read_everything(name, data)  # Imports the modules and compiles the kernels.
        instrument("headrace.io", f"headrace.{DATA_SETS[name].domain}")
        ticks = itertools.count()

        def attempt(content):
            victim.write_bytes(content)
            os.utime(victim, (0, next(ticks)))  # Caches tell versions of a file apart by time.
            read_everything(name, data)

        atheris.Setup([sys.argv[0], str(corpus), "-timeout=30", *flags], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
