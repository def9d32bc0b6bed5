"""Masked LM on sentence pairs, with losses for what the two texts of a pair share."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from encoder_jax.batch import NO_PAIR, Batch, Inputs, Vocabulary
from encoder_jax.model import HeadConfig, Network, cost
from encoder_jax.model.config import COVERAGE_HEAD, MATCH_HEAD
from encoder_jax.model.layers import fold
from encoder_jax.objectives import masking
from encoder_jax.objectives.base import Example
from encoder_jax.objectives.losses import Term
from encoder_jax.objectives.mlm import MaskedLM

_MEAN_SPAN = 3  # The mean length of a copied span, in words.
_MAX_SHIFT = 3  # How many tokens a span may move, so that copies do not all lie at one distance.


class Matching(MaskedLM):
    """Adds two losses to next-sentence prediction, on the first pair of each row.

    Each token predicts which text it is in, and whether the other text has it too. The pooled
    vector predicts each text's coverage: the share of its tokens that the other has. Unlike
    duplicate detection, coverage has a direction, as entailment does.
    """

    options: Mapping[str, Any] = {
        "copy_share": 0.3,  # The share of pairs in which one text gets spans of the other.
        "match_weight": 1.0,
        "coverage_weight": 2.0,
    }

    def prepare(self, batch: Batch, keys: jax.Array) -> Example:
        copied = jax.vmap(self.copy_spans)(batch, fold(keys, 0))
        return super().prepare(copied, fold(keys, 1))

    def copy_spans(self, row: Batch, key: jax.Array) -> Batch:
        """Overwrites spans of one text of the row's first pair with spans of the other.

        Neighbouring sentences share few words, so without this no pair would be a near copy.
        """
        inputs, length = row.inputs, len(row.inputs.tokens)
        pair_key, span_key, choice_key, shift_key = jax.random.split(key, 4)
        chance, side, share, start = jax.random.uniform(pair_key, (4,))
        edited = (chance < self.options["copy_share"]) & (row.pair_labels[0] != NO_PAIR)
        in_pair_T = masking.ordinary(inputs, self.vocabulary) & (inputs.segments == 1)
        is_target_T = in_pair_T & (inputs.types == (side < 0.5))
        is_source_T = in_pair_T & ~is_target_T
        size = jnp.maximum(is_source_T.sum(), 1)

        opens_T = row.word_starts & jax.random.bernoulli(span_key, 1 / _MEAN_SPAN, (length,))
        span_T = jnp.cumsum(opens_T)
        chosen_T = jax.random.bernoulli(choice_key, share, (length,))[span_T]
        shift_T = jax.random.randint(shift_key, (length,), -_MAX_SHIFT, _MAX_SHIFT + 1)[span_T]
        offset_T = (jnp.arange(length) + (start * size).astype(int) + shift_T) % size
        source_T = jnp.where(
            edited & is_target_T & chosen_T, is_source_T.argmax() + offset_T, jnp.arange(length)
        )
        return row._replace(
            inputs=inputs._replace(tokens=inputs.tokens[source_T]),
            word_starts=row.word_starts[source_T],
            pair_labels=row.pair_labels.at[0].set(jnp.where(edited, NO_PAIR, row.pair_labels[0])),
        )

    def pair_terms(
        self, network: Network, example: Example, hidden_BTH: jax.Array
    ) -> dict[str, Term]:
        scored_BT, second_BT, matched_BT = matches(unmasked(example), self.vocabulary)
        labels_BT2 = jnp.stack([matched_BT, second_BT], -1)
        loss_BT2 = optax.sigmoid_binary_cross_entropy(
            network.label_logits("match", hidden_BTH), labels_BT2
        )

        sides_BT2 = scored_BT[..., None] & jnp.stack([~second_BT, second_BT], -1)
        coverage_B2 = (sides_BT2 & matched_BT[..., None]).sum(1) / jnp.maximum(sides_BT2.sum(1), 1)
        logits_B2 = network.label_logits("coverage", hidden_BTH[:, 0])
        has_side_B2 = sides_BT2.any(1)
        return super().pair_terms(network, example, hidden_BTH) | {
            "match_loss": Term.over(loss_BT2.sum(-1), scored_BT),
            "coverage_loss": Term.over(
                optax.sigmoid_binary_cross_entropy(logits_B2, coverage_B2), has_side_B2
            ),
            "coverage_error": Term.over(abs(jax.nn.sigmoid(logits_B2) - coverage_B2), has_side_B2),
        }

    @property
    def weights(self) -> dict[str, float]:
        names = "match", "coverage"
        return super().weights | {f"{n}_loss": self.options[f"{n}_weight"] for n in names}

    @property
    def training_heads(self) -> tuple[HeadConfig, ...]:
        return *super().training_heads, MATCH_HEAD, COVERAGE_HEAD

    def flops(self, length: int) -> int:
        flops = super().flops(length) + length * cost.label_head_flops(self.model, MATCH_HEAD)
        return flops + cost.label_head_flops(self.model, COVERAGE_HEAD)


def matches(inputs: Inputs, vocabulary: Vocabulary) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns three [B, T] masks: the non-special tokens of each row's first pair, the positions
    of that pair's second text, and the tokens that the other text has too."""
    first_example_BT = inputs.segments == 1
    second_BT = first_example_BT & (inputs.types == 1)
    is_pair_B1 = second_BT.any(-1, keepdims=True)
    scored_BT = masking.ordinary(inputs, vocabulary) & first_example_BT & is_pair_B1
    same_BTT = inputs.tokens[:, :, None] == inputs.tokens[:, None]
    across_BTT = (second_BT[:, :, None] != second_BT[:, None]) & scored_BT[:, None]
    return scored_BT, second_BT, scored_BT & (same_BTT & across_BTT).any(-1)


def unmasked(example: Example) -> Inputs:
    """The inputs as they were before masking."""
    restore = jax.vmap(lambda tokens, slots, targets: tokens.at[slots].set(targets))
    tokens = restore(example.inputs.tokens, example.slots, example.targets)
    return example.inputs._replace(tokens=tokens)
