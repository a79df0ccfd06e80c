"""Damages files of every format, and reports whatever is not a result or a `DataError`.

python -m tests.reliability.fuzz --cases 2000 --folder kept
python -m tests.reliability.fuzz weather/grib2 --seed 41 --folder kept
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
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from headrace.base.storage import write_atomically
from tests.reliability.damage import damage
from tests.reliability.formats import DATA_SETS, format_of

ROOT = Path(__file__).parents[2]
# Processor time for a case. Damage may change a dtype, and so have a kernel compiled.
CASE_SECONDS = 20
_COMPILING_SECONDS = 240
_TALLY = "tally.json"


class Outcome(NamedTuple):
    """`kind` is "read" or "refused"; or "misread", "exception", "memory", "crash" or "hang"."""

    kind: str
    detail: str
    digests: Sequence[int] = ()

    @property
    def is_fault(self):
        return self.kind not in ("read", "refused")


def worker_environment():
    defaults = {"HEADRACE_CACHE": str(ROOT / ".pytest_cache" / "headrace")}
    # Each thread's stack and heap would count against the cap on address space.
    fixed = {"NUMBA_BOUNDSCHECK": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    return defaults | dict(os.environ) | fixed


class Fuzzer:
    """Runs cases in one worker, which is replaced after a fault. Faulty cases stay in `folder`."""

    def __init__(self, folder, seconds=CASE_SECONDS):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.seconds = seconds
        self._log = self.folder / "worker.log"
        self._worker = None
        self._sound = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def case(self, name, seed):
        """The outcome of the damage that `seed` draws."""
        copy = self.copy(name)
        path, kind, is_mended = damage(DATA_SETS[name].files(copy), f"{name} {seed}")
        outcome = self.attempt(name, copy, DATA_SETS[name].has_checksums and not is_mended)
        kind += ", under its checksum" * is_mended
        return outcome._replace(detail=f"{name}, seed {seed}: {path}: {kind}\n{outcome.detail}")

    def original(self, name):
        """The folder of a format's sound files, which are written once."""
        original = self.folder / "originals" / name
        if not original.exists():
            original.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=original.parent))
            with warnings.catch_warnings(action="ignore"):
                DATA_SETS[name].write(partial)
            partial.rename(original)
        return original

    def copy(self, name):
        """A new folder with the format's sound files."""
        original = self.original(name)
        if name not in self._sound:
            outcome = self._ask(name, original, _COMPILING_SECONDS)
            assert outcome.kind == "read", f"The sound files of {name} gave {outcome}."
            self._sound[name] = set(outcome.digests)
        copy = tempfile.mkdtemp(prefix="case-", dir=self.folder)
        return Path(shutil.copytree(original, copy, dirs_exist_ok=True))

    def attempt(self, name, copy, exact=False):
        """The outcome of reading a damaged copy. With `exact`, no sample may have changed."""
        outcome = self._ask(name, copy, self.seconds)
        if exact and not self._sound[name].issuperset(outcome.digests):
            outcome = Outcome("misread", "A sample changed, and no checksum noticed.")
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
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "tests.reliability.worker"],
                cwd=ROOT,
                env=worker_environment(),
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


def _run(fuzzer, names, cases, tally):
    """Give each format `cases`, shared among its variants, going on from the counts in `tally`."""
    variants = collections.Counter(map(format_of, names))
    for seed in range(cases):
        for name in names:
            if seed * variants[format_of(name)] < cases and seed >= tally[name].total():
                outcome = fuzzer.case(name, seed)
                tally[name][outcome.kind] += 1
                if outcome.is_fault:
                    print(f"== {outcome.kind}: {outcome.detail}", flush=True)
        with write_atomically(fuzzer.folder / _TALLY) as file:
            file.write(json.dumps(tally).encode())


def _report(tally):
    totals = collections.defaultdict(collections.Counter)
    for name, counts in tally.items():
        totals[format_of(name)] += counts
    total = sum(totals.values(), collections.Counter())
    for name, counts in (totals | {"all": total}).items():
        print(f"{name:<22}", ", ".join(f"{n:,} {kind}" for kind, n in sorted(counts.items())))
    return int(total.total() > total["read"] + total["refused"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[""], help="their starts; by default all")
    parser.add_argument("--cases", type=int, default=2000, help="for each format")
    parser.add_argument("--seed", type=int, help="run only this case, of the data sets so named")
    parser.add_argument("--folder", help="keeps faulty cases, and lets a stopped run go on")
    arguments = parser.parse_args()
    names = [name for name in DATA_SETS if name.startswith(tuple(arguments.names))]
    if not names:
        parser.error(f"the data sets are {', '.join(DATA_SETS)}")
    with tempfile.TemporaryDirectory() as scratch, Fuzzer(arguments.folder or scratch) as fuzzer:
        if arguments.seed is not None:
            outcomes = [fuzzer.case(name, arguments.seed) for name in arguments.names]
            print(*(f"== {outcome.kind}: {outcome.detail}" for outcome in outcomes), sep="\n")
            return int(any(outcome.is_fault for outcome in outcomes))
        tally = collections.defaultdict(collections.Counter)
        if (saved := fuzzer.folder / _TALLY).exists():
            tally |= {n: collections.Counter(c) for n, c in json.loads(saved.read_text()).items()}
        _run(fuzzer, names, arguments.cases, tally)
        return _report(tally)


if __name__ == "__main__":
    sys.exit(main())
