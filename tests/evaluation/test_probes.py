import numpy as np
import pytest

import encoder_jax
from encoder_jax.data.sequences import Template
from encoder_jax.evaluation import copying, probes

from labelled import read, records, write


@pytest.fixture
def model(trained):
    return encoder_jax.load(trained())


def dataset(tmp_path, kind, count, seed=0):
    return read(write(tmp_path / f"{kind}{seed}.jsonl", records(kind, count, seed)), kind)


def test_words_are_pooled_over_their_own_pieces_whatever_the_window(tmp_path, model):
    words = ["unbelievably", "the", "zebra", "owl"] * 3
    data = read(write(tmp_path / "a.jsonl", [{"tokens": words, "tags": words}]), "tagging")
    (states,) = model.features([" ".join(words)], layers="all")
    ids, starts = model._template.word_pieces(words)
    features = probes.Features(model._runner, model._template, data)
    pieces = np.split(states[2, 1:-1], starts[1:])
    assert max(map(len, pieces)) > 1
    for pooling, pool in [("mean", lambda x: x.mean(0)), ("first", 0), ("last", -1)]:
        expected = [pool(x) if callable(pool) else x[pool] for x in pieces]
        np.testing.assert_allclose(features.vectors(2, pooling), expected, atol=1e-5)
    # With rotary positions, layer 0 depends on the token alone.
    narrow = probes.Features(model._runner, Template(model._template.tokenizer, 12), data)
    assert len(ids) > 12
    np.testing.assert_allclose(narrow.vectors(0, "last"), features.vectors(0, "last"), atol=1e-5)


@pytest.mark.parametrize("kind", probes.KINDS)
def test_the_reported_split_is_learned_and_chooses_nothing(tmp_path, model, kind):
    splits = [dataset(tmp_path, kind, 100, seed) for seed in range(3)]
    result = probes.probe(model._runner, model._template, *splits)
    assert next(iter(result.pop("metrics").values())) > 0.9
    assert result == probes.probe(model._runner, model._template, *splits[:2], None)


def test_copying_has_one_answer_of_one_piece(model):
    for example in copying.repeated_sequences(model._template, 50, 8).examples:
        words = example.texts[0].split()
        assert len(set(words[:8])) == 8 and len(words) > 12
        assert words[8:] == words[: len(words) - 8]
        assert len(model._template.ids(example.texts)[0]) == len(words)
