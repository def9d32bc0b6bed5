"""What a study still has to run, and what that will cost."""

import statistics
from collections.abc import Callable
from typing import Any

from encoder_jax.study.results import Result
from encoder_jax.study.runs import Run
from encoder_jax.study.schedule import SEARCH_SEED, Schedule

# For a study with no results yet: the speed of the standard cpu model on one core with bfloat16.
_USUAL_FLOP_RATE, _USUAL_SCORING_SECONDS = 1.5e11, 20


def estimate(
    schedule: Schedule, wanted: Callable[[Run], bool], published: Schedule | None = None
) -> dict[str, Any]:
    """Counts the runs that are left. An unfinished search is assumed to need no further trials."""
    study, known = schedule.study, {run.key: run for run in schedule.runs()}
    left = schedule.missing(wanted)
    for arm in study.arms:
        if schedule.main_run(arm, study.first_budget, 0) is None:
            budgets = [name for name in study.budgets if arm in study.arms_at(name)]
            runs = [schedule.nominal(arm, b, seed) for b in budgets for seed in range(study.seeds)]
            begun = [sweep.setting for sweep in schedule.sweeps(arm)]
            later = sum(len(v) for key, v in study.arms[arm].search.items() if key not in begun)
            runs += [schedule.nominal(arm, study.search_budget, SEARCH_SEED)] * later
            left += filter(wanted, runs)
    done = [(run, result) for run in known.values() if (result := schedule.results.get(run))]
    timed = _timed(schedule)
    pace = "the runs that are done"
    if not timed:
        timed = _timed(published) if published else []
        pace = "the published runs" if timed else "a small model on one CPU core"
    return {
        "done": len(done),
        "to_run": len(left),
        "flops": sum(map(schedule.own_flops, left)),
        "estimated_hours": sum(_seconds(schedule, run, timed) for run in left) / 3600,
        "pace": pace,
        "outdated": len(schedule.results.by_key) - len(done),
    }


def _timed(schedule: Schedule) -> list[tuple[Run, Result]]:
    done = ((run, schedule.results.get(run) or {}) for run in schedule.runs())
    return [(run, result) for run, result in done if "cost" in result and "failed" not in result]


def _seconds(schedule: Schedule, run: Run, timed: list[tuple[Run, Result]]) -> float:
    """Estimated from the most similar runs, since fine-tuning takes far longer than a probe."""
    if not timed:
        training = schedule.own_flops(run) / _USUAL_FLOP_RATE
        return training + _USUAL_SCORING_SECONDS * len(run.readings)

    def likeness(other: Run) -> tuple[bool, bool]:
        return other.evaluations.keys() == run.evaluations.keys(), other.budget == run.budget

    most = max(likeness(other) for other, _ in timed)
    return statistics.fmean(
        schedule.own_flops(run) * result["cost"]["seconds"] / schedule.own_flops(other)
        + len(run.readings) * (result["seconds"] - result["cost"]["seconds"]) / len(other.readings)
        for other, result in timed
        if likeness(other) == most
    )


def describe(cost: dict[str, Any]) -> str:
    text = f"{cost['done']} runs are done."
    if cost["to_run"]:
        text += f" About {cost['to_run']} are to run, with {cost['flops']:.2g} pretraining FLOPs"
        text += (
            f": an estimated {cost['estimated_hours']:.1f} hours, at the pace of {cost['pace']}."
        )
    if cost["outdated"]:
        text += f" {cost['outdated']} results have other settings than the study's, and are unused."
    return text
