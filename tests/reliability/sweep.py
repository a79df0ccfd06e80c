"""Every data set as a parameter of a test. `make test` runs one of each domain."""

import pytest

from tests.reliability.formats import DATA_SETS, OF_EACH_DOMAIN

SWEEP = [
    pytest.param(name, marks=() if name in OF_EACH_DOMAIN else pytest.mark.slow)
    for name in DATA_SETS
]
