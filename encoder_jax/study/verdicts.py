"""Scores by seed, paired differences, and the rule that turns them into a verdict."""

import math
from typing import NamedTuple

import numpy as np
import scipy.stats

from encoder_jax.errors import UserError
from encoder_jax.study.definition import CONTROL, LIFTED, PRIMARY, Claim
from encoder_jax.study.results import Result, section
from encoder_jax.study.schedule import Schedule

CONFIDENCE = 0.95
# In points. Seeds that each get one example right agree exactly, which no interval doubts.
_LEAST_LEAD = 0.1


class Cell(NamedTuple):
    """One row's scores on one metric, in points out of 100. A seed that has not run is NaN."""

    scores: np.ndarray
    failed: np.ndarray  # These seeds count as their floor.
    floor: np.ndarray  # The same seed of the control, or chance if that is higher.

    @property
    def complete(self) -> bool:
        return not np.isnan(self.scores - self.floor).any()

    @property
    def at_floor(self) -> bool:
        lead = self.scores - self.floor
        return not (interval(lead)[0] > 0 and lead.mean() >= _LEAST_LEAD)


class Verdict(NamedTuple):
    outcome: str
    differences: np.ndarray | None = None


def interval(differences: np.ndarray) -> tuple[float, float]:
    """Student's, for the mean. One seed says nothing."""
    if len(differences) < 2:
        return -math.inf, math.inf
    quantile = scipy.stats.t.ppf((1 + CONFIDENCE) / 2, len(differences) - 1)
    margin = quantile * differences.std(ddof=1) / math.sqrt(len(differences))
    return differences.mean() - margin, differences.mean() + margin


def rows(schedule: Schedule) -> list[str]:
    """Each arm, a causal one with its mask and without, then the control."""
    found = []
    for arm in schedule.study.arms:
        found += [arm] + [arm + LIFTED] * schedule.nominal(arm, schedule.study.first_budget).causal
    return [*found, CONTROL]


def by_seed(schedule: Schedule, row: str, budget: str) -> list[Result | None]:
    arm = row.removesuffix(LIFTED)
    runs = (schedule.main_run(arm, budget, seed) for seed in range(schedule.study.seeds))
    return [schedule.results.get(run) if run else None for run in runs]


def cell(schedule: Schedule, row: str, budget: str, column: str) -> Cell | None:
    """None if the row's models cannot do the task."""
    if column == PRIMARY:
        parts = [cell(schedule, row, budget, name) for name in schedule.study.primary]
        scores, failed, floor = np.mean(np.array(parts, float), axis=0)
        return Cell(scores, failed > 0, floor)
    evaluations = schedule.study.evaluations_at(budget)
    name, _, metric = (column, "", "") if column in evaluations else column.rpartition(" ")

    def read(result: Result | None, row: str) -> tuple[float, float, bool] | None:
        """A score, chance, and whether it failed."""
        if result is None:
            return math.nan, math.nan, False
        own = result.get(section(row), {}).get(name, {})
        if own is None:
            return None
        chance = 0 if metric else 100 * own.get("chance", 0)
        if "metrics" not in own:
            return chance, chance, True
        if metric and metric not in own["metrics"]:
            raise UserError(f"{name} has no metric {metric}. It has: {', '.join(own['metrics'])}.")
        value = own["metrics"][metric] if metric else next(iter(own["metrics"].values()))
        return 100 * value, chance, False

    found = [read(result, row) for result in by_seed(schedule, row, budget)]
    if None in found:
        return None
    control = [read(r, CONTROL) or (0, 0, False) for r in by_seed(schedule, CONTROL, budget)]
    scores, _, failed = np.array(found, float).T
    floor = np.array(control, float)[:, :2].max(axis=1)
    return Cell(np.where(failed, floor, scores), failed > 0, floor)


def judge(schedule: Schedule, claim: Claim) -> Verdict:
    """Held or reversed if the interval of the paired differences leaves out 0."""
    budget = claim.budget or schedule.study.first_budget
    better, worse = (cell(schedule, r, budget, claim.metric) for r in (claim.better, claim.worse))
    if better is None or worse is None:
        return Verdict(f"{claim.worse if better else claim.better} cannot do this")
    if not (better.complete and worse.complete):
        return Verdict("not run yet")
    differences = better.scores - worse.scores
    if better.failed.any() or worse.failed.any():
        return Verdict("not resolved: a run failed", differences)
    low, high = interval(differences)
    if (better if differences.mean() > 0 else worse).at_floor and CONTROL not in (
        claim.better,
        claim.worse,
    ):
        return Verdict("not resolved: too near the control", differences)
    outcome = "held" if low > 0 else "reversed" if high < 0 else "not resolved at this scale"
    return Verdict(outcome, differences)
