"""What a study still has to run, and what that will cost."""

from collections.abc import Callable
from typing import Any

from encoder_jax.study.runs import Run
from encoder_jax.study.schedule import Schedule


def estimate(schedule: Schedule, wanted: Callable[[Run], bool]) -> dict[str, Any]:
    """A search that is under way counts at its present length, and its arm as it stands."""
    study, known = schedule.study, {run.key for run in schedule.runs()}
    left = schedule.missing(wanted)
    for arm in study.arms:
        if schedule.main_run(arm, study.first_budget, 0) is None:
            runs = [schedule.nominal(arm, budget) for budget in study.budgets] * study.seeds
            begun = [sweep.setting for sweep in schedule.sweeps(arm)]
            later = sum(len(v) for key, v in study.arms[arm].search.items() if key not in begun)
            left += filter(wanted, runs + runs[:1] * later)
    done = [result for key, result in schedule.results.by_key.items() if key in known]
    timed = [result for result in done if "cost" in result]
    flops = sum(run.flops for run in left)
    hours = None
    if timed:
        seconds = sum(r["cost"]["seconds"] for r in timed) / sum(r["cost"]["flops"] for r in timed)
        scoring = sum(result["seconds"] - result["cost"]["seconds"] for result in timed)
        hours = (flops * seconds + len(left) * max(0, scoring) / len(timed)) / 3600
    return {
        "done": len(done),
        "to_run": len(left),
        "flops": flops,
        "estimated_hours": hours,
        "outdated": len(schedule.results.by_key) - len(done),
    }


def describe(cost: dict[str, Any]) -> str:
    text = f"{cost['done']} runs are done."
    if cost["to_run"]:
        text += f" About {cost['to_run']} are to run, with {cost['flops']:.2g} pretraining FLOPs"
        hours = cost["estimated_hours"]
        text += f": an estimated {hours:.1f} hours, at the pace of those done." if hours else "."
    if cost["outdated"]:
        text += f" {cost['outdated']} results have other settings than the study's, and are unused."
    return text
