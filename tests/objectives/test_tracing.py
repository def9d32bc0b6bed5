"""A user's objective has its FLOPs counted from what it computes."""

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

from encoder_jax import objectives
from encoder_jax.model import cost
from encoder_jax.objectives import CausalLM, Example, MaskedLM, ObjectiveConfig, Term, tracing

from support import BLOCKS, VOCABULARY, assert_close, keys, random_batch, random_network, small

ROWS, LENGTH = 3, 40


def counted_flops(kind, model=None):
    return objectives.step_flops(
        kind(ObjectiveConfig.of(), model or small(), VOCABULARY), ROWS, LENGTH
    )


@pytest.mark.parametrize(
    ("block", "settings"),
    [
        *((block, {}) for block in BLOCKS),
        ("bert", {"pairs": "next_sentence", "duplicate_weight": 1.0}),
        ("bert", {"name": "matching", "pairs": "next_sentence"}),
        ("modernbert", {"name": "causal"}),
        ("deberta", {"name": "rtd", "embeddings": "disentangled"}),
    ],
    ids=str,
)
def test_the_trace_equals_the_closed_form(block, settings):
    model = small(block, dtype="bfloat16", remat="full")
    objective = objectives.create(ObjectiveConfig.of(**settings), model, VOCABULARY)
    assert tracing.training_flops(objective, ROWS, LENGTH) == 3 * ROWS * objective.flops(LENGTH)


class Everywhere(MaskedLM):
    """Scores every position, and inherits `slots` from a class that scores few."""

    def prepare(self, batch, keys):
        tokens = batch.inputs.tokens
        slots = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        return Example(batch.inputs, slots, tokens, tokens > 4, batch.pair_labels)


class WithTeacher(CausalLM):
    """Two more forward passes in a loop, without gradients, and a layer of its own."""

    def build(self, rngs):
        network = super().build(rngs)
        network.extra = nnx.Linear(16, 7, rngs=rngs)
        return network

    def terms(self, network, example, keys, dropout):
        frozen = jax.lax.stop_gradient(network.encoder)
        taught = jax.lax.map(lambda key: frozen(example.inputs, key), jnp.stack([keys, keys]))
        error = network.extra(network.encoder(example.inputs) - taught.mean(0)).sum(-1)
        return {"token_loss": Term.over(error, example.scored)}


def test_scoring_every_position_costs_what_a_causal_model_does():
    assert counted_flops(Everywhere) == counted_flops(CausalLM) > 1.05 * counted_flops(MaskedLM)


def test_further_passes_and_layers_count():
    stack, extra = cost.stack_flops(small(), LENGTH), 2 * LENGTH * 16 * 7
    assert counted_flops(WithTeacher) == ROWS * ((3 + 2) * stack + 3 * extra)


@pytest.mark.parametrize("name", ["mlm", "rtd"])
@pytest.mark.extended
def test_computing_only_the_scored_positions_costs_less_and_gives_the_same_loss(name):
    results = []
    for dropout in 0.0, 0.1:
        objective = objectives.create(
            ObjectiveConfig.of(name=name), small(dropout=dropout), VOCABULARY
        )
        blueprint, params = random_network(objective.build)

        def terms(params, objective=objective, blueprint=blueprint):
            example = objective.prepare(random_batch(), keys(8))
            return objective.terms(blueprint.assemble(params), example, keys(8), None)

        flops = objective.step_flops(8, 24)
        assert flops == pytest.approx(tracing.training_flops(objective, 8, 24), rel=0.01)
        results.append((jax.jit(terms)(params), flops))
    assert_close(results[0][0], results[1][0], 1e-3)
    assert results[0][1] < results[1][1]
