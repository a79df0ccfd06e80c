"""One archive for each member that `select` asks for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.errors import MismatchError
from headrace.weather.formats.find import Input, ParseOptions
from headrace.weather.formats.selection import MEMBER_AXES, chosen_index, key_for
from headrace.weather.index.archive import WeatherArchive


def chosen_members(inputs: Sequence[Input], reading: ParseOptions) -> list[Any] | None:
    """The coordinate's values for "all" or a list of members; None if `select` has neither."""
    key = key_for("member", reading.select)
    wanted = reading.select[key] if key else None
    is_all = isinstance(wanted, str) and wanted == "all"
    if key is None or wanted is None or not (is_all or np.ndim(wanted) == 1):
        return None
    archive = WeatherArchive(inputs, of_member(reading, "all"))
    archive.require_named_axes()
    # Invariants may be filed under a member that has nothing else.
    stored = [member for member, lasts in archive.members.items() if lasts] or [*archive.members]
    members = []
    for member in stored if is_all else wanted:
        index = chosen_index(key, stored, {key: member})
        if isinstance(index, str):
            raise MismatchError(f"The data {index}", inputs[0].path)
        members.append(stored[index])
    if not members or len(set(members)) < len(members):
        raise ValueError(f"select must name one or more members, each once; got {wanted!r}.")
    return members


def of_member(reading: ParseOptions, member: Any) -> ParseOptions:
    """The options that choose one member, or with None, that choose none."""
    select = {
        key: member if key in MEMBER_AXES else value
        for key, value in reading.select.items()
        if member is not None or key not in MEMBER_AXES
    }
    return dataclasses.replace(reading, select=select)
