import jax
import numpy as np
import pytest
import scipy.special

from encoder_jax import objectives
from encoder_jax.batch import NO_PAIR
from encoder_jax.data import pairs, store
from encoder_jax.errors import UserError
from encoder_jax.objectives import ObjectiveConfig, matching

from support import VOCABULARY, keys, random_network, small


def create(**options):
    config = ObjectiveConfig.of(name="matching", pairs="next_sentence", options=options)
    return objectives.create(config, small(), VOCABULARY)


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


def test_a_token_is_matched_if_the_other_text_of_its_pair_has_it():
    inputs = random_pairs().inputs
    scored, _, matched = map(np.asarray, matching.matches(inputs, VOCABULARY))
    assert not scored[0].any() and 0.1 < matched.sum() / scored.sum() < 0.9
    for row, tokens in enumerate(inputs.tokens):
        a, b = two_texts(inputs, row)
        shared = set(tokens[a]) & set(tokens[b])
        assert list(np.flatnonzero(matched[row])) == [i for i in (*a, *b) if tokens[i] in shared]


def test_copying_changes_one_text_and_removes_the_next_sentence_label():
    objective = create(copy_share=0.5)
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


def test_coverage_is_each_texts_share_of_tokens_that_the_other_had_before_masking():
    objective, batch = create(copy_share=0.0), random_pairs(rows=20)
    blueprint, params = random_network(objective.build)
    network = blueprint.assemble(params)
    example = objective.prepare(batch, keys(20))
    assert (example.inputs.tokens == VOCABULARY.mask).any()
    term = objective.terms(network, example, keys(20), None)["coverage_loss"]

    logits = network.label_logits("coverage", network.encoder(example.inputs, None)[:, 0])
    losses = []
    for row, tokens in enumerate(batch.inputs.tokens):
        a, b = (tokens[positions] for positions in two_texts(batch.inputs, row))
        if len(a) and len(b):
            shares = np.array([np.isin(a, b).mean(), np.isin(b, a).mean()])
            p = scipy.special.expit(np.asarray(logits[row]))
            losses += [*-(shares * np.log(p) + (1 - shares) * np.log1p(-p))]
    assert term.size == len(losses) > 30
    assert term.total == pytest.approx(sum(losses), rel=1e-4)


def test_it_needs_pairs():
    with pytest.raises(UserError, match="next_sentence or sentence_order with matching"):
        ObjectiveConfig.of(name="matching")
