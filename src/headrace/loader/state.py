"""The loader's saved state: a cursor, and enough to tell whether it still means the same."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from headrace.base.checks import check_int
from headrace.base.fingerprint import differences
from headrace.base.types import Fingerprint
from headrace.loader.schedule import Cursor

_FORMAT = "headrace.loader"
# Version 2 adds `lanes`. It is written only where that is needed, so that older releases refuse
# just the states that they would resume in another order.
_VERSIONS = (1, 2)
_DIFFERENCES_SHOWN = 12


def save_state(cursor: Cursor, identity: Fingerprint) -> dict[str, Any]:
    """Plain JSON values, equal on every rank."""
    has_lanes = "blocks" in identity and cursor.lanes != 0
    return {
        "format": _FORMAT,
        "version": 2 if has_lanes else 1,
        "epoch": cursor.epoch,
        "position": cursor.position,
        **({"lanes": cursor.lanes} if has_lanes else {}),
        "identity": copy.deepcopy(identity),
    }


def restore_state(state: Mapping[str, Any], identity: Fingerprint) -> Cursor:
    """The cursor in `state`, which must have been saved for the same data and order."""
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise ValueError("This is not a loader's state. Pass what Loader.state_dict() returned.")
    if state.get("version") not in _VERSIONS:
        raise ValueError(
            f"The state has format version {state.get('version')}, and this release reads "
            f"up to version {_VERSIONS[-1]}. Upgrade headrace."
        )
    if found := list(differences(state.get("identity"), identity)):
        raise ValueError(
            "The state was saved for other data or another order:\n  "
            + "\n  ".join(found[:_DIFFERENCES_SHOWN])
            + "\nBuild the loader as it was then, or start an epoch afresh with "
            "loader.set_epoch(state['epoch'])."
        )
    lanes = (0 if state["version"] == 1 else state.get("lanes")) if "blocks" in identity else None
    return Cursor(
        check_int("The state's epoch", state.get("epoch"), 0),
        check_int("The state's position", state.get("position"), 0, identity["length"]),
        None if lanes is None else check_int("The state's lanes", lanes, 0, 2**62),
    )
