import dataclasses
import importlib
import math

import jax
import numpy as np
import pytest

from encoder_jax import paths
from encoder_jax.batch import NO_PAIR
from encoder_jax.data import pairs, store
from encoder_jax.datasets.benchmarks import find_task
from encoder_jax.datasets.source import LabelledSource
from encoder_jax.errors import Diverged, UserError
from encoder_jax.model import EncoderConfig
from encoder_jax.objectives import ObjectiveConfig
from encoder_jax.study.results import Results

from labelled import write
from studies import EXPERIMENTS, write_benchmarks
from support import VOCABULARY, keys

FOLDER = EXPERIMENTS / "speedrun"


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_the_tables_match_the_results_and_every_result_is_in_them(module):
    folders = module("records").FOLDERS
    results = {name: Results(paths.resolve(FOLDER / name)) for name in folders}
    assert module("report").tables(*results.values()) == (FOLDER / "tables.md").read_text()
    for name, records in folders.items():
        assert results[name].by_key.keys() <= {record.key for record in records}


def test_the_preset_keeps_the_rules(module):
    report, settings = module("report"), module("records").MODELS["speedrun"]
    assert report.size(report.BERT_TINY)[0] == 4_385_920  # As `transformers` counts them.
    config = report.RunConfig.of(settings)
    encoder = report.encoder_of(settings)
    with_head = report.Blueprint(report.Architecture(encoder, language=True).build)
    assert report.cost.parameter_count(with_head, encoder) <= 4_385_920
    assert config.tokenizer.lowercase and not config.tokenizer.name and config.flops


@pytest.mark.parametrize(("peak", "attempts"), [(3e-4, 3), (3e-5, 4), (3e-3, 5), (1e-2, 5)])
def test_the_search_goes_past_the_best_rate_for_each_pooling(module, peak, attempts):
    scoring, peaks = module("scoring"), {None: peak, "mean": 1e-3}

    def score(settings):
        return -abs(math.log(settings[scoring.RATE] / peaks[settings.get("pooling")]))

    tried = scoring.search(score, pooled=True)
    assert [one["settings"].get("pooling") for one in tried] == [None] * attempts + ["mean"] * 4
    assert [one["settings"][scoring.RATE] for one in tried if not one["score"]] == [peak, 1e-3]


def test_a_rate_that_diverges_is_recorded_and_loses_even_to_a_negative_score(module):
    scoring = module("scoring")

    def score(settings):
        if settings[scoring.RATE] > 1e-3:
            raise Diverged("The loss is not finite.")
        return settings[scoring.RATE] - 1

    tried = scoring.search(score, pooled=False)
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


def random_pairs(rows=200, length=32):
    """Rows with one pair, with two, and with none."""
    random = np.random.default_rng(0)
    windows = store.FIRST_TOKEN + random.integers(10, 40, (2, rows, 22), np.uint16)
    windows[:, ::3, 12:14] = store.END, store.START
    windows[:, 0, 1:] = store.END
    return pairs.pack(*windows, np.arange(rows)[:, None], length, VOCABULARY)


def two_texts(inputs, row):
    """The positions of each text of a row's first example."""
    tokens, segments, _, types = (np.asarray(field[row]) for field in inputs)
    plain = (segments == 1) & ~np.isin(tokens, VOCABULARY.special)
    return [np.flatnonzero(plain & (types == side)) for side in (0, 1)]


def test_a_token_is_matched_if_the_other_text_of_its_pair_has_it(module):
    inputs = random_pairs().inputs
    scored, _, matched = map(np.asarray, module("matching").matches(inputs, VOCABULARY))
    assert not scored[0].any() and 0.1 < matched.sum() / scored.sum() < 0.9
    for row, tokens in enumerate(inputs.tokens):
        a, b = two_texts(inputs, row)
        shared = set(tokens[a]) & set(tokens[b])
        assert list(np.flatnonzero(matched[row])) == [i for i in (*a, *b) if tokens[i] in shared]


def test_copying_changes_one_text_and_removes_the_next_sentence_label(module):
    config = ObjectiveConfig.of(pairs="next_sentence", options={"copy_share": 0.5})
    objective = module("matching").Matching(config, EncoderConfig.of(), VOCABULARY)
    batch = random_pairs()
    copied = jax.device_get(jax.jit(jax.vmap(objective.copy_spans))(batch, keys(200)))
    edited = copied.pair_labels[:, 0] != batch.pair_labels[:, 0]
    assert edited.mean() == pytest.approx(0.5, abs=0.1)
    assert (copied.pair_labels[edited, 0] == NO_PAIR).all()
    changed = copied.inputs.tokens != batch.inputs.tokens
    assert not changed[~edited].any() and changed[edited].any(1).mean() > 0.5
    for row in np.flatnonzero(changed.any(1)):
        a, b = two_texts(batch.inputs, row)
        target, source = (a, b) if changed[row, a].any() else (b, a)
        assert set(np.flatnonzero(changed[row])) <= set(target)
        assert set(copied.inputs.tokens[row, changed[row]]) <= set(batch.inputs.tokens[row, source])


def test_a_changed_setting_hides_a_result_and_other_data_is_refused(module, tmp_path):
    first, second, *_ = module("records").TRIALS.values()
    folder = paths.resolve(tmp_path)
    Results(folder).add(first, {"scores": {"CoNLL": 0.5}, "data": {"CoNLL": "ours"}})
    results = Results(folder)
    assert results.get(first)["scores"] == {"CoNLL": 0.5}
    assert results.get(first)["settings"]["optimizer.eps"] == 1e-6  # Defaults are recorded too.
    assert not results.get(dataclasses.replace(first, settings=first.settings | {"seed": 7}))
    assert not results.get(dataclasses.replace(first, method=first.method | {"rate": 1.0}))
    with pytest.raises(UserError, match="different data"):
        results.add(second, {"data": {"CoNLL": "theirs"}})


@pytest.mark.slow
def test_a_task_is_searched_and_then_scored_with_three_seeds(module, trained, tmp_path):
    data = write_benchmarks(tmp_path / "data")
    found = module("scoring").Scorer(trained(), data, tmp_path / "tuned").full("CoNLL")
    best = max(found["search"], key=lambda one: one["score"])
    assert found["chosen"] == best["settings"]
    assert len(found["seeds"]) == 3 and min(found["seeds"]) > found["majority"]["f1"]
