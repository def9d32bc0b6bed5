"""One JSON file for each result, named for all the settings that it depends on."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import scoring
import trials

from encoder_jax import paths, validation
from encoder_jax.checkpoint.run_folder import MAY_CHANGE
from encoder_jax.config import presets

FORMAT, FORMAT_VERSION = "encoder_jax speedrun result", 1
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"


class Record(NamedTuple):
    label: str
    model: dict[str, Any] | str  # The settings that pretrain it, or a hub's name.
    method: dict[str, Any]

    @property
    def model_name(self) -> str:
        return paths.fingerprint(self.model)[:12]

    def file(self, out: Path) -> Path:
        stem = re.sub(r"[^\w.]+", "_", self.label).strip("_")
        return out / "results" / f"{stem}-{paths.fingerprint([self.model, self.method])[:8]}.json"

    def read(self, out: Path) -> dict[str, Any] | None:
        file = self.file(out)
        return paths.read_versioned(file, FORMAT, FORMAT_VERSION) if file.exists() else None

    def write(self, out: Path, outcome: dict[str, Any]) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        paths.make_folder(self.file(out).parent)
        paths.write_json(self.file(out), header | self._asdict() | outcome)


def _quick(label: str, model: dict[str, Any] | str, rate: float) -> Record:
    return Record(label, model, {"tasks": scoring.QUICK, "rate": rate})


TRIALS = {
    name: _quick(name, trials.settings(name), scoring.QUICK_RATE)
    for name in (trials.START, *trials.TRIALS)
}
# The rate that suits our models is too high for it.
REFERENCE = [_quick(f"BERT-Tiny at {rate:g}", BERT_TINY, rate) for rate in (3e-4, 1e-3)]


def _preset(name: str) -> dict[str, Any]:
    """Without settings at their default, so that a new setting does not outdate a result."""
    own, usual = (validation.flatten(presets.with_defaults(config)) for config in (name, {}))
    return {k: v for k, v in own.items() if v != usual.get(k) and not k.startswith(MAY_CHANGE)}


_SPEEDRUN = _preset("speedrun")
_SHAPE = {k: v for k, v in _SPEEDRUN.items() if k.startswith(("model.", "tokenizer."))}
MODELS = {
    "speedrun": _SPEEDRUN,
    "BERT-Tiny": BERT_TINY,
    # One step, too small to move a weight.
    "unpretrained": _SHAPE | {"steps": 1, "batch_size": 8, "seq_len": 64, scoring.RATE: 1e-30},
}
WHOLE_RUN = _quick("speedrun", _SPEEDRUN, scoring.QUICK_RATE)
FINAL = {
    (name, task): Record(
        f"{name} on {task}",
        model,
        {"task": task, "rates": scoring.RATES, "first": scoring.FIRST_RATE}
        | scoring.SHORTER_SEARCH.get(task, {}),
    )
    for name, model in MODELS.items()
    for task in scoring.TASKS
}
EVERY = *TRIALS.values(), *REFERENCE, WHOLE_RUN, *FINAL.values()
