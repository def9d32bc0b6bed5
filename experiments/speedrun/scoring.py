"""Scores a model: quickly, on training data alone, or in full, on the dev sets."""

import functools
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import encoder_jax
from encoder_jax import paths
from encoder_jax.config.finetune import TuningConfig
from encoder_jax.datasets.benchmarks import find_task
from encoder_jax.datasets.examples import Dataset
from encoder_jax.datasets.retrieval import RetrievalSource
from encoder_jax.datasets.source import LabelledSource, hold_out
from encoder_jax.errors import Diverged
from encoder_jax.finetuning.splits import MAIN, Splits
from encoder_jax.finetuning.supervised import SupervisedTuning


class Task(NamedTuple):
    name: str  # For `--task`.
    folder: str
    metric: str
    seeds: int = 3
    folds: int = 1  # Small tasks are cross-validated, since one held-out split would be too noisy.


TASKS = {
    "CoNLL": Task("conll2003", "conll2003", "f1"),
    "UD": Task("ud", "ud_english_ewt", "accuracy"),
    "SST-2": Task("sst2", "glue", "accuracy"),
    "STS-B": Task("stsb", "glue", "spearman", seeds=10),
    "MRPC": Task("mrpc", "glue", "accuracy", seeds=10, folds=3),
    "RTE": Task("rte", "glue", "accuracy", seeds=10, folds=3),
}
# These played no part in choosing the recipe, and get no search.
UNSEEN = {"MNLI": Task("mnli", "glue", "accuracy"), "QQP": Task("qqp", "glue", "accuracy")}
# The "crops" step of experiments/retrieval, whose settings were chosen for BERT-Tiny.
CROPS = {"steps": 600, "batch_size": 64, "seq_len": 96, "optimizer.learning_rate": 1e-3}
CROPS |= {"retrieval.query_len": 24, "retrieval.max_length": 256}
RATE = "optimizer.learning_rate"
# The short fine-tuning runs that score a trial.
QUICK: dict[str, dict[str, Any]] = {
    "CoNLL": {"epochs": 1, RATE: 2e-3},
    "UD": {"epochs": 1, RATE: 2e-3},
    "SST-2": {"steps": 600, RATE: 1e-3},
    "STS-B": {"epochs": 3, RATE: 3e-4},
    "MRPC": {"steps": 200, RATE: 3e-4},
    "RTE": {"steps": 150, RATE: 3e-4},
}
RATES = 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2
FIRST_RATE = 3e-4  # What `finetune` would use at this width.
SHORTER_SEARCH = {"SST-2": {"epochs": 1}}  # It is by far the largest task.
_HELD, _SENTENCE_WORDS, _PHRASE_WORDS = 0.2, 10, 3


class Scorer:
    def __init__(self, model: Path | str, data: Path, workdir: Path):
        self.model, self.data, self.workdir = model, data, workdir

    def quick(self) -> dict[str, Any]:
        scores = {task: self.held_out_score(task, settings) for task, settings in QUICK.items()}
        return {"scores": scores, "data": self._fingerprints(*QUICK)}

    def searched(self, task: str) -> dict[str, Any]:
        """Searches on the training data, then tunes on all of it and scores dev."""
        shorter = SHORTER_SEARCH.get(task, {})
        tried = search(lambda settings: self.held_out_score(task, settings | shorter))
        chosen = max(tried, key=_score)["settings"]
        found = {"search": tried, "chosen": chosen, "data": self._fingerprints(task)}
        return found | self._over_seeds(TASKS[task], chosen)

    def unseen(self, task: str) -> dict[str, Any]:
        spec = UNSEEN[task]
        train = LabelledSource(find_task(spec.name), self.data / spec.folder).read("train")
        return self._over_seeds(spec, {}) | {"data": {task: train.fingerprint}}

    def scifact(self) -> dict[str, Any]:
        """Trains an embedder on unlabelled crops of the corpus, and scores the test queries."""
        data, folder = self.data / "beir" / "scifact", self.workdir / "scifact"
        encoder_jax.finetune(self.model, "embedding", next(data.glob("corpus.*")), folder, CROPS)
        score = encoder_jax.evaluate(folder, "retrieval", data)["metrics"]["ndcg@10"]
        fingerprint = RetrievalSource(data).read("test").fingerprint
        return {"seeds": [score], "data": {"SciFact": fingerprint}}

    def held_out_score(self, task: str, settings: dict[str, Any]) -> float:
        """The mean over the folds, each with its own seed. It reads only the training data."""
        config, scores = TuningConfig.of(settings | {"eval_rows": 0}), []
        for fold, (train, held) in enumerate(training_folds(task, self.data, TASKS[task].folds)):
            splits = Splits.of(train, train, {MAIN: held}, config)
            folder = self.workdir / f"{task}-{paths.fingerprint(settings)[:8]}-{fold}"
            result = SupervisedTuning(self.model, splits, config).run(folder, seed=fold)
            scores.append(result["metrics"][TASKS[task].metric])
        return statistics.mean(scores)

    def _over_seeds(self, task: Task, settings: dict[str, Any]) -> dict[str, Any]:
        """A seed that diverges has no score."""
        data, workdir = self.data / task.folder, self.workdir / f"{task.name}-dev"
        summary = encoder_jax.finetune(
            self.model, task.name, data, workdir, settings | {"eval_rows": 0}, seeds=task.seeds
        )
        runs = summary["seeds"]
        found = {"seeds": [run.get("metrics", {}).get(task.metric) for run in runs]}
        if task.name == "mrpc":  # The only GLUE task whose test labels are public.
            found["test"] = [
                encoder_jax.evaluate(run["folder"], "mrpc", data, split="test")["metrics"][
                    task.metric
                ]
                if "metrics" in run
                else None
                for run in runs
            ]
        return found | {"majority": summary["majority"]}

    def _fingerprints(self, *tasks: str) -> dict[str, str]:
        return {task: training_folds(task, self.data)[0][1].fingerprint for task in tasks}


def search(score: Callable[[dict[str, Any]], float]) -> list[dict[str, Any]]:
    """Tries learning rates until both neighbours of the best are worse."""

    def attempt(settings: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"settings": settings, "score": score(settings)}
        except Diverged:
            return {"settings": settings, "score": None}

    tried, best = {}, RATES.index(FIRST_RATE)
    while new := sorted({best - 1, best, best + 1} & {*range(len(RATES))} - {*tried}):
        tried |= {i: attempt({RATE: RATES[i]}) for i in new}
        best = max(tried, key=lambda i: _score(tried[i]))
    return list(tried.values())


def _score(attempt: dict[str, Any]) -> float:
    return -math.inf if attempt["score"] is None else attempt["score"]


@functools.cache
def training_folds(task: str, data: Path, folds: int = 1) -> list[tuple[Dataset, Dataset]]:
    """Splits the training data into (train, held out). With one fold, a fifth is held out."""
    name, folder, *_ = TASKS[task]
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
