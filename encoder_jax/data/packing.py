"""Turns windows of a store's stream into rows in which every document is a whole example."""

import numpy as np

from encoder_jax.batch import Batch, Inputs, Vocabulary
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

    starts, real = rows == START, rows != NOTHING
    columns = np.arange(width + 2, dtype=np.int32)
    segments = np.cumsum(starts, axis=1, dtype=np.int32) * real
    positions = (columns - np.maximum.accumulate(starts * columns, axis=1)) * real
    inputs = Inputs(_tokens(rows, vocabulary), segments, positions, np.zeros_like(segments))
    return Batch(inputs, _word_starts(rows), continues, np.zeros(count, np.int32))


def pack_pairs(
    windows: np.ndarray, others: np.ndarray | None, seeds: np.ndarray, vocabulary: Vocabulary
) -> Batch:
    """[B, T - 3] entries become rows of `[CLS] first [SEP] second [SEP]`, from one document each.

    In half of the rows the second text is taken from `others`, or, without those, the two are
    swapped. `seeds` holds a few integers for each row.
    """
    count, length = len(windows), windows.shape[1] + 3
    rows = np.zeros((count, length), windows.dtype)
    types, labels = np.zeros((count, length), np.int32), np.zeros(count, np.int32)
    for i, window in enumerate(windows):
        random = np.random.default_rng(seeds[i])
        first, second = _halves(window, vocabulary, random, whole_sentences=others is None)
        if not len(first):
            continue
        if len(second) and random.random() < 0.5:
            if others is None:
                first, second, labels[i] = second, first, 1
            elif len(other := _sentences(others[i], len(second), vocabulary)):
                second, labels[i] = other, 1
        row = np.concatenate([[START], first, [END], second, [END]])
        rows[i, : len(row)], types[i, len(first) + 2 : len(row)] = row, 1
    segments = (rows != NOTHING).astype(np.int32)
    inputs = Inputs(
        _tokens(rows, vocabulary), segments, np.arange(length, dtype=np.int32) * segments, types
    )
    return Batch(inputs, _word_starts(rows), np.zeros(count, bool), labels)


def _tokens(rows: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    tokens, markers = token_ids(rows), rows < FIRST_TOKEN
    tokens[markers] = np.array([vocabulary.pad, vocabulary.start, vocabulary.end])[rows[markers]]
    return tokens


def _word_starts(rows: np.ndarray) -> np.ndarray:
    return (rows >= FIRST_TOKEN) & (rows & 1 == 1)


def _sentence_starts(window: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """The positions where a sentence begins, or where a document's last one has ended."""
    after_stop = np.isin(token_ids(window[:-1]), vocabulary.sentence_ends) & _word_starts(
        window[1:]
    )
    return 1 + np.flatnonzero(after_stop | (window[:-1] == START) | (window[1:] == END))


def _halves(
    window: np.ndarray, vocabulary: Vocabulary, random: np.random.Generator, whole_sentences: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Splits one of the window's documents, chosen in proportion to its length."""
    is_token = window >= FIRST_TOKEN
    if not is_token.any():
        return window[:0], window[:0]
    inside, borders = random.choice(np.flatnonzero(is_token)), np.flatnonzero(~is_token)
    start, stop = (
        borders[borders < inside].max(initial=-1) + 1,
        borders[borders > inside].min(initial=len(window)),
    )
    cuts = _sentence_starts(window, vocabulary)
    cuts = cuts[(cuts >= start) & (cuts <= stop)]
    if whole_sentences:
        # A ragged edge next to a clean cut would give the order away.
        start, stop, cuts = (cuts[0], cuts[-1], cuts) if len(cuts) >= 3 else (start, stop, cuts[:0])
    for options in cuts, np.flatnonzero(_word_starts(window)), np.arange(start, stop):
        if len(options := options[(options > start) & (options < stop)]):
            cut = random.choice(options)
            return window[start:cut], window[cut:stop]
    return window[start:stop], window[:0]


def _sentences(window: np.ndarray, length: int, vocabulary: Vocabulary) -> np.ndarray:
    """Up to `length` tokens of one document, from the start of a sentence if there is one."""
    borders = np.append(np.flatnonzero(window < FIRST_TOKEN), len(window))
    for starts in _sentence_starts(window, vocabulary), np.flatnonzero(_word_starts(window)):
        room = np.minimum(borders[np.searchsorted(borders, starts)] - starts, length)
        if room.any():
            return window[starts[room.argmax()] :][: room.max()]
    return window[:0]
