"""What a source knows survives being wrapped, by our views and by a user's class."""

import numpy as np
import pytest

import headrace as hr
from headrace.core.source import random_stages
from headrace.testing import check_source
from headrace.weather.generate import frame, write_fourcastnet
from tests.core.test_sources import Shift, column, unchanged
from tests.sources import numbers


class PassOn(hr.Source):
    """Keeps its source as `pack` makes it, and finds it again with `unpack`."""

    def __init__(self, source, pack=None, unpack=None):
        self.held = pack(source) if pack else source
        self.unpack = unpack
        self.spec = source.spec

    def inner(self):
        return self.unpack(self.held) if self.unpack else self.held

    def __len__(self):
        return len(self.inner())

    def fingerprint(self):
        return self.inner().fingerprint()

    def read(self, request, out):
        self.inner().read(request, out)


class Slotted(PassOn):
    __slots__ = ("held",)


class Box:
    def __init__(self, source):
        self.source = source

    def open(self):
        return self.source


def shifted():
    return hr.from_arrays({"x": np.zeros((50, 1))}).transform(Shift())


WRAPPERS = {
    "attribute": PassOn,
    "slot": Slotted,
    "list": lambda source: PassOn(source, lambda s: [0, s], lambda held: held[1]),
    "nested": lambda source: PassOn(source, lambda s: {"a": [(s,)]}, lambda held: held["a"][0][0]),
    "twice": lambda source: PassOn(PassOn(source).subset(slice(None))),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_step_above_a_wrapper_draws_as_if_that_were_not_there(wrap):
    expected = column(shifted().transform(Shift()), "x")
    np.testing.assert_array_equal(column(wrap(shifted()).transform(Shift()), "x"), expected)


def test_the_check_asks_for_parents_that_cannot_be_found():
    hidden = PassOn(shifted(), Box, Box.open)
    with pytest.raises(AssertionError, match="Set self.parents"):
        check_source(hidden)
    hidden.parents = [hidden.inner()]
    check_source(hidden)


def test_views_name_their_parents():
    one, other = numbers(3), numbers(4)
    assert one.parents == ()
    assert one.subset([0]).parents == one.map(unchanged).parents == (one,)
    assert hr.concat(one, other).parents == hr.mix([one, other]).parents == (one, other)
    assert not hr.from_dataset(shifted()).parents


def test_a_view_of_itself_or_another_use_of_the_name_does_no_harm():
    source = PassOn(shifted())
    source.first, source.parents = source.subset([0]), np.arange(50)
    assert random_stages(source) == 1


def swap(sample, rng):
    return {**sample, "x": sample["x"][::-1]}


@pytest.fixture
def weather(tmp_path):
    write_fourcastnet(tmp_path, {2015: 12}, 2, (4, 8))
    return lambda **options: hr.weather.open(tmp_path / "train", **{"variables": [1, 0]} | options)


@pytest.mark.parametrize(
    ("view", "steps"),
    [
        (PassOn, range(12)),
        (lambda source: source.map(unchanged), range(12)),
        (lambda source: hr.mix([source, PassOn(source)], [1, 3]), range(12)),
        (lambda source: PassOn(source.subset([5, 4])), [4, 5, 6]),
        (
            lambda source: hr.concat(source.subset([0, 1]), source.subset([2, 9])),
            [0, 1, 2, 3, 9, 10],
        ),
    ],
)
def test_statistics_through_views_count_each_raw_frame_once(weather, view, steps):
    source = weather(stats=hr.statistics(weather()))
    found = hr.statistics(view(source))
    frames = np.stack([frame(step, 2, (4, 8)) for step in steps]).astype(np.float64)
    assert (found.names, found.count.tolist()) == (("1", "0"), [32 * len(steps)] * 2)
    np.testing.assert_allclose(found.mean, frames.mean((0, 2, 3))[::-1])


def test_statistics_of_changed_values_normalise_no_stored_channel(weather):
    found = hr.statistics(weather().map(swap))
    np.testing.assert_allclose(found.mean, hr.statistics(weather(), "x").mean[::-1])
    with pytest.raises(ValueError, match=r"only for x\[0\], x\[1\]"):
        weather(stats=found)


def test_statistics_of_parts_with_other_channels_are_refused(weather):
    with pytest.raises(ValueError, match="channels 1, 0 .* another 0, 1"):
        hr.statistics(hr.concat(weather(), weather(variables=[0, 1])))
