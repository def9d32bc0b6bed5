import dataclasses
import importlib
import math

import pytest

from encoder_jax import paths
from encoder_jax.datasets.benchmarks import find_task
from encoder_jax.datasets.source import LabelledSource
from encoder_jax.errors import Diverged, UserError
from encoder_jax.study.results import Results

from labelled import write
from studies import EXPERIMENTS, write_benchmarks

FOLDER = EXPERIMENTS / "speedrun"


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_the_tables_match_the_results_and_every_result_is_in_them(module):
    results = Results(paths.resolve(FOLDER / "results"))
    assert module("report").tables(results) == (FOLDER / "tables.md").read_text()
    assert results.by_key.keys() == {record.key for record in module("records").EVERY}


def test_the_preset_is_the_best_trial_with_more_compute(module):
    records, best = module("records"), module("trials").BEST
    trial, preset = (records.TRIALS[name].identity["settings"] for name in (best, "speedrun"))
    changed = {key for key in preset if preset[key] != trial[key]}
    assert changed == {"flops", "batch_size", "phases", "optimizer.learning_rate"}


def test_the_preset_keeps_the_rules(module):
    report, settings = module("report"), module("records").MODELS["speedrun"]
    assert report.size(report.BERT_TINY)[0] == 4_385_920  # As `transformers` counts them.
    config = report.RunConfig.of(settings)
    encoder = report.encoder_of(settings)
    with_head = report.Blueprint(report.Architecture(encoder, language=True).build)
    assert report.cost.parameter_count(with_head, encoder) <= 4_385_920
    assert config.tokenizer.lowercase and not config.tokenizer.name and config.flops


@pytest.mark.parametrize(("peak", "attempts"), [(3e-4, 3), (3e-5, 4), (3e-3, 5), (1e-2, 5)])
def test_the_search_goes_past_the_best_rate(module, peak, attempts):
    scoring = module("scoring")
    tried = scoring.search(lambda settings: -abs(math.log(settings[scoring.RATE] / peak)))
    assert len(tried) == attempts
    assert [one["settings"][scoring.RATE] for one in tried if not one["score"]] == [peak]


def test_a_rate_that_diverges_is_recorded_and_loses_even_to_a_negative_score(module):
    scoring = module("scoring")

    def score(settings):
        if settings[scoring.RATE] > 1e-3:
            raise Diverged("The loss is not finite.")
        return settings[scoring.RATE] - 1

    tried = scoring.search(score)
    assert [one["score"] is None for one in tried] == [False, False, False, True]


def test_no_phrase_of_a_held_out_sentence_is_trained_on(module, tmp_path):
    sentence = "a film that is as warm as it is wise and funny"
    inner = "a tale that is not half as dull as its title"
    splits = {
        "train": ["as warm as", "wise", f"{inner} suggests", "not half as dull"],
        "dev": [sentence, inner, "too short"],
    }
    for name, texts in splits.items():
        rows = [{"sentence": text, "label": i % 2} for i, text in enumerate(texts)]
        write(tmp_path / f"{name}.jsonl", rows)
    source = LabelledSource(find_task("sst2"), tmp_path)
    train, held = module("scoring").without_shared_phrases(*map(source.read, splits))
    assert [example.texts[0] for example in train.examples] == splits["train"][1:]
    assert [example.texts[0] for example in held.examples] == [sentence]


def test_cross_validation_holds_out_each_example_once(module, tmp_path):
    rows = [{"sentence1": f"a {i}", "sentence2": f"b {i}", "label": i % 2} for i in range(90)]
    (tmp_path / "glue" / "MRPC").mkdir(parents=True)
    write(tmp_path / "glue" / "MRPC" / "train.jsonl", rows)
    everything = sorted((row["sentence1"], row["sentence2"]) for row in rows)
    folds = [
        [[tuple(example.texts) for example in part.examples] for part in fold]
        for fold in module("scoring").training_folds("MRPC", tmp_path, 3)
    ]
    assert [len(held) for _, held in folds] == [30] * 3
    assert sorted(texts for _, held in folds for texts in held) == everything
    assert all(sorted(train + held) == everything for train, held in folds)


def test_a_changed_setting_hides_a_result_and_other_data_is_refused(module, tmp_path):
    first, second, *_ = module("records").TRIALS.values()
    folder = paths.resolve(tmp_path)
    Results(folder).add(first, {"scores": {"CoNLL": 0.5}, "data": {"CoNLL": "ours"}})
    results = Results(folder)
    assert results.get(first)["scores"] == {"CoNLL": 0.5}
    assert results.get(first)["settings"]["optimizer.eps"] == 1e-6  # Defaults are recorded too.
    assert not results.get(dataclasses.replace(first, settings=first.settings | {"seed": 7}))
    assert not results.get(dataclasses.replace(first, method=first.method | {"folds": {}}))
    with pytest.raises(UserError, match="different data"):
        results.add(second, {"data": {"CoNLL": "theirs"}})


@pytest.mark.slow
def test_a_task_is_searched_and_then_scored_with_three_seeds(module, trained, tmp_path):
    data = write_benchmarks(tmp_path / "data")
    found = module("scoring").Scorer(trained(), data, tmp_path / "tuned").searched("CoNLL")
    best = max(found["search"], key=lambda one: one["score"])
    assert found["chosen"] == best["settings"]
    assert len(found["seeds"]) == 3 and min(found["seeds"]) > found["majority"]["f1"]
