"""The headline figure: where causal LM wins, where masked LM wins, and the published curves."""

import math

import numpy as np
from matplotlib.figure import Figure

from encoder_jax.study import figures, scores, verdicts
from encoder_jax.study.statistics import Estimate

COLOURS = {"causal": "tab:blue", "MLM": "tab:orange", "RTD": "tab:green"}
ARM_LABELS = {"two-way": "two causal LMs"}
LABELS = {
    "cloze left_bits_per_byte": "predicting the next word",
    "cloze": "filling a gap (MLM pays for\nbeing told the word's length)",
    "syntax relation_left_bits": "relation to a head on the left",
    "syntax pos_unseen_bits": "part of speech, unseen words",
    "syntax pos_bits": "part of speech",
    "syntax pos_ambiguous_bits": "part of speech, ambiguous words",
    "syntax head_left_bits": "finding a head on the left",
    "syntax relation_right_bits": "relation to a head on the right",
    "syntax head_right_bits": "finding a head on the right",
}
# Gisserot-Boukhlef et al. (arXiv:2507.00994v4), Tables 6 and 7. FLOPs are 6 × parameters × tokens.
FLOPS = 6 * 610e6 * 2_359_296 * np.array([1, 2, 5, 10, 20, 40]) * 1000
PUBLISHED = {
    "MNLI accuracy, 610M parameters\n(Gisserot-Boukhlef et al. 2025)": {
        "causal": (FLOPS, [51.89, 60.54, 66.76, 69.75, 73.87, 75.31]),
        "MLM": (FLOPS, [45.90, 49.40, 56.90, 73.37, 79.36, 81.84]),
    },
    "Entity F1, 610M parameters\n(the same)": {
        "causal": (FLOPS, [87.01, 89.52, 91.17, 92.08, 92.63, 92.65]),
        "MLM": (FLOPS, [83.15, 86.80, 89.36, 91.31, 92.02, 92.02]),
    },
    # Clark et al. (arXiv:2003.10555), Table 1, by its own count of FLOPs.
    "GLUE, 14M parameters\n(ELECTRA, 2020)": {
        "RTD": (1.4e18 / np.array([16, 8, 4, 2, 1]), [74.1, 76.0, 77.7, 79.0, 79.9]),
        "MLM": ([1.4e18], [75.1]),
    },
}


def draw(schedule) -> Figure:
    figure = Figure((11, 7.2), layout="constrained")
    ours, theirs = figure.subfigures(2, 1, height_ratios=[1.7, 1])
    left, right = ours.subplots(1, 2, width_ratios=[1.6, 1])
    _multipliers(left, schedule)
    _curves(right, schedule)
    span = " to ".join(schedule.study.curve()[:: len(schedule.study.curve()) - 1])
    ours.suptitle(f"Our models: 1.2M parameters, {span} FLOPs", fontweight="bold")
    theirs.suptitle("Published, with far more compute and fine-tuning", fontweight="bold")
    for panel, (title, curves) in zip(theirs.subplots(1, 3), PUBLISHED.items(), strict=True):
        for name, points in curves.items():
            panel.plot(*points, "o-", color=COLOURS[name], label=name, markersize=4)
        _finish(panel, title)
    return figure


def _multipliers(panel, schedule) -> None:
    """All as MLM against causal LM, whichever way the claim was put."""

    def for_mlm(verdict):
        if verdict.claim.better == "MLM":
            return verdict
        value, low, high = (1 / x if x else math.inf for x in verdict.multiplier)
        return verdict._replace(multiplier=Estimate(value, high, low))

    by_metric = {
        verdict.claim.metric: for_mlm(verdict)
        for verdict in verdicts.judge(schedule)
        if verdict.multiplier and {verdict.claim.better, verdict.claim.worse} == {"causal", "MLM"}
    }
    shown = sorted((m for m in LABELS if m in by_metric), key=lambda m: by_metric[m].multiplier)
    colours = [
        COLOURS["MLM" if by_metric[m].multiplier.value > 1 else "causal"]
        if by_metric[m].outcome in ("better", "worse")
        else "0.4"
        for m in shown
    ]
    figures.draw_multipliers(
        panel, [by_metric[m] for m in shown], [LABELS[m] for m in shown], colours
    )
    panel.set_title("← causal LM wins", loc="left", color=COLOURS["causal"], fontweight="bold")
    panel.set_title("MLM wins →", loc="right", color=COLOURS["MLM"], fontweight="bold")
    panel.set_xlabel(f"compute that causal LM needs to match MLM,\n{figures.INTERVALS}")


def _curves(panel, schedule) -> None:
    budgets = schedule.study.curve()
    others = iter(["tab:red", "tab:purple"])
    for arm in schedule.study.arms:
        bits = np.array([scores.cell(schedule, arm, budget, "syntax").scores for budget in budgets])
        flops, colour = list(map(float, budgets)), COLOURS.get(arm) or next(others)
        if np.isnan(bits).any():
            continue
        panel.plot(flops, bits, ".", color=colour, alpha=0.6)
        panel.plot(flops, bits.mean(1), color=colour, label=ARM_LABELS.get(arm, arm))
    _finish(panel, "All syntax probes, bits a word\n(lower is better; a point is a seed)")
    panel.set_xticks(flops, budgets)
    low, high = panel.get_ylim()
    panel.set_ylim(low, high + 0.15 * (high - low))  # Room for the legend.


def _finish(panel, title: str) -> None:
    panel.set(xscale="log", xlabel="training FLOPs")
    panel.set_title(title, fontsize="medium")
    panel.minorticks_off()
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, handlelength=1, labelspacing=0.2)
