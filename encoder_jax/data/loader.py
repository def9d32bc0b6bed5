"""Batch k as a pure function of the seed and k.

Each row of the batch is a lane. A lane reads one block of the stream, hands out the block's rows
over the next steps, and then moves to the next block of a shuffled order. So a host reads only
its own rows, in large pieces, and the batches do not depend on the number of hosts.
"""

import concurrent.futures
import dataclasses
import math
from collections.abc import Iterator, Sequence

import grain
import numpy as np

from encoder_jax.batch import Batch, Vocabulary
from encoder_jax.data import packing
from encoder_jax.data.shuffle import shuffled
from encoder_jax.data.store import Stream, TokenStore

# Up to this many entries a block is a single row, so the shuffle is complete.
SMALL_STORE = 2**28
BLOCK_ENTRIES = 2**16
_SMALL_SPLIT = 2**24
_REQUESTS = 32
_ROUNDS_AT_ONCE = 16


@dataclasses.dataclass(frozen=True)
class RowFormat:
    seq_len: int
    vocabulary: Vocabulary
    pairs: str = "none"

    @property
    def width(self) -> int:
        """The entries of the stream that one row takes."""
        return self.seq_len - (2 if self.pairs == "none" else 3)

    def pack(
        self, windows: np.ndarray, others: np.ndarray | None, seed: int, rows: np.ndarray
    ) -> Batch:
        if self.pairs == "none":
            return packing.pack(windows, self.vocabulary)
        seeds = np.stack([np.full_like(rows, seed), rows], axis=1)
        return packing.pack_pairs(windows, others, seeds, self.vocabulary)


class Lanes:
    """Windows of `width` entries, for the given lanes of a batch of `batch_size`."""

    def __init__(
        self,
        store: TokenStore,
        width: int,
        batch_size: int,
        lanes: np.ndarray,
        seed: int,
        first_block: int,
        fresh_steps: int = 0,
    ):
        self.streams, self.width, self.seed = store.train, width, seed
        self.batch_size, self.lanes, self.first_block = batch_size, lanes, first_block
        self.small = sum(stream.length for stream in self.streams) <= SMALL_STORE
        self.depth = 1 if self.small else max(1, BLOCK_ENTRIES // width)
        self._fresh_blocks = self.blocks_used(fresh_steps)
        self._rows = [-(-stream.length // width) for stream in self.streams]
        # For each slot: its source's earlier draws × the number of sources + its source.
        count = len(self.streams)
        draws = [grain.MapDataset.range(source, 2**48, count) for source in range(count)]
        self._mixture = grain.MapDataset.mix(draws, store.rates) if count > 1 else None
        self._pool = concurrent.futures.ThreadPoolExecutor(
            _REQUESTS if self.streams[0].is_remote else 1
        )
        self._located: tuple[int, np.ndarray] | None = None
        self._rounds: dict[int, list[concurrent.futures.Future]] = {}
        self._current: tuple[int, np.ndarray] | None = None

    def blocks_used(self, steps: int) -> int:
        return -(-steps // self.depth) * self.batch_size

    def windows(self, step: int) -> np.ndarray:
        if self.small:
            return self._single_rows(step)
        number, within = divmod(step, self.depth)
        if self._current is None or self._current[0] != number:
            # The next round is requested now, so that a slow bucket has many steps to answer.
            self._rounds = {
                n: self._rounds.get(n)
                or [self._pool.submit(self._read_block, *at) for at in self._locate(n).T.tolist()]
                for n in (number, number + 1)
            }
            self._current = (
                number,
                np.stack([job.result() for job in self._rounds.pop(number)], axis=1),
            )
        # RandomState's stream, unlike Generator's, is frozen across NumPy versions.
        order = np.random.RandomState([self.seed, number]).permutation(self.depth)
        return self._current[1][order[within]]

    def _locate(self, number: int) -> np.ndarray:
        """Each lane's source, and its block there, in one round. Several are worked out at once."""
        group, within = divmod(number, _ROUNDS_AT_ONCE)
        if self._located is None or self._located[0] != group:
            rounds = group * _ROUNDS_AT_ONCE + np.arange(_ROUNDS_AT_ONCE)
            slots = rounds[:, None] * self.batch_size + self.lanes
            if self._fresh_blocks:
                slots = shuffled(slots.ravel(), self._fresh_blocks, self.seed).reshape(slots.shape)
            slots += self.first_block
            if self._mixture is not None:
                slots = np.array([[self._mixture[slot] for slot in row] for row in slots.tolist()])
            blocks, sources = np.divmod(slots, len(self.streams))
            for source, rows in enumerate(self._rows):
                own = sources == source
                blocks[own] = shuffled(
                    blocks[own], -(-rows // self.depth), self.seed + (source << 32)
                )
            self._located = group, np.stack([sources, blocks], axis=1)
        return self._located[1][within]

    def _single_rows(self, step: int) -> np.ndarray:
        sources, rows = self._locate(step)
        windows = np.empty((len(rows), self.width), self.streams[0].dtype)
        for source, stream in enumerate(self.streams):
            if stream.is_remote:
                stream.hold_in_memory()
            windows[sources == source] = stream.read_many(
                rows[sources == source] * self.width, self.width
            )
        return windows

    def _read_block(self, source: int, block: int) -> np.ndarray:
        first = block * self.depth
        count = min(self.depth, self._rows[source] - first)
        entries = self.streams[source].read(first * self.width, count * self.width)
        # A source's last block is short, and repeats its own rows to fill the round.
        return np.resize(entries, (self.depth, self.width))


class Loader:
    """The training batches of one phase. `rows` are the rows of each batch that this host needs.

    With `fresh_steps`, the text of that many steps is all there is, shuffled anew for each pass.
    """

    def __init__(
        self,
        store: TokenStore,
        form: RowFormat,
        batch_size: int,
        seed: int,
        rows: np.ndarray | None = None,
        first_block: int = 0,
        fresh_steps: int = 0,
    ):
        self.form, self.batch_size, self.seed = form, batch_size, seed
        self.rows = np.arange(batch_size) if rows is None else rows
        extent = first_block, fresh_steps
        self.lanes = Lanes(store, form.width, batch_size, self.rows, seed, *extent)
        self._others = None
        if form.pairs == "next_sentence":
            self._others = Lanes(
                store, 2 * form.width, batch_size, self.rows, (seed + 1) % 2**32, *extent
            )

    def __call__(self, step: int) -> Batch:
        others = self._others.windows(step) if self._others else None
        return self.form.pack(
            self.lanes.windows(step), others, self.seed, step * self.batch_size + self.rows
        )


def held_out_batches(
    store: TokenStore,
    form: RowFormat,
    batch_size: int,
    most_rows: int,
    rows: np.ndarray | None = None,
) -> Iterator[Batch]:
    """Up to `most_rows` rows, spread over the held-out text. Empty rows fill the last batch."""
    rows = np.arange(batch_size) if rows is None else rows
    chosen: list[tuple[Stream, int]] = []
    for stream, rate in zip(store.validation, store.rates, strict=True):
        available = -(-stream.length // form.width)
        count = min(available, math.ceil(most_rows * rate / sum(store.rates)))
        if stream.is_remote and count and stream.length <= _SMALL_SPLIT:
            stream.hold_in_memory()
        chosen += [(stream, i * available // count * form.width) for i in range(count)]

    def windows(numbers: Sequence[int], width: int) -> np.ndarray:
        def read(number: int) -> np.ndarray:
            if number >= len(chosen):
                return np.zeros(width, store.validation[0].dtype)
            return chosen[number][0].read(chosen[number][1], width)

        with concurrent.futures.ThreadPoolExecutor(
            _REQUESTS if store.train[0].is_remote else 1
        ) as pool:
            return np.stack(list(pool.map(read, numbers)))

    for first in range(0, len(chosen), batch_size):
        numbers = first + rows
        others = None
        if form.pairs == "next_sentence":
            others = windows(((numbers + len(chosen) // 2) % len(chosen)).tolist(), 2 * form.width)
        yield form.pack(windows(numbers.tolist(), form.width), others, 0, numbers)
