"""A keyed permutation with no table, for whole arrays of indexes."""

import numpy as np

_ROUNDS = 6


def shuffled(indexes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Draw i of an endless run through `range(count)`, which has a new order in each epoch."""
    epochs, values = np.divmod(indexes.astype(np.uint64), np.uint64(count))
    keys = _scramble(_scramble(np.full_like(epochs, seed)) + epochs)
    half = ((count - 1).bit_length() + 1) // 2
    mask, pending = (1 << half) - 1, np.arange(len(values))
    # A Feistel network permutes a power of four. A value that lands past `count` goes round again.
    while len(pending):
        left, right, own = values[pending] >> half, values[pending] & mask, keys[pending]
        for number in range(_ROUNDS):
            left, right = right, left ^ (_scramble(own + right + (number << 40)) & mask)
        values[pending] = left << half | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)


def _scramble(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer."""
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31
