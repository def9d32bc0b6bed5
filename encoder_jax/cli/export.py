"""Write a model as a folder that Hugging Face `transformers` loads."""

import argparse
import json

from encoder_jax.cli import embedders
from encoder_jax.cli import flags as shared


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    embedders.add_settings(parser)


def run(flags: argparse.Namespace) -> None:
    from encoder_jax.inference.model import load

    model = load(flags.model)
    if changes := embedders.changes(flags):
        model = model.with_embedder(**changes)
    name = model.export(flags.out)
    if flags.json:
        print(json.dumps({"folder": flags.out, "class": name}))
    else:
        loader = f"transformers.{name}.from_pretrained"
        loader = (
            "sentence_transformers.SentenceTransformer" if "embedding" in model.heads else loader
        )
        print(f"Wrote {flags.out}. Load it with {loader}({flags.out!r}).")
