import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from headrace import Groups, Order
from headrace.core import random
from headrace.core.order import _permute, _visit

SEEDS = st.integers(0, 2**64 - 1)


@given(st.integers(1, 3000), SEEDS, st.integers(0, 10**6), st.data())
def test_a_shuffle_is_a_permutation_however_it_is_cut(length, seed, epoch, data):
    indices, keys = Order(length, seed=seed, shuffle=True).at(epoch, 0, length)
    assert sorted(indices) == list(range(length))
    assert len(set(keys)) == length
    start = data.draw(st.integers(0, length - 1))
    part = Order(length, seed=seed, shuffle=True).at(epoch, start, length)
    assert np.array_equal(part[0], indices[start:])
    assert np.array_equal(part[1], keys[start:])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(sum), st.integers(1, 5), SEEDS)
def test_a_block_shuffle_is_a_permutation_with_few_groups_open(sizes, together, seed):
    edges = np.cumsum([0, *sizes])
    order = Order(edges[-1], seed=seed, shuffle=True, groups=Groups(edges, together))
    indices = order.at(0, 0, edges[-1])[0]
    assert sorted(indices) == list(range(edges[-1]))
    groups = np.searchsorted(edges, indices, side="right").tolist()
    for cut in range(len(groups)):
        assert len(set(groups[:cut]) & set(groups[cut:])) <= together


def test_every_permutation_of_a_few_samples_is_equally_likely():
    order = Order(4, shuffle=True)
    seen = [tuple(order.at(epoch, 0, 4)[0]) for epoch in range(4800)]
    counts = np.array([seen.count(p) for p in itertools.permutations(range(4))])
    assert ((counts - 200) ** 2 / 200).sum() < 49.7  # Chi-squared, 23 degrees, p = 0.001.


def test_neighbours_in_a_shuffle_are_unrelated():
    indices = Order(100_000, shuffle=True).at(0, 0, 100_000)[0]
    assert abs(np.corrcoef(indices[1:], indices[:-1])[0, 1]) < 0.01
    assert abs(np.corrcoef(indices, np.arange(100_000))[0, 1]) < 0.01


def test_neighbouring_seeds_and_epochs_share_no_order():
    orders = {
        Order(50, seed=seed, shuffle=True).at(epoch, 0, 50)[0].tobytes()
        for seed in range(6)
        for epoch in range(6)
    }
    assert len(orders) == 36


def test_positions_past_the_end_repeat_indices_with_new_keys():
    indices, keys = Order(3, shuffle=True).at(0, 0, 9)
    assert indices.tolist() == indices[:3].tolist() * 3
    assert len(set(keys)) == 9


def test_the_mixer_is_splitmix64():
    # The first output of the reference generator for the seed 1234567.
    assert random.scramble(np.uint64(1234567)) == 6457827717110365317


@given(SEEDS, st.integers(0, 2**40))
def test_draws_agree_in_python_and_in_kernels(seed, slot):
    key = random.make_key(seed)
    keys = np.array([key])
    assert random.make_key(seed, slot) == random.fold_keys(keys, slot)[0]
    assert random.uniforms(keys, slot)[0] == random.uniform(key, slot)
    assert random.integers(keys, slot, 7)[0] == random.integer(key, slot, 7)


@given(st.integers(1, 2**40), SEEDS, st.data())
def test_a_run_of_positions_is_permuted_as_each_alone(length, seed, data):
    key, start = np.uint64(seed), data.draw(st.integers(0, length - 1))
    together = np.empty(70, np.int64)
    _visit(key, True, length, start, together)
    assert together.tolist() == [_permute(key, length, (start + row) % length) for row in range(70)]
