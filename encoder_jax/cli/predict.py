"""Run whichever head a model has.

A masked LM fills each [MASK], a causal LM continues the text, a discriminator marks tokens that
look replaced, and a task head classifies, tags, answers or chooses.
"""

import argparse
import dataclasses
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from encoder_jax.cli import flags as shared
from encoder_jax.errors import UserError

if TYPE_CHECKING:
    from encoder_jax.inference.model import Model

Record = dict[str, Any]


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument(
        "--input",
        metavar="FILE",
        help="a text per line, or JSON Lines with text and, as needed, text_pair, question or "
        "options; - is standard input",
    )
    parser.add_argument("--question", help="for a span or choice head: what to ask of each text")
    parser.add_argument(
        "--option",
        action="append",
        dest="options",
        help="for a choice head; give it once for each option",
    )
    parser.add_argument(
        "--score",
        action="store_true",
        help="print each text's log-likelihood, or pseudo-log-likelihood",
    )
    parser.add_argument(
        "--top-k",
        type=shared.positive,
        metavar="K",
        help="candidates for a mask (default: 5), or to sample from",
    )
    parser.add_argument(
        "--max-tokens",
        type=shared.positive,
        default=32,
        metavar="N",
        help="to continue by (default: 32)",
    )
    parser.add_argument(
        "--temperature", type=float, default=0.0, help="above 0, a continuation is sampled"
    )
    parser.add_argument("--seed", type=int, default=0, help="for sampling")
    shared.add_dtype(parser)


def run(flags: argparse.Namespace) -> None:
    from encoder_jax.data.prompts import read_prompts

    records = [{"text": text} for text in flags.texts] + (
        read_prompts(flags.input) if flags.input else []
    )
    if not records:
        raise UserError("Give some text to run on, or a file of texts with --input.")
    shared_fields = {
        name: value for name in ("question", "options") if (value := getattr(flags, name))
    }
    from encoder_jax.inference.model import load

    results = predictions(
        load(flags.model, dtype=flags.dtype),
        [shared_fields | record for record in records],
        score=flags.score,
        top_k=flags.top_k,
        max_tokens=flags.max_tokens,
        temperature=flags.temperature,
        seed=flags.seed,
    )
    for result in results:
        print(json.dumps(result) if flags.json else describe(result))


def predictions(
    model: "Model",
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
            sentences = [re.findall(r"[^\s.,;:!?()\"]+|\S", text) for text in texts]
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
    from encoder_jax.data.labelled.cells import with_question

    if not {"question", "options"} <= record.keys():
        return record
    rest = {key: value for key, value in record.items() if key != "question"}
    return rest | {"options": with_question(record["question"], record["options"])}


def describe(result: Record) -> str:
    text = result["text"]
    if "masks" in result:
        lines = [
            "  ".join(f"{c['token']} {c['probability']:.1%}" for c in mask)
            for mask in result["masks"]
        ]
        return "\n  ".join([text, *lines])
    if "vector" in result:
        return " ".join(f"{value:.6g}" for value in result["vector"])
    if "continuation" in result:
        return text + result["continuation"]
    if "replaced" in result:
        pairs = zip(result["tokens"], result["replaced"], strict=True)
        return " ".join(f"{{{token} {p:.0%}}}" if p > 0.5 else token for token, p in pairs)
    if "tags" in result:
        return " ".join(
            f"{word}/{tag}" for word, tag in zip(result["words"], result["tags"], strict=True)
        )
    if "answer" in result:
        return f"{result['answer'] or '(no answer)'}\t{result['start']}:{result['end']}"
    if "label" in result and list(result["labels"]) != [result["label"]]:
        return f"{', '.join(result['labels']) or '(none)'}\t{text}"
    if "label" in result:
        return f"{result['label']}\t{result['score']:.4f}\t{text}"
    return f"{result['log_likelihood']:.3f}\t{text}"
