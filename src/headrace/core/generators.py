"""NumPy generators for a batch of keys, made in a fraction of NumPy's own time.

Most of that time goes to `SeedSequence`, whose hash NumPy promises never to change. So a kernel
computes it for the whole batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from headrace.base.types import Array
from headrace.jit.decorators import jit

_POOL_WORDS = 4
_STATE_WORDS = 3
_LOW_BITS = 0xFFFFFFFF
# The first value and the factor of the multiplier that fills the pool, and of that which drains it.
_FILLING = 0x43B0D7E5, 0x931E8875
_DRAINING = 0x8B51F9DD, 0x58F38DED
_MIXING = 0xCA01F9DD, 0x4973F715


def generators(keys: Array) -> Iterator[np.random.Generator]:
    """`random.generator` for each of the uint64 (n,) keys."""
    words = np.empty((len(keys), 2 * _STATE_WORDS), "<u4")
    _hash_each(np.array(keys).view(np.int64), np.empty(_POOL_WORDS, np.int64), words)
    for key, state in zip(keys.tolist(), words.view("<u8"), strict=True):
        seed: Any = _HashedSeed(key, state)
        yield np.random.Generator(np.random.SFC64(seed))


class _HashedSeed(ISpawnableSeedSequence):
    """A `SeedSequence` that knows the state of SFC64, and makes a real one for anything else."""

    def __init__(self, key: int, state: Array) -> None:
        self._key, self._state = key, state
        self._real: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        if n_words == _STATE_WORDS and dtype is np.uint64:
            return self._state
        return self._sequence().generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence().spawn(n_children)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sequence(), name)

    def _sequence(self) -> np.random.SeedSequence:
        self._real = self._real or np.random.SeedSequence(self._key)
        return self._real


@jit(inline=True)
def _hashed(word: int, multiplier: int, factor: int) -> tuple[int, int]:
    """A word's 32-bit hash, and the multiplier for the next."""
    following = multiplier * factor & _LOW_BITS
    word = (word ^ multiplier) * following & _LOW_BITS
    return word ^ word >> 16, following


@jit(hold_gil=True)
def _hash_each(keys: Array, pool: Array, out: Array) -> None:
    for row in range(len(keys)):
        multiplier = _FILLING[0]
        for at in range(_POOL_WORDS):
            word = keys[row] >> 32 * at & _LOW_BITS if at < 2 else 0
            pool[at], multiplier = _hashed(word, multiplier, _FILLING[1])
        for origin in range(_POOL_WORDS):
            for at in range(_POOL_WORDS):
                if at != origin:
                    word, multiplier = _hashed(pool[origin], multiplier, _FILLING[1])
                    word = (_MIXING[0] * pool[at] - _MIXING[1] * word) & _LOW_BITS
                    pool[at] = word ^ word >> 16
        multiplier = _DRAINING[0]
        for at in range(out.shape[1]):
            out[row, at], multiplier = _hashed(pool[at % _POOL_WORDS], multiplier, _DRAINING[1])
