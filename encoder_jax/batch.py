"""The records that pass from the data path to the model.

Array names end in their axes throughout the package:

    B rows        T positions      K scored positions     V vocabulary
    H width       E embedding      A heads                D head size
"""

from typing import Any, NamedTuple

Array = Any  # NumPy on the host, JAX on the device.


class Inputs(NamedTuple):
    """What an encoder reads. Each field is a [B, T] integer array."""

    tokens: Array
    segments: Array  # Numbers the documents of a row from 1. Padding is 0.
    positions: Array  # Restart from 0 with each document.
    types: Array  # 1 in the second text of a pair.


class Batch(NamedTuple):
    """Pretraining rows before any corruption."""

    inputs: Inputs
    word_starts: Array  # [B, T] True on the first piece of each word.
    continues: Array  # [B] True if the row's last document goes on in another row.
    pair_labels: Array  # [B] 1 if the second text does not follow the first, else 0.


class Vocabulary(NamedTuple):
    """What packing and the objectives need to know about a tokenizer."""

    size: int
    pad: int
    start: int  # Opens a document: [CLS] or <s>.
    end: int  # Closes it: [SEP] or </s>.
    mask: int | None
    special: tuple[int, ...]  # Sorted. Never masked, never drawn as a replacement.
    sentence_ends: tuple[int, ...] = ()
