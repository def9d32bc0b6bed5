"""Where in a store the nth block of training text lies, whatever the sizes of those before it.

Each source is divided into equal strata, which take turns in a shuffled order. On its turn a
stratum gives the text that follows what it gave last. So what is unread stays in long, unbroken
stretches, and a later phase or run can read on with rows of any length.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from encoder_jax.data.shuffle import shuffled
from encoder_jax.data.store import TokenStore

# Strata differ by up to a block in how far they are read, which must be a small share of one.
_BLOCKS_IN_A_STRATUM = 32


@dataclasses.dataclass(frozen=True)
class Position:
    """How far a store has been read."""

    seed: int
    stratum: int  # Its size in entries. 0 in a run of format 1, which shuffled whole blocks.
    read: tuple[tuple[int, ...], ...] = ()  # So many blocks of such a size, then so many...

    @classmethod
    def start(cls, seed: int, largest_block: int) -> "Position":
        return cls(seed, _BLOCKS_IN_A_STRATUM * largest_block)

    @property
    def blocks(self) -> int:
        return sum(count for count, _ in self.read)

    def after(self, blocks: int, size: int) -> "Position":
        return dataclasses.replace(self, read=(*self.read, (blocks, size)))

    def has_room_for(self, size: int) -> bool:
        """Whether unread text lies in stretches that can hold blocks of this size."""
        return 2 * size <= self.stratum or {own for _, own in self.read} == {size}

    def locate(self, store: TokenStore, numbers: np.ndarray, size: int) -> np.ndarray:
        """The source and the first entry of the blocks with these numbers, counted from here."""
        before, after = (_draws(store.rates, self.blocks + numbers + n) for n in (0, 1))
        sources, starts = (after - before).argmax(0), np.empty(len(numbers), np.int64)
        borders = _draws(store.rates, np.cumsum([0, *(count for count, _ in self.read)]))
        for source, stream in enumerate(store.train):
            own, seed = sources == source, self.seed + (source << 32)
            draws = before[source, own]
            if not self.stratum:
                starts[own] = size * shuffled(draws, -(-stream.length // size), seed)
                continue
            count = max(1, stream.length // self.stratum)
            turns = draws % count
            # How often each of these strata had its turn, by the time of each change of size.
            visits = [(n - turns + count - 1) // count for n in (*borders[source], draws)]
            offsets = np.dot([*(own for _, own in self.read), size], np.diff(visits, axis=0))
            origins = shuffled(turns, count, seed) * stream.length // count
            (rotation,) = shuffled(np.zeros(1), stream.length, seed)
            starts[own] = (rotation + origins + offsets) % stream.length
        return np.stack([sources, starts])


def _draws(rates: Sequence[float], totals: np.ndarray) -> np.ndarray:
    """[sources, N] Each source's part of so many blocks. One more block adds to just one part."""
    if len(rates) == 1:
        return totals[None]
    weights = [int(rate * (100 / min(rates))) for rate in rates]
    left = [totals.astype(object)]  # The products can outgrow 64 bits.
    for source in range(len(weights)):
        left.append(left[-1] * sum(weights[source + 1 :]) // sum(weights[source:]))
    return -np.diff(np.array(left, np.int64), axis=0)
