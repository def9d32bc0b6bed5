"""Corrects the held-out split of a corpus with so few documents that chance has got it wrong."""

from typing import Any

import numpy as np

from encoder_jax import paths
from encoder_jax.data import store
from encoder_jax.data.store import Piece

_MOST_DOCUMENTS = 16  # More than these in the held-out split are a fair draw, or copies.
_NEGLIGIBLE = 1024  # Tokens.

Pieces = list[Any]


def _size(pieces: Pieces) -> int:
    return sum(piece["entries"] for piece in pieces)


def with_a_held_out_document(
    train: Pieces, validation: Pieces, folder: paths.Path, dtype: str
) -> tuple[Pieces, Pieces]:
    """Among very few documents, chance may hold out none, or most of the text."""
    if _size(validation) > 2 * _size(train):
        train, validation = validation, train
    if validation or sum(piece["documents"] for piece in train) < 2:
        return train, validation
    *train, last = train
    entries = np.frombuffer((folder / last["file"]).read_bytes(), dtype)
    borders = [*np.flatnonzero(entries == store.START).tolist(), len(entries)]
    # The shorter of the file's first and last documents, so that most of the text is kept.
    cut = borders[1] if borders[1] < len(entries) - borders[-2] else borders[-2]
    parts = [
        Piece.describe(last["file"], 0, entries[:cut]),
        Piece.describe(last["file"], cut, entries[cut:]),
    ]
    held, kept = parts if cut == borders[1] and cut < len(entries) - cut else parts[::-1]
    return train + [kept] * bool(kept["entries"]), [held]


def with_the_share_held_out(
    train: Pieces, validation: Pieces, share: float, folder: paths.Path, dtype: str
) -> tuple[Pieces, Pieces]:
    """Where whole documents miss the share of tokens by a factor of two, one is divided."""
    held, wanted = _size(validation), round(share * _size(train + validation))
    many = sum(piece["documents"] for piece in validation) > _MOST_DOCUMENTS
    if many or wanted / 2 <= held <= 2 * wanted or abs(held - wanted) < _NEGLIGIBLE:
        return train, validation
    pool, train = list(validation), list(train)
    while _size(pool) <= wanted:
        pool.append(train.pop())
    entries = store.Stream(folder, [Piece(**piece) for piece in pool], dtype).read(0, _size(pool))
    # At the start of a word that follows another token, so that neither part is empty.
    inside = (entries[1:] % 2 == 1) & (np.minimum(entries[1:], entries[:-1]) >= store.FIRST_TOKEN)
    if not len(places := np.flatnonzero(inside[wanted:])):
        return train + pool[len(validation) :], validation
    cut = wanted + 1 + int(places[0])
    divided = np.insert(entries, cut, [store.END, store.START])
    paths.write_atomically(folder / (file := f"{pool[0]['file']}.divided.bin"), divided.tobytes())
    first, rest = divided[: cut + 1], divided[cut + 1 :]
    return [*train, Piece.describe(file, cut + 1, rest)], [Piece.describe(file, 0, first)]
