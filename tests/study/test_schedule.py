"""Which runs a study asks for, and when a result is reused."""

import json
import math
import tarfile

import pytest

from encoder_jax import UserError
from encoder_jax.config import presets
from encoder_jax.study import (
    Arm,
    Budget,
    Claim,
    Finetune,
    Probe,
    cost,
    definition,
    grid,
    report,
    standard,
    tables,
)
from encoder_jax.study.runs import Run
from encoder_jax.study.schedule import SEARCH_SEED

from studies import pretend, schedule, study
from support import ROOT

RATES = (1e-3, 2e-3, 4e-3)


def rate(run):
    return run.config.optimizer.learning_rate


@pytest.mark.parametrize(
    ("peak", "tried", "chosen"),
    [
        (2e-3, RATES, 2e-3),
        (8e-3, (*RATES, 8e-3, 16e-3), 8e-3),
        (1e-3, (5e-4, *RATES), 1e-3),
        (1.0, (*RATES, 8e-3, 16e-3, 32e-3), 32e-3),
    ],
)
def test_the_grid_grows_until_its_best_is_inside(tmp_path, peak, tried, chosen):
    plan = schedule(tmp_path, learning_rates=RATES, arms={"a": Arm({})})
    assert plan.main_run("a", "short", 0) is None
    pretend(plan, lambda run: 0.9 - abs(math.log(rate(run) / peak)) / 100)
    trials = [run for run in plan.runs() if run.searching]
    assert tuple(map(rate, trials)) == tried
    assert {run.config.seed for run in trials} == {SEARCH_SEED}
    assert rate(plan.main_run("a", "short", 2)) == chosen
    assert ("at the edge" in tables.search(plan)) == (peak == 1)


BUDGETS = {"short": Budget({"steps": 10}), "long": Budget({"steps": 160})}


@pytest.mark.parametrize(
    ("peak", "exponent", "short", "long"),
    [(2.8e-3, 0.5, 2e-3, 7e-4), (2.9e-3, 0.5, 4e-3, 7.25e-4), (2.8e-3, 0, 2e-3, 2.8e-3)],
)
def test_a_longer_run_gets_a_lower_rate_whichever_side_of_a_tie_won(
    tmp_path, peak, exponent, short, long
):
    plan = schedule(tmp_path, learning_rates=RATES, budgets=BUDGETS, rate_exponent=exponent)
    pretend(plan, lambda run: 0.9 - math.log(rate(run) / peak) ** 2 / 1e4)
    assert rate(plan.main_run("a", "short", 0)) == short
    assert rate(plan.main_run("a", "long", 0)) == pytest.approx(long, rel=0.01)
    assert f"| a | {short} | {rate(plan.main_run('a', 'long', 0))} |" in tables.learning_rates(plan)


@pytest.mark.parametrize(("most", "long"), [(3e-3, 5e-4), (1, 8e-3)])
def test_a_rate_at_the_edge_or_beside_a_diverged_one_is_carried_as_it_is(tmp_path, most, long):
    plan = schedule(tmp_path, learning_rates=RATES, budgets=BUDGETS, rate_exponent=0.5)
    pretend(plan, lambda run: None if rate(run) > most else rate(run))
    assert rate(plan.main_run("a", "long", 0)) == long


def test_rates_are_chosen_by_held_out_loss_unless_a_generator_moves_the_target(tmp_path):
    arms = {"a": Arm({}), "rtd": Arm({"objective.name": "rtd"})}
    plan = schedule(tmp_path, learning_rates=RATES, arms=arms)
    trials = {arm: plan.sweeps(arm)[0].trials for arm in arms}
    assert [list(runs[0][1].evaluations) for runs in trials.values()] == [[], ["NER"]]
    for (_, run), loss in zip(trials["a"], [3.2, 3.1, 3.3], strict=True):
        plan.results.add(run, {"data": {}, "held_out": {"loss": loss}})
    assert rate(plan.main_run("a", "short", 0)) == RATES[1]


def test_a_search_of_format_1_keeps_its_winner(tmp_path):
    plan = schedule(tmp_path, learning_rates=RATES, arms={"a": Arm({})})
    for value, score in zip(RATES, [0.5, 0.6, 0.4], strict=True):
        chosen = {"optimizer.learning_rate": value}
        run = Run.of(plan.study, plan.folder, "a", "short", SEARCH_SEED, chosen, searching=True)
        outcome = {"scores": {"NER": {"validation": score}}, "held_out": {"loss": value}}
        plan.results.add(run, outcome | {"data": {}, "format_version": 1})
    assert (
        rate(
            schedule(tmp_path, learning_rates=RATES, arms={"a": Arm({})}).main_run("a", "short", 0)
        )
        == RATES[1]
    )


def test_branches_share_one_rate_and_pay_only_for_what_is_new(tmp_path):
    fields = {"budgets": BUDGETS, "branches": True, "learning_rates": RATES, "search_at": "long"}
    with pytest.raises(UserError, match="warmup_steps"):
        schedule(tmp_path, **fields).check()
    plan = schedule(tmp_path, config=standard.branched("smoke"), **fields)
    pretend(plan, lambda run: 0.9 - math.log(rate(run) / 2.8e-3) ** 2 / 10)
    short, long = (plan.main_run("a", budget, 0) for budget in BUDGETS)
    assert rate(short) == rate(long) == 2.8e-3 and plan.sweeps("a")[0].trials[0][1].budget == "long"
    assert (plan.trunk(short), plan.trunk(long)) == (None, short)
    assert plan.own_flops(long) == pytest.approx(long.flops * (160 - 8) / 160)


def test_a_later_sweep_starts_from_the_winner_and_a_diverged_trial_loses(tmp_path):
    arm = Arm({}, search={"objective.mask_rate": [0.1, 0.15, 0.4]})
    plan = schedule(tmp_path, learning_rates=RATES, arms={"a": arm})
    pretend(plan, lambda r: None if rate(r) > 3e-3 else rate(r) + r.config.objective.mask_rate)
    config = plan.main_run("a", "short", 0).config
    assert (config.optimizer.learning_rate, config.objective.mask_rate) == (2e-3, 0.4)
    assert len(list((tmp_path / "results").glob("*search*"))) == 6
    assert "0.004: diverged" in tables.search(plan)


def test_a_search_can_vary_settings_together(tmp_path):
    tried = [{"mask_share": 1.0, "random_share": 0.0}, {"mask_share": 0.5, "random_share": 0.4}]
    plan = schedule(tmp_path, arms={"a": Arm({}, search={"objective": tried})})
    pretend(plan, lambda run: run.config.objective.random_share)
    objective = plan.main_run("a", "short", 0).config.objective
    assert (objective.mask_share, objective.random_share) == (0.5, 0.4)
    assert "**(mask_share 0.5, random_share 0.4): " in tables.search(plan)


def test_a_budget_can_be_kept_to_some_arms(tmp_path):
    budgets = BUDGETS | {"deep": Budget({"steps": 10, "model.layers": 3}, arms=["b"])}
    plan = schedule(tmp_path, budgets=budgets)
    pretend(plan, lambda run: 0.5 + run.config.seed / 10)
    assert {run.arm for run in plan.runs() if run.budget == "deep"} == {"b", "untrained"}
    assert list(report.as_json(plan)["scores"]["deep"]) == ["b", "untrained"]
    report.write(plan, tmp_path)
    assert "…" not in (tmp_path / "README.md").read_text()
    with pytest.raises(UserError, match="an arm is 'a'"):
        study(budgets=budgets, claims=[Claim("It wins", "a", "b", budget="deep")])


@pytest.mark.parametrize(
    ("changes", "reruns"),
    [
        ({"config": standard.config("smoke") | {"log_every": 7, "mesh.fsdp": 2}}, 0),
        ({"config": standard.config("smoke") | {"optimizer.beta1": 0.9}}, 0),  # The default.
        ({"config": standard.config("smoke") | {"optimizer.beta1": 0.8}}, 9),
        ({"arms": {"a": Arm({}), "b": Arm({"objective.mask_rate": 0.31})}}, 3),
        ({"budgets": {"renamed": Budget({"steps": 10})}}, 0),
        ({"budgets": {"short": Budget({"steps": 11})}}, 6),  # The control has no budget.
        ({"evaluations": {"NER": Probe("conll2003", "conll2003", 50)}}, 9),
        ({"seeds": 4}, 3),
    ],
)
def test_only_a_change_that_matters_reruns(tmp_path, changes, reruns):
    pretend(schedule(tmp_path), lambda run: 0.5)
    estimate = cost.estimate(schedule(tmp_path, **changes), lambda run: True)
    assert estimate["to_run"] == reruns
    assert estimate["outdated"] == (0 if "seeds" in changes else reruns)


def with_other_defaults(monkeypatch, change):
    preset = presets.preset

    def changed(name):
        config = preset(name)
        if name in ("default", "finetune"):
            change(config)
        return config

    monkeypatch.setattr(presets, "preset", changed)


@pytest.mark.parametrize("released", [False, True], ids=["new", "format 1"])
def test_a_result_outlives_a_change_of_default_and_is_not_taken_for_it(
    tmp_path, monkeypatch, released
):
    if released:
        with tarfile.open(ROOT / "tests/released/formats-1.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
    else:
        pretend(schedule(tmp_path / "study"), lambda run: 0.5)
    with_other_defaults(monkeypatch, lambda config: config.optimizer.update(beta1=0.5))
    assert len(schedule(tmp_path / "study").missing()) == 9
    as_before = standard.config("smoke") | {"optimizer.beta1": 0.9}
    assert not schedule(tmp_path / "study", config=as_before).missing()


def test_a_change_of_a_fine_tuning_default_is_a_new_evaluation(monkeypatch):
    before = Finetune("sst2", "glue").settings()
    with_other_defaults(monkeypatch, lambda config: config.optimizer.update(clip=2.0))
    assert Finetune("sst2", "glue").settings() != before
    assert Finetune("sst2", "glue", {"optimizer.clip": 1.0}).settings() == before


def test_a_users_figure_is_not_drawn_over(tmp_path):
    plan = pretend(schedule(tmp_path), lambda run: 0.5)
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/short.png").write_text("mine")
    with pytest.raises(UserError, match=r"short\.png was not written by a study"):
        report.write(plan, plan.folder)
    assert (tmp_path / "figures/short.png").read_text() == "mine"


def test_a_run_is_priced_by_those_with_its_evaluations(tmp_path):
    arms = {"masked": Arm({}), "causal": Arm({"objective.name": "causal"})}
    slow = {"slow": Probe("conll2003", "conll2003", 50)}
    budgets = {"short": Budget({"steps": 10}), "long": Budget({"steps": 20}, slow)}
    plan = schedule(tmp_path, arms=arms, budgets=budgets, seeds=1)
    assert "one CPU core" in cost.describe(cost.estimate(plan, bool))
    for budget, scoring in ("short", 1), ("long", 1800):
        run = plan.main_run("masked", budget, 0)
        spent = {"flops": run.flops, "seconds": 3600}
        plan.results.add(run, {"data": {}, "cost": spent, "seconds": 3600 + scoring})
    left = plan.main_run("causal", "long", 0)
    hours = cost.estimate(plan, lambda other: other.key == left.key)["estimated_hours"]
    assert hours == pytest.approx(left.flops / run.flops + 2 * 0.5)  # It is scored lifted too.


def test_an_objective_is_known_by_its_code_wherever_it_lies(tmp_path):
    def key(folder, code):
        (tmp_path / folder).mkdir()
        head = "from encoder_jax.objectives import MaskedLM\nclass Mine(MaskedLM):\n"
        (tmp_path / folder / "own.py").write_text(head + code)
        arm = Arm({"phases": [{"start": 0.5, "objective.name": "own.py:Mine"}]})
        return schedule(tmp_path / folder, arms={"a": arm}).nominal("a", "short").key

    assert key("a", "    x = 1") == key("b", "  'Mine.'\n  x=1  # Moved.") != key("c", "    x = 2")


def test_an_error_in_a_trial_decides_nothing(tmp_path):
    plan = pretend(schedule(tmp_path, learning_rates=RATES), lambda run: 1 - abs(rate(run) - 2e-3))
    plan.results.add(plan.sweeps("a")[0].trials[1][1], {"data": {}, "failed": "MemoryError"})
    assert plan.main_run("a", "short", 0) is None and len(plan.missing()) == 1


def test_a_later_budget_alone_gets_its_control(tmp_path):
    plan = schedule(tmp_path, budgets={"x": Budget({"steps": 5}), "y": Budget({"steps": 9})})
    assert [run.arm for run in plan.missing(lambda run: run.budget == "y")].count("untrained") == 3
    assert len(plan.missing()) == 15


def test_results_of_other_data_or_a_later_format_are_refused(tmp_path):
    pretend(schedule(tmp_path), lambda run: 0.5)
    file = next((tmp_path / "results").iterdir())
    result = json.loads(file.read_text())
    for change, message in [
        ({"data": {"corpus": "another"}}, "other data.*corpus differs"),
        ({"format_version": 99}, "format version 99"),
        ({"settings": None}, "is damaged"),
    ]:
        file.write_text(json.dumps(result | change))
        with pytest.raises(UserError, match=message):
            schedule(tmp_path)


def test_budgets_that_round_apart_are_refused(tmp_path):
    arms = {"a": Arm({}), "b": Arm({"objective.name": "causal"})}
    schedule(tmp_path, arms=arms, budgets={"x": Budget({"flops": 1e9})}).check()
    with pytest.raises(UserError, match="more than 1% apart"):
        schedule(tmp_path, arms=arms, budgets={"x": Budget({"flops": 5e6})}).check()


def test_the_heads_share_has_a_closed_form(tmp_path):
    run = schedule(tmp_path, arms={"a": Arm({"objective.name": "causal"})}).nominal("a", "short")
    block, transform, vocabulary = 16 * (4 * 16 + 3 * 16 + 2 * 32), 16 * 16, 16 * 160
    assert run.head_share(160) == pytest.approx(vocabulary / (block + transform + vocabulary))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arms": {"a": Arm({"model": {"layers": 2}})}}, "Arm a sets model.layers"),
        ({"arms": {"a": Arm({"phases": [{"start": 0.5, "seq_len": 8}]})}}, "Arm a sets seq_len"),
        ({"arms": {"a": Arm({}, {"seed": [1]})}}, "Arm a sets seed"),
        ({"arms": {"untrained": Arm({})}}, "A name is 'untrained'"),
        ({"arms": {"a|b": Arm({})}}, "A name is 'a|b'"),
        ({"arms": {}}, "at least one"),
        ({"arms": {"a": Arm({}, two_way=True)}}, "two-way arm"),
        ({"arms": {"a": Arm({}, {"data": [{"holdout": 0.5}]})}}, "Arm a sets data.holdout"),
        ({"budgets": {"x": Budget({"steps": 1}, arms=["c"])}}, "Budget x's arms"),
        ({"budgets": {"x": Budget({"steps": 1}, arms=["a"])}}, "Every arm trains at the first"),
        ({"search_at": "later"}, "a budget's name"),
        ({"primary": ["POS"]}, "the name of a Probe"),
        ({"learning_rates": [1e-3, 1e-2]}, "three or more"),
        ({"claims": [Claim("It wins", "a", "c")]}, "'It wins', an arm is 'c'"),
        ({"claims": [Claim("It wins", "a", "b", "loss")]}, "metric is 'loss'"),
    ],
)
def test_a_bad_definition_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        study(**changes)


def test_a_mistake_in_the_file_has_its_line(tmp_path):
    with pytest.raises(UserError, match="is not a study"):
        definition.load(tmp_path, "cpu")
    (tmp_path / "study.py").write_text("def get_study(scale):\n    return {}[scale]")
    with pytest.raises(UserError, match=r"study.py, line 2: KeyError: 'cpu'"):
        definition.load(tmp_path, "cpu")
    with pytest.raises(UserError, match=r"Arm a, at short: .*Did you mean objective.mask_rate"):
        schedule(tmp_path, arms={"a": Arm({"objective.mask_rat": 1})}).check()


def test_a_grid_has_an_arm_for_each_combination_at_equal_flops(tmp_path):
    arms = grid({"model.layers": [1, 2], "objective.mask_rate": [0.15, 0.4]}, {"model.bias": True})
    assert list(arms)[1:3] == ["layers 1, mask_rate 0.4", "layers 2, mask_rate 0.15"]
    plan = schedule(tmp_path, arms=arms, budgets={"short": Budget({"flops": 1e9})})
    plan.check()
    runs = [plan.nominal(arm, "short") for arm in arms]
    assert [run.config.model.layers for run in runs] == [1, 1, 2, 2]
    assert all(run.config.model.bias and run.flops == pytest.approx(1e9, rel=0.01) for run in runs)
    with pytest.raises(UserError, match="whose names differ"):
        grid({"model.block": ["a.py:Block", "b.py:Block"]})


def test_the_report_says_when_it_mixes_versions(tmp_path):
    plan = pretend(schedule(tmp_path), lambda run: 0.5)
    assert "mix versions" not in report.summary(plan)
    plan.results.get(next(plan.runs()))["code"] = {"encoder_jax": "0.0.1", "jax": "0.9"}
    assert "mix versions of the code: encoder_jax 0.0.1 with JAX 0.9; " in report.summary(plan)
