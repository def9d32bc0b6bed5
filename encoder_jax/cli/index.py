"""Build a search index over a file or folder of texts. Running the same command again resumes."""

import argparse
import json

from encoder_jax.cli import embedders, labelled
from encoder_jax.cli import flags as shared


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--data",
        required=True,
        metavar="PATH",
        help="a folder or glob of documents, a table, a text per line, hf://datasets/NAME, or "
        "a BEIR folder",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--method",
        choices=["auto", "exact", "approximate"],
        default="auto",
        help="auto is exact up to 50,000 chunks",
    )
    embedders.add_texts(parser)
    shared.add_inference(parser)
    embedders.add_settings(parser)


def run(flags: argparse.Namespace) -> None:
    from encoder_jax import runtime

    runtime.keep_freed_memory()
    model = embedders.opened_model(flags, flags.data)
    from encoder_jax.retrieval.index import index

    options = {"method": flags.method, "split": flags.split, "reading": labelled.reading(flags)}
    result = index(model, flags.data, flags.out, **options)
    method = "exact" if result["exact"] else "approximate"
    summary = "{texts:,} texts, in {chunks:,} chunks, are in {folder} for {} search."
    print(json.dumps(result) if flags.json else summary.format(method, **result))
