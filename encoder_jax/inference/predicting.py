"""Runs whichever head a model has, on records of plain values."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from encoder_jax import words
from encoder_jax.datasets.cells import with_question
from encoder_jax.errors import UserError
from encoder_jax.inference.model import Model

Record = dict[str, Any]


def predictions(
    model: Model,
    records: Sequence[Record],
    score: bool = False,
    top_k: int | None = None,
    **sampling: Any,
) -> list[Record]:
    """Each record, with the model's result added."""
    head, texts = (
        "score" if score else next(iter(model.heads), None),
        [record["text"] for record in records],
    )
    if head == "choice":  # As in training.
        records = [_with_merged_question(record) for record in records]
    for field, user in ("text_pair", "classification"), ("question", "span"), ("options", "choice"):
        given = [field in record for record in records]
        if any(given) and head != user:
            raise UserError(f"{field} is for a {user} head, and {model.name} would ignore it.")
        if head == user != "classification" and not all(given):
            flag = f"--{field.removesuffix('s')}"
            raise UserError(
                f"Input {given.index(False) + 1} has no {field}. Give {flag}, or a JSON field "
                f"{field!r}."
            )
    results: list[Record]
    match head:
        case "score":
            results = [{"log_likelihood": value} for value in model.score(texts).tolist()]
        case "embedding":
            results = [{"vector": vector} for vector in model.embed(texts).tolist()]
        case "masked_lm":
            filled = model.fill_mask(texts, top_k or 5)
            results = [
                {"masks": [list(map(dataclasses.asdict, mask)) for mask in masks]}
                for masks in filled
            ]
        case "causal_lm":
            results = [
                {"continuation": text} for text in model.generate(texts, top_k=top_k, **sampling)
            ]
        case "rtd":
            results = [
                {"tokens": [t for t, _ in row], "replaced": [p for _, p in row]}
                for row in model.detect_replaced(texts)
            ]
        case "classification":
            inputs = [
                (r["text"], r["text_pair"]) if "text_pair" in r else r["text"] for r in records
            ]
            results = list(map(dataclasses.asdict, model.classify(inputs)))
        case "tagging":
            sentences = [words.split(re.sub(r'[.,;:!?()"]', r" \g<0> ", text)) for text in texts]
            results = [
                {"words": w, "tags": t}
                for w, t in zip(sentences, model.tag(sentences), strict=True)
            ]
        case "span":
            answers = model.answer_each((record["question"], record["text"]) for record in records)
            results = [
                {"answer": a.text, "start": a.start, "end": a.end, "score": a.score}
                for a in answers
            ]
        case "choice":
            items = [(record["text"], record["options"]) for record in records]
            results = list(map(dataclasses.asdict, model.choose_each(items)))
        case _:
            raise UserError(
                f"{model.name} has no head to predict with, and an untrained one would give noise."
            )
    return [record | result for record, result in zip(records, results, strict=True)]


def _with_merged_question(record: Record) -> Record:
    if not {"question", "options"} <= record.keys():
        return record
    rest = {key: value for key, value in record.items() if key != "question"}
    return rest | {"options": with_question(record["question"], record["options"])}
