import subprocess
import sys

import numpy as np
import pytest

import headrace as hr

FIRST_USES = {
    "field": "hr.Field((), 'bfloat16').dtype",
    "option": "hr.images.Normalize(dtype='bfloat16').dtype",
    "prepared": "hr.open_prepared('.').spec['x'].dtype",
}


@pytest.mark.slow
@pytest.mark.parametrize("use", FIRST_USES)
def test_bfloat16_needs_no_import_by_the_user(use, tmp_path):
    hr.prepare(hr.from_arrays({"x": np.ones(3, "bfloat16")}), tmp_path)
    script = f"import headrace as hr, numpy as np; print(np.dtype({FIRST_USES[use]}))"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert found == "bfloat16\n"
