"""Randomness as a pure function of 64-bit keys. There is no generator state to share or save.

Each sample arrives with one key. A *slot* numbers the draws made from it: the same key and slot
always give the same value, and different slots give independent ones. `fold`, `uniform` and
`integer` are for use inside kernels; the plural forms take a batch of keys from Python.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_MULTIPLIER_1 = 0xBF58476D1CE4E5B9
_MULTIPLIER_2 = 0x94D049BB133111EB
_MASK = 2**64 - 1


@jit(inline=True)
def scramble(value: Any) -> Any:
    """A bijection on uint64 in which each input bit reaches every output bit (SplitMix64's)."""
    bits = np.uint64(value) + np.uint64(_GOLDEN_RATIO)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(_MULTIPLIER_1)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(_MULTIPLIER_2)
    return bits ^ (bits >> np.uint64(31))


@jit(inline=True)
def fold(key: Any, number: Any) -> Any:
    """A new uint64 key from a key and an integer."""
    return scramble(scramble(key) + np.uint64(number))


@jit(inline=True)
def uniform(key: Any, slot: Any) -> Any:
    """A float64 in [0, 1)."""
    return np.float64(fold(key, slot) >> np.uint64(11)) * 2.0**-53


@jit(inline=True)
def integer(key: Any, slot: Any, count: Any) -> Any:
    """An int64 from 0 to `count` - 1, for `count` of at least 1."""
    return np.int64(fold(key, slot) % np.uint64(count))


def make_key(*numbers: int) -> np.uint64:
    """A key from Python integers, such as a seed and an epoch: `fold` applied to each in turn."""
    key = 0
    for number in numbers:
        key = _scramble_int(_scramble_int(key) + number)
    return np.uint64(key)


def fold_keys(keys: Array, number: int) -> Array:
    """`fold` for uint64 (n,) keys."""
    out = np.empty(len(keys), np.uint64)
    _fold_each(keys, number, out)
    return out


def uniforms(keys: Array, slot: int, low: float = 0.0, high: float = 1.0) -> Array:
    """float64 (n,) draws in [low, high), one for each key."""
    unit = (fold_keys(keys, slot) >> np.uint64(11)) * 2.0**-53
    return low + (high - low) * unit


def integers(keys: Array, slot: int, count: int | Array) -> Array:
    """int64 (n,) draws from 0 to `count` - 1, one for each key. `count` may be (n,) too."""
    draws: Array = fold_keys(keys, slot) % np.asarray(count, np.uint64)
    return draws.view(np.int64)


def generator(key: Any) -> np.random.Generator:
    """A private NumPy generator, for a sample that needs many draws or other distributions."""
    return np.random.Generator(np.random.SFC64(int(key)))


def _scramble_int(value: int) -> int:
    bits = (value + _GOLDEN_RATIO) & _MASK
    bits = ((bits ^ (bits >> 30)) * _MULTIPLIER_1) & _MASK
    bits = ((bits ^ (bits >> 27)) * _MULTIPLIER_2) & _MASK
    return bits ^ (bits >> 31)


@jit(hold_gil=True)
def _fold_each(keys: Array, number: int, out: Array) -> None:
    for row in range(keys.shape[0]):
        out[row] = fold(keys[row], number)
