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
from encoder_jax import runtime
from encoder_jax.checkpoint.run_folder import RunFolder
from encoder_jax.study.running import code_version

EVERYTHING = {record.label: record for record in records.EVERY}


def pretrained(record: records.Record, data: Path, workdir: Path) -> tuple[Path | str, dict]:
    """The model, and what it cost."""
    if isinstance(record.model, str):
        return record.model, {}
    folder = workdir / "models" / record.model_name
    line = encoder_jax.pretrain(record.model, data / "*_en" / "*.jsonl.gz", folder)
    corpus = (RunFolder(folder).record() or {})["run"]["data"]["fingerprint"]
    kept = {k: v for k, v in line.items() if k in ("step", "tokens", "flops") or "eval/" in k}
    return folder, {"corpus": corpus, "pretraining": kept}


def measure(record: records.Record, data: Path, workdir: Path) -> dict[str, Any]:
    began, code = time.process_time(), code_version()
    model, outcome = pretrained(record, data, workdir)
    scorer = scoring.Scorer(model, data, workdir / "tuned" / record.model_name)
    if task := record.method.get("task"):
        outcome |= scorer.full(task)
    else:
        outcome["scores"] = scorer.quick(record.method["rate"])
    tasks = [task] if task else scoring.QUICK
    outcome["cuts"] = {own: scoring.training_cut(own, data)[1].fingerprint for own in tasks}
    seconds = round(time.process_time() - began)
    return outcome | {"dtype": runtime.fastest_dtype(), "code": code, "cpu_seconds": seconds}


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
        if not (record := EVERYTHING[name]).read(flags.out):
            runtime.log.info("\nRun: %s.", name)
            record.write(flags.out, measure(record, flags.data.resolve(), flags.workdir.resolve()))
            jax.clear_caches()
    report.write(flags.out)


if __name__ == "__main__":
    main()
