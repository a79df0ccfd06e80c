"""What the report concludes from its figures."""

import contextlib
import time
import types

import numpy as np

import headrace as hr
from headrace.loader.batches import Made
from headrace.loader.report import Figures, Tally
from tests.sources import Noisy, assert_same_batches, run


def report(busy, rested, waited=0.0, processes=0, can_block=False, **figures):
    """Of 100 steps that take `busy` seconds, or `rested` while the threads rest."""
    tally = Tally()
    for _ in range(100):
        tally.count(Made({"index": np.arange(4)}, []))
        step = rested if tally.wants_rest else busy
        tally.count_step(step, tally.wants_rest)
        tally.seconds += step + waited
        tally.waited += waited
    figures = Figures(**{"stages": {"read": 100.0}, "threads": 2} | figures)
    return tally.report(figures, 0, processes, can_block)


def test_steps_that_the_threads_slow_down_count_against_the_loader():
    found = report(busy=0.05, rested=0.03)
    assert round(found.slowed, 6) == 2
    assert "keeps up" not in str(found)
    assert "processes=" in str(found)


def test_a_loader_that_costs_nothing_keeps_up_and_gets_no_advice():
    for found in report(0.05, 0.05), report(0.05, 0.03, stages={"read": 0.01}):
        assert "keeps up" in str(found)
        assert not found.advice


def test_advice_follows_the_figures():
    (block,) = report(1, 1, 1, processes=2, can_block=True, cache_misses=9, cache_hits=1).advice
    (prepare,) = report(1, 1, 1, processes=2, stages={"decode": 9.0, "read": 1.0}).advice
    assert 'shuffle="block"' in block
    assert "prepare" in prepare


def test_threads_rest_during_some_steps_and_lose_no_batch():
    source, found = Noisy(160, delay=1e-4), []
    with hr.Loader(source, 4, threads=2) as loader:
        for batch in loader:
            found.append(batch)
            time.sleep(0.01)
        assert loader._tally._rested
    assert_same_batches(found, run(hr.Loader(source, 4, threads=0)))


def test_waiting_for_another_threads_map_is_charged_to_the_map(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)

    class SlowLock(contextlib.nullcontext):
        def __enter__(self):
            clock.now += 5

    def same(sample, rng):
        return sample

    loader = hr.Loader(hr.from_arrays({"x": np.ones(4)}).map(same), 4, threads=0)
    monkeypatch.setattr("headrace.core.timings.time", clock)
    monkeypatch.setattr("headrace.core.mapped.user_code", SlowLock())
    loader.batch(0, 0)
    stages = loader.report().stages
    assert (stages.pop("read"), list(stages.values())) == (0, [5])
