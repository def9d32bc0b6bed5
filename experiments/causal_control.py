"""Fine-tunes an untrained model under the causal mask, as compute_matched does at its top budget.

    python experiments/causal_control.py SQuAD --data CORPUS --benchmarks DATA --workdir DIR

The study's own control sees both sides, so it cannot tell what the mask does from what causal
pretraining does. The corpus gives the tokenizer. Prints a line for each seed.
"""

import argparse
import json
import pathlib
from collections.abc import Iterator

from encoder_jax import runtime
from encoder_jax.study import definition
from encoder_jax.study.running import Bench
from encoder_jax.study.runs import Run

STUDY = pathlib.Path(__file__).parent / "compute_matched"


class MaskKept(Run):
    readings = ("",)  # With its mask lifted, it is the study's control.


def controls(task: str, bench: Bench, scale: str = "cpu") -> Iterator[dict]:
    study, folder = definition.load(STUDY, scale)
    name, causal = f"tuned {task}", {"objective.name": "causal"}
    budget = next(budget for budget in study.budgets if name in study.evaluations_at(budget))
    for seed in range(study.seeds):
        run = Run.of(study, folder, definition.CONTROL, budget, seed, causal)
        run = MaskKept(run.arm, budget, run.values, {name: run.evaluations[name]}, False, folder)
        yield {"seed": seed} | bench.measure(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["NER", "SST-2", "SQuAD"])
    for flag in "--data", "--benchmarks", "--workdir":
        parser.add_argument(flag, required=True)
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    runtime.log_to_console()
    for result in controls(flags.task, Bench(flags.data, flags.benchmarks, flags.workdir, None)):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
