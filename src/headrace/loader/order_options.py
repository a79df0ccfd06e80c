"""From the loader's `shuffle`, `seed` and `weights` options to an order."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from headrace.base.checks import check_choice, check_int
from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Fingerprint
from headrace.core.order import Order, cover
from headrace.core.source import Source


def choose_order(
    source: Source, shuffle: bool | str, seed: int, weights: npt.ArrayLike | str | None
) -> tuple[Order, Fingerprint]:
    """The order, and the JSON values that a resumed run must share for it to be the same."""
    check_choice("shuffle", shuffle, (False, True, "block"))
    seed = check_int("seed", seed, -(2**63), 2**64 - 1)
    if weights is not None and shuffle == "block":
        raise ValueError("weights draws single samples, so it cannot go with shuffle='block'.")
    groups = source.groups() if shuffle == "block" else None
    if groups is not None and not cover(groups, len(source)):
        raise ValueError(
            f"The edges of the source's groups must rise from 0 to its length, {len(source)}, and "
            "together must be 1 or more."
        )
    values = _weights(source, weights)
    order = Order(len(source), seed=seed, shuffle=bool(shuffle), weights=values, groups=groups)
    identity: Fingerprint = {"seed": seed, "shuffle": bool(shuffle) or values is not None}
    if values is not None:
        identity["weights"] = digest_arrays([values])
    if groups is not None:
        identity["blocks"] = digest_arrays([np.append(groups.edges, groups.together).astype("<i8")])
    return order, identity


def _weights(source: Source, weights: npt.ArrayLike | str | None) -> Array | None:
    if weights is None:
        return None
    if not isinstance(weights, str):
        return np.asarray(weights, np.float64)
    check_choice("weights", weights, ("balanced",))
    _, classes, counts = np.unique(source.labels(), return_inverse=True, return_counts=True)
    return 1.0 / counts[classes]
