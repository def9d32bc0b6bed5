"""A study's tables, in Markdown."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from encoder_jax.study import verdicts
from encoder_jax.study.definition import CONTROL, LIFTED, PRIMARY
from encoder_jax.study.evaluations import Probe
from encoder_jax.study.results import section
from encoder_jax.study.schedule import Schedule

LEGEND = (
    "Points out of 100: the mean of the seeds ± their standard deviation. ° is not clearly above "
    "the untrained control and chance, so nothing follows from it. † includes a failed run, "
    "counted at the control's level. — is a task that the model cannot do, and … is not run yet."
)
_COSTS = ("Tokens", "FLOPs", "Head's share", "Targets per token", "Targets per MFLOP")


def scores(schedule: Schedule, budget: str) -> str:
    columns = [PRIMARY, *schedule.study.columns(budget)]
    lines = (
        [row, *_costs(schedule, row, budget), *(_score(schedule, row, budget, c) for c in columns)]
        for row in verdicts.rows(schedule)
    )
    return markdown(["", *_COSTS, *columns], lines)


def primary_by_budget(schedule: Schedule) -> str:
    budgets = schedule.study.budgets
    lines = (
        [row, *(_score(schedule, row, budget, PRIMARY) for budget in budgets)]
        for row in verdicts.rows(schedule)
    )
    return markdown([PRIMARY, *budgets], lines)


def claims(schedule: Schedule) -> str:
    lines = []
    for claim in schedule.study.claims:
        outcome, differences = verdicts.judge(schedule, claim)
        each = spread = ""
        if differences is not None:
            each = ", ".join(f"{difference:+.1f}" for difference in differences)
        if differences is not None and len(differences) > 1:
            spread = "{:+.1f} to {:+.1f}".format(*verdicts.interval(differences))
        at = f", {claim.budget}" if claim.budget else ""
        test = f"{claim.better} − {claim.worse}: {claim.metric}{at}"
        lines.append([claim.text, test, each, spread, f"**{outcome}**", claim.published])
    return markdown(["Claim", "Test", "By seed", "95% interval", "Verdict", "Published"], lines)


def search(schedule: Schedule) -> str:
    lines = []
    for arm in schedule.study.arms:
        for sweep in schedule.sweeps(arm):
            tried = []
            for index, (value, run) in enumerate(sweep.trials):
                score = schedule.validation(run)
                shown = "…" if score is None else f"{100 * score:.1f}"
                text = f"{value}: {'diverged' if score == -math.inf else shown}"
                tried.append(f"**{text}**" if index == sweep.best else text)
            edge = sweep.best in (0, len(tried) - 1) and not isinstance(value, str)
            lines.append([arm, sweep.setting, ", ".join(tried), "at the edge" * edge])
    return markdown(["", "Setting", "Value: primary metric on validation data", ""], lines)


def learning_rates(schedule: Schedule) -> str:
    budgets, lines = schedule.study.budgets, []
    for arm in schedule.study.arms:
        runs = (schedule.main_run(arm, budget, 0) for budget in budgets)
        lines.append([arm, *(f"{r.config.optimizer.learning_rate:g}" if r else "…" for r in runs)])
    return markdown(["Learning rate", *budgets], lines)


def probe_choices(schedule: Schedule, budget: str) -> str:
    evaluations, lines = schedule.study.evaluations_at(budget), []
    names = [name for name, own in evaluations.items() if isinstance(own, Probe)]
    for row in verdicts.rows(schedule):
        seeds = [r.get(section(row), {}) for r in verdicts.by_seed(schedule, row, budget) if r]
        chosen = ([own[name] for own in seeds if name in own] for name in names)
        lines.append([row, *(", ".join(map("{layer} {pooling}".format_map, c)) for c in chosen)])
    return markdown(["Layer and pooling, by seed", *names], lines)


def _score(schedule: Schedule, row: str, budget: str, column: str) -> str:
    cell = verdicts.cell(schedule, row, budget, column)
    if cell is None or not cell.complete:
        return "…" if cell else "—"
    spread = f" ± {cell.scores.std(ddof=1):.1f}" if len(cell.scores) > 1 else ""
    marks = "°" * (cell.at_floor and row != CONTROL) + "†" * bool(cell.failed.any())
    return f"{cell.scores.mean():.1f}{spread}{marks}"


def _costs(schedule: Schedule, row: str, budget: str) -> list[str]:
    costs = [r["cost"] for r in verdicts.by_seed(schedule, row, budget) if r and "cost" in r]
    if not costs or row.endswith(LIFTED):
        return [""] * len(_COSTS)
    tokens, flops, share, targets = (
        np.mean([cost[key] for cost in costs], dtype=float)
        for key in ("tokens", "flops", "head_share", "targets")
    )
    return [
        f"{tokens / 1e6:,.1f}M",
        f"{flops:.2e}".replace("e+", "e"),
        f"{share:.0%}",
        f"{targets / tokens:.2f}",
        f"{1e6 * targets / flops:.3g}",
    ]


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).replace("|", r"\|").replace("<", "&lt;")

    whole = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in whole)
