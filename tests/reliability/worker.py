"""The process that opens damaged data, under caps. One JSON line in, and one out, for each case."""

import contextlib
import faulthandler
import functools
import importlib
import json
import os
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path

import deflate
import numpy as np

import headrace as hr
from headrace.base.fingerprint import spread
from tests.reliability.formats import DATA_SETS

MOST_ADDRESS_BYTES = 3 << 30
MOST_GROWTH_BYTES = 512 << 20
# A file that claims more samples than this has them read at even steps.
MOST_SAMPLES = 100
# Waiting uses no processor time, and a busy machine stretches the clock.
_WALL_SECONDS = 900
_BATCH = 4


def read_everything(name, folder):
    """How many errors refuse the data or a sample, and a digest of each sample that was read.

    Each error must name something in `folder`.
    """
    errors, digests = [], []

    @contextlib.contextmanager
    def noting():
        try:
            yield
        except hr.DataError as error:
            if not (error.path or "").startswith(str(folder)):
                raise
            errors.append(error)

    domain = DATA_SETS[name].domain
    if domain != "prepared":
        with contextlib.suppress(hr.DataError):
            importlib.import_module(f"headrace.{domain}.tools.detect").recognise(str(folder))
    with noting():
        source = DATA_SETS[name].open(folder)
        source.summary()
        source.fingerprint()
        for index in spread(len(source), MOST_SAMPLES):
            with noting():
                digests.append(_digest(source[index]))
        if len(digests) > 1:  # Some kernels take only several samples at once.
            with hr.Loader(source, _BATCH, shuffle=True, threads=0) as loader:
                loader.batch(0, 0)
    if name == "weather/statistics":
        with noting():
            hr.Statistics.load(folder / "stats")
    return len(errors), digests


def _digest(sample):
    values = (np.ascontiguousarray(value).reshape(-1).view(np.uint8) for value in sample.values())
    return functools.reduce(lambda crc, data: deflate.crc32(data, crc), values, 0)


def _peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


def _outcome(name, folder):
    before = _peak_bytes()
    try:
        errors, digests = read_everything(name, Path(folder))
    except Exception:
        return "exception", traceback.format_exc()
    if (growth := _peak_bytes() - before) > MOST_GROWTH_BYTES:
        return "memory", f"The peak of memory rose by {growth:,} bytes."
    return "refused" if errors else "read", "", digests


def cap_memory():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MOST_ADDRESS_BYTES, MOST_ADDRESS_BYTES))


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print.
    warnings.simplefilter("ignore")
    cap_memory()
    faulthandler.enable()
    for timer in (signal.SIGPROF, signal.SIGALRM):  # Print the stack, then end the process.
        faulthandler.register(timer, chain=True)
    for line in sys.stdin:
        name, folder, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(_WALL_SECONDS)
        outcome = _outcome(name, folder)
        signal.alarm(0)
        print(json.dumps(outcome), file=replies)


if __name__ == "__main__":
    main()
