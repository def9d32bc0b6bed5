"""What the label heads can do: classify, choose, tag, answer, and spot replaced tokens."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from encoder_jax.errors import UserError
from encoder_jax.inference.runner import Runner
from encoder_jax.inference.sequences import Template, Text, windows
from encoder_jax.model import HeadConfig

# BERT's settings for SQuAD.
SPAN_WINDOW, SPAN_ADVANCE, LONGEST_ANSWER = 384, 128, 30


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The best label and its score. Scores are probabilities, or a regression head's raw values."""

    label: str
    score: float
    scores: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str
    start: int
    end: int
    score: float  # The sum of the start and end logits.


def pooled_logits(
    runner: Runner, template: Template, head: HeadConfig, texts: Sequence[Text]
) -> np.ndarray:
    sequences = template.encode(texts)
    vectors = np.zeros((len(texts), runner.architecture.encoder.width), np.float32)
    for index, (outputs,) in runner.encode(sequences):
        if not len(outputs):
            raise UserError(
                f"Input {index} is empty, and this model adds no special token to score."
            )
        vectors[index] = (
            outputs.mean(0)
            if head.pooling == "mean"
            else outputs[-1 if head.pooling == "last" else 0]
        )
    return np.array(list(runner.head(head.kind, vectors))).reshape(len(texts), len(head.labels))


def to_prediction(logits: np.ndarray, labels: Sequence[str], loss: str) -> Prediction:
    scores = logits.astype(np.float64)
    if loss != "squared":
        scores = np.exp(
            scores - np.logaddexp.reduce(scores) if loss == "softmax" else -np.logaddexp(0, -scores)
        )
    best = int(logits.argmax())
    return Prediction(
        labels[best], float(scores[best]), dict(zip(labels, scores.tolist(), strict=True))
    )


def token_logits(
    runner: Runner, template: Template, head: HeadConfig, encoded: Sequence[list[int]]
) -> list[np.ndarray]:
    """A row for every token of each text, from the window that shows it the most context."""
    sequences, positions, room = [], [], template.room()
    for ids in encoded:
        for window, own in windows(len(ids), room, room // 2):
            sequences.append(template.wrap(ids[window.start : window.stop]))
            positions.append([sequences[-1].start + position - window.start for position in own])
    rows = runner.head(head.kind, runner.vectors(sequences, positions))
    return [
        np.array(list(itertools.islice(rows, len(ids)))).reshape(-1, len(head.labels))
        for ids in encoded
    ]


def word_pieces(template: Template, words: Sequence[str]) -> tuple[list[int], list[int]]:
    """A sentence's ids, and the position of each word's first piece."""
    # Byte-level vocabularies spell a word with the space before it. The others ignore the space.
    unknown = [template.tokenizer.id("unk") or 0]
    pieces = [ids or unknown for ids in template.ids([f" {word}" for word in words])]
    return list(itertools.chain(*pieces)), [0, *itertools.accumulate(map(len, pieces))][:-1]


def tag(
    runner: Runner, template: Template, head: HeadConfig, sentences: Sequence[Sequence[str]]
) -> list[list[str]]:
    encoded = [word_pieces(template, words) for words in sentences]
    logits = token_logits(runner, template, head, [ids for ids, _ in encoded])
    return [
        [head.labels[i] for i in rows[firsts].argmax(-1)]
        for rows, (_, firsts) in zip(logits, encoded, strict=True)
    ]


def answer(runner: Runner, template: Template, question: str, context: str) -> Answer:
    (asked,), passage = (
        template.ids([question]),
        template.tokenizer.backend.encode(context, add_special_tokens=False),
    )
    ids, room = passage.ids, template.room(2) - max(0, template.max_length - SPAN_WINDOW)
    if not ids:
        raise UserError("The context is empty.")
    if len(asked) > room // 2:
        raise UserError(f"The question has {len(asked)} tokens, over the limit of {room // 2}.")
    size = room - len(asked)
    parts = list(windows(len(ids), size, min(SPAN_ADVANCE, size // 2)))
    sequences = [template.wrap(asked, ids[window.start : window.stop]) for window, _ in parts]
    positions = [
        range(s.start, s.start + len(window))
        for s, (window, _) in zip(sequences, parts, strict=True)
    ]
    rows = runner.head("span", runner.vectors(sequences, positions))
    spans = []
    for window, own in parts:
        starts, ends = np.array(list(itertools.islice(rows, len(window)))).T
        first, last = np.ix_(window, window)
        allowed = (
            (first >= own.start)
            & (first < own.stop)
            & (last >= first)
            & (last < first + LONGEST_ANSWER)
        )
        scores = np.where(allowed, starts[:, None] + ends, -np.inf)
        i, j = np.unravel_index(scores.argmax(), scores.shape)
        spans.append((float(scores[i, j]), window[i], window[j]))
    score, first_token, last_token = max(spans)
    start, end = passage.offsets[first_token][0], passage.offsets[last_token][1]
    start = end - len(context[start:end].lstrip())  # Some tokenizers count the space before a word.
    return Answer(context[start:end], start, end, score)
