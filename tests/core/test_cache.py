import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from headrace.core.cache import Cache


def test_the_least_recently_used_value_goes_first():
    cache = Cache(25_000)
    for key in "abac":
        cache.get(key, lambda: np.zeros(10_000, np.uint8))
    assert [cache.peek(key) is not None for key in "abc"] == [True, False, True]
    cache.put("huge", np.zeros(30_000, np.uint8))
    assert cache.peek("a") is not None
    assert cache.used_bytes <= 25_000


def test_threads_that_want_one_value_make_it_once():
    cache, calls = Cache(1000), []

    def make():
        calls.append(threading.get_ident())
        time.sleep(0.02)
        return b"value"

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: cache.get("key", make), range(8))) == {b"value"}
    assert len(calls) == 1


def test_a_failure_is_not_kept():
    cache = Cache(1000)
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: 2) == 2


@pytest.mark.slow
def test_the_kernel_cache_survives_damage_edits_and_no_folder(tmp_path, monkeypatch):
    def write_helper(value):
        text = f"from headrace.jit.decorators import jit\n@jit\ndef helper(): return {value}\n"
        (tmp_path / "helper.py").write_text(text)

    def result_and_hits():
        command = [sys.executable, "-B", "main.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    (tmp_path / "main.py").write_text(
        "from helper import helper, jit\n@jit\ndef kernel(): return helper() + 1\n"
        "print(kernel(), len(kernel.stats.cache_hits))"
    )
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    write_helper(1)
    assert result_and_hits() == ["2", "0"]
    assert result_and_hits() == ["2", "1"]
    for path in (tmp_path / "cache").rglob("*-*.kernel"):
        path.write_bytes(path.read_bytes()[:-99])
    assert result_and_hits() == ["2", "0"]
    write_helper(7)
    assert result_and_hits() == ["8", "0"]
    assert len(list((tmp_path / "cache").rglob("*-*.kernel"))) == 2
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "main.py" / "not a folder"))
    assert result_and_hits() == ["8", "0"]
