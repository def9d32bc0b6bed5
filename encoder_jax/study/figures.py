"""A study's figures. Every seed is a point."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from encoder_jax.study import scores, tables, verdicts
from encoder_jax.study.definition import CONTROL, LIFTED, PRIMARY
from encoder_jax.study.schedule import Schedule
from encoder_jax.study.statistics import EQUIVALENT

_ACROSS, _MARKERS, _GREY = 3, "osD^v", "0.45"
# The usual colours, then their pale versions. The two greys are left to the control.
_COLOURS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i // 2 != 7]
_AXES = {"flops": "training FLOPs", "tokens": "training tokens"}
_SHIFT, _BASELINE = 1.2, "lexical baseline"
INTERVALS = "with its 95% interval; an open point is unresolved"


class _Size(NamedTuple):
    label: str
    budgets: list[str]
    marker: str
    costs: list[float]
    shift: float  # The factor by which it is drawn to the right of its cost.


def by_arm(schedule: Schedule, budget: str) -> Figure:
    rows, columns = scores.rows(schedule, budget), tables.shown_columns(schedule.study, budget)
    figure, panels = _grid(schedule, columns, height=0.9 + 0.22 * len(rows), sharey=True)
    for column, panel in panels.items():
        for place, row in enumerate(rows):
            cell = scores.cell(schedule, row, budget, column)
            if cell is None or np.isnan(cell.scores).all():
                continue
            places, colour = np.full(len(cell.scores), place), _colour(schedule, row)
            _seeds(panel, cell.scores, places, cell.failed, colour, "o", row)
            if row == CONTROL:
                panel.axvline(np.nanmean(cell.scores), color=_GREY, linestyle=":", linewidth=1)
        panel.set_yticks(range(len(rows)), rows)
        panel.set_ylim(len(rows) - 0.5, -0.5)
    figure.supxlabel(f"at {budget}; each point is a seed", fontsize="medium")
    return figure


def by_cost(schedule: Schedule, columns: Sequence[str], cost: str) -> Figure:
    """A line for each arm and model size, through the means of the budgets that have run."""
    sizes, rows = _sizes(schedule, cost), scores.rows(schedule)
    figure, panels = _grid(schedule, columns, height=2.6 if len(columns) > 1 else 3.8, sharex=True)
    legend_height = 0.23 * (len(rows) + 2 * len(sizes) + 1)
    figure.set_figheight(max(figure.get_figheight(), legend_height))
    for column, panel in panels.items():
        for size in sizes:
            for row in rows:
                points = list(_points(schedule, row, size.budgets, column, cost))
                _draw_row(panel, row, size, _colour(schedule, row), points)
        if level := scores.baseline(schedule, schedule.study.first_budget, column):
            panel.axhline(level, color="black", linewidth=0.8, linestyle="-.", label=_BASELINE)
        panel.set_xscale("log")
        panel.set_xlabel(_AXES[cost])
        panel.tick_params(labelbottom=True)
    first = next(iter(panels.values()))
    if spans := [x * size.shift for size in sizes for x in size.costs]:
        first.set_xlim(min(spans) / 1.5, 1.5 * max(spans))
        first.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if len(columns) == 1 else (1, 3)))
        first.xaxis.set_major_formatter(lambda x, _: f"{x:.2g}".replace("+0", "").replace("+", ""))
        first.xaxis.set_minor_formatter("")
    handles = [Line2D([], [], color=_colour(schedule, r), ls=_style(r), label=r) for r in rows]
    handles += [
        Line2D([], [], color=_GREY, linestyle="", marker=size.marker, label=size.label)
        for size in sizes
    ]
    handles += [line for line in first.lines if line.get_label() == _BASELINE]
    figure.legend(handles=handles, loc="outside right upper", frameon=False)
    figure.supylabel("each point is a seed", fontsize="medium")
    return figure


def multipliers(schedule: Schedule) -> Figure:
    shown = [verdict for verdict in verdicts.judge(schedule) if verdict.multiplier]
    figure = Figure((9, 1.2 + 0.3 * len(shown)), layout="constrained")
    draw_multipliers(figure.subplots(), shown, [verdict.claim.text for verdict in shown])
    figure.supxlabel(f"multiplier of {schedule.study.resource}, {INTERVALS}", fontsize="medium")
    return figure


def draw_multipliers(
    panel: Any,
    shown: Sequence[verdicts.Verdict],
    labels: Sequence[str],
    colours: Sequence[Any] = (),
) -> None:
    """An arrow marks a multiplier that lies beyond what the budgets can show."""
    reach = max((verdict.reach for verdict in shown), default=2)
    for place, (verdict, colour) in enumerate(
        zip(shown, colours or ["black"] * len(shown), strict=True)
    ):
        assert verdict.multiplier
        value, low, high = np.clip(verdict.multiplier, 1 / reach, reach)
        marker = {math.inf: ">", 0: "<"}.get(verdict.multiplier.value, "o")
        face = "white" if verdict.outcome.startswith("unresolved") else colour
        panel.plot([low, high], [place] * 2, color=colour, linewidth=2)
        panel.plot(value, place, marker, color=colour, mfc=face, markersize=8)
    panel.axvspan(1 / EQUIVALENT, EQUIVALENT, color="0.92", zorder=0)
    panel.axvline(1, color=_GREY, linewidth=0.8, zorder=1)
    panel.set(xscale="log", xlim=(1 / reach / 1.3, reach * 1.3), ylim=(len(shown) - 0.5, -0.5))
    powers = range(-int(math.log2(reach) + 0.01), int(math.log2(reach) + 0.01) + 1)
    panel.set_xticks(
        [2.0**n for n in powers], [f"{2**n}×" if n >= 0 else f"1/{2**-n}" for n in powers]
    )
    panel.set_yticks(range(len(shown)), labels)
    panel.minorticks_off()
    panel.spines[["top", "right"]].set_visible(False)


def _points(
    schedule: Schedule, row: str, budgets: Sequence[str], column: str, cost: str
) -> Iterator[tuple[float, scores.Cell]]:
    for budget in (b for b in budgets if column in (PRIMARY, *schedule.study.columns(b))):
        cell = scores.cell(schedule, row, budget, column)
        results = scores.by_seed(schedule, row, budget)
        costs = [result["cost"][cost] for result in results if result and "cost" in result]
        if cell and not np.isnan(cell.scores).all() and (costs or row == CONTROL):
            yield float(np.mean(costs or [0], dtype=float)), cell


def _sizes(schedule: Schedule, cost: str) -> list[_Size]:
    """The model sizes of which an arm has run."""
    by_label: dict[str, list[str]] = {}
    for budget in schedule.study.budgets:
        model = schedule.nominal(CONTROL, budget).config.model
        shortest, label = schedule.study.curve(budget)[0], f"{model.layers} layers × {model.width}"
        is_another = label in by_label and shortest not in schedule.study.curve(by_label[label][0])
        by_label.setdefault(shortest if is_another else label, []).append(budget)
    sizes: list[_Size] = []
    arms = [row for row in scores.rows(schedule) if row != CONTROL]
    for (label, budgets), marker in zip(by_label.items(), itertools.cycle(_MARKERS)):
        if costs := [x for arm in arms for x, _ in _points(schedule, arm, budgets, PRIMARY, cost)]:
            # Equal FLOPs are by design, and would put one size's seeds on top of another's.
            hidden = cost == "flops" and sum(_coincide(costs, other.costs) for other in sizes)
            label += ",\nmoved right" if hidden else ""
            sizes.append(_Size(label, budgets, marker, costs, _SHIFT**hidden))
    return sizes


def _coincide(costs: Sequence[float], others: Sequence[float]) -> bool:
    return any(math.isclose(a, b, rel_tol=0.05) for a in costs for b in others)


def _draw_row(
    panel: Any, row: str, size: _Size, colour: Any, points: Sequence[tuple[float, scores.Cell]]
) -> None:
    if not points:
        return
    means = [np.nanmean(cell.scores) for _, cell in points]
    line = {"color": colour, "linestyle": _style(row), "linewidth": 1.2}
    if row == CONTROL:  # It costs nothing, so it is a level, with its size's marker at the end.
        panel.axhline(means[0], marker=size.marker, ms=4, markevery=[1], clip_on=False, **line)
        return
    xs = [x * size.shift for x, _ in points]
    for x, (_, cell) in zip(xs, points, strict=True):
        places = np.full(len(cell.scores), x)
        _seeds(panel, places, cell.scores, cell.failed, colour, size.marker, row)
    panel.plot(xs, means, **line)


def _seeds(
    panel: Any, x: np.ndarray, y: np.ndarray, failed: np.ndarray, colour: Any, marker: str, row: str
) -> None:
    face = "none" if row.endswith(LIFTED) else colour
    panel.plot(x[~failed], y[~failed], marker, color=colour, mfc=face, markersize=4, alpha=0.75)
    panel.plot(x[failed], y[failed], "x", color=colour)


def _colour(schedule: Schedule, row: str) -> Any:
    if row == CONTROL:
        return _GREY
    return _COLOURS[list(schedule.study.arms).index(row.removesuffix(LIFTED)) % len(_COLOURS)]


def _style(row: str) -> Any:
    return ":" if row == CONTROL else "--" if row.endswith(LIFTED) else "-"


def _grid(
    schedule: Schedule, columns: Sequence[str], height: float, **sharing: Any
) -> tuple[Figure, dict[str, Any]]:
    primary = f"mean of the probes: {', '.join(schedule.study.primary)}"
    across = min(_ACROSS, len(columns))
    down = math.ceil(len(columns) / across)
    figure = Figure((max(7, 2 + 3 * across), down * height), layout="constrained")
    panels = list(figure.subplots(down, across, squeeze=False, **sharing).flat)
    for panel in panels[len(columns) :]:
        panel.remove()
    for column, panel in zip(columns, panels, strict=False):
        name = primary if column == PRIMARY else tables.title(schedule.study, column)
        panel.set_title(f"{name}\n{schedule.study.unit(column).name}", fontsize="medium")
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
    return figure, dict(zip(columns, panels, strict=False))


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90, metadata={"Software": None})
    return content.getvalue()
