"""A block shuffle keeps each group on one rank, mixes well, and resumes at any batch size."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.core.order import order_at
from tests.sources import Noisy


def indices(batches):
    return [index for batch in batches for index in batch["index"][batch["valid"]].tolist()]


def blocks(batch_size, state=None, **options):
    loader = hr.Loader(Noisy(101), batch_size, shuffle="block", threads=0, **options)
    if state:
        loader.load_state_dict(state)
    return loader


@given(st.lists(st.integers(0, 9), min_size=1).filter(any), st.integers(1, 9), st.integers(0, 70))
def test_any_lanes_visit_every_sample_once(sizes, together, lanes):
    order = hr.Order(sum(sizes), shuffle=True, groups=hr.Groups(np.cumsum([0, *sizes]), together))
    assert sorted(order_at(order, 1, 0, sum(sizes), lanes)[0]) == list(range(sum(sizes)))


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 25), (2, 12), (3, 8), (12, 2)])
def test_ranks_read_each_group_about_once(batch_size, world_size):
    source, reads = Noisy(402), 0
    for rank in range(world_size):
        loader = hr.Loader(source, batch_size, shuffle="block", rank=rank, world_size=world_size)
        reads += len(set(np.array(indices(loader)) // 4))
    assert reads <= 1.3 * 101


@pytest.mark.parametrize("size", [1, 4, 50])
@pytest.mark.parametrize("lanes", [1, 3, 15, 16, 17, 64])
def test_lanes_mix_about_as_well_as_shared_windows(size, lanes):
    length = 1024 * size
    order = hr.Order(length, shuffle=True, groups=hr.Groups(np.arange(0, length + 1, size)))
    for run in (lanes, 4 * 16):
        distinct = []
        for layout in (0, lanes):
            groups = order_at(order, 0, 0, length, layout)[0] // size
            starts = range(0, length - run, run)
            distinct.append(np.mean([len(set(groups[at : at + run])) for at in starts[:2000]]))
        assert distinct[1] >= 0.8 * distinct[0]


def test_a_resumed_epoch_keeps_its_order_and_later_ones_are_fresh():
    first = blocks(8)
    expected, found = indices(blocks(8)), indices([next(iter(first))])
    second = blocks(5, first.state_dict())
    found += indices([next(iter(second))])
    third = blocks(3, second.state_dict())
    assert found + indices(third) == expected
    fresh = blocks(3)
    fresh.set_epoch(1)
    assert indices(blocks(3, third.state_dict())) == indices(third) == indices(fresh)


def test_a_version_1_state_finishes_its_epoch_in_the_order_that_it_began():
    state = blocks(8).state_dict() | {"version": 1, "epoch": 2, "position": 16}
    del state["lanes"]
    loader = blocks(8, state)
    found = indices([next(iter(loader))])
    again = blocks(4, loader.state_dict())
    order = hr.Order(101, shuffle=True, groups=Noisy(101).groups())
    assert found + indices(again) == order.at(2, 16, 101)[0].tolist()
    assert indices(again) == indices(blocks(4).batch(3, step) for step in range(26))
