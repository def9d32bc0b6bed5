"""Checks that what a store marks as words are words, before whole ones are masked."""

import numpy as np
import regex

from encoder_jax import words
from encoder_jax.data import packing
from encoder_jax.data.store import FIRST_TOKEN, Stream, TokenStore, token_ids
from encoder_jax.errors import UserError
from encoder_jax.tokenizer.core import Tokenizer

_WINDOWS, _WINDOW_ENTRIES = 64, 256
_TOLERATED = 0.05  # Of the characters: a name or a quotation in another script does no harm.
_LONGEST_MEAN_WORD = 5  # In letters. A clause is longer.
_UNSPACED_LETTER = regex.compile(rf"[{words.UNSPACED}--\p{{M}}]", regex.V1)


def require_words(store: TokenStore) -> None:
    """Without spaces, a tokenizer takes either each character or each clause for a word."""
    ((_, starts, _),) = store.tokenizer.encode_documents(["中文"])
    for source, stream in zip(store.sources, store.train, strict=True):
        sample = _sample(stream, store.tokenizer)
        unspaced = [count for word in sample if (count := len(_UNSPACED_LETTER.findall(word)))]
        if sum(unspaced) <= _TOLERATED * sum(map(len, sample)):
            continue
        too_short = starts.sum() > 1 and regex.search(r"\p{Han}", "".join(sample))
        if too_short or np.mean(unspaced) > _LONGEST_MEAN_WORD:
            raise UserError(
                f"objective.selection cannot choose whole words in {source['name']}: much of it "
                "is in a script without spaces, where this tokenizer takes each "
                f"{'character' if too_short else 'phrase'} for a word. Set objective.selection="
                "token, or put spaces between the words and set tokenizer.kind=bpe."
            )


def _sample(stream: Stream, tokenizer: Tokenizer) -> list[str]:
    starts = range(0, stream.length, max(_WINDOW_ENTRIES, stream.length // _WINDOWS))
    entries = np.concatenate([stream.read(start, _WINDOW_ENTRIES) for start in starts])
    entries = entries[entries >= FIRST_TOKEN]
    pieces = np.split(token_ids(entries), np.flatnonzero(packing.word_starts(entries)))
    return [word.strip() for word in tokenizer.backend.decode_batch([x.tolist() for x in pieces])]
