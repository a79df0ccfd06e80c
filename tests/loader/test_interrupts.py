"""Ctrl-C, signal handlers, stalled reads and several threads on one loader."""

import signal
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import headrace as hr
from tests.sources import Noisy, assert_same_batches, run


def start(script):
    head = (
        "import faulthandler, random, signal, sys, time, numpy as np, headrace as hr\n"
        "from tests.sources import Noisy, assert_same_batches\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    )
    command = [sys.executable, "-c", head + textwrap.dedent(script)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [0, 2])
def test_a_thousand_interrupts_leave_the_loader_usable(threads):
    script = f"""
        class Cached(Noisy):
            def read(self, request, out):
                request.context.cache.get(random.randrange(10**4), lambda: 1)
                request.context.parallel(abs, [1, 2])
                super().read(request, out)
        source = Cached(64, width=1 << 13, delay=2e-5).map(lambda sample, rng: sample)
        loader = hr.Loader(source, 4, shuffle=True, threads={threads})
        list(loader)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda details: None  # Python drops an interrupt in a finalizer.
        random.seed(0)
        for _ in range(1000):
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3), 1)
                while True:
                    for batch in loader:
                        pass
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
            assert_same_batches([next(iter(loader))], [loader.batch(loader.epoch, 0)])
    """
    with start(script) as process:
        errors = process.communicate(timeout=280)[1]
    assert process.returncode == 0, errors


@pytest.mark.slow
def test_a_stalled_read_does_not_hold_up_the_exit():
    script = """
        class Stalled(Noisy):
            def read(self, request, out):
                print(flush=True)
                time.sleep(1000)
        with hr.Loader(Stalled(100), 4, threads=8) as loader:
            list(loader)
    """
    with start(script) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        try:
            assert process.communicate(timeout=60)[1].rstrip().endswith("KeyboardInterrupt")
        finally:
            process.kill()


def test_closing_from_another_thread_loses_no_batch():
    loader, done = hr.Loader(Noisy(200, delay=2e-4), 4, threads=2), threading.Event()

    def close_often():
        while not done.wait(0.03):
            loader.close()

    closer = threading.Thread(target=close_often)
    closer.start()
    try:
        found = run(loader)
    finally:
        done.set()
        closer.join()
    assert_same_batches(found, run(hr.Loader(Noisy(200), 4, threads=0)))


@pytest.mark.parametrize("threads", [0, 2])
def test_a_signal_handler_may_save_and_close(threads):
    script = f"""
        loader, states = hr.Loader(Noisy(400, width=1 << 13, delay=1e-4), 4, threads={threads}), []
        expected = list(loader)
        def handler(*details):
            states.append(loader.state_dict())
            loader.close()
            signal.setitimer(signal.ITIMER_REAL, 0.02)
        signal.signal(signal.SIGALRM, handler)
        loader.set_epoch(0)
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        found = list(loader)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        assert_same_batches(found, expected)
        assert states
    """
    with start(script) as process:
        errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors


def test_a_pass_on_a_second_thread_ends_the_first_with_an_error():
    loader = hr.Loader(Noisy(40), 4, threads=2)
    first = iter(loader)
    next(first)
    other = threading.Thread(target=list, args=(loader,))
    other.start()
    other.join()
    with pytest.raises(RuntimeError, match="Another thread .* a loader of its own"):
        next(first)


class Watch:
    """A data set and a function, which notes how many threads were ever inside it at once."""

    def __init__(self):
        self.inside, self.most = [], 0

    def __len__(self):
        return 24

    def __getitem__(self, index):
        self.inside.append(index)
        time.sleep(0.003)
        self.most = max(self.most, len(self.inside))
        self.inside.remove(index)
        return np.array(index)

    def __call__(self, sample, rng):
        return {"x": self[int(sample["x"])]}


@pytest.mark.parametrize("thread_safe", [False, True])
def test_users_code_runs_on_one_thread_at_a_time_unless_it_is_safe(thread_safe):
    for make in (hr.from_dataset, hr.from_arrays({"x": np.arange(24)}).map):
        watch = Watch()
        run(hr.Loader(make(watch, thread_safe=thread_safe), 8, threads=4))
        assert (watch.most > 1) == thread_safe


def test_two_loaders_take_turns_with_an_object_that_they_share():
    watch, numbers = Watch(), hr.from_arrays({"x": np.arange(24)})
    sources = hr.from_dataset(watch), numbers.map(lambda sample, rng: watch(sample, rng))
    assert len(list(zip(*(hr.Loader(s, 4, threads=2) for s in sources), strict=True))) == 6
    assert watch.most == 1


def test_users_code_may_use_a_loader_itself():
    inner = hr.from_dataset(Watch()).subset(range(4))

    def total(sample, rng):
        return {"x": sum(batch["x"].sum() for batch in hr.Loader(inner, 2, threads=2))}

    assert next(iter(hr.Loader(inner.map(total), 2, threads=2)))["x"].tolist() == [6, 6]
