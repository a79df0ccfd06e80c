"""Ctrl-C ends a program whose server has gone silent."""

import signal
import subprocess
import sys
import threading

import pytest

from tests.remote.support import write_fields

pytestmark = pytest.mark.slow

START = """
import signal, sys
import headrace as hr
from headrace.io.files import read_file
from headrace.io.remote.client import concurrently
signal.signal(signal.SIGINT, signal.default_int_handler)
url, out = sys.argv[1:]

class Fetched:
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return len(read_file(f"{url}/stalls", 9))

source = hr.from_dataset(Fetched(), spec={"x": hr.Field((), "int64")}, thread_safe=True)
"""


@pytest.mark.parametrize(
    "work",
    [
        "concurrently(Fetched().__getitem__, range(40))",
        "hr.prepare(source, out, threads=2)",
        "hr.statistics(source, threads=2)",
        # Each thread waits inside h5py, or for its lock.
        "hr.weather.open([f'{url}/a.h5', f'{url}/b.h5'])",
    ],
)
def test_ctrl_c_while_the_server_is_silent(web, url, bucket, tmp_path, work):
    import h5py

    for name in ("a.h5", "b.h5"):
        write_fields(bucket / name)
        with h5py.File(bucket / name, "a") as file:
            file["late/header"] = 1
    stalled, over = threading.Event(), threading.Event()

    class Stalling(web.RequestHandlerClass):
        def answer(self, name, query):
            if "stalls" in name or not self.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
                stalled.set()
                over.wait()
            super().answer(name, query)

    web.RequestHandlerClass = Stalling
    with subprocess.Popen([sys.executable, "-c", START + work, url, tmp_path / "out"]) as process:
        try:
            assert stalled.wait(100)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT  # One attempt alone would take 30 s.
        finally:
            process.kill()
            over.set()
