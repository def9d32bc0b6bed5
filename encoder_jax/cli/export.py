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
    from encoder_jax.hub.exporting import export_model
    from encoder_jax.training.saved import open_model

    if embedders.changes(flags):
        from encoder_jax.inference.model import load

        name = load(flags.model).with_embedder(**embedders.changes(flags)).export(flags.out)
    else:
        name = export_model(open_model(flags.model), flags.out)
    if flags.json:
        print(json.dumps({"folder": flags.out, "class": name}))
    else:
        print(
            f"Wrote {flags.out}. Load it with transformers.{name}.from_pretrained({flags.out!r})."
        )
