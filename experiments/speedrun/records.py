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


def _quick(label: str, model: dict[str, Any] | str, rate: float) -> Measurement:
    return _of(label, model, {"tasks": scoring.QUICK, "rate": rate})


TRIALS = {
    name: _quick(name, trials.settings(name), scoring.QUICK_RATE)
    for name in (trials.START, *trials.TRIALS)
}
# The rate that suits our models is too high for it.
REFERENCE = [_quick(f"BERT-Tiny at {rate:g}", BERT_TINY, rate) for rate in (3e-4, 1e-3)]

_SPEEDRUN = validation.flatten(presets.with_defaults("speedrun"))
_SHAPE = {k: v for k, v in _SPEEDRUN.items() if k.startswith(("model.", "tokenizer."))}
MODELS = {
    "speedrun": _SPEEDRUN,
    "BERT-Tiny": BERT_TINY,
    # One step, too small to move a weight.
    "unpretrained": _SHAPE | {"steps": 1, "batch_size": 8, "seq_len": 64, scoring.RATE: 1e-30},
}
PAIR_TRIALS = {
    name: _of(f"pairs: {name}", model, {"tasks": scoring.SIX_TASKS, "folds": scoring.FOLDS})
    for name, model in (trials.pair_settings(_SPEEDRUN) | {"BERT-Tiny": BERT_TINY}).items()
}
WHOLE_RUN = _quick("speedrun", _SPEEDRUN, scoring.QUICK_RATE)
FINAL = {
    (name, task): _of(
        f"{name} on {task}",
        model,
        {"task": task, "rates": scoring.RATES, "first": scoring.FIRST_RATE}
        | scoring.SHORTER_SEARCH.get(task, {}),
    )
    for name, model in MODELS.items()
    for task in scoring.TASKS
}
EVERY = *TRIALS.values(), *REFERENCE, WHOLE_RUN, *FINAL.values()
# Each folder of results. The two searches hold out different examples, so they cannot share one.
FOLDERS = {"results": EVERY, "pair_results": tuple(PAIR_TRIALS.values())}
