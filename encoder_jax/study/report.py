"""Writes a study's report from its results: a part of README.md, tables.md, and figures."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from encoder_jax import paths, user_code
from encoder_jax.errors import UserError
from encoder_jax.study import figures, provenance, replication, scores, tables, verdicts
from encoder_jax.study.definition import LIFTED, PRIMARY
from encoder_jax.study.results import section
from encoder_jax.study.schedule import Schedule

BEGIN, END = "<!-- Written by `encoder-jax study`, from here -->", "<!-- to here. -->"
_WHOLLY = "<!-- Written by `encoder-jax study`. -->"


def summary(schedule: Schedule, published: Schedule | None = None) -> str:
    """The verdicts, the main table, every failure, and any published verdicts beside them."""
    study, begun = schedule.study, _begun(schedule)
    if len(begun) == 1:
        main = f"At {begun[0]}:\n\n{tables.at_budget(schedule, begun[0])}"
    else:
        main = tables.primary_by_budget(schedule)
    primary = f"The {PRIMARY} metric is the mean of: {', '.join(study.primary)}."
    parts = [
        tables.claims(schedule) if study.claims else "",
        main,
        f"{tables.legend(main)} {primary}",
    ]
    parts.append(
        provenance.mixed_versions(filter(None, map(schedule.results.get, schedule.runs())))
    )
    parts += [f"Failed: {failure}" for failure in failures(schedule)]
    parts += [replication.describe(schedule, published)] if published else []
    return "\n\n".join(filter(None, parts))


def failures(schedule: Schedule) -> list[str]:
    messages = []
    for run in {run.key: run for run in schedule.runs()}.values():
        result = schedule.results.get(run) or {}
        parts = {"": result} | {
            f", {name}{reading}": outcome or {}
            for reading in ("", LIFTED)
            for name, outcome in result.get(section(reading), {}).items()
        }
        failed = {part: outcome["failed"] for part, outcome in parts.items() if "failed" in outcome}
        messages += [f"{run}{part}. `{why.replace('`', '')}`" for part, why in failed.items()]
    return messages


def pages(schedule: Schedule, out: paths.Path, published: Schedule | None = None) -> dict[str, str]:
    """Returns each page's text by file name. Text outside the marks in README.md is kept."""
    readme, full = out / "README.md", out / "tables.md"
    if full.exists() and not full.read_text().startswith(_WHOLLY):
        raise UserError(f"{full} was not written by a study. Move it, or choose another --out.")
    drawn = [out / "figures" / f"{name}.png" for name in _figures(schedule)]
    if not full.exists() and (theirs := next((f for f in drawn if f.exists()), None)):
        raise UserError(f"{theirs} was not written by a study. Move it, or choose another --out.")
    text = readme.read_text() if readme.exists() else f"# {schedule.folder.name}\n"
    before, _, rest = text.partition(BEGIN)
    if rest and END not in rest:
        raise UserError(f"{readme} has lost the line {END} that ends its report. Put it back.")
    images = [f"![{name}](figures/{name}.png)" for name in _figures(schedule)]
    link = "[tables.md](tables.md) has every score, cost and choice, and the search."
    block = "\n\n".join([BEGIN, *images[:1], summary(schedule, published), link, END])

    sections = []
    for budget in _begun(schedule):
        sections += [f"## {budget}", tables.at_budget(schedule, budget)]
        sections.append(tables.probe_choices(schedule, budget))
    sections = [_WHOLLY, "# Tables", tables.legend("".join(sections)), *images[1:], *sections]
    if search := tables.search(schedule):
        sections += [f"## The search, at {schedule.study.search_budget}", search]
    if len(schedule.study.budgets) > 1:
        sections.append(tables.learning_rates(schedule))
    after = rest.partition(END)[2] or "\n"
    return {
        readme.name: f"{before.rstrip()}\n\n{block}{after}",
        full.name: "\n\n".join(filter(None, sections)) + "\n",
    }


def write(schedule: Schedule, out: paths.Path, published: Schedule | None = None) -> None:
    texts = pages(schedule, out, published)
    paths.make_folder(out)
    for name, text in texts.items():
        paths.write_atomically(out / name, text)
    for name, draw in _figures(schedule).items():
        paths.make_folder(out / "figures")
        paths.write_atomically(out / "figures" / f"{name}.png", figures.png(draw()))


def as_json(schedule: Schedule, published: Schedule | None = None) -> dict[str, Any]:
    """Scores are by seed, from 0 to 1 or in bits. Null is one that has not run, or no bound."""
    study = schedule.study

    def plain(shown: Any, factor: float = 1) -> list[float | None] | None:
        return None if shown is None else [x / factor if math.isfinite(x) else None for x in shown]

    def by_column(row: str, budget: str) -> dict[str, Any]:
        cells = {
            c: scores.cell(schedule, row, budget, c) for c in (PRIMARY, *study.columns(budget))
        }
        return {name: cell and plain(cell.scores, cell.unit.factor) for name, cell in cells.items()}

    def claim(verdict: verdicts.Verdict) -> dict[str, Any]:
        factor = study.unit(verdict.claim.metric).factor
        return {"text": verdict.claim.text, "verdict": verdict.outcome, "p": verdict.p} | {
            "differences": plain(verdict.by_seed, factor),
            "lead": plain(verdict.difference, factor),
            "multiplier": plain(verdict.multiplier),
        }

    return {
        "scores": {
            budget: {row: by_column(row, budget) for row in scores.rows(schedule, budget)}
            for budget in study.budgets
        },
        "claims": list(map(claim, verdicts.judge(schedule))),
        "failed": failures(schedule),
        "agreement": published and replication.agreements(schedule, published),
    }


def _begun(schedule: Schedule) -> list[str]:
    """The budgets at which some arm has a result."""
    arms, budgets = schedule.study.arms, schedule.study.budgets
    return [b for b in budgets if any(any(scores.by_seed(schedule, arm, b)) for arm in arms)]


def _figures(schedule: Schedule) -> dict[str, Callable[[], Figure]]:
    """Returns a function that draws each figure, by name. The first is the headline figure."""
    study, begun = schedule.study, _begun(schedule)
    drawings: dict[str, Callable[[], Figure]] = {}
    if study.branches and any(verdict.multiplier for verdict in verdicts.judge(schedule)):
        if study.figure:
            draw = user_code.member(f"{schedule.folder}/{study.figure}")
            drawings["headline"] = functools.partial(draw, schedule)
        drawings["multipliers"] = functools.partial(figures.multipliers, schedule)
    if len(begun) > 1:
        every = [tables.shown_columns(study, budget) for budget in begun]
        shared = [column for column in every[0] if any(column in others for others in every[1:])]
        drawings["primary"] = functools.partial(figures.by_cost, schedule, [PRIMARY], "flops")
        drawings |= {
            c: functools.partial(figures.by_cost, schedule, shared, c) for c in ("flops", "tokens")
        }
    if study.branches and drawings:
        return drawings
    for budget in begun:
        drawings[re.sub(r"[^\w.]+", "_", budget)] = functools.partial(
            figures.by_arm, schedule, budget
        )
    return drawings
