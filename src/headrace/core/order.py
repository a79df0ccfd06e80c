"""Which sample comes at each position of an epoch: a pure function, with no table of indices."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.core.random import fold, make_key, scramble, uniform
from headrace.jit.decorators import jit

# Each use of (seed, epoch) has its own stream, so that no two are correlated.
_KEYS, _SHUFFLE, _GROUPS, _WINDOWS, _DRAWS = range(5)

_FEISTEL_ROUNDS = 12
# A Feistel network on a few bits favours some permutations, however many rounds it has.
_FEWEST_BITS = 8


@dataclasses.dataclass(frozen=True)
class Groups:
    """Runs of neighbouring samples that share a read, such as the agents of one scene.

    Attributes:
        edges: int64 (groups + 1,), rising from 0 to the source's length. Group g is the samples
            from `edges[g]` up to `edges[g + 1]`.
        together: How many groups a block shuffle mixes at a time. More mix better; their shared
            reads should fit in a few hundred megabytes.

    Examples:
        A source with two files, of three and five samples, would return these from `groups`.

        >>> groups = hr.Groups(np.array([0, 3, 8]), together=1)
        >>> indices, keys = hr.Order(8, shuffle=True, groups=groups).at(0, 0, 8)
        >>> "".join("a" if index < 3 else "b" for index in indices)
        'aaabbbbb'
    """

    edges: Array
    together: int = 16


class Order:
    """Maps (seed, epoch, global position) to a sample's index and random key.

    Args:
        length: Samples in the source, and positions in an epoch.
        seed: With the epoch, it fixes the order and the keys.
        shuffle: Visit the samples in a new permutation each epoch.
        weights: float (length,). Draw with replacement in these proportions instead.
        groups: Shuffle by blocks: permute the groups, then mix the samples of a few at a time.

    Examples:
        It tells which samples a loader delivers, without reading any.

        >>> indices, keys = hr.Order(1000, seed=7, shuffle=True).at(epoch=2, start=0, stop=4)
        >>> loader = hr.Loader(hr.from_arrays({"x": np.zeros(1000)}), 4, seed=7, shuffle=True)
        >>> loader.batch(epoch=2, step=0)["index"].tolist() == indices.tolist()
        True
    """

    def __init__(
        self,
        length: int,
        *,
        seed: int = 0,
        shuffle: bool = False,
        weights: Array | None = None,
        groups: Groups | None = None,
    ) -> None:
        self.length = length
        self.seed = seed
        self.shuffle = shuffle
        self._groups = groups
        self._cumulative = None if weights is None else _cumulative_weights(weights, length)
        self._epochs: dict[int, _Epoch] = {}

    def at(self, epoch: int, start: int, stop: int) -> tuple[Array, Array]:
        """The int64 indices and uint64 keys at the positions from `start` up to `stop`.

        Positions past the end go round the epoch again, with new keys.
        """
        return self._at(epoch, start, stop, 0)

    def _at(self, epoch: int, start: int, stop: int, lanes: int) -> tuple[Array, Array]:
        state = self._epoch(epoch)
        length = self.length
        indices = np.empty(stop - start, np.int64)
        keys = np.empty(stop - start, np.uint64)
        if self._cumulative is not None:
            _draw(state.keys[_DRAWS], self._cumulative, start, indices)
        elif self._groups is not None:
            (firsts, positions), together = state.blocks, self._groups.together
            _shuffle_blocks(
                state.keys[_WINDOWS], firsts, positions, together, lanes, start, indices
            )
        else:
            _visit(state.keys[_SHUFFLE], self.shuffle, length, start, indices)
        # The repeat is the lap; with weights, where an index can come twice, it is the position.
        lap_length = length if self._cumulative is None else 1
        _sample_keys(state.keys[_KEYS], indices, start, lap_length, keys)
        return indices, keys

    def _epoch(self, epoch: int) -> _Epoch:
        state = self._epochs.get(epoch)
        if state is None:
            keys = [make_key(self.seed, epoch, stream) for stream in range(5)]
            blocks = () if self._groups is None else _lay_out(self._groups, keys[_GROUPS])
            state = _Epoch(keys, blocks)
            # Prefetch straddles two epochs. Replacing the dict whole needs no lock.
            neighbours = {e: s for e, s in self._epochs.items() if abs(e - epoch) == 1}
            self._epochs = {**neighbours, epoch: state}
        return state


@dataclasses.dataclass(frozen=True)
class _Epoch:
    keys: list[np.uint64]
    blocks: tuple[Any, ...]


def order_at(order: Order, epoch: int, start: int, stop: int, lanes: int) -> tuple[Array, Array]:
    """`Order.at`, with a block shuffle laid out for global batches of `lanes` rows.

    Each row of the batch is then a *lane* that works through whole groups, a few at a time, so a
    group is read by one rank. With 0 lanes, every batch mixes the same few groups, as in `at`.
    """
    return order._at(epoch, start, stop, lanes)


def cover(groups: Groups, length: int) -> bool:
    """Whether a block shuffle of these groups visits each of `length` samples once."""
    edges = np.asarray(groups.edges)
    reach = edges[:1].tolist() == [0] and edges[-1] == length
    return bool(reach and (edges[1:] >= edges[:-1]).all() and groups.together >= 1)


def has_groups(order: Order) -> bool:
    """Whether an order is a block shuffle."""
    return order._groups is not None


def sample_keys(indices: Array, seed: int, epoch: int) -> Array:
    """The uint64 keys that a loader without weights gives to int64 `indices` in that epoch."""
    keys = np.empty(len(indices), np.uint64)
    _sample_keys(make_key(seed, epoch, _KEYS), indices, 0, len(indices) + 1, keys)
    return keys


def _cumulative_weights(weights: Array, length: int) -> Array:
    values = np.asarray(weights, np.float64)
    if values.shape != (length,):
        raise ValueError(f"weights needs one value a sample, ({length},); got {values.shape}.")
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise ValueError("weights must be finite and not negative, and at least one above zero.")
    cumulative: Array = np.cumsum(values / values.max())
    cumulative /= cumulative[-1]
    return cumulative


def _lay_out(groups: Groups, key: np.uint64) -> tuple[Array, Array]:
    """Each group's first index and first position, with the groups in this epoch's order."""
    edges = np.asarray(groups.edges, np.int64)
    shuffled = np.empty(len(edges) - 1, np.int64)
    _visit(key, True, len(shuffled), 0, shuffled)
    return edges[shuffled], np.concatenate([[0], np.cumsum(np.diff(edges)[shuffled])])


@jit(inline=True)
def _bits_for(length: int) -> int:
    bits = _FEWEST_BITS
    while (1 << bits) < length:
        bits += 1
    return bits


@jit(inline=True)
def _feistel(key: Any, bits: int, number: int) -> Any:
    """A keyed bijection on the int64 numbers of this many bits."""
    low_bits = np.uint64(bits // 2)
    low_mask = np.uint64((1 << (bits // 2)) - 1)
    high_mask = np.uint64((1 << (bits - bits // 2)) - 1)
    high, low = np.uint64(number) >> low_bits, np.uint64(number) & low_mask
    for pair in range(_FEISTEL_ROUNDS // 2):
        turn = 2 * pair
        high ^= scramble(key ^ (np.uint64(turn) << np.uint64(32)) ^ low) & high_mask
        low ^= scramble(key ^ (np.uint64(turn + 1) << np.uint64(32)) ^ high) & low_mask
    return np.int64((high << low_bits) | low)


@jit
def _permute(key: Any, length: int, position: int) -> Any:
    """A keyed bijection on range(length): the network, run again until it lands inside."""
    bits = _bits_for(length)
    index = _feistel(key, bits, position)
    while index >= length:
        index = _feistel(key, bits, index)
    return index


@jit(hold_gil=True)
def _visit(key: Any, shuffle: bool, length: int, start: int, out: Array) -> None:
    """`_permute` for a run of positions. They go through the network together, as vectors."""
    rows, numbers = np.empty(out.shape[0], np.int64), np.empty(out.shape[0], np.int64)
    for row in range(out.shape[0]):
        rows[row] = row
        out[row] = numbers[row] = (start + row) % length
    bits, outside = _bits_for(length), out.shape[0] if shuffle else 0
    while outside:
        count, outside = outside, 0
        for place in range(count):
            numbers[place] = _feistel(key, bits, numbers[place])
        for place in range(count):
            row, number = rows[place], numbers[place]
            out[row], rows[outside], numbers[outside] = number, row, number
            outside += number >= length


@jit(inline=True)
def _count_up_to(ascending: Array, value: Any) -> int:
    low, high = 0, ascending.shape[0]
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low


@jit(hold_gil=True)
def _shuffle_blocks(
    key: Any,
    first_index: Array,
    first_position: Array,
    together: int,
    lanes: int,
    start: int,
    out: Array,
) -> None:
    """The shuffled groups lie end to end. Each lane takes a stretch, and mixes it by windows."""
    groups, count = first_index.shape[0], max(lanes, 1)
    length, together = first_position[groups], -(-together // count)
    least, longer = divmod(length, count)
    for row in range(out.shape[0]):
        step, lane = divmod((start + row) % length, count)
        lane_start = lane * least + min(lane, longer)
        lane_end, position = lane_start + least + (lane < longer), lane_start + step
        first = _count_up_to(first_position, lane_start) - 1 if lane else 0
        window = (_count_up_to(first_position, position) - 1 - first) // together
        begin = max(first_position[first + window * together], lane_start)
        end = min(first_position[min(first + (window + 1) * together, groups)], lane_end)
        mixed = begin + _permute(fold(key, window * count + lane), end - begin, position - begin)
        group = _count_up_to(first_position, mixed) - 1
        out[row] = first_index[group] + mixed - first_position[group]


@jit(hold_gil=True)
def _draw(key: Any, cumulative: Array, start: int, out: Array) -> None:
    for row in range(out.shape[0]):
        out[row] = _count_up_to(cumulative, uniform(key, start + row))


@jit(hold_gil=True)
def _sample_keys(key: Any, indices: Array, start: int, lap_length: int, out: Array) -> None:
    for row in range(indices.shape[0]):
        out[row] = fold(fold(key, indices[row]), (start + row) // lap_length)
