import os
from pathlib import Path

import ml_dtypes  # noqa: F401 - Tests give NumPy the name "bfloat16".
import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

# Tests and their subprocesses keep kernels and indexes out of the user's cache folder.
os.environ.setdefault("HEADRACE_CACHE", str(ROOT / ".pytest_cache" / "headrace"))
# An index out of range in a kernel becomes an IndexError.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
for variable in ("RANK", "WORLD_SIZE", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"):
    os.environ.pop(variable, None)

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def conformance_data():
    """Gives a domain's folder of real files and expected values, or skips the test."""
    root = Path(os.environ.get("HEADRACE_TEST_DATA", ROOT.parent / "shared" / "data"))

    def folder(domain):
        if not (root / domain).is_dir():
            pytest.skip(f"No conformance data for {domain}; point HEADRACE_TEST_DATA at it.")
        return root / domain

    return folder
