"""Masked language modelling, with optional losses on sentence pairs and on duplicate tokens.

The train step calls `prepare` to mask a batch, then `terms` to compute the losses, and adds those
up as `weights` says. The masking itself is in masking.py. Array names end in their axes:

    B rows    T positions    K positions chosen for prediction    P sentence pairs    H width
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from encoder_jax.batch import NO_PAIR, Batch, Inputs, Vocabulary, max_pairs
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig, HeadConfig, Network, cost
from encoder_jax.model.config import DUPLICATE_HEAD, PAIR_HEAD
from encoder_jax.model.layers import Keys, take
from encoder_jax.model.network import Architecture
from encoder_jax.objectives import masking
from encoder_jax.objectives.base import Example, Objective, ObjectiveConfig
from encoder_jax.objectives.losses import Term, token_loss


class MaskedLM(Objective):
    """BERT's objective: hide some tokens, and predict them from the text on both sides."""

    def __init__(self, config: ObjectiveConfig, model: EncoderConfig, vocabulary: Vocabulary):
        if vocabulary.mask is None:
            raise UserError(f"objective.name={config.name} needs a tokenizer with a mask token.")
        self.has_pairs = config.pairs != "none"
        model = dataclasses.replace(model, pooler=model.pooler or self.has_pairs)
        super().__init__(config, model, vocabulary)

    def prepare(self, batch: Batch, keys: jax.Array) -> Example:
        return masking.mask_batch(batch, keys, self.config, self.vocabulary)

    def terms(
        self, network: Network, example: Example, keys: jax.Array, dropout: Keys
    ) -> dict[str, Term]:
        # A shifted model predicts each token from the output at the position before it.
        slots_BK = example.slots - 1 if self.shifted else example.slots
        if self.reads_every_position:
            hidden_BTH = network.encoder(example.inputs, dropout)
            hidden_BKH = take(hidden_BTH, slots_BK)
        else:
            hidden_BKH = network.encoder(example.inputs, dropout, slots_BK)
        loss_BK = token_loss(network.token_logits(hidden_BKH), example.targets)

        shows_mask_BK = take(example.inputs.tokens, example.slots) == self.vocabulary.mask
        has_text_B = example.inputs.segments[:, 0] > 0
        terms = {  # Only those named in `weights` are trained on. The others are just logged.
            "token_loss": Term.over(loss_BK, example.scored),
            "mask_loss": Term.over(loss_BK, example.scored & shows_mask_BK),
            "rows_without_targets": Term.over(~example.scored.any(-1), has_text_B),
        }
        if self.has_pairs:
            terms |= self.pair_terms(network, example, hidden_BTH)
        if self.config.duplicate_weight:
            terms |= self._duplicate_terms(network, example, hidden_BTH)
        return terms

    def pair_terms(
        self, network: Network, example: Example, hidden_BTH: jax.Array
    ) -> dict[str, Term]:
        """Next-sentence or sentence-order prediction, from the class token of each pair."""
        labels_BP = jnp.maximum(example.pair_labels, 0)
        is_pair_BP = example.pair_labels != NO_PAIR
        # Pair p of a row is its segment p + 1, which starts with a class token.
        segment_ids_P1 = 1 + jnp.arange(labels_BP.shape[1])[:, None]
        class_positions_BP = (example.inputs.segments[:, None] == segment_ids_P1).argmax(-1)
        logits = network.label_logits("pair", take(hidden_BTH, class_positions_BP))
        return {
            "pair_loss": Term.over(token_loss(logits, labels_BP), is_pair_BP),
            "pair_accuracy": Term.over(logits.argmax(-1) == labels_BP, is_pair_BP),
        }

    def _duplicate_terms(
        self, network: Network, example: Example, hidden_BTH: jax.Array
    ) -> dict[str, Term]:
        """Asks of each visible token whether it occurs again in its document.

        Comparing two texts needs attention from a word to its copy. A small model takes very long
        to learn that from masked tokens, but only a few hundred steps from this loss.
        """
        ordinary_BT, duplicated_BT = duplicates(example.inputs, self.vocabulary)
        logits_BT = network.label_logits("duplicate", hidden_BTH)[..., 0]
        loss_BT = optax.sigmoid_binary_cross_entropy(logits_BT, duplicated_BT)
        return {"duplicate_loss": Term.over(loss_BT, ordinary_BT)}

    @property
    def weights(self) -> dict[str, float]:
        weights = {"token_loss": 1.0}
        if self.has_pairs:
            weights["pair_loss"] = 1.0
        if self.config.duplicate_weight:
            weights["duplicate_loss"] = self.config.duplicate_weight
        return weights

    @property
    def reads_every_position(self) -> bool:
        """If false, the last block computes outputs only at the chosen positions, which is cheaper.

        Dropout rules that out: it would draw other noise, so stored runs would not resume exactly.
        """
        return self.has_pairs or self.config.duplicate_weight > 0 or self.model.dropout > 0

    @property
    def architecture(self) -> Architecture:
        heads = (PAIR_HEAD,) if self.has_pairs else ()
        return dataclasses.replace(super().architecture, heads=heads)

    @property
    def training_heads(self) -> tuple[HeadConfig, ...]:
        """The heads that only training needs. A loaded model does not have them."""
        return (DUPLICATE_HEAD,) if self.config.duplicate_weight else ()

    def build(self, rngs: nnx.Rngs) -> Network:
        heads = (*self.architecture.heads, *self.training_heads)
        return dataclasses.replace(self.architecture, heads=heads).build(rngs)

    def slots(self, length: int) -> int:
        return masking.slot_count(self.config.mask_rate, length)

    def flops(self, length: int) -> int:
        slots = self.slots(length)
        flops = cost.stack_flops(self.model, length, None if self.reads_every_position else slots)
        flops += slots * cost.language_head_flops(self.model)
        if self.has_pairs:
            flops += max_pairs(length) * cost.label_head_flops(self.model, PAIR_HEAD)
        if self.config.duplicate_weight:
            flops += length * cost.label_head_flops(self.model, DUPLICATE_HEAD)
        return flops


class MaskedNextToken(MaskedLM):
    """LLM2Vec's MNTP: a masked token is predicted at the position before it, as a decoder would."""

    shifted = True


def duplicates(inputs: Inputs, vocabulary: Vocabulary) -> tuple[jax.Array, jax.Array]:
    """Returns two [B, T] masks: the non-special tokens, and those that recur in their document."""
    tokens, segments = inputs.tokens, inputs.segments
    same_BTT = (tokens[:, :, None] == tokens[:, None]) & (segments[:, :, None] == segments[:, None])
    ordinary_BT = masking.ordinary(inputs, vocabulary)
    return ordinary_BT, ordinary_BT & (same_BTT.sum(-1) > 1)
