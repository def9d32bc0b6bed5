"""Find the documents of an index that best match each query."""

import argparse
import dataclasses
import json
import textwrap

from encoder_jax.cli import embedders, labelled
from encoder_jax.cli import flags as shared
from encoder_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--index", required=True, metavar="DIR")
    parser.add_argument("queries", nargs="*", metavar="QUERY")
    parser.add_argument(
        "--input", metavar="FILE", help="a query per line or row; - is standard input"
    )
    embedders.add_texts(parser)
    parser.add_argument("--top-k", type=shared.positive, default=10, metavar="K")
    shared.add_model(parser, ", if the one that made the index has moved", required=False)
    embedders.add_reranker(parser, "to reorder the results")
    embedders.add_depth(parser)
    parser.add_argument(
        "--effort",
        type=shared.positive,
        metavar="N",
        help="in an approximate index, more is slower and misses less (default: 128)",
    )


def run(flags: argparse.Namespace) -> None:
    from encoder_jax.datasets.prompts import read_prompts
    from encoder_jax.files.sources import DataSource

    reading, more = labelled.reading(flags), []
    if flags.input:
        source = DataSource(flags.input, reading.subset)
        more = read_prompts(source, "query", reading, split=flags.split)
    more = [record for record in more if "error" not in record]
    if not (queries := [*flags.queries, *(record["text"] for record in more)]):
        raise UserError("Give a query, or a file of them with --input.")
    from encoder_jax.retrieval.index import EFFORT, Index

    found = Index(flags.index, flags.model).search(
        queries,
        flags.top_k,
        reranker=flags.reranker,
        depth=flags.depth,
        effort=flags.effort or EFFORT,
    )
    for query, hits in zip(queries, found, strict=True):
        if flags.json:
            print(json.dumps({"query": query, "hits": list(map(dataclasses.asdict, hits))}))
            continue
        print(query)
        for hit in hits:
            # A document must not be able to send commands to the terminal.
            shown = "".join(c if c.isprintable() else " " for c in hit.text[:400])
            lines = textwrap.wrap(shown, 100, max_lines=1, placeholder=" …")
            print(f"  {hit.score:7.3f}  {hit.id}  {''.join(lines)}")
