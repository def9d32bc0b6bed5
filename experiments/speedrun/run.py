"""Runs what is missing of the speedrun, and rewrites its tables and figure.

    python experiments/speedrun/run.py --data DATA --workdir runs/speedrun

DATA holds wikipedia_en, books_en, conll2003, ud_english_ewt and glue. Without it, only reports.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import records
import report
import scoring

import encoder_jax
from encoder_jax import paths, runtime
from encoder_jax.checkpoint.run_folder import RunFolder
from encoder_jax.study.results import Measurement, Results

EVERYTHING = {
    record.arm: (folder, record) for folder, some in records.FOLDERS.items() for record in some
}


def pretrained(record: Measurement, data: Path, folder: Path) -> tuple[Path | str, dict]:
    """The model, and what it cost."""
    if not record.settings:
        return record.method["model"], {"data": {}}
    line = encoder_jax.pretrain(record.settings, data / "*_en" / "*.jsonl.gz", folder)
    corpus = (RunFolder(folder).record() or {})["run"]["data"]["fingerprint"]
    kept = {k: v for k, v in line.items() if k in ("step", "tokens", "flops") or "eval/" in k}
    return folder, {"data": {"corpus": corpus}, "pretraining": kept}


def measure(record: Measurement, data: Path, workdir: Path) -> dict[str, Any]:
    began = time.process_time()
    name = paths.fingerprint(record.identity["settings"] or record.method["model"])[:12]
    model, outcome = pretrained(record, data, workdir / "models" / name)
    scorer = scoring.Scorer(model, data, workdir / "tuned" / name)
    if task := record.method.get("task"):
        outcome |= scorer.full(task)
    elif "folds" in record.method:
        outcome["scores"] = scorer.six_tasks()
    else:
        outcome["scores"] = scorer.quick(record.method["rate"])
    for name in [task] if task else record.method["tasks"]:
        [(_, held)] = scoring.training_folds(name, data)
        outcome["data"][name] = held.fingerprint
    seconds = round(time.process_time() - began)
    return outcome | {"dtype": runtime.fastest_dtype(), "cpu_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("runs/speedrun"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    parser.add_argument(
        "--only", nargs="+", choices=EVERYTHING, metavar="NAME", default=list(EVERYTHING)
    )
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    runtime.log_to_console()
    for name in flags.only if flags.data else ():
        folder, record = EVERYTHING[name]
        results = Results(paths.resolve(flags.out) / folder)
        if not results.get(record):
            runtime.log.info("\nRun: %s.", name)
            results.add(record, measure(record, flags.data.resolve(), flags.workdir.resolve()))
            jax.clear_caches()
    report.write(flags.out)


if __name__ == "__main__":
    main()
