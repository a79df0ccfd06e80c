import numpy as np
import pytest

import headrace as hr
from headrace.core.request import Request, shared_context
from headrace.core.source import plan_of
from headrace.events import generate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (generate.write_detection, {"dataset": "gen1", "augment": True}),
        (generate.write_spikes, {"dataset": "shd"}),
    ],
)
def test_windows_and_spikes_from_a_server(bucket, url, write, options):
    write(bucket)
    local, remote = (hr.events.open(place, **options) for place in (bucket, url))
    assert remote.fingerprint() == local.fingerprint()
    request = Request(np.array([1, 5]), np.zeros(2, np.uint64), shared_context())
    planned = sum(fetch.size for fetch in plan_of(remote, request, remote.spec))
    assert 10_000 < planned < 100_000
    with hr.Loader(local, 4) as ours, hr.Loader(remote, 4, processes=1) as theirs:
        for wanted, found in zip(ours, theirs, strict=True):
            np.testing.assert_equal(dict(found), dict(wanted))
