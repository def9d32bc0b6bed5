"""Scores a model: quickly, on training data alone, or in full, on the dev sets."""

import functools
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import encoder_jax
from encoder_jax import paths
from encoder_jax.config.finetune import TuningConfig
from encoder_jax.datasets.benchmarks import find_task
from encoder_jax.datasets.examples import Dataset
from encoder_jax.datasets.source import LabelledSource, hold_out
from encoder_jax.errors import Diverged
from encoder_jax.finetuning.splits import MAIN, Splits
from encoder_jax.finetuning.supervised import SupervisedTuning
from encoder_jax.study.evaluations import Probe, Subject

# Each task's name for `--task`, its folder and its metric.
TASKS = {
    "CoNLL": ("conll2003", "conll2003", "f1"),
    "UD": ("ud", "ud_english_ewt", "accuracy"),
    "SST-2": ("sst2", "glue", "accuracy"),
    "STS-B": ("stsb", "glue", "spearman"),
    "MRPC": ("mrpc", "glue", "accuracy"),
    "RTE": ("rte", "glue", "accuracy"),
}
RATE, QUICK_RATE, PROBE = "optimizer.learning_rate", 2e-3, "UD probe"
# The short fine-tuning runs that score a trial on single texts and STS-B.
QUICK: dict[str, dict[str, Any]] = {
    "CoNLL": {"epochs": 1},
    "SST-2": {"steps": 600, "pooling": "mean"},
    "STS-B": {"epochs": 3, "pooling": "mean"},
}
# Those that score a trial on all six tasks.
SIX_TASKS: dict[str, dict[str, Any]] = {
    "CoNLL": {"epochs": 1, RATE: 2e-3},
    "UD": {"epochs": 1, RATE: 2e-3},
    "SST-2": {"steps": 600, RATE: 1e-3},
    "STS-B": {"epochs": 3, RATE: 3e-4},
    "MRPC": {"steps": 200, RATE: 3e-4},
    "RTE": {"steps": 150, RATE: 3e-4},
}
FOLDS = {"MRPC": 3, "RTE": 3}  # These are too small for one held-out split to rank trials.
RATES, SEEDS = (3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2), 3
FIRST_RATE = 3e-4  # What `finetune` would use at this width.
SHORTER_SEARCH = {"SST-2": {"epochs": 1}}  # It is by far the largest task.
_HELD, _SENTENCE_WORDS, _PHRASE_WORDS = 0.2, 10, 3


class Scorer:
    def __init__(self, model: Path | str, data: Path, workdir: Path):
        self.model, self.data, self.workdir = model, data, workdir

    def quick(self, rate: float) -> dict[str, float]:
        probe = Probe(*TASKS["UD"][:2])
        subject = Subject(self.model, 0, lifted=False, searching=True, workdir=self.workdir)
        return {PROBE: probe.score(subject, probe.read(str(self.data)))["validation"]} | {
            task: self.held_out_score(task, settings | {RATE: rate})
            for task, settings in QUICK.items()
        }

    def six_tasks(self) -> dict[str, float]:
        return {
            task: self.held_out_score(task, settings, FOLDS.get(task, 1))
            for task, settings in SIX_TASKS.items()
        }

    def full(self, task: str) -> dict[str, Any]:
        """Searches on a held-out split, then tunes on all the training data and scores dev."""
        name, folder, metric = TASKS[task]
        shorter = SHORTER_SEARCH.get(task, {})
        tried = search(
            lambda settings: self.held_out_score(task, settings | shorter), pooled=folder == "glue"
        )
        chosen, workdir = max(tried, key=_score)["settings"], self.workdir / f"{task}-dev"
        data = self.data / folder
        summary = encoder_jax.finetune(self.model, name, data, workdir, chosen, seeds=SEEDS)
        seeds = [run.get("metrics", {}).get(metric) for run in summary["seeds"]]
        return {"search": tried, "chosen": chosen, "seeds": seeds, "majority": summary["majority"]}

    def held_out_score(self, task: str, settings: dict[str, Any], folds: int = 1) -> float:
        """The mean over the folds, each with its own seed. It reads only the training data."""
        config, scores = TuningConfig.of(settings | {"eval_rows": 0}), []
        for fold, (train, held) in enumerate(training_folds(task, self.data, folds)):
            splits = Splits.of(train, train, {MAIN: held}, config)
            folder = self.workdir / f"{task}-{paths.fingerprint(settings)[:8]}-{fold}"
            result = SupervisedTuning(self.model, splits, config).run(folder, seed=fold)
            scores.append(result["metrics"][TASKS[task][2]])
        return statistics.mean(scores)


def search(score: Callable[[dict[str, Any]], float], pooled: bool) -> list[dict[str, Any]]:
    """For each pooling, tries rates until both neighbours of the best are worse."""

    def attempt(settings: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"settings": settings, "score": score(settings)}
        except Diverged:
            return {"settings": settings, "score": None}

    def climb(shared: dict[str, Any]) -> list[dict[str, Any]]:
        tried, best = {}, RATES.index(FIRST_RATE)
        while new := sorted({best - 1, best, best + 1} & {*range(len(RATES))} - {*tried}):
            tried |= {i: attempt(shared | {RATE: RATES[i]}) for i in new}
            best = max(tried, key=lambda i: _score(tried[i]))
        return list(tried.values())

    return climb({}) + (climb({"pooling": "mean"}) if pooled else [])


def _score(attempt: dict[str, Any]) -> float:
    return -math.inf if attempt["score"] is None else attempt["score"]


@functools.cache
def training_folds(task: str, data: Path, folds: int = 1) -> list[tuple[Dataset, Dataset]]:
    """Splits the training data into (train, held out). With one fold, a fifth is held out."""
    name, folder, _ = TASKS[task]
    rest = LabelledSource(find_task(name), data / folder).read("train")
    if folds == 1:
        split = hold_out(rest, _HELD, "the search")
        return [without_shared_phrases(*split) if name == "sst2" else split]
    parts = []
    for remaining in range(folds, 1, -1):
        rest, held = hold_out(rest, 1 / remaining, "cross-validation")
        parts.append(held)
    parts.append(rest)
    return [
        (rest.with_examples([e for part in parts if part is not held for e in part.examples]), held)
        for held in parts
    ]


def without_shared_phrases(train: Dataset, held: Dataset) -> tuple[Dataset, Dataset]:
    """SST-2 lists each sentence's phrases too, so a plain split would reward learning by heart."""

    def only(dataset: Dataset, keep: Callable[[str], bool]) -> Dataset:
        return dataset.with_examples([e for e in dataset.examples if keep(e.texts[0].strip())])

    known = "\n".join(example.texts[0] for example in train.examples)
    held = only(held, lambda text: len(text.split()) >= _SENTENCE_WORDS and text not in known)
    hidden = "\n".join(example.texts[0] for example in held.examples)
    return only(train, lambda text: len(text.split()) < _PHRASE_WORDS or text not in hidden), held
