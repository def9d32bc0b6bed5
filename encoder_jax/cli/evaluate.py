"""Score a model on labelled data, or zero-shot on BLiMP or LAMBADA."""

import argparse
import json
from typing import Any

from encoder_jax.cli import flags as shared
from encoder_jax.cli import labelled


def add_flags(parser: argparse.ArgumentParser) -> None:
    labelled.add_task(parser)
    labelled.add_inference(parser)


def run(flags: argparse.Namespace) -> None:
    from encoder_jax import runtime

    runtime.keep_freed_memory()
    leads = shared.join_hosts(flags)
    from encoder_jax.evaluation.evaluating import evaluate

    model, reading = labelled.opened_model(flags), labelled.reading(flags)
    result = evaluate(model, flags.task, flags.data, split=flags.split, reading=reading)
    if leads:
        print(json.dumps(result) if flags.json else describe(result))


def describe(result: dict[str, Any]) -> str:
    lines = [f"{labelled.size(result)} examples of {result['data']}"]
    if "method" in result:
        lines.append(f"Scored by {result['method']}.")
    scores = result["metrics"].items()
    lines.append(labelled.table([[name, labelled.figure(name, value)] for name, value in scores]))
    if result.get("groups"):
        lines += ["", labelled.groups_table(result["groups"])]
    return "\n".join(lines)
