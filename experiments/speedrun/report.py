"""The speedrun's tables, from the results that there are."""

import dataclasses
import statistics
from pathlib import Path
from typing import Any

import records
import scipy.stats
import scoring
import trials

from encoder_jax import paths
from encoder_jax.config.pretrain import RunConfig
from encoder_jax.model import EncoderConfig, cost
from encoder_jax.model.network import Architecture, Blueprint
from encoder_jax.study.results import Results
from encoder_jax.study.tables import markdown

MISSING, LENGTH = "…", 128
BERT_TINY = EncoderConfig.of(layers=2, width=128, heads=2, mlp_width=512, pooler=True)
# The rows of each table: a task, and where its result keeps the seeds' scores.
SIX = {task: (task, "seeds") for task in scoring.TASKS}
OTHERS = {"MRPC's test pairs": ("MRPC", "test")}
OTHERS |= {task: (task, "seeds") for task in (*scoring.UNSEEN, "SciFact")}


def seed_points(results: Results, task: str, key: str) -> list[list[float]] | None:
    """Each model's score from each seed. A seed that diverged scores 0."""
    found = [results.get(records.FINAL[model, task]) for model in records.MODELS]
    return [[100 * (score or 0) for score in r[key]] for r in found] if all(found) else None


def spread(points: list[float]) -> str:
    bounds = f" ({min(points):.1f} to {max(points):.1f})" if len(points) > 1 else ""
    return f"{statistics.median(points):.1f}{bounds}"


def comparison(results: Results, rows: dict[str, tuple[str, str]], with_mean: bool) -> str:
    lines, medians = [], []
    for label, (task, key) in rows.items():
        if not (points := seed_points(results, task, key)):
            lines.append([label, *[MISSING] * 5])
            continue
        ours, theirs = points
        medians.append([*map(statistics.median, points)])
        lead = f"{medians[-1][0] - medians[-1][1]:+.1f}"
        p = scipy.stats.ttest_ind(ours, theirs, equal_var=False).pvalue if len(ours) > 1 else None
        p_text = "" if p is None else "under 0.001" if p < 0.001 else f"{p:.3f}"
        lines.append([label, str(len(ours)), *map(spread, points), lead, p_text])
    if with_mean and len(medians) == len(rows):
        ours, theirs = map(statistics.mean, zip(*medians, strict=True))
        lines.append(["Mean", "", f"{ours:.1f}", f"{theirs:.1f}", f"{ours - theirs:+.1f}", ""])
    return markdown(["", "Seeds", *records.MODELS, "Lead", "p"], lines)


def ingredients(results: Results) -> str:
    parents = {name: parent for name, (parent, _) in trials.TRIALS.items()}
    parents["speedrun"] = trials.BEST
    lines, means = [], {}
    for name, record in records.TRIALS.items():
        parent = parents.get(name, "")
        if not (result := results.get(record)):
            lines.append([name, *[MISSING] * (len(scoring.TASKS) + 2), parent])
            continue
        points = [100 * result["scores"][task] for task in scoring.TASKS]
        means[name] = statistics.mean(points)
        change = f"{means[name] - means[parent]:+.1f}" if parent in means else ""
        lines.append([name, *(f"{p:.1f}" for p in (*points, means[name])), change, parent])
    return markdown(["Trial", *scoring.TASKS, "Mean", "Change", "From"], lines)


def size(encoder: EncoderConfig) -> tuple[int, int, int]:
    """Parameters, those outside the lookup tables, and the FLOPs of a forward pass per token."""
    blueprint = Blueprint(Architecture(encoder).build)
    every, tables = (cost.parameter_count(blueprint, encoder, p) for p in ("", "encoder/embed"))
    return every, every - tables, cost.stack_flops(encoder, LENGTH) // LENGTH


def encoder_of(settings: dict[str, Any]) -> EncoderConfig:
    config = RunConfig.of(settings)
    has_pooler = config.model.pooler or config.objective.pairs != "none"
    return dataclasses.replace(
        config.model, vocab_size=config.tokenizer.vocab_size, pooler=has_pooler
    )


def sizes() -> str:
    encoders = {"speedrun": encoder_of(records.MODELS["speedrun"]), "BERT-Tiny": BERT_TINY}
    lines = (
        [name, f"{e.layers} × {e.width}", *(f"{n:,}" for n in (e.vocab_size, *size(e)))]
        for name, e in encoders.items()
    )
    counts = "Parameters", "Not embeddings", f"Inference FLOPs per token, at length {LENGTH}"
    return markdown(["", "Layers × width", "Vocabulary", *counts], lines)


def tables(results: Results) -> str:
    hours = sum(result["cpu_seconds"] for result in results.by_key.values()) / 3600
    return f"""# The speedrun's tables

Written by `run.py`; [README.md](README.md) has the methods. Scores are points out of 100.
These results took {hours:.1f} core-hours.

## The six tasks, on their dev sets

Each cell is the median over fine-tuning seeds, with their range. p is from Welch's test on the
seeds, so it leaves out the noise of pretraining and of the dev sets themselves.

{comparison(results, SIX, with_mean=True)}

## Data that played no part in the recipe

{comparison(results, OTHERS, with_mean=False)}

## The trials

One pretraining seed each, scored on the training data alone. [`trials.py`](trials.py) has the
settings. The speedrun has 15 times the compute of the trials above it. All models have the same
learning rates, which on CoNLL are too high for BERT-Tiny.

{ingredients(results)}

## Sizes

Of the encoder, without a head.

{sizes()}
"""


def write(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "tables.md").write_text(tables(Results(paths.resolve(out) / "results")))
