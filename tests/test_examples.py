import re
import subprocess
import sys
from pathlib import Path

import pytest

import headrace

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.heavy
@pytest.mark.parametrize("domain", headrace._DOMAINS)
def test_the_example_trains_and_its_loss_falls(domain, tmp_path):
    command = [sys.executable, EXAMPLES / f"{domain}.py"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    losses = [float(loss) for loss in re.findall(r"loss:? +(\d+\.\d+)", output)]
    assert losses[-1] < 0.9 * losses[0], output


@pytest.mark.heavy
def test_the_polyline_example_predicts_held_out_paths(tmp_path):
    command = [sys.executable, EXAMPLES / "motion_polylines.py"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    first_loss, average, final = (
        float(re.search(rf"{name} (\d+\.\d+)", output)[1]) for name in ("loss", "minADE", "minFDE")
    )
    assert average < min(0.5 * first_loss, final), output
