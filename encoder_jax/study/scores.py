"""A study's scores, by row, budget and seed."""

import math
from typing import NamedTuple

import numpy as np

from encoder_jax import units
from encoder_jax.errors import UserError
from encoder_jax.study.definition import CONTROL, LIFTED, PRIMARY
from encoder_jax.study.results import Result, section
from encoder_jax.study.schedule import Schedule
from encoder_jax.study.statistics import Contrast

_MOST_BITS = 20.0  # Stands for a loss that could not be measured.


class Cell(NamedTuple):
    """One row's scores on one metric, as they are shown. A seed that has not run is NaN."""

    scores: np.ndarray
    failed: np.ndarray  # Which seeds failed. Their score is taken to be their floor.
    floor: np.ndarray  # The same seed of the control, or chance if that is better.
    unit: units.Unit

    @property
    def complete(self) -> bool:
        return not np.isnan(self.scores - self.floor).any()

    @property
    def at_floor(self) -> bool:
        """Whether it is not clearly better than its floor. One seed says nothing."""
        if len(self.scores) < 2:
            return True
        both = [self.unit.sign * values[:, None] for values in (self.scores, self.floor)]
        lead = Contrast(both[0], both[1], both).difference()
        # Seeds that each get one example right agree exactly, which no interval doubts.
        return not (lead.low > 0 and lead.value >= 10**-self.unit.decimals)


def rows(schedule: Schedule, budget: str = "") -> list[str]:
    """Each arm, a causal one also with bidirectional attention, and then the control."""
    budget = budget or schedule.study.first_budget
    runs = (schedule.nominal(arm, budget) for arm in schedule.study.arms_at(budget))
    return [*(run.arm + reading for run in runs for reading in run.readings), CONTROL]


def by_seed(schedule: Schedule, row: str, budget: str) -> list[Result | None]:
    arm = row.removesuffix(LIFTED)
    runs = (schedule.main_run(arm, budget, seed) for seed in range(schedule.study.seeds))
    return [schedule.results.get(run) if run else None for run in runs]


def cell(schedule: Schedule, row: str, budget: str, column: str) -> Cell | None:
    """Returns None if the row's models cannot do the task."""
    unit = schedule.study.unit(column)
    if column == PRIMARY:
        parts = (cell(schedule, row, budget, name) for name in schedule.study.primary)
        scores, failed, floor = np.mean(np.array([p[:3] for p in parts if p], float), axis=0)
        return Cell(scores, failed > 0, floor, unit)
    name, _, metric = schedule.study.locate(column)
    worst = 0.0 if unit.sign > 0 else _MOST_BITS

    def read(result: Result | None, row: str) -> tuple[float, float, bool] | None:
        """A score, chance if it has one, and whether it failed."""
        if result is None:
            return math.nan, math.nan, False
        scored = result.get(section(row), {}).get(name, {})
        if scored is None:
            return None
        chance = unit.factor * scored["chance"] if "chance" in scored and not metric else math.nan
        if "metrics" not in scored:
            return worst if math.isnan(chance) else chance, chance, True
        return unit.factor * _pick(scored["metrics"], name, metric), chance, False

    seeds = [read(result, row) for result in by_seed(schedule, row, budget)]
    if None in seeds:
        return None
    control = [
        read(r, CONTROL) or (worst, math.nan, False) for r in by_seed(schedule, CONTROL, budget)
    ]
    scores, _, failed = np.array(seeds, float).T
    floor = unit.sign * np.fmax(*unit.sign * np.array(control, float).T[:2])
    return Cell(np.where(failed, floor, scores), failed > 0, floor, unit)


def baseline(schedule: Schedule, budget: str, column: str) -> float | None:
    """The score of the lexical baseline, if the column has one. It is the same in every run."""
    study = schedule.study
    if column == PRIMARY and len(study.primary) > 1:
        return None
    name, _, metric = study.locate(study.primary[0] if column == PRIMARY else column)
    results = filter(None, by_seed(schedule, CONTROL, budget))
    levels = (next(results, {}).get("scores", {}).get(name) or {}).get("baseline")
    return levels and _pick(levels, name, metric)


def _pick(metrics: dict[str, float], name: str, metric: str) -> float:
    if metric and metric not in metrics:
        raise UserError(f"{name} has no metric {metric}. It has: {', '.join(metrics)}.")
    return metrics[metric] if metric else next(iter(metrics.values()))
