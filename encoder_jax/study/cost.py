"""What a study still has to run, and what that will cost."""

import statistics
from collections.abc import Callable
from typing import Any

from encoder_jax.study.results import Result
from encoder_jax.study.runs import Run
from encoder_jax.study.schedule import SEARCH_SEED, Schedule


def estimate(schedule: Schedule, wanted: Callable[[Run], bool]) -> dict[str, Any]:
    """A search that is under way counts at its present length, and its arm as it stands."""
    study, known = schedule.study, {run.key: run for run in schedule.runs()}
    left = schedule.missing(wanted)
    for arm in study.arms:
        if schedule.main_run(arm, study.first_budget, 0) is None:
            seeds = range(study.seeds)
            runs = [schedule.nominal(arm, name, seed) for name in study.budgets for seed in seeds]
            begun = [sweep.setting for sweep in schedule.sweeps(arm)]
            later = sum(len(v) for key, v in study.arms[arm].search.items() if key not in begun)
            runs += [schedule.nominal(arm, study.first_budget, SEARCH_SEED)] * later
            left += filter(wanted, runs)
    done = [(run, own) for run in known.values() if (own := schedule.results.get(run))]
    timed = [(run, own) for run, own in done if "cost" in own and "failed" not in own]
    return {
        "done": len(done),
        "to_run": len(left),
        "flops": sum(run.flops for run in left),
        "estimated_hours": sum(_seconds(run, timed) for run in left) / 3600 if timed else None,
        "outdated": len(schedule.results.by_key) - len(done),
    }


def _seconds(run: Run, timed: list[tuple[Run, Result]]) -> float:
    """At the pace of the runs most like it, since fine-tuning takes far longer than a probe."""

    def likeness(other: Run) -> tuple[bool, bool]:
        return other.evaluations.keys() == run.evaluations.keys(), other.budget == run.budget

    most = max(likeness(other) for other, _ in timed)
    return statistics.fmean(
        run.flops * own["cost"]["seconds"] / own["cost"]["flops"]
        + len(run.readings) * (own["seconds"] - own["cost"]["seconds"]) / len(other.readings)
        for other, own in timed
        if likeness(other) == most
    )


def describe(cost: dict[str, Any]) -> str:
    text = f"{cost['done']} runs are done."
    if cost["to_run"]:
        text += f" About {cost['to_run']} are to run, with {cost['flops']:.2g} pretraining FLOPs"
        hours = cost["estimated_hours"]
        text += f": an estimated {hours:.1f} hours, at the pace of those done." if hours else "."
    if cost["outdated"]:
        text += f" {cost['outdated']} results have other settings than the study's, and are unused."
    return text
