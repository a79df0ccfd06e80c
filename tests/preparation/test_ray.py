import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.preparation.cluster import CHECKS
from tests.preparation.support import ROOT

pytestmark = pytest.mark.heavy

NAMESPACE = ["unshare", "--map-root-user", "--net"]


def test_a_two_node_cluster(tmp_path):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed.")
    bring_up = [*NAMESPACE, "ip", "link", "set", "lo", "up"]
    if not shutil.which("unshare") or subprocess.run(bring_up).returncode:
        pytest.skip("Ray runs only in a network namespace, which needs `unshare` and `ip` to work.")
    command = [*NAMESPACE, sys.executable, "-m", "tests.preparation.cluster", str(tmp_path)]
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as sockets:
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "RAY_TMPDIR": sockets}
        with subprocess.Popen(command, cwd=ROOT, env=environment) as process:
            try:
                assert process.wait(timeout=240) == 0
            finally:
                process.terminate()
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results) == [check.__name__ for check in CHECKS]
    assert not any(results.values()), "\n".join(filter(None, results.values()))
