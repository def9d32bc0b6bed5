import numpy as np
import pytest

import encoder_jax
from encoder_jax.evaluation import copying, probes
from encoder_jax.tokenizer.inputs import Template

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


@pytest.mark.parametrize("objective", ["mlm", "causal"])
def test_copying_asks_for_the_word_that_followed_before(trained, objective):
    model = encoder_jax.load(
        trained(**{"objective__name": objective} if objective != "mlm" else {})
    )
    repeats = copying.draw(model._template, 20, 8)
    for repeat in repeats:
        words = f"{repeat.before} {repeat.word} {repeat.after}".split()
        assert words[:8] == words[8:] and len(set(words)) == 8 and len(repeat.before.split()) >= 12
        assert model._template.ids([repeat.word]) == [[repeat.id]]
    assert copying.accuracy(model, repeats) < 0.2
    # With its own guess as the answer, a model is right.
    if objective == "mlm":
        ((guess,),) = model.fill_mask(["the cat [MASK] in"], top_k=1)[0]
        assert copying.accuracy(model, [copying.Repeat("the cat", "", guess.id, "in")]) == 1
    else:
        word = model.generate(["the cat purrs in"], max_tokens=1)[0].strip()
        assert copying.accuracy(model, [copying.Repeat("the cat purrs in", word, 0, "")]) == 1
