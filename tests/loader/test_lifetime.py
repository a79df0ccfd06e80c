"""Memory, threads, forks and interrupts."""

import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

import headrace as hr
from tests.sources import Noisy, assert_same_batches, run

WIDE = 1 << 15  # Floats a sample: enough for batches to come from the pool.


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def new_threads():
    before = set(threading.enumerate())
    return lambda: set(threading.enumerate()) - before


@pytest.mark.parametrize(
    "keep", [lambda a: a, lambda a: a[1:][:, ::2], lambda a: a.T[5], memoryview, np.from_dlpack]
)
def test_memory_is_not_reused_while_anything_refers_to_it(keep):
    loader = hr.Loader(Noisy(400, width=WIDE, delay=1e-5), 4, threads=2, memory=0)
    kept = []
    for step, batch in enumerate(loader):
        if step % 10 == 0:
            view = keep(batch["value"])
            kept.append((view, np.array(view)))
    assert all(np.array_equal(view, copy) for view, copy in kept)


@pytest.mark.parametrize("threads", [0, 1, 4])
@pytest.mark.parametrize("batches_of_memory", [0, 3, 9])
def test_the_pool_stays_within_memory_or_two_batches(threads, batches_of_memory):
    batch_bytes = 4 * (4 * WIDE + 8)
    memory = batches_of_memory * batch_bytes
    loader = hr.Loader(Noisy(62, width=WIDE, delay=1e-4), 4, threads=threads, memory=memory)
    addresses = set()
    for _ in range(3):
        for batch in loader:
            addresses.add(batch["value"].ctypes.data)
            time.sleep(0.0005)
    assert loader.report().pool_bytes <= max(memory, 2 * batch_bytes)
    assert len(addresses) <= max(2, batches_of_memory)
    assert not any(address % 64 for address in addresses)


def test_prefetching_goes_on_while_the_consumer_keeps_batches():
    source = Noisy(40, width=WIDE, delay=1e-4)
    kept = []
    for batch in hr.Loader(source, 4, threads=1, memory=0):
        kept.append(batch)
        if len(kept) > 2:
            wait_until(lambda: source.rows_read > 4 * len(kept))
    assert len(kept) == 10


def test_memory_is_still_reused_once_the_consumer_keeps_a_batch():
    loader = hr.Loader(Noisy(200, width=WIDE, delay=1e-4), 4, threads=1, memory=0)
    kept, blocks = next(iter(loader)), []
    for batch in loader:
        blocks.append(batch["value"].base.base._block)
    assert len(set(blocks[10:])) <= 3
    assert kept["value"][:, 0].tolist() == [0, 1, 2, 3]


def test_memory_does_not_grow_over_epochs_with_a_million_samples():
    source = hr.from_arrays({"x": np.arange(1_000_000)}).subset(np.arange(1_000_000)[::-1])
    loader = hr.Loader(source, 10_000, shuffle=True, threads=2)
    run(hr.Loader(source, 500_000, shuffle=True))
    tracemalloc.start()
    try:
        for _ in range(5):
            assert sum(len(batch["x"]) for batch in loader) == 1_000_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8_000_000  # Less than one table of indices.


def test_a_thousand_early_breaks_leave_nothing_behind(new_threads):
    loader = hr.Loader(Noisy(64, width=WIDE, delay=2e-5), 4, shuffle=True, threads=3, memory=0)
    for epoch in range(1000):
        for batch in loader:
            assert batch["index"].tolist() == batch["value"][:, -1].tolist()
            break
        assert loader.epoch == epoch
        assert len(new_threads()) <= 3
    assert loader.report().pool_bytes <= 2 * 4 * 4 * WIDE
    loader.close()
    assert not new_threads()


def test_dropped_loaders_end_their_threads(new_threads):
    for _ in range(50):
        next(iter(hr.Loader(Noisy(64, delay=1e-4), 4, threads=2)))
    gc.collect()
    wait_until(lambda: not new_threads())


def test_idle_threads_end_and_come_back(new_threads, monkeypatch):
    monkeypatch.setattr("headrace.loader.workers._IDLE_SECONDS", 0.002)
    loader = hr.Loader(Noisy(80, delay=1e-4), 4, threads=2)
    found = []
    for batch in loader:
        found.append(batch)
        wait_until(lambda: not new_threads())
    assert_same_batches(found, run(hr.Loader(Noisy(80), 4, threads=0)))


def test_batches_outlive_close_and_a_new_pass_restarts():
    with hr.Loader(Noisy(8, width=WIDE), 4, threads=2) as loader:
        first = run(loader)
    second = run(loader)
    assert first[1]["value"][:, 0].tolist() == second[1]["value"][:, 0].tolist() == [4, 5, 6, 7]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_in_mid_epoch_goes_on_in_both_processes():
    expected = run(hr.Loader(Noisy(40), 4, shuffle=True, threads=0))
    loader = hr.Loader(Noisy(40, delay=0.001), 4, shuffle=True, threads=2)
    batches = iter(loader)
    next(batches)

    def finish():
        assert_same_batches(list(batches), expected[1:])
        loader.close()

    for _ in range(5):
        child = multiprocessing.get_context("fork").Process(target=finish, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
    finish()


def test_ctrl_c_ends_the_process_in_mid_batch():
    script = (
        "import headrace as hr; from tests.sources import Noisy\n"
        "for batch in hr.Loader(Noisy(10**6, delay=0.01), 50, threads=2): print(flush=True)"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    handled = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen([sys.executable, "-c", handled + script], **options) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1].rstrip().endswith("KeyboardInterrupt")


def test_threads_share_the_parts_of_one_sample():
    meeting = threading.Barrier(2, timeout=20)

    class Huge(Noisy):
        def read(self, request, out):
            def part(number):
                meeting.wait()
                return number

            out["value"][:] = request.context.parallel(part, [3, 4])

    batch = hr.Loader(Huge(1), 1, threads=2, fields=["value"]).batch(0, 0)
    assert batch[0].tolist() == [[3, 4]]
