"""Turns windows into rows of `[CLS] first [SEP] second [SEP]`, one for each document.

No text is dropped. What cannot be part of a pair is packed as a single text, without a label.
"""

import itertools
from typing import NamedTuple

import numpy as np

from encoder_jax.batch import NO_PAIR, Batch, Vocabulary, most_pairs
from encoder_jax.data import packing
from encoder_jax.data.store import END, FIRST_TOKEN, START, token_ids

# The positions that are kept free for separators: in each row, and for each further document.
_ROOM = {"next_sentence": (5, 2), "sentence_order": (7, 1)}


class _Text(NamedTuple):
    """As much of a document as a window holds."""

    entries: np.ndarray
    sentences: np.ndarray  # Where one begins, or the document's last one has ended.

    def splits(self, sentences: np.ndarray) -> np.ndarray:
        """Between these sentences if possible, or else between words, or else anywhere."""
        for found in sentences, np.flatnonzero(packing.word_starts(self.entries)):
            if len(found := found[(found > 0) & (found < len(self.entries))]):
                return found
        return np.arange(1, len(self.entries))


class _Row:
    def __init__(self, window: np.ndarray, length: int, vocabulary: Vocabulary):
        self.waiting, self.length = _texts(window, vocabulary), length
        self.room = length - sum(len(text.entries) + 2 for text in self.waiting)
        self.pairs: list[tuple[np.ndarray, np.ndarray, int]] = []
        self.singles: list[np.ndarray] = []

    def fits(self, *rests: np.ndarray) -> bool:
        return len(self.pairs) < most_pairs(self.length) and _cost(rests) <= self.room

    def add(self, first: np.ndarray, second: np.ndarray, label: int, *rests: np.ndarray) -> None:
        self.pairs.append((first, second, label))
        self.singles += filter(len, rests)
        self.room -= _cost(rests)


def _cost(rests: tuple[np.ndarray, ...]) -> int:
    return 1 + 2 * sum(map(bool, map(len, rests)))


def window_width(length: int, kind: str, documents_per_entry: float) -> int:
    fixed, each = _ROOM[kind]
    return max(length // 2, int((length - fixed) / (1 + each * documents_per_entry)))


def pack(
    windows: np.ndarray,
    partners: np.ndarray | None,
    seeds: np.ndarray,
    length: int,
    vocabulary: Vocabulary,
) -> Batch:
    """Half of the pairs trade second texts with a partner window or, without one, are reversed.

    `seeds` holds a few integers for each row. Partners' differ only in the last bit.
    """
    entries = np.zeros((len(windows), length), windows.dtype)
    types = np.zeros(entries.shape, np.int32)
    labels = np.full((len(windows), most_pairs(length)), NO_PAIR, np.int32)
    for i, (*seed, number) in enumerate(seeds.tolist()):
        row = _Row(windows[i], length, vocabulary)
        if partners is None:
            _sentence_order(row, np.random.default_rng([*seed, number]))
        else:
            both = [row, _Row(partners[i], length, vocabulary)]
            random = np.random.default_rng([*seed, number // 2])
            _next_sentence(both[number % 2], both[1 - number % 2], random)
        examples = [pair[:2] for pair in row.pairs] + [(text,) for text in row.singles]
        labels[i, : len(row.pairs)], column = [pair[2] for pair in row.pairs], 0
        for texts in examples:
            entries[i, column], column = START, column + 1
            for kind, text in enumerate(texts):
                stop = column + len(text)
                entries[i, column:stop], entries[i, stop] = text, END
                types[i, column : stop + 1], column = kind, stop + 1
    return packing.to_batch(entries, types, np.zeros(len(windows), bool), labels, vocabulary)


def _sentence_order(row: _Row, random: np.random.Generator) -> None:
    for text in row.waiting:
        # A ragged edge next to a clean split would give the order away.
        marks = text.sentences if len(text.sentences) > 2 else np.array([0, len(text.entries)])
        head, tail = text.entries[: marks[0]], text.entries[marks[-1] :]
        if len(splits := text.splits(marks[1:-1])) and row.fits(head, tail):
            split, label = random.choice(splits), int(random.integers(2))
            halves = text.entries[marks[0] : split], text.entries[split : marks[-1]]
            row.add(halves[label], halves[1 - label], label, head, tail)
        else:
            row.singles.append(text.entries)


def _next_sentence(one: _Row, other: _Row, random: np.random.Generator) -> None:
    """The texts that may be traded are equally long, so that no length gives the label away."""
    for a, b in itertools.zip_longest(one.waiting, other.waiting):
        if a and b and min(len(a.entries), len(b.entries)) > 1:
            sizes_a, sizes_b = (len(t.entries) - t.splits(t.sentences) for t in (a, b))
            gaps = abs(sizes_a[:, None] - sizes_b)
            i, j = random.choice(np.argwhere(gaps == gaps.min()))
            size = min(sizes_a[i], sizes_b[j])
            (first_a, second_a, rest_a), (first_b, second_b, rest_b) = (
                np.split(text.entries, len(text.entries) - own + np.array([0, size]))
                for text, own in ((a, sizes_a[i]), (b, sizes_b[j]))
            )
            if one.fits(rest_a) and other.fits(rest_b):
                traded = int(random.integers(2))
                one.add(first_a, second_b if traded else second_a, traded, rest_a)
                other.add(first_b, second_a if traded else second_b, traded, rest_b)
                continue
        for row, text in (one, a), (other, b):
            row.singles += [text.entries] if text else []


def _texts(window: np.ndarray, vocabulary: Vocabulary) -> list[_Text]:
    """The longest first."""
    stops = (token_ids(window[:-1])[:, None] == vocabulary.sentence_ends).any(-1)
    after_stop = stops & packing.word_starts(window[1:])
    marks = 1 + np.flatnonzero(after_stop | (window[:-1] == START) | (window[1:] == END))
    edges = np.flatnonzero(np.diff(window >= FIRST_TOKEN, prepend=False, append=False))
    texts = [
        _Text(window[start:stop], marks[(marks >= start) & (marks <= stop)] - start)
        for start, stop in edges.reshape(-1, 2).tolist()
    ]
    return sorted(texts, key=lambda text: -len(text.entries))
