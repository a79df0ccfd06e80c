import json
import pickle
import time

import numpy as np
import pytest

import headrace as hr
from tests.sources import Noisy, assert_same_batches, joined, numbers, run


def through_json(state):
    return json.loads(json.dumps(state))


def rest(loader, last_epoch):
    batches = []
    while loader.epoch <= last_epoch:
        batches += list(loader)
    return batches


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"shuffle": True, "drop_last": True},
        {"shuffle": "block"},
        {"weights": np.arange(21) + 1},
    ],
)
def test_resume_at_every_step_of_three_epochs_on_other_threads_and_ranks(options):
    expected = run(hr.Loader(Noisy(21), 6, threads=0, **options), 3)
    source = Noisy(21, delay=0.0001)
    loader = hr.Loader(source, 6, threads=2, **options)
    states, handed = [through_json(loader.state_dict())], 0
    for _ in range(3):
        for batch in loader:
            handed += len(batch["index"])
            while source.rows_read < handed + 12:  # The queue fills before the state is taken.
                time.sleep(0.001)
            states.append(through_json(loader.state_dict()))
    for done, state in enumerate(states):
        for threads, world in ((0, 1), (3, 2), (1, 3)):
            place = {"threads": threads, "world_size": world, **options}
            ranks = [hr.Loader(Noisy(21), 6 // world, rank=rank, **place) for rank in range(world)]
            for rank in ranks:
                rank.load_state_dict(state)
            assert_same_batches(joined([rest(rank, 2) for rank in ranks]), expected[done:])


@pytest.mark.parametrize("size", [1, 4, 7, 50])
def test_another_global_batch_loses_and_repeats_nothing(size):
    loader = hr.Loader(Noisy(23), 5, shuffle=True)
    batches = [next(iter(loader))]
    ranks = [hr.Loader(Noisy(23), size, shuffle=True, rank=rank, world_size=2) for rank in (0, 1)]
    for rank in ranks:
        rank.load_state_dict(loader.state_dict())
    batches += joined([list(rank) for rank in ranks])
    whole = hr.Loader(Noisy(23), 23, shuffle=True).batch(0, 0)
    for name in whole:
        assert np.array_equal(np.concatenate([batch[name] for batch in batches]), whole[name])


def test_resuming_far_into_a_huge_epoch_reads_only_what_it_delivers():
    source = Noisy(10**12)
    loader = hr.Loader(source, 4, shuffle=True, threads=0, rank=1000, world_size=1024)
    loader.load_state_dict({**loader.state_dict(), "epoch": 9, "position": 4096 * 10**8})
    found = next(iter(loader))
    assert source.rows_read == 4
    assert_same_batches([found], [loader.batch(9, 10**8)])


def test_loaded_state_outranks_the_next_set_epoch_only():
    loader = hr.Loader(Noisy(12), 4, shuffle=True)
    loader.set_epoch(3)
    next(iter(loader))
    resumed = hr.Loader(Noisy(12), 4, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    iter(resumed)
    assert_same_batches(list(resumed), [loader.batch(3, 1), loader.batch(3, 2)])
    resumed.set_epoch(0)
    assert_same_batches([next(iter(resumed))], [loader.batch(0, 0)])


def test_the_cursor_rolls_over_as_the_last_batch_is_handed_over():
    loader = hr.Loader(numbers(4), 2)
    batches = iter(loader)
    next(batches), next(batches)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (1, 0)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Noisy(13), {}, "length: saved 12, now 13"),
        (Noisy(12, width=3), {}, "data.width: saved 2, now 3"),
        (Noisy(12), {"seed": 4}, "seed: saved 0, now 4"),
        (Noisy(12), {"shuffle": True}, "shuffle: saved False, now True"),
        (Noisy(12).subset(slice(None, None, -1)), {}, "subset"),
    ],
)
def test_state_for_other_data_is_refused_saying_what_differs(source, options, message):
    state = hr.Loader(Noisy(12), 4).state_dict()
    with pytest.raises(ValueError, match=message):
        hr.Loader(source, 4, **options).load_state_dict(state)


def test_arrays_with_one_other_value_are_other_data():
    values = np.arange(1000)
    state = hr.Loader(hr.from_arrays({"x": values}), 4).state_dict()
    hr.Loader(hr.from_arrays({"x": values.copy()}), 4).load_state_dict(state)
    values[517] = 0
    with pytest.raises(ValueError, match="arrays.x"):
        hr.Loader(hr.from_arrays({"x": values}), 4).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "x"}, "not a loader's"),
        ({"version": 99}, "Upgrade"),
        ({"position": 13}, "at most"),
    ],
)
def test_damaged_state_is_refused(change, message):
    loader = hr.Loader(Noisy(12), 4)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**loader.state_dict(), **change})


def test_a_used_loader_can_be_pickled():
    loader = hr.Loader(Noisy(12), 4, shuffle=True, threads=2)
    run(loader)
    assert_same_batches(run(pickle.loads(pickle.dumps(loader))), run(loader))
