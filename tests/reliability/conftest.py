import pytest

from tests.reliability.fuzz import Fuzzer


@pytest.fixture(scope="session")
def fuzzer(tmp_path_factory):
    with Fuzzer(tmp_path_factory.mktemp("fuzz")) as one:
        yield one
