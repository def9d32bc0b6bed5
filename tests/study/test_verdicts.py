"""From scores to verdicts and reports."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import assume, given
from hypothesis import strategies as st

from encoder_jax import UserError, paths
from encoder_jax.study import Budget, Claim, definition, figures, report, tables, verdicts
from encoder_jax.study.results import Results
from encoder_jax.study.schedule import Schedule, tpu_runs
from encoder_jax.tpu import planning, slices

from studies import EXPERIMENTS, PUBLISHED, pretend, schedule

CLAIM = Claim("a | wins", "a", "b")


def scored(folder, a, b, untrained=(0.1, 0.1, 0.1)):
    scores = {"a": a, "b": b, "untrained": untrained}
    return pretend(schedule(folder, claims=[CLAIM]), lambda run: scores[run.arm][run.config.seed])


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=6))
def test_the_interval_is_scipys(differences):
    assume(len(set(differences)) > 1)
    expected = scipy.stats.ttest_1samp(differences, 0).confidence_interval()
    assert verdicts.interval(np.array(differences, float)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("a", "b", "untrained", "outcome"),
    [
        # The seeds differ by far more than the arms, which only pairing sees through.
        ((0.51, 0.611, 0.709), (0.5, 0.6, 0.7), (0.1, 0.1, 0.1), "held"),
        ((0.5, 0.6, 0.7), (0.51, 0.611, 0.709), (0.1, 0.1, 0.1), "reversed"),
        ((0.6, 0.6, 0.6), (0.5, 0.59, 0.58), (0.1, 0.1, 0.1), "not resolved at this scale"),
        ((0.3, 0.3, 0.3), (0.2, 0.2, 0.2), (0.3, 0.29, 0.31), "too near the control"),
        ((0.04, 0.04, 0.04), (0.02, 0.02, 0.02), (0, 0, 0), "too near the control"),  # Chance.
        ((0.1005, 0.1005, 0.1005), (0.1, 0.1, 0.1), (0.1, 0.1, 0.1), "too near the control"),
    ],
)
def test_the_rule(tmp_path, a, b, untrained, outcome):
    plan = scored(tmp_path, a, b, untrained)
    assert verdicts.judge(plan, CLAIM).outcome.endswith(outcome)
    assert ("°" in tables.scores(plan, "short")) == ("control" in outcome)


def test_a_diverged_seed_stays_in_the_mean_and_is_named(tmp_path):
    plan = scored(tmp_path, (0.7, None, 0.7), (0.5, 0.5, 0.5))
    text = report.summary(plan)
    assert "50.0 ± 34.6°†" in text and "Failed: a, short, seed 1. `The loss is not" in text
    assert r"| a \| wins | a − b: primary | +20.0, -40.0, +20.0 |" in text
    beaten = scored(tmp_path / "other", (0.7, 0.71, 0.7), (None, None, None))
    assert verdicts.judge(beaten, CLAIM).outcome == "not resolved: a run failed"


def test_a_missing_seed_gives_no_verdict(tmp_path):
    scored(tmp_path, (0.7, 0.7, 0.7), (0.5, 0.5, 0.5))
    next((tmp_path / "results").glob("a-seed1*")).unlink()
    plan = schedule(tmp_path, claims=[CLAIM])
    assert verdicts.judge(plan, CLAIM).outcome == "not run yet"
    assert report.as_json(plan)["scores"]["short"]["a"]["NER"] == pytest.approx([0.7, None, 0.7])


def test_a_report_replaces_only_its_own_text(tmp_path):
    plan, readme = scored(tmp_path, (0.7, 0.7, 0.7), (0.5, 0.5, 0.5)), tmp_path / "README.md"
    readme.write_text(f"Mine.\n\n{report.BEGIN}\nStale.\n{report.END}\n\nMine too.\n")
    text = report.pages(plan, plan.folder)["README.md"]
    assert text.startswith("Mine.\n") and text.endswith("Mine too.\n") and "Stale" not in text
    readme.write_text(f"{report.BEGIN}\nMine.")
    with pytest.raises(UserError, match="has lost the line"):
        report.pages(plan, plan.folder)
    (tmp_path / "tables.md").write_text("Mine.")
    with pytest.raises(UserError, match="was not written by a study"):
        report.pages(plan, plan.folder)


def test_several_budgets_are_drawn_against_flops_and_tokens(tmp_path):
    budgets = {"x": Budget({"steps": 5}), "y": Budget({"steps": 9, "model.width": 32})}
    plan = pretend(schedule(tmp_path, budgets=budgets), lambda run: run.config.steps / 10)
    report.write(plan, plan.folder)
    drawn = sorted(file.stem for file in tmp_path.glob("figures/*.png"))
    assert drawn == ["flops", "primary", "tokens", "x", "y"]
    assert "| a | 50.0 ± 0.0 | 90.0 ± 0.0 |" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(("cost", "shift"), [("flops", 1.2), ("tokens", 1)])
def test_two_sizes_at_equal_flops_are_drawn_apart_with_a_control_each(
    tmp_path, monkeypatch, cost, shift
):
    budgets = {"x": Budget({"steps": 5}), "y": Budget({"steps": 5, "model.width": 32})}

    def score(run):
        return (0.1 if run.arm == "untrained" else 0.5) + 0.1 * (run.config.model.width == 32)

    plan = pretend(schedule(tmp_path, budgets=budgets), score)
    for result in plan.results.by_key.values():
        if "cost" in result:
            result["cost"][cost] = 1000
    monkeypatch.setattr(figures, "_png", lambda figure: figure)
    figure = figures.by_cost(plan, ["NER"], cost)
    lines = figure.axes[0].lines
    seeds = {(line.get_marker(), *line.get_xdata()) for line in lines if line.get_alpha()}
    assert seeds == {("o", *[1000] * 3), ("s", *[1000 * shift] * 3)}
    controls = {line.get_marker(): line.get_ydata()[0] for line in lines if line.get_ls() == ":"}
    assert controls == pytest.approx({"o": 10, "s": 20})
    assert ("moved right" in figure.legends[0].texts[-1].get_text()) == (shift > 1)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_tables_match_their_results(name):
    study, folder = definition.load(EXPERIMENTS / name, "cpu")
    plan = Schedule(study, folder, Results(folder / "results"))
    plan.check()
    assert plan.results.by_key.keys() <= {run.key for run in plan.runs()}
    for page, text in report.pages(plan, paths.resolve(folder)).items():
        assert (folder / page).read_text() == text, f"Run `encoder-jax study {folder}`."


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_tpu_scale_divides_over_its_slice(name):
    runs = tpu_runs(EXPERIMENTS / name).values()
    assert {run.config.model.width for run in runs} <= {256, 768}
    assert all(planning.phases_on(run.config, slices.parse_slice(run.config.tpu)) for run in runs)
