"""Runs a function in two processes that form one job, and can reach nothing but loopback."""

import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORLD_SIZE = 2
_TIMEOUT_SECONDS = 200
_ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_ranks(function, folder, *arguments):
    """What `function(folder, *arguments)` returns on each rank; None if that rank was killed."""
    call = json.dumps([function.__module__, function.__name__, str(folder), *arguments])
    command = [*_isolation(), sys.executable, "-m", __name__, call]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as launcher:
        try:
            assert launcher.wait(_TIMEOUT_SECONDS) == 0
        finally:
            if launcher.poll() is None:
                os.killpg(launcher.pid, signal.SIGKILL)
    return [json.loads(_result_file(folder, rank).read_text()) for rank in range(WORLD_SIZE)]


def _isolation():
    """A prefix that runs a command in a network namespace, where the system allows one."""
    if shutil.which("unshare") is None:
        return []
    trial = subprocess.run([*_ONLY_LOOPBACK, "true"], capture_output=True)
    return _ONLY_LOOPBACK if trial.returncode == 0 else []


def _result_file(folder, rank):
    return Path(folder) / f"rank{rank}.json"


def _launch(call):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": str(WORLD_SIZE),
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.adapters.ranks", call, str(rank)],
            env={**shared, "LOCAL_RANK": str(rank)},
        )
        for rank in range(WORLD_SIZE)
    ]
    statuses = [rank.wait() for rank in ranks]
    sys.exit(any(status not in (0, -signal.SIGKILL) for status in statuses))


def _run_rank(call, rank):
    module, name, folder, *arguments = json.loads(call)
    _result_file(folder, rank).write_text("null")
    result = getattr(importlib.import_module(module), name)(Path(folder), *arguments)
    _result_file(folder, rank).write_text(json.dumps(result))


if __name__ == "__main__":
    (_launch if len(sys.argv) == 2 else _run_rank)(*sys.argv[1:])
