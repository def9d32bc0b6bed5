"""The speedrun's measurements, each with all the settings that its result depends on."""

from typing import Any

import scoring
import trials

from encoder_jax import validation
from encoder_jax.config import presets
from encoder_jax.study.results import Measurement

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"


def _of(label: str, model: dict[str, Any] | str, method: dict[str, Any]) -> Measurement:
    """`model` is the settings that pretrain it, or a hub's name."""
    if isinstance(model, str):
        return Measurement(label, method | {"model": model})
    return Measurement(label, method, model)


MODELS = {
    "speedrun": validation.flatten(presets.with_defaults("speedrun")),
    "BERT-Tiny": BERT_TINY,
}
_TRIED = {name: trials.settings(name) for name in (trials.START, *trials.TRIALS)} | MODELS
_FOLDS = {name: task.folds for name, task in scoring.TASKS.items() if task.folds > 1}
TRIALS = {
    name: _of(f"trial: {name}", model, {"tasks": scoring.QUICK, "folds": _FOLDS})
    for name, model in _TRIED.items()
}

_SEARCH = {"rates": scoring.RATES, "first": scoring.FIRST_RATE}
_METHODS = {
    name: task._asdict() | _SEARCH | scoring.SHORTER_SEARCH.get(name, {})
    for name, task in scoring.TASKS.items()
}
_METHODS |= {name: task._asdict() for name, task in scoring.UNSEEN.items()}
_METHODS["SciFact"] = scoring.CROPS
FINAL = {
    (name, task): _of(f"{name} on {task}", model, {"task": task} | method)
    for name, model in MODELS.items()
    for task, method in _METHODS.items()
}
EVERY = *TRIALS.values(), *FINAL.values()
