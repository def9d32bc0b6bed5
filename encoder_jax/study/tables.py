"""A study's tables, in Markdown."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from encoder_jax import units
from encoder_jax.study import scores, verdicts
from encoder_jax.study.definition import CONTROL, LIFTED, PRIMARY, Study
from encoder_jax.study.evaluations import Probe
from encoder_jax.study.results import section
from encoder_jax.study.schedule import Schedule
from encoder_jax.study.verdicts import Verdict

_MARKS = {
    "↓": "↓ marks scores where lower is better.",
    "°": "° is not clearly better than the untrained control and chance, so it shows nothing.",
    "†": "† includes a failed run, counted at the control's level.",
    "| — |": "— is a task that the model cannot do.",
    "| … |": "… is not run yet.",
    LIFTED: '"Lifted" is a causal model that is scored with bidirectional attention.',
}
_COSTS = ("Tokens", "FLOPs", "Head's share", "Targets per token", "Targets per MFLOP")


def legend(text: str) -> str:
    """Explains the scores in these tables, and the marks that occur in them."""
    scale = (
        "Each score is the mean of the seeds ± their standard deviation. Scores with one decimal "
        "are points out of 100, and the others are bits."
    )
    return " ".join([scale, *(meaning for mark, meaning in _MARKS.items() if mark in text)])


def shown_columns(study: Study, budget: str) -> list[str]:
    """The primary metric has a column of its own only if it is a mean."""
    return [PRIMARY] * (len(study.primary) > 1) + study.columns(budget)


def title(study: Study, column: str) -> str:
    """As in "syntax head left ↓", for the column "syntax head_left_bits"."""
    words = re.sub(r"_bits\w*$", "", column).replace("_", " ")
    return words + " ↓" * (study.unit(column).sign < 0)


def at_budget(schedule: Schedule, budget: str) -> str:
    study = schedule.study
    columns = shown_columns(study, budget)
    lines = [
        [row, *_costs(schedule, row, budget), *(_score(schedule, row, budget, c) for c in columns)]
        for row in scores.rows(schedule, budget)
    ]
    if any(levels := [scores.baseline(schedule, budget, column) for column in columns]):
        lines.append(
            ["lexical baseline", *[""] * len(_COSTS), *(f"{x:.3f}" if x else "" for x in levels)]
        )
    return markdown(["", *_COSTS, *(title(study, column) for column in columns)], lines)


def primary_by_budget(schedule: Schedule) -> str:
    budgets = schedule.study.budgets
    lines = (
        [row, *(_score(schedule, row, budget, PRIMARY) for budget in budgets)]
        for row in scores.rows(schedule)
    )
    return markdown([title(schedule.study, PRIMARY), *budgets], lines)


def claims(schedule: Schedule) -> str:
    study, lines = schedule.study, []
    for verdict in verdicts.judge(schedule):
        claim, at = verdict.claim, f", {verdict.claim.budget}" * bool(verdict.claim.budget)
        test = f"{claim.better} against {claim.worse}: {title(study, claim.metric)}{at}"
        p = "" if verdict.p is None else "<0.001" if verdict.p < 0.001 else f"{verdict.p:.3f}"
        figures = lead(study, verdict), multiplier(verdict), p
        lines.append([claim.text, test, *figures, f"**{verdict.outcome}**", claim.published])
    header = (
        "Claim",
        "Test",
        "Lead (95% interval)",
        f"Multiplier of {study.resource}",
        "p",
        "Verdict",
        "Published",
    )
    filled = [i for i in range(len(header)) if any(line[i] for line in lines)]
    return markdown([header[i] for i in filled], ([line[i] for i in filled] for line in lines))


def lead(study: Study, verdict: Verdict) -> str:
    style = f"+.{study.unit(verdict.claim.metric).decimals}f"
    ends = [f"{value:{style}}" for value in verdict.difference or ()]
    return "{} ({} to {})".format(*ends) if ends else ""


def multiplier(verdict: Verdict) -> str:
    if not (estimate := verdict.multiplier):
        return ""
    beyond = {math.inf: f"over {verdict.reach:.3g}", 0: f"under 1/{verdict.reach:.3g}"}
    value, low, high = (beyond.get(x, f"{x:.1f}" if x >= 1 else f"{x:.2f}") for x in estimate)
    settled = estimate.low >= 0.999 * verdict.reach or estimate.high <= 1.001 / verdict.reach
    return f"{value}×" if settled else f"{value}× ({low} to {high})"


def search(schedule: Schedule) -> str:
    lines = []
    for arm in schedule.study.arms:
        for sweep in schedule.sweeps(arm):
            tried = []
            for index, (value, run) in enumerate(sweep.trials):
                score = schedule.validation(run)
                unit = schedule.study.unit(PRIMARY) if run.evaluations else units.of("loss")
                value_shown = unit.sign * unit.factor * (score or 0)
                shown = "…" if score is None else f"{value_shown:.{unit.decimals}f}"
                if isinstance(value, Mapping):
                    value = f"({', '.join(f'{key} {each}' for key, each in value.items())})"
                text = f"{value}: {'diverged' if score == -math.inf else shown}"
                tried.append(f"**{text}**" if index == sweep.best else text)
            edge = sweep.best in (0, len(tried) - 1) and not isinstance(value, str)
            by = "validation score" if sweep.trials[0][1].evaluations else "held-out loss"
            lines.append([arm, sweep.setting, by, ", ".join(tried), "at the edge" * edge])
    return markdown(["", "Setting", "Chosen by", "Value: result", ""], lines) * bool(lines)


def learning_rates(schedule: Schedule) -> str:
    budgets, lines = schedule.study.budgets, []
    for arm in schedule.study.arms:
        runs = (schedule.main_run(arm, budget, 0) for budget in budgets)
        lines.append([arm, *(f"{r.config.optimizer.learning_rate:g}" if r else "…" for r in runs)])
    return markdown(["Learning rate", *budgets], lines)


def probe_choices(schedule: Schedule, budget: str) -> str:
    evaluations, lines = schedule.study.evaluations_at(budget), []
    names = [name for name in evaluations if isinstance(evaluations[name], Probe)]
    for row in scores.rows(schedule, budget):
        seeds = [r.get(section(row), {}) for r in scores.by_seed(schedule, row, budget) if r]
        chosen = ([seed[name] for seed in seeds if seed.get(name)] for name in names)
        lines.append([row, *(", ".join(map("{layer} {pooling}".format_map, c)) for c in chosen)])
    return markdown(["Layer and pooling, by seed", *names], lines) * bool(names)


def _score(schedule: Schedule, row: str, budget: str, column: str) -> str:
    if row not in scores.rows(schedule, budget):
        return ""
    cell = scores.cell(schedule, row, budget, column)
    if cell is None or not cell.complete:
        return "…" if cell else "—"
    style = f".{cell.unit.decimals}f"
    spread = f" ± {cell.scores.std(ddof=1):{style}}" if len(cell.scores) > 1 else ""
    marks = "°" * (cell.at_floor and row != CONTROL) + "†" * bool(cell.failed.any())
    return f"{cell.scores.mean():{style}}{spread}{marks}"


def _costs(schedule: Schedule, row: str, budget: str) -> list[str]:
    costs = [r["cost"] for r in scores.by_seed(schedule, row, budget) if r and "cost" in r]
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
