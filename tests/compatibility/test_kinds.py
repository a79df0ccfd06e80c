"""Stored formats do not depend on where a class lives, or on options that came later."""

import dataclasses

import numpy as np

import headrace as hr
from headrace.base.kinds import kind_of, maker, options_of, stored_as


@stored_as("images.Written", always=("old",))
@dataclasses.dataclass(frozen=True)
class Renamed(hr.Transform):
    old: int = 1
    new: tuple | None = None
    listed: list = dataclasses.field(default_factory=list)

    def outputs(self, spec):
        return {}

    def apply(self, batch, draws, out, spec):
        pass


@dataclasses.dataclass(frozen=True)
class UsersOwn(Renamed):
    own: int = 2


def test_a_new_option_leaves_no_trace_at_its_default():
    assert Renamed().fingerprint() == {"name": "Written", "options": {"old": 1}}
    assert Renamed(new=np.ones(2)).fingerprint()["options"] == {"old": 1, "new": [1, 1]}
    assert maker(kind_of(Renamed()))(**options_of(Renamed(3, (4,)))) == Renamed(3, (4,))


def test_a_users_subclass_keeps_its_own_name_and_options():
    assert UsersOwn().fingerprint() == {"name": "UsersOwn", "options": {"old": 1, "own": 2}}
    assert kind_of(UsersOwn()) is None
