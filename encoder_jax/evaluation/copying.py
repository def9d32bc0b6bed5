"""A test of in-context copying: random words, then the same words again up to a point."""

import numpy as np

from encoder_jax.data.labelled.benchmarks import TaskSpec
from encoder_jax.data.labelled.examples import Dataset, Example
from encoder_jax.data.sequences import Template
from encoder_jax.errors import UserError


def repeated_sequences(template: Template, count: int, length: int) -> Dataset:
    """The last word of each can be known only by finding the words before it in the first run."""
    decode = template.tokenizer.backend.decode
    spelt = {i: decode([i]).strip() for i in range(template.tokenizer.size)}
    words = [w for i, w in spelt.items() if w.isalpha() and template.word_pieces([w])[0] == [i]]
    if len(words) < length:
        raise UserError(f"The tokenizer has fewer than {length} whole words to copy.")
    random, examples = np.random.RandomState(0), []
    for number in range(count):
        first = random.choice(words, length, replace=False).tolist()
        again = first[: random.randint(length // 2, length) + 1]
        examples.append(Example(f"sequence {number}", (" ".join(first + again),)))
    return Dataset(TaskSpec("copying", "last_word"), "repeated sequences", examples)
