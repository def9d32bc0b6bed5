"""Learns a WordPiece or byte-level BPE vocabulary. The same text always gives the same one."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from tokenizers import AddedToken, models, normalizers, pre_tokenizers, trainers

from encoder_jax.data.tokenizer import SPELLINGS, Tokenizer
from encoder_jax.data.tokenizer_files import byte_pair_backend, word_piece_backend
from encoder_jax.settings import require

_SPECIAL = [spellings[0] for spellings in SPELLINGS.values()]


@dataclasses.dataclass(frozen=True)
class TokenizerConfig:
    """configs/default.py describes each field."""

    name: str = ""
    kind: Literal["wordpiece", "bpe"] = "wordpiece"
    vocab_size: int = 30522
    lowercase: bool = True

    def __post_init__(self) -> None:
        least = len(_SPECIAL) + (256 if self.kind == "bpe" else 32)
        valid = least <= self.vocab_size <= 2**22
        require(
            valid,
            "tokenizer.vocab_size",
            self.vocab_size,
            f"from {least} to {2**22:,} for {self.kind}",
        )

    @property
    def sample_characters(self) -> int:
        """How much text the vocabulary is learned from, whatever the size of the corpus."""
        return min(3000 * self.vocab_size, 200_000_000)


def train_tokenizer(texts: Sequence[str], config: TokenizerConfig) -> Tokenizer:
    tokenizer = (_word_pieces if config.kind == "wordpiece" else _byte_pairs)(texts, config)
    tokenizer.wrap_documents()
    return tokenizer


def _byte_pairs(texts: Sequence[str], config: TokenizerConfig) -> Tokenizer:
    backend = byte_pair_backend(models.BPE())
    backend.normalizer = normalizers.Sequence(
        [normalizers.NFC()] + [normalizers.Lowercase()] * config.lowercase
    )
    trainer = trainers.BpeTrainer(
        vocab_size=config.vocab_size,
        special_tokens=[
            AddedToken(token, lstrip=token == "[MASK]", special=True) for token in _SPECIAL
        ],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=64,
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return Tokenizer(backend)


def _word_pieces(texts: Sequence[str], config: TokenizerConfig) -> Tokenizer:
    # Unlike English BERT, keep accents: in most languages they tell words apart.
    learner = word_piece_backend({}, config.lowercase, strip_accents=False)
    # The trainer breaks ties by id, and numbers characters in hash order. Listing them fixes both.
    alphabet = _alphabet(texts, learner.normalizer, (config.vocab_size - len(_SPECIAL)) // 3)
    inner = [
        f"##{c}"
        for c in alphabet
        if len(learner.pre_tokenizer.pre_tokenize_str(learner.normalizer.normalize_str(c + c))) == 1
    ]
    trainer = trainers.WordPieceTrainer(
        vocab_size=config.vocab_size,
        special_tokens=_SPECIAL + alphabet + inner,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner.train_from_iterator(texts, trainer)
    return Tokenizer(word_piece_backend(learner.get_vocab(), config.lowercase, strip_accents=False))


def _alphabet(texts: Sequence[str], normalizer: normalizers.Normalizer, most: int) -> list[str]:
    """The commonest characters after normalising."""
    points = np.zeros(0x110000, np.int64)
    for start in range(0, len(texts), 256):
        counted = np.bincount(
            np.frombuffer("".join(texts[start : start + 256]).encode("utf-32-le"), np.uint32)
        )
        points[: len(counted)] += counted
    counts: collections.Counter[str] = collections.Counter()
    for point in np.flatnonzero(points):
        for character in "".join(normalizer.normalize_str(chr(point)).split()):
            counts[character] += int(points[point])
    return sorted(sorted(counts, key=lambda character: (-counts[character], character))[:most])
