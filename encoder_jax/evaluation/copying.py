"""A test of in-context copying: random words, then the same again, with one to be guessed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from encoder_jax.errors import UserError
from encoder_jax.inference.model import Model
from encoder_jax.tokenizer.inputs import Template, counting_losses


class Repeat(NamedTuple):
    before: str
    word: str
    id: int
    after: str


@counting_losses()
def draw(template: Template, count: int, length: int) -> list[Repeat]:
    """Each word is one piece, and the one to guess is in the latter half of the second run."""
    decode = template.tokenizer.backend.decode
    spelt = {i: decode([i]).strip() for i in range(template.tokenizer.size)}
    ids = [i for i, w in spelt.items() if w.isalpha() and template.word_pieces([w])[0] == [i]]
    if len(ids) < length or template.room() < 2 * length:
        raise UserError(f"The model has too few whole words or positions to copy {length} words.")
    random, repeats = np.random.RandomState(0), []
    for _ in range(count):
        twice = 2 * random.choice(ids, length, replace=False).tolist()
        words, at = [spelt[i] for i in twice], length + random.randint(length // 2, length)
        repeats.append(
            Repeat(" ".join(words[:at]), words[at], twice[at], " ".join(words[at + 1 :]))
        )
    return repeats


def accuracy(model: Model, repeats: Sequence[Repeat]) -> float:
    """A masked model also sees the words that follow, as it did in training."""
    if model.config.causal:
        ranks = model.last_word_ranks(f"{r.before} {r.word}" for r in repeats)
        return ranks.count([1]) / len(repeats)
    filled = model.fill_mask((f"{r.before} [MASK] {r.after}" for r in repeats), top_k=1)
    return sum(r.id == best.id for r, ((best,),) in zip(repeats, filled, strict=True)) / len(
        repeats
    )
