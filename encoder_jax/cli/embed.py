"""Turn texts into vectors.

A file or folder of any size streams into DIR/vectors.npy and DIR/ids.txt. Running the same
command again resumes.
"""

import argparse
import json

from encoder_jax.cli import embedders, labelled
from encoder_jax.cli import flags as shared
from encoder_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="each is printed as a vector")
    parser.add_argument(
        "--input",
        "--data",
        metavar="PATH",
        help="a text per line, a table, a folder, a glob or hf://datasets/NAME",
    )
    parser.add_argument("--out", metavar="DIR", help="a new or empty folder")
    parser.add_argument("--kind", choices=["passage", "query"], default="passage")
    embedders.add_texts(parser)
    shared.add_inference(parser)
    embedders.add_settings(parser)


def run(flags: argparse.Namespace) -> None:
    if not (bool(flags.input) == bool(flags.out) != bool(flags.texts)):
        raise UserError("Give either some texts, or both --input and --out.")
    from encoder_jax import runtime

    runtime.keep_freed_memory()
    model = embedders.opened_model(flags, flags.input)
    if flags.texts:
        for text, vector in zip(flags.texts, model.embed(flags.texts, flags.kind), strict=True):
            record = {"text": text, "vector": vector.tolist()}
            print(json.dumps(record) if flags.json else " ".join(map(str, vector)))
        return
    from encoder_jax.retrieval.vectors import embed

    reading = labelled.reading(flags)
    result = embed(
        model, flags.input, flags.out, kind=flags.kind, split=flags.split, reading=reading
    )
    summary = "{texts:,} vectors of width {width} are in {folder}/vectors.npy, beside ids.txt."
    print(json.dumps(result) if flags.json else summary.format(**result))
