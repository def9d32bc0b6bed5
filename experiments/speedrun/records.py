"""One JSON file for each result, named for all the settings that it depends on."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import scoring
import trials

from encoder_jax import paths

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


SEARCH = {
    name: _quick(name, trials.settings(name), scoring.QUICK_RATE)
    for name in (trials.START, *trials.TRIALS)
}
# The rate that suits our models is too high for it.
REFERENCE = {
    name: _quick(name, BERT_TINY, rate)
    for name, rate in {"BERT-Tiny at 3e-4": 3e-4, "BERT-Tiny at 1e-3": 1e-3}.items()
}
