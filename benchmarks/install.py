"""Installs the last commit into clean environments, and times the first commands of a new user.

python -m benchmarks.install [python3.11] [python3.13]

Each interpreter must be on the PATH under that name. Nothing is installed but headrace and what it
requires, once from a built wheel and once from a git URL.
"""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness
from benchmarks.results import Cost

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = ("python3.11", "python3.13")
_ROUNDS = 3


def _output(*command: object, **options: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def _environment(python: str, route: str, folder: Path) -> Path:
    """The `bin` folder of a virtual environment with the last commit, made if it is not there."""
    commit = _output("git", "rev-parse", "HEAD", cwd=ROOT)
    venv, requirement = folder / route, f"git+{ROOT.as_uri()}@{commit}"
    stamp = venv / "commit"
    if not (stamp.exists() and stamp.read_text() == commit):
        pip = functools.partial(_output, venv / "bin/python", "-I", "-m", "pip")
        _output(python, "-I", "-m", "venv", "--clear", venv)
        if route == "wheel":
            pip("wheel", "--no-deps", "--wheel-dir", venv, requirement)
            (requirement,) = venv.glob("*.whl")
        pip("install", requirement)
        stamp.write_text(commit)
    return venv / "bin"


def _costs(programs: Path, label: str) -> Iterator[Cost]:
    """In an empty home folder, so that neither kernels nor Matplotlib's fonts are cached."""
    with tempfile.TemporaryDirectory() as home:

        def seconds(program: str, *words: str, rounds: int = _ROUNDS) -> float:
            times = []
            for _ in range(rounds):
                start = time.perf_counter()
                _output(
                    programs / program, *words, cwd=home, env={"HOME": home, "PATH": os.defpath}
                )
                times.append(time.perf_counter() - start)
            return statistics.median(times)

        yield Cost(label, seconds("headrace", "demo", rounds=1), "s", 30, "First demo")
        yield Cost(label, seconds("headrace", "demo"), "s", 5, "Later demo")
        yield Cost(label, seconds("python", "-c", "import headrace"), "s", 0.5, "import")
        yield Cost(label, seconds("headrace", "--help"), "s", 0.5, "--help")


def _install(python: str, folder: Path) -> Iterator[Cost]:
    for route in ("wheel", "git"):
        label = f"Python {python.removeprefix('python')}, {route}"
        yield from _costs(_environment(python, route, folder.absolute()), label)


if __name__ == "__main__":
    harness.main({python: functools.partial(_install, python) for python in PYTHONS})
