"""The objectives that the published studies bring with them."""

import math

import jax
import numpy as np
import pytest

from encoder_jax import objectives
from encoder_jax.model.network import Blueprint
from encoder_jax.objectives import ObjectiveConfig

from studies import EXPERIMENTS
from support import VOCABULARY, batch_of, keys, random_batch, random_network, small

FULL = batch_of([[np.arange(102) % 45 + 5]] * 4, 102)


def create(name, model=None, vocabulary=VOCABULARY, **settings):
    if name not in ("mlm", "causal", "rtd"):
        study = "bert_ablation" if name == "StaticMasks" else "signal_density"
        name = f"{EXPERIMENTS / study / 'objectives.py'}:{name}"
    config = ObjectiveConfig.of(name=name, **settings)
    return objectives.create(config, model or small(), vocabulary)


@pytest.mark.parametrize(("name", "parent"), [("SparseMLM", "mlm"), ("SparseCausal", "causal")])
def test_fewer_targets_leave_the_input_as_it_was(name, parent):
    both = (jax.jit(create(each, mask_rate=0.4).prepare)(FULL, keys(4)) for each in (name, parent))
    sparse, whole = jax.device_get(list(both))
    assert np.array_equal(sparse.inputs.tokens, whole.inputs.tokens)
    for row in range(4):
        few, many = (
            set(zip(*(x[row][e.scored[row]].tolist() for x in (e.slots, e.targets)), strict=True))
            for e in (sparse, whole)
        )
        assert few < many and len(few) == 15
    assert not np.array_equal(sparse.slots[0], sparse.slots[1])


def test_static_masks_follow_the_text_and_nothing_else():
    batch, static = random_batch(), jax.jit(create("StaticMasks").prepare)
    reordered = jax.tree.map(lambda x: x[::-1], batch)
    first, later = static(batch, keys(8)), static(reordered, keys(8, seed=1))
    assert np.array_equal(first.inputs.tokens, later.inputs.tokens[::-1])
    rows = batch_of([[np.roll(np.arange(5, 45), shift)] for shift in range(8)], 42)
    assert len(set(map(tuple, static(rows, keys(8)).slots.tolist()))) == 8


def test_all_tokens_mlm_is_the_papers_mixture():
    """With zero weights D is a half, and the softmax is uniform."""
    objective = create("AllTokensMLM")
    blueprint, params = random_network(objective.build)

    @jax.jit
    def run(params):
        given = blueprint.assemble(params), objective.prepare(FULL, keys(4)), keys(4), None
        return objective.refill(*given), objective.terms(*given)["token_loss"]

    refilled, loss = run(jax.tree.map(np.zeros_like, params))
    replaced, real = float((refilled.shown != refilled.original).sum()), 404
    expected = replaced * math.log(100) - (real - replaced) * math.log(0.5 + 0.01)
    assert replaced > 50 and (loss.total, loss.size) == pytest.approx((expected, real), rel=1e-5)


@pytest.mark.parametrize(
    "name", ["SparseMLM", "SparseCausal", "SparseRTD", "ReplaceMLM", "AllTokensMLM"]
)
def test_each_counts_the_flops_that_it_spends(name):
    model = small(vocab_size=8192, width=512, heads=4, mlp_width=2048, layers=1)
    objective = create(name, model, VOCABULARY._replace(size=8192), mask_rate=0.4)
    blueprint = Blueprint(objective.build)

    def loss(params, batch):
        example = objective.prepare(batch, keys(2))
        terms = objective.terms(blueprint.assemble(params), example, keys(2), None)
        return sum(terms[key].total for key in objective.weights)

    lowered = jax.jit(jax.grad(loss)).lower(blueprint.shapes, random_batch(2, 256))
    assert 1 <= lowered.cost_analysis()["flops"] / objectives.step_flops(objective, 2, 256) < 1.02


def test_the_backward_objective_is_the_causal_one_on_reversed_documents():
    backward = objectives.create(
        ObjectiveConfig.of(name="encoder_jax.study.backward:BackwardLM"), small(), VOCABULARY
    )
    example = jax.device_get(backward.prepare(batch_of([[[5, 6, 7], [8]]], 10), keys(1)))
    start, end = VOCABULARY.start, VOCABULARY.end
    assert example.inputs.tokens[0, 2:].tolist() == [end, 8, start, end, 7, 6, 5, start]
    assert example.inputs.positions[0, 2:].tolist() == [0, 1, 2, 0, 1, 2, 3, 4]
    assert example.targets[example.scored].tolist() == [8, start, 7, 6, 5, start]
