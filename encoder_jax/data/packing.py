"""Turns windows of a store's stream into rows in which every document is a whole example."""

import numpy as np

from encoder_jax.batch import NO_PAIR, Batch, Inputs, Vocabulary, most_pairs
from encoder_jax.data.store import END, FIRST_TOKEN, NOTHING, START, token_ids


def pack(windows: np.ndarray, vocabulary: Vocabulary) -> Batch:
    """[B, T - 2] entries become [B, T] rows. A cut document gets a class token and separator."""
    count, width = windows.shape
    rows = np.zeros((count, width + 2), windows.dtype)
    rows[:, 0], rows[:, 1:-1] = START, windows
    # Most windows start inside a document. One that starts on a border drops what is redundant.
    for marker, shift in (START, 1), (END, 2):
        chosen = np.flatnonzero(windows[:, 0] == marker)
        rows[chosen, :-shift], rows[chosen, -shift:] = rows[chosen, shift:], NOTHING
    every, last = np.arange(count), np.count_nonzero(rows, axis=1) - 1
    final = rows[every, last]
    continues, only_opened = final >= FIRST_TOKEN, final == START
    rows[every[continues], last[continues] + 1] = END
    rows[every[only_opened], last[only_opened]] = NOTHING
    labels = np.full((count, most_pairs(width + 2)), NO_PAIR, np.int32)
    return to_batch(rows, np.zeros(rows.shape, np.int32), continues, labels, vocabulary)


def to_batch(
    rows: np.ndarray,
    types: np.ndarray,
    continues: np.ndarray,
    pair_labels: np.ndarray,
    vocabulary: Vocabulary,
) -> Batch:
    """`rows` holds entries of the store. Each `START` opens an example."""
    starts, real = rows == START, rows != NOTHING
    columns = np.arange(rows.shape[1], dtype=np.int32)
    segments = np.cumsum(starts, axis=1, dtype=np.int32) * real
    positions = (columns - np.maximum.accumulate(starts * columns, axis=1)) * real
    tokens, markers = token_ids(rows), rows < FIRST_TOKEN
    tokens[markers] = np.array([vocabulary.pad, vocabulary.start, vocabulary.end])[rows[markers]]
    inputs = Inputs(tokens, segments, positions, types)
    return Batch(inputs, word_starts(rows), continues, pair_labels)


def word_starts(entries: np.ndarray) -> np.ndarray:
    return (entries >= FIRST_TOKEN) & (entries & 1 == 1)
