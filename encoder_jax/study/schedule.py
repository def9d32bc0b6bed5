"""Works out a study's runs from the results so far: each arm's search, then its seeds."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.study.definition import CONTROL, LEARNING_RATE, PRIMARY, Study, load
from encoder_jax.study.results import Results
from encoder_jax.study.runs import Run

# The search has a seed that is never reported, or the winner's luck would be reported too.
SEARCH_SEED = 1000
_MOST_EXTENSIONS = 3
_FLOP_TOLERANCE = 0.01


class Sweep(NamedTuple):
    """The values that were tried for one setting."""

    setting: str
    trials: list[tuple[Any, Run]]
    best: int | None  # An index into `trials`, once they have all ended.


@dataclasses.dataclass
class Schedule:
    study: Study
    folder: paths.Path
    results: Results
    _runs: dict[str, Run] = dataclasses.field(default_factory=dict)

    def sweeps(self, arm: str) -> list[Sweep]:
        """The arm's sweeps, up to the first unfinished one. Each uses the earlier winners."""
        if arm == CONTROL:
            return []
        sweeps: list[Sweep] = []
        grids = {LEARNING_RATE: self.study.learning_rates, **self.study.arms[arm].search}
        for setting, grid in grids.items():
            if grid and all(sweep.best is not None for sweep in sweeps):
                sweeps.append(self._sweep(arm, setting, list(grid), _winners(sweeps)))
        return sweeps

    def main_run(self, arm: str, budget: str, seed: int) -> Run | None:
        """The run whose scores are reported. It is None until the arm's search has ended."""
        sweeps = self.sweeps(arm)
        if any(sweep.best is None for sweep in sweeps):
            return None
        study, chosen = self.study, _winners(sweeps)
        if LEARNING_RATE in chosen and (study.branches or budget != study.search_budget):
            growth = self.nominal(arm, budget).flops / self.nominal(arm, study.search_budget).flops
            rate = self._peak(sweeps[0]) / (1 if study.branches else growth**study.rate_exponent)
            chosen[LEARNING_RATE] = float(f"{rate:.2g}")
        return self._run(arm, budget, seed, chosen)

    def trunk(self, run: Run) -> Run | None:
        """The next shorter run, from whose last step before its cooldown this one can go on."""
        curve = self.study.curve(run.budget)
        place = curve.index(run.budget)
        if not (self.study.branches and place) or run.searching or run.arm == CONTROL:
            return None
        key = run.arm, curve[place - 1], run.config.seed
        return self.main_run(*key) or self.nominal(*key)

    def own_flops(self, run: Run) -> float:
        """The run's FLOPs, less those that it shares with its trunk."""
        trunk = self.trunk(run)
        return run.flops - (trunk.flops * (1 - trunk.config.optimizer.decay) if trunk else 0)

    def nominal(self, arm: str, budget: str, seed: int = 0) -> Run:
        """A run with the arm's settings as they are before any search."""
        return self._run(arm, budget, seed, {})

    def runs(self) -> Iterator[Run]:
        """Every run that is known so far: the searches, and then each budget in turn."""
        sweeps = (sweep for arm in self.study.arms for sweep in self.sweeps(arm))
        trials = [run for sweep in sweeps for _, run in sweep.trials]
        seeds = (
            self.main_run(arm, budget, seed)
            for budget in self.study.budgets
            for seed in range(self.study.seeds)
            for arm in (CONTROL, *self.study.arms_at(budget))
        )
        return filter(None, (*trials, *seeds))

    def missing(self, wanted: Callable[[Run], bool] = bool) -> list[Run]:
        """Runs without a result, or that failed. One that diverged would only do so again."""
        lacking: dict[str, Run] = {}
        for run in filter(wanted, self.runs()):
            result = self.results.get(run)
            if result is None or ("failed" in result and "diverged" not in result):
                lacking.setdefault(run.key, run)
        return list(lacking.values())

    def check(self) -> None:
        """Refuses now any setting that would fail hours later, and budgets that are not fair."""
        for budget in self.study.budgets:
            runs = [self.nominal(arm, budget) for arm in self.study.arms_at(budget)]
            if self.study.branches:
                for run in runs:
                    _require_a_flat_schedule(run)
            costs = [run.flops for run in runs if run.flops] or [0]
            if runs[0].config.flops and max(costs) > (1 + _FLOP_TOLERANCE) * min(costs):
                raise UserError(
                    f"At {budget} the arms cost from {min(costs):.3g} to {max(costs):.3g} FLOPs, "
                    "more than 1% apart. Raise the budget or lower batch_size, for more steps."
                )
        for name, arm in self.study.arms.items():
            for setting, grid in arm.search.items():
                for value in grid:
                    self._run(name, self.study.search_budget, 0, {setting: value})

    def validation(self, run: Run) -> float | None:
        """A trial's score, where higher is better. It is None if the trial is still to run."""
        result = self.results.get(run)
        if result is None or "failed" in result:
            return -math.inf if result and "diverged" in result else None
        if not run.evaluations:
            return -result["held_out"]["loss"]
        scores = (result["scores"][name]["validation"] for name in self.study.primary)
        return self.study.unit(PRIMARY).sign * statistics.fmean(scores)

    def _sweep(self, arm: str, setting: str, grid: list[Any], chosen: dict[str, Any]) -> Sweep:
        """Lists the trials. A grid of learning rates grows while its best one is at an edge."""
        most = len(grid) + (_MOST_EXTENSIONS if setting == LEARNING_RATE else 0)

        def trial(value: Any, scored: bool) -> Run:
            settings = chosen | {setting: value}
            return self._run(arm, self.study.search_budget, SEARCH_SEED, settings, scored)

        # Held-out loss is far less noisy than a probe, where the trials' losses can be compared.
        # Those of format 1 were scored by probes, and a search is finished as it was begun.
        probed = [trial(value, True) for value in grid]
        is_old = any((self.results.get(run) or {}).get("format_version") == 1 for run in probed)
        scored = setting != LEARNING_RATE or probed[0].has_a_generator or is_old
        while True:
            trials = [(value, trial(value, scored)) for value in grid]
            scores = [s for _, run in trials if (s := self.validation(run)) is not None]
            if len(scores) < len(trials):
                return Sweep(setting, trials, None)
            best = scores.index(max(scores))
            if 0 < best < len(grid) - 1 or len(grid) == most:
                return Sweep(setting, trials, best)
            beyond = float(f"{grid[best] ** 2 / grid[-2 if best else 1]:.2g}")
            grid = sorted([*grid, beyond])

    def _peak(self, sweep: Sweep) -> float:
        """The peak of a parabola through the best rate and its neighbours, on a log scale.

        A near tie would otherwise carry a whole step of the grid into every budget.
        """
        best = sweep.best or 0
        around = sweep.trials[max(0, best - 1) : best + 2]
        scores = np.array([self.validation(run) for _, run in around], float)
        if len(around) < 3 or not np.isfinite(scores).all():
            return float(sweep.trials[best][0])
        square, linear, _ = np.polyfit(np.log([rate for rate, _ in around]), scores, 2)
        return math.exp(-linear / (2 * square))

    def _run(
        self, arm: str, budget: str, seed: int, chosen: dict[str, Any], scored: bool = True
    ) -> Run:
        key = repr(arguments := (arm, budget, seed, chosen, seed == SEARCH_SEED, scored))
        if key not in self._runs:
            self._runs[key] = Run.of(self.study, self.folder, *arguments)
        return self._runs[key]


def tpu_runs(path: paths.PathLike) -> dict[str, Run]:
    """For `plan` and `launch`: each arm at each size of the tpu scale, at its last budget."""
    study, folder = load(path, "tpu")
    by_size = {}
    for budget in study.budgets:
        for arm in study.arms_at(budget):
            run = Run.of(study, folder, arm, budget, 0, {})
            by_size[arm, run.config.model, run.config.batch_size, run.config.seq_len] = run
    return {f"{run.arm}, {run.budget}": run for run in by_size.values()}


def _require_a_flat_schedule(run: Run) -> None:
    """Under any other schedule, the start of a run depends on the run's length."""
    config, optimizer = run.config, run.config.optimizer
    flat = optimizer.schedule == "wsd" and optimizer.warmup_steps
    if not flat or config.phases or config.repeats > 1:
        raise UserError(
            "With branches, every arm needs optimizer.schedule=wsd, its warm-up as "
            f"optimizer.warmup_steps, and no phases or repeats. {run.arm} does not have that."
        )


def _winners(sweeps: list[Sweep]) -> dict[str, Any]:
    return {s.setting: s.trials[s.best][0] for s in sweeps if s.best is not None}
