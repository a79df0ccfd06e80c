"""Batches made in other processes equal those made here, and faults there arrive here."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from tests.loader.test_lifetime import WIDE, wait_until
from tests.sources import Noisy, assert_same_batches, numbers, run

needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="Needs Linux's /proc.")


class Varied(Noisy):
    """Every kind of field, and a value that depends on the whole batch."""

    def __init__(self, length, grouped, **options):
        super().__init__(length, width=WIDE // 4, **options)
        self.grouped = grouped
        self.spec |= {
            "steps": hr.Field((3, 2), "int32", batch_axis=1),
            "ragged": hr.Field((2, None), "int16"),
            "still": hr.Field((5, 2), "bfloat16", repeated_axis=0),
            "name": hr.Field((), "U8"),
            "empty": hr.Field((0,), "float32"),
        }

    def groups(self):
        return super().groups() if self.grouped else None

    def read(self, request, out):
        super().read(request, out)
        for row, index in enumerate(request.indices):
            out["steps"][row] = index + request.whole_batch().indices.sum()
            out["ragged"][row] = np.full((2, index % 5 * 3000), index, np.int16)
            out["still"][row], out["name"][row] = index, f"é{index}"


def pid_of(sample, rng):
    return {**sample, "pid": os.getpid()}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grouped", "shuffle", "processes", "options"),
    [
        (False, True, 1, {"threads": 3}),
        (False, True, 2, {"memory": 0, "rank": 1, "world_size": 2}),
        (True, True, 2, {}),
        (True, "block", 2, {"threads": 2}),
    ],
)
def test_batches_and_state_equal_those_made_here(grouped, shuffle, processes, options):
    source = Varied(43, grouped, damaged=[5, 6, 30])
    options = {"shuffle": shuffle, "on_error": "skip", **options}
    here = hr.Loader(source, 6, **options)
    with hr.Loader(source, 6, processes=processes, **options) as there:
        assert_same_batches(run(there, 2), run(here, 2))
        for _ in range(3):
            assert_same_batches([next(iter(there))], [next(iter(here))])
        assert_same_batches([there.batch(1, 2)], [here.batch(1, 2)])
        assert there.state_dict() == here.state_dict()
        for loader in (here, there):
            loader.load_state_dict(here.state_dict())
        found = list(there)
        assert there.report().skipped == here.report().skipped + sum(
            (~batch["valid"]).sum() for batch in found if len(batch["valid"]) == 6
        )
        assert there.report().stages["read"] > 0
    assert_same_batches(found, list(here))
    assert all(batch["steps"].flags.c_contiguous for batch in found)


def test_samples_that_share_a_read_go_to_one_process():
    class Counted(Noisy):
        def read(self, request, out):
            for index in request.indices.tolist():
                request.context.cache.get(index // 4, lambda: 0)
            super().read(request, out)

    with hr.Loader(Counted(64).map(pid_of), 8, shuffle=True, processes=2) as loader:
        owners = {
            (i // 4, p) for b in run(loader, 2) for i, p in zip(b["index"], b["pid"], strict=True)
        }
        assert len(owners) == loader.report().cache_misses == 16
    assert len({pid for _, pid in owners} - {os.getpid()}) == 2


@needs_proc
def test_arrays_in_memory_are_shared_and_mapped_files_stay_files(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4000.0).reshape(8, 500))
    arrays = {
        "large": np.ones((8, 1 << 22), np.uint8)[:, ::2],
        "fortran": np.asfortranarray(np.arange(800).reshape(8, 100)),
        "dates": np.arange(800).reshape(8, 100).astype("M8[s]"),
        "mapped": np.load(tmp_path / "a.npy", mmap_mode="r")[::-1, 3:],
    }
    source = hr.from_arrays(arrays)

    def whereabouts(sample, rng):
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        for name in ("large", "mapped"):
            address = arrays[name].ctypes.data
            (sample[f"{name} in"],) = (
                " ".join(line[5:])
                for line in lines
                if address in range(*(int(end, 16) for end in line[0].split("-")))
            )
        return sample

    with hr.Loader(source.map(whereabouts), 8, processes=1) as loader:
        (batch,) = loader
    assert all(np.array_equal(batch[name], values) for name, values in arrays.items())
    assert "memfd:headrace" in batch["large in"][0]
    assert batch["mapped in"][0] == str(tmp_path / "a.npy")


def test_kept_batches_stay_whole_and_the_rest_are_reused():
    with hr.Loader(Noisy(400, width=WIDE), 4, processes=1, memory=0) as loader:
        kept = [batch["value"][1:] for step, batch in enumerate(loader) if step % 25 == 0]
        assert loader.report().pool_bytes < 9 * 4 * 4 * WIDE
    assert [values[:, -1].tolist() for values in kept] == [
        [first + 1, first + 2, first + 3] for first in range(0, 400, 100)
    ]


class PickyError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def test_errors_and_warnings_arrive_with_their_type_and_traceback():
    class LocalError(KeyError):
        pass

    errors = {1: lambda: LocalError("k"), 2: lambda: PickyError(1, threading.Lock())}

    def fussy(sample, rng):
        if (index := int(sample["value"][0])) in errors:
            raise errors[index]()
        if index == 4:
            warnings.warn("odd", hr.DataWarning, stacklevel=1)
        return sample

    with hr.Loader(Noisy(5, damaged=[3]).map(fussy), 1, processes=1) as loader:
        with pytest.warns(hr.DataWarning, match="odd"):  # noqa: PT031
            for position, kind in enumerate((LocalError, PickyError, hr.DataError, None), 1):
                loader.load_state_dict(loader.state_dict() | {"position": position})
                if kind is None:
                    assert next(iter(loader))["index"] == 4
                    continue
                with pytest.raises(kind) as raised:
                    next(iter(loader))
                assert f"sample {position}" in str(raised.value.__cause__)
                assert position == 3 or "in fussy" in str(raised.value.__cause__)
        assert raised.value.path == "part3.bin"


def test_a_process_that_dies_is_named_with_its_samples_and_replaced(tmp_path):
    def crash(sample, rng):
        if sample["x"][0] == 3 * 9 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    with hr.Loader(numbers(40).map(crash), 4, processes=2, threads=1, on_error="skip") as loader:
        with pytest.raises(RuntimeError, match=r"SIGKILL.* samples 8, 9, 10, 11 "):
            list(loader)
        assert loader.position == 8
        assert len(list(loader)) == 10


def test_what_cannot_be_sent_is_named_when_the_loader_is_built():
    held = {"lock": threading.Lock()}
    source = numbers(4).map(lambda sample, rng: sample if held else None)
    with pytest.raises(ValueError, match=r"source.function .* uses held\['lock'\], a _thread.lock"):
        hr.Loader(source, 2, processes=1)


def test_a_pickled_loader_starts_processes_of_its_own():
    with hr.Loader(numbers(8).map(pid_of), 4, processes=1) as loader:
        (pid,) = set(next(iter(loader))["pid"])
        with pickle.loads(pickle.dumps(loader)) as copy:
            assert pid not in next(iter(copy))["pid"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@needs_proc
def test_a_plain_script_needs_no_guard_and_its_processes_die_with_it(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/own.py").write_text("FACTOR = 7")
    (tmp_path / "train.py").write_text(
        "import os, sys, time, numpy as np, headrace as hr\n"
        "from headrace.io.remote.settings import settings_at\n"
        "sys.path.append('lib'); import own\n"
        "os.environ['MARK'] = '3'\n"
        "hr.configure_remote('s3://b', retries=5)\n"
        "def make(sample, rng):\n"
        "    time.sleep(1000 * (sample['x'] == 1))\n"
        "    x = own.FACTOR * int(os.environ['MARK']) * settings_at('s3://b/a').retries\n"
        "    return {'x': x, 'pid': os.getpid()}\n"
        "for batch in hr.Loader(hr.from_arrays({'x': [0, 1]}).map(make), 1, processes=1):\n"
        "    print(batch['x'][0], batch['pid'][0], flush=True)\n"
    )
    command = [sys.executable, "train.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as parent:
        try:
            value, pid = map(int, parent.stdout.readline().split())
        finally:
            parent.kill()
    assert value == 105
    wait_until(lambda: not is_running(pid))


def test_closing_from_another_thread_loses_no_batch():
    with hr.Loader(Noisy(24, delay=0.02), 4, processes=1) as loader:
        batches = iter(loader)
        found = [next(batches)]
        closer = threading.Thread(target=lambda: time.sleep(0.05) or loader.close())
        closer.start()
        found += batches
        closer.join()
    assert_same_batches(found, run(hr.Loader(Noisy(24), 4)))
