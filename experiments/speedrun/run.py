"""Runs what is missing of the speedrun, and rewrites its tables.

    python experiments/speedrun/run.py --data DATA --workdir runs/speedrun

DATA holds wikipedia_en, books_en, conll2003, ud_english_ewt, glue and beir/scifact. Without it,
the script only writes the tables.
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

EVERYTHING = {record.arm: record for record in records.EVERY}


def pretrained(record: Measurement, data: Path, folder: Path) -> tuple[Path | str, dict]:
    """The model, and what it cost."""
    if not record.settings:
        return record.method["model"], {"data": {}}
    line = encoder_jax.pretrain(record.settings, data / "*_en" / "*.jsonl.gz", folder)
    corpus = (RunFolder(folder).record() or {})["run"]["data"]["fingerprint"]
    kept = {k: v for k, v in line.items() if k in ("step", "tokens", "flops") or "eval/" in k}
    return folder, {"data": {"corpus": corpus}, "pretraining": kept}


def scores(scorer: scoring.Scorer, task: str | None) -> dict[str, Any]:
    if task in scoring.TASKS:
        return scorer.searched(task)
    if task in scoring.UNSEEN:
        return scorer.unseen(task)
    return scorer.scifact() if task else scorer.quick()


def measure(record: Measurement, data: Path, workdir: Path) -> dict[str, Any]:
    began = time.process_time()
    name = paths.fingerprint(record.identity["settings"] or record.method["model"])[:12]
    model, cost = pretrained(record, data, workdir / "models" / name)
    found = scores(scoring.Scorer(model, data, workdir / "tuned" / name), record.method.get("task"))
    outcome = cost | found | {"data": cost["data"] | found["data"]}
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
        record, results = EVERYTHING[name], Results(paths.resolve(flags.out) / "results")
        if not results.get(record):
            runtime.log.info("\nRun: %s.", name)
            results.add(record, measure(record, flags.data.resolve(), flags.workdir.resolve()))
            jax.clear_caches()
    report.write(flags.out)


if __name__ == "__main__":
    main()
