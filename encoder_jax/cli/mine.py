"""Add hard negatives to pairs of queries and passages, for `finetune`."""

import argparse
import json
import re

from encoder_jax.cli import embedders, labelled
from encoder_jax.cli import flags as shared


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--data", required=True, metavar="PATH", help="a file of pairs, or a BEIR folder"
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="a new JSON Lines file")
    parser.add_argument("--corpus", metavar="PATH", help="further passages to draw from")
    parser.add_argument(
        "--count",
        type=shared.positive,
        default=15,
        metavar="N",
        help="for each query (default: 15)",
    )
    parser.add_argument(
        "--ranks",
        type=_ranks,
        default=(10, 210),
        metavar="A-B",
        help="where to draw them, counting from 1 (default: 10-210)",
    )
    embedders.add_reranker(parser, "to reject those that it prefers to every positive")
    parser.add_argument(
        "--margin", type=float, default=0.0, help="by how many logits a negative must trail"
    )
    parser.add_argument("--seed", type=int, default=0)
    labelled.add_reading(parser, "labels")
    shared.add_inference(parser)
    embedders.add_settings(parser)
    shared.add_hosts(parser)


def _ranks(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)-(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 10-210")
    return int(match[1]), int(match[2])


def run(flags: argparse.Namespace) -> None:
    from encoder_jax import runtime

    runtime.keep_freed_memory()
    leads = shared.join_hosts(flags)
    model = embedders.opened_model(flags, flags.data)
    from encoder_jax.retrieval.mining import mine

    options = {
        n: getattr(flags, n) for n in ("count", "ranks", "corpus", "reranker", "margin", "seed")
    }
    result = mine(model, flags.data, flags.out, reading=labelled.reading(flags), **options)
    summary = "Wrote {queries:,} queries with {negatives:,} new negatives to {out}."
    summary += " The reranker rejected {rejected:,} candidates." * bool(flags.reranker)
    if leads:
        print(json.dumps(result) if flags.json else summary.format(**result))
