"""The speedrun's tables and figure, from the results that there are."""

import dataclasses
import statistics
from pathlib import Path
from typing import Any

import records
import scoring
import trials
from matplotlib.figure import Figure

from encoder_jax import paths
from encoder_jax.config.pretrain import RunConfig
from encoder_jax.model import EncoderConfig, cost
from encoder_jax.model.network import Architecture, Blueprint
from encoder_jax.study.results import Measurement, Results
from encoder_jax.study.tables import markdown

COLUMNS, MISSING, LENGTH = [scoring.PROBE, *scoring.QUICK, "Mean"], "…", 128
PRESET = "the preset: 10× the compute"
BERT_TINY = EncoderConfig.of(layers=2, width=128, heads=2, mlp_width=512, pooler=True)


def quick_scores(*alternatives: Measurement, results: Results) -> dict[str, float] | None:
    """In points, and on each task the best of the alternatives."""
    found = [results.get(record) for record in alternatives]
    if not all(found):
        return None
    scores = {key: 100 * max(r["scores"][key] for r in found) for key in found[0]["scores"]}
    return scores | {"Mean": statistics.mean(scores.values())}


def trial_table(columns: list[str], scores: dict[str, Any], parents: dict[str, str]) -> str:
    lines = []
    for name, points in scores.items():
        parent = parents.get(name, "")
        cells = [f"{points[key]:.1f}" if points else MISSING for key in columns]
        comparable = points and scores.get(parent)
        change = f"{points['Mean'] - scores[parent]['Mean']:+.1f}" if comparable else ""
        lines.append([name, *cells, change, parent])
    return markdown(["Trial", *columns, "Change", "From"], lines)


def ingredients(results: Results) -> str:
    scores = {
        name: quick_scores(record, results=results) for name, record in records.TRIALS.items()
    }
    scores[PRESET] = quick_scores(records.WHOLE_RUN, results=results)
    scores["BERT-Tiny"] = quick_scores(*records.REFERENCE, results=results)
    parents = {name: parent for name, (parent, _) in trials.TRIALS.items()} | {PRESET: trials.BEST}
    return trial_table(COLUMNS, scores, parents)


def pair_ingredients(results: Results) -> str:
    scores = {
        name: quick_scores(record, results=results) for name, record in records.PAIR_TRIALS.items()
    }
    parents = {name: parent for name, (parent, _) in trials.PAIR_TRIALS.items()}
    return trial_table([*scoring.SIX_TASKS, "Mean"], scores, parents)


def dev_scores(results: Results) -> str:
    lines = []
    for model in records.MODELS:
        found = [results.get(records.FINAL[model, task]) for task in scoring.TASKS]
        seeds = [[100 * (score or 0) for score in r["seeds"]] if r else None for r in found]
        cells = [
            f"{statistics.median(points):.1f} ({min(points):.1f} to {max(points):.1f})"
            + " †" * (None in result["seeds"])
            if points
            else MISSING
            for points, result in zip(seeds, found, strict=True)
        ]
        mean = f"{statistics.mean(map(statistics.median, seeds)):.1f}" if all(seeds) else MISSING
        lines.append([model, *cells, mean])
    return markdown(["", *scoring.TASKS, "Mean"], lines)


def size(encoder: EncoderConfig) -> tuple[int, int, int]:
    """Parameters, those outside the lookup tables, and the FLOPs of a forward pass per token."""
    blueprint = Blueprint(Architecture(encoder).build)
    every, tables = (cost.parameter_count(blueprint, encoder, p) for p in ("", "encoder/embed"))
    return every, every - tables, cost.stack_flops(encoder, LENGTH) // LENGTH


def encoder_of(settings: dict[str, Any]) -> EncoderConfig:
    config = RunConfig.of(settings)
    return dataclasses.replace(config.model, vocab_size=config.tokenizer.vocab_size)


def sizes() -> str:
    encoders = {"speedrun": encoder_of(records.MODELS["speedrun"]), "BERT-Tiny": BERT_TINY}
    lines = (
        [name, f"{e.layers} × {e.width}", *(f"{n:,}" for n in (e.vocab_size, *size(e)))]
        for name, e in encoders.items()
    )
    counts = "Parameters", "Not embeddings", f"Inference FLOPs per token, at length {LENGTH}"
    return markdown(["", "Layers × width", "Vocabulary", *counts], lines)


def tables(results: Results, pair_results: Results) -> str:
    found = *results.by_key.values(), *pair_results.by_key.values()
    hours = sum(result["cpu_seconds"] for result in found) / 3600
    return f"""# The speedrun's tables

Written by `run.py`; [README.md](README.md) has the methods. Points out of 100.
{MISSING} is not run yet. These results took {hours:.1f} core-hours.

## On the dev sets

The median of three seeds, and their range. † includes a seed that diverged, counted as 0.

{dev_scores(results)}

## What each ingredient buys

One seed, on held-out splits of the training data. [`trials.py`](trials.py) has the settings.

{ingredients(results)}

## What helps with sentence pairs

One pretraining seed. MRPC and RTE are cross-validated in three folds of their training data, and
the other tasks are scored on a held-out fifth of theirs. All models have the same learning rates,
which on the first three tasks are too high for BERT-Tiny, so compare with it on the pairs only.

{pair_ingredients(pair_results)}

## Sizes

Of the encoder, without a head.

{sizes()}
"""


def curve(results: Results) -> Figure:
    figure = Figure((10, 2.9), layout="constrained")
    panels = figure.subplots(1, len(COLUMNS), sharex=True)
    lines = {key: [records.TRIALS[name] for name in names] for key, names in trials.CURVES.items()}
    [*lines.values()][-1].append(records.WHOLE_RUN)
    points = {
        label: {
            run.settings["flops"]: scores
            for run in runs
            if (scores := quick_scores(run, results=results))
        }
        for label, runs in lines.items()
    }
    start = records.TRIALS[trials.START]
    plain, reference = (
        quick_scores(start, results=results),
        quick_scores(*records.REFERENCE, results=results),
    )
    for panel, key in zip(panels, COLUMNS, strict=True):
        for label, line in points.items():
            panel.plot(list(line), [scores[key] for scores in line.values()], "o-", label=label)
        if plain:
            panel.plot(start.settings["flops"], plain[key], "s", label="no duplicate detection")
        if reference:
            panel.axhline(reference[key], color="0.4", linestyle="--", label="BERT-Tiny")
        panel.set(title=key, xscale="log", xlim=(1e13, 1.2 * records.WHOLE_RUN.settings["flops"]))
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.supxlabel("pretraining FLOPs", fontsize="medium")
    figure.supylabel("points, on held-out training data", fontsize="medium")
    return figure


def write(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results, pair_results = (Results(paths.resolve(out) / name) for name in records.FOLDERS)
    (out / "tables.md").write_text(tables(results, pair_results))
    curve(results).savefig(out / "curve.png", dpi=110, metadata={"Software": None})
