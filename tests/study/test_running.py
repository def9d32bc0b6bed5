"""`encoder-jax study`, with real runs."""

import json

import numpy as np
import pytest

from encoder_jax.study import running

from studies import EXPERIMENTS, PUBLISHED, write_benchmarks
from support import assert_close, cli, documents, finish, snippets, weights, write_jsonl

BROKEN = """
from encoder_jax.objectives import MaskedLM
class Broken(MaskedLM):
    def terms(self, *_):
        raise KeyError("oops")
"""
FAILING = """
from encoder_jax.study import *
from encoder_jax.study import standard
def get_study(scale):
    arms = {"broken": Arm({"objective.name": "own.py:Broken"}),
            "wild": Arm({"optimizer.learning_rate": 1e38})}
    probes, budgets = {"NER": standard.probes(scale)["NER"]}, {"x": Budget({"steps": 4})}
    probes["tuned"] = Finetune("tagging", "conll2003", {"optimizer.learning_rate": 1e38})
    return Study(standard.config(scale), arms, budgets, probes, ["NER"], seeds=1)
"""
BRANCHED = """
from encoder_jax.study import *
from encoder_jax.study import standard
def get_study(scale):
    budgets = {"short": Budget({"flops": 6e7}), "long": Budget({"flops": 1.2e8})}
    return Study(standard.branched("smoke"), {"a": Arm({"objective.name": "causal"})}, budgets,
                 {"s": Syntax(sentences=20)}, ["s"], seeds=1, branches=True,
                 claims=[Claim("It learns", "a", "untrained")])
"""
LATE_FILE = """
from encoder_jax.study import *
from encoder_jax.study import standard
def get_study(scale):
    arms, probes = {"MLM": Arm({"objective.name": "mlm"})}, {"NER": standard.probes(scale)["NER"]}
    late = {"tuned": Finetune("tagging", "absent")}
    budgets = {"short": Budget({"steps": 4}), "long": Budget({"steps": 8}, late)}
    return Study(standard.config(scale), arms, budgets, probes, ["NER"], seeds=2)
"""


@pytest.fixture
def flags(tmp_path, corpus):
    data = "--data", corpus, "--benchmarks", write_benchmarks(tmp_path / "benchmarks")
    return *data, "--scale", "smoke", "--workdir", tmp_path / "work", "--json"


@pytest.fixture
def example(tmp_path):
    (tmp_path / "sparse").mkdir()
    (tmp_path / "sparse/study.py").write_text(snippets("docs/studies.md")[1])
    (tmp_path / "sparse/sparse_causal.py").write_text(snippets("docs/extending.md")[0])
    return tmp_path / "sparse"


def results(tmp_path):
    found = (json.loads(f.read_text()) for f in (tmp_path / "work" / "results").glob("*.json"))
    return {result["arm"]: result for result in found}


@pytest.mark.extended
def test_the_docs_example_in_shards_then_again(tmp_path, capsys, flags, example, monkeypatch):
    assert cli(capsys, "study", example, *flags, "--shard", "2/2")[0] == 0
    assert list(results(tmp_path)) == ["sparse"]
    assert json.loads(cli(capsys, "study", example, *flags, "--dry-run")[1])["to_run"] == 2
    status, out, _ = cli(capsys, "study", example, *flags, "--shard", "1/2")
    scores, done = json.loads(out)["scores"]["4 steps"], results(tmp_path)
    assert status == 0 and len(scores) == 5 and all(row["syntax"][0] for row in scores.values())
    assert done["sparse"]["cost"]["tokens"] == done["causal"]["cost"]["tokens"]
    assert done["sparse"]["cost"]["targets"] < done["causal"]["cost"]["targets"] / 3
    assert (tmp_path / "work/figures/4_steps.png").read_bytes().startswith(b"\x89PNG")
    control = weights(next((tmp_path / "work/models").glob("untrained*")))
    assert np.all(control["encoder/stack/final_norm/scale"] == 1)

    monkeypatch.setattr(running, "pretrain", None)
    assert cli(capsys, "study", example, *flags)[:2] == (0, out)
    other = write_jsonl(tmp_path / "other.jsonl", documents(300, seed=1))
    status, _, err = cli(capsys, "study", example, *flags[2:], "--data", other)
    assert status == 2 and "other data" in err and results(tmp_path) == done


@pytest.mark.extended
def test_each_seed_can_be_taken_alone_and_needs_the_search(tmp_path, capsys):
    def to_run(*seeds):
        flags = "--out", tmp_path, "--dry-run", "--json", *(f"--seed={seed}" for seed in seeds)
        cost = json.loads(cli(capsys, "study", EXPERIMENTS / "compute_matched", *flags)[1])
        return cost["to_run"]

    one_seed = 5 * 4 + 2 + 3  # Arms by budgets, two without the window, and three controls.
    assert to_run(0) == to_run(2) > one_seed
    assert to_run() - to_run(1, 2, 3) == to_run(1, 2) - to_run(1) == one_seed


def test_failed_runs_stop_nothing_and_only_an_error_is_tried_again(tmp_path, capsys, flags):
    (tmp_path / "own.py").write_text(BROKEN)
    (tmp_path / "study.py").write_text(FAILING)
    status, out, _ = cli(capsys, "study", tmp_path, *flags)
    report = json.loads(out)
    tuned, broken, wild = report["failed"]
    assert status == 0 and "KeyError: 'oops'" in broken and "not finite" in wild
    assert tuned.startswith("untrained, x, seed 0, tuned.")
    assert report["scores"]["x"]["untrained"]["NER"][0] > 0.5
    assert report["scores"]["x"]["wild"] == report["scores"]["x"]["untrained"]
    assert json.loads(cli(capsys, "study", tmp_path, *flags, "--dry-run")[1])["to_run"] == 1


def test_mistakes_are_refused_before_training(tmp_path, capsys, flags, example):
    for arguments, message in [
        ((*flags, "--budget", "huge"), "must be one of 4 steps"),
        ((*flags, "--seed", "1"), "must be from 0 to 0"),
        ((*flags, "--shard", "0/2"), "is not like 1/2"),
        ((*flags, "--benchmarks", tmp_path / "absent"), "no file or folder"),
        ((*flags, "--benchmarks", ""), "Could not download http://127.0.0.1"),
        ((*flags[2:], "--reproduce"), "names no corpus"),
        ((*flags[2:], "--data", ""), "Give --data"),
    ]:
        status, _, err = cli(capsys, "study", example, *arguments)
        assert status == 2 and message in err
    assert not (tmp_path / "work" / "models").exists()


@pytest.mark.parametrize("seed", [0, 1])
def test_the_last_budgets_files_are_read_before_the_first_trains(tmp_path, capsys, flags, seed):
    (tmp_path / "study.py").write_text(LATE_FILE)
    status, _, err = cli(capsys, "study", tmp_path, *flags, "--seed", seed)
    assert status == 2 and "absent" in err
    assert "Give --benchmarks" in cli(capsys, "study", tmp_path, *flags, "--benchmarks", "")[2]
    assert not (tmp_path / "work" / "models").exists()


@pytest.mark.parametrize(
    "name", [PUBLISHED[0], *(pytest.param(name, marks=pytest.mark.slow) for name in PUBLISHED[1:])]
)
@pytest.mark.extended
def test_smoke(tmp_path, capsys, flags, name):
    status, out, err = cli(capsys, "study", EXPERIMENTS / name, *flags)
    assert status == 0, err
    report = json.loads(out)
    assert not report["failed"] and "not run yet" not in out
    if name == "compute_matched":
        (scores,) = report["scores"].values()
        assert scores["RTD"]["cloze"] is scores["causal lifted"]["cloze"] is None
        assert scores["two-way"]["cloze"] is None and "two-way lifted" not in scores
        assert len({row["syntax"][0] for row in scores.values()}) == len(scores) == 7
        spent = [
            result["cost"]["flops"] for result in results(tmp_path).values() if "cost" in result
        ]
        assert spent == pytest.approx([1e9] * 5, rel=0.01)


@pytest.mark.extended
def test_a_branch_is_the_run_that_it_stands_for_and_other_data_is_a_replication(
    tmp_path, capsys, flags
):
    (tmp_path / "study.py").write_text(BRANCHED)
    given = "study", tmp_path, "--benchmarks", flags[3], "--json"
    status, out, err = cli(capsys, *given, *flags[:2], "--workdir", tmp_path / "first")
    assert status == 0 and "Branching at step" in err and not json.loads(out)["agreement"]
    again = "--reproduce", "--budget", "long", "--workdir", tmp_path / "again"
    status, _, err = cli(capsys, *given, *flags[:2], *again)
    (alone,) = tmp_path.glob("again/models/a-*")
    assert status == 0 and "Branching" not in err
    assert_close(weights(alone), weights(tmp_path / "first/models" / alone.name), 0)

    published = sorted(tmp_path.glob("results/*"))
    other = "--data", write_jsonl(tmp_path / "other.jsonl", documents(300, seed=1))
    status, _, err = cli(
        capsys, *given, *other, "--budget", "short", "--workdir", tmp_path / "other"
    )
    assert status == 0 and sorted(tmp_path.glob("results/*")) == published
    assert "A replication on another corpus" in (tmp_path / "other/README.md").read_text()

    for file in tmp_path.glob("results/a-*"):
        result = json.loads(file.read_text())
        result["cost"]["step"] -= 1
        file.write_text(json.dumps(result))
    next(tmp_path.glob("results/untrained*")).unlink()
    status, _, err = cli(capsys, *given, *flags[:2], "--workdir", tmp_path / "first")
    assert status == 2 and "its budget now buys" in err


@pytest.mark.slow
def test_two_hosts(tmp_path, flags, example, pod):
    first, second = (finish(host)[0] for host in pod(2, "study", example, *flags))
    assert not json.loads(first)["failed"] and not second and len(results(tmp_path)) == 3
