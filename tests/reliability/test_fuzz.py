"""A quick slice of the fuzzer."""

import pytest

from tests.reliability.fuzz import Fuzzer
from tests.reliability.sweep import SWEEP

CASES = 8


@pytest.mark.parametrize("name", SWEEP)
def test_damage_gives_a_result_or_a_data_error(fuzzer, name):
    for seed in range(CASES):
        outcome = fuzzer.case(name, seed)
        assert not outcome.is_fault, outcome.detail


@pytest.mark.slow
def test_the_driver_notices_a_hang_and_goes_on(tmp_path):
    name = "images/idx"
    with Fuzzer(tmp_path, seconds=0.001) as hasty:
        copy = hasty.copy(name)
        hasty.stop()  # A new worker has modules to import, which takes far too long.
        outcome = hasty.attempt(name, copy)
        assert (outcome.kind, copy.exists()) == ("hang", True)
        assert "worker.py" in outcome.detail
        hasty.seconds = 100
        assert hasty.attempt(name, copy).kind == "read"
