"""Damages files of every format, and reports whatever is not a result or a `DataError`.

python -m tests.reliability.fuzz --cases 1000
python -m tests.reliability.fuzz weather/grib2 --first 41 --cases 1 --folder kept
"""

import argparse
import collections
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

from tests.reliability.damage import damage
from tests.reliability.formats import FORMATS

ROOT = Path(__file__).parents[2]
# Processor time for a case. Damage may change a dtype, and so have a kernel compiled.
CASE_SECONDS = 20
_COMPILING_SECONDS = 240


class Outcome(NamedTuple):
    """`kind` is "read" or "refused", or else "exception", "memory", "crash" or "hang"."""

    kind: str
    detail: str

    @property
    def is_fault(self):
        return self.kind not in ("read", "refused")


class Fuzzer:
    """Runs cases in one worker, which is replaced after a fault. Faulty cases stay in `folder`."""

    def __init__(self, folder, seconds=CASE_SECONDS):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.seconds = seconds
        self._log = self.folder / "worker.log"
        self._worker = None
        self._checked = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def case(self, name, seed):
        """The outcome of the damage that `seed` draws."""
        copy = self.copy(name)
        path, kind = damage(FORMATS[name].files(copy), f"{name} {seed}")
        outcome = self.attempt(name, copy)
        return outcome._replace(detail=f"{name}, seed {seed}: {path}: {kind}\n{outcome.detail}")

    def original(self, name):
        """The folder of a format's sound files, which are written once."""
        original = self.folder / "originals" / name
        if not original.exists():
            original.mkdir(parents=True)
            with warnings.catch_warnings(action="ignore"):
                FORMATS[name].write(original)
        return original

    def copy(self, name):
        """A new folder with the format's sound files."""
        original = self.original(name)
        if name not in self._checked:
            outcome = self._ask(name, original, _COMPILING_SECONDS)
            assert outcome.kind == "read", f"The sound files of {name} gave {outcome}."
            self._checked.add(name)
        copy = tempfile.mkdtemp(prefix="case-", dir=self.folder)
        return Path(shutil.copytree(original, copy, dirs_exist_ok=True))

    def attempt(self, name, copy):
        """The outcome of reading a damaged copy."""
        outcome = self._ask(name, copy, self.seconds)
        if not outcome.is_fault:
            shutil.rmtree(copy)
        return outcome

    def _ask(self, name, folder, seconds):
        self._worker = self._worker or self._start()
        print(json.dumps([name, str(folder), seconds]), file=self._worker.stdin, flush=True)
        if reply := self._worker.stdout.readline():
            outcome = Outcome(*json.loads(reply))
            if outcome.kind == "memory":  # Its peak would hide the next one.
                self.stop()
            return outcome
        ending = -self.stop()
        kind = "hang" if ending in (signal.SIGPROF, signal.SIGALRM) else "crash"
        log = self._log.read_text(errors="replace").partition("Extension modules")[0]
        return Outcome(kind, f"{log[-2500:]}\nEnded by signal {ending}.")

    def _start(self):
        defaults = {"HEADRACE_CACHE": str(ROOT / ".pytest_cache" / "headrace")}
        # Each thread's stack and heap would count against the cap on address space.
        fixed = {"NUMBA_BOUNDSCHECK": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "tests.reliability.worker"],
                cwd=ROOT,
                env=defaults | dict(os.environ) | fixed,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def stop(self):
        """Let the worker end, and return its exit status."""
        worker, self._worker = self._worker, None
        if worker is None:
            return 0
        worker.communicate()
        return worker.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("formats", nargs="*", default=[""], help="starts of names; by default all")
    parser.add_argument("--cases", type=int, default=1000, help="for each format")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--case-seconds", type=float, default=CASE_SECONDS, help="what is a hang")
    parser.add_argument("--folder", help="keeps the faulty cases; by default a temporary one")
    arguments = parser.parse_args()
    names = [name for name in FORMATS if name.startswith(tuple(arguments.formats))]
    if not names:
        parser.error(f"the formats are {', '.join(FORMATS)}")
    counts = {name: collections.Counter() for name in names}
    end = time.monotonic() + 60 * arguments.minutes
    with (
        tempfile.TemporaryDirectory() as temporary,
        Fuzzer(arguments.folder or temporary, arguments.case_seconds) as fuzzer,
    ):
        seeds = range(arguments.first, arguments.first + arguments.cases)
        for seed, name in ((seed, name) for seed in seeds for name in names):
            if time.monotonic() > end:
                break
            outcome = fuzzer.case(name, seed)
            counts[name][outcome.kind] += 1
            if outcome.is_fault:
                print(f"== {outcome.kind}: {outcome.detail}", flush=True)
    total = sum(counts.values(), collections.Counter())
    for name, count in (counts | {"all": total}).items():
        print(f"{name:<26}", ", ".join(f"{n} {kind}" for kind, n in sorted(count.items())))
    return int(total.total() > total["read"] + total["refused"])


if __name__ == "__main__":
    sys.exit(main())
