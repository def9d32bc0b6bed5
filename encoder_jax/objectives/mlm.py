"""Masked language modelling, with an optional next-sentence or sentence-order loss."""

import dataclasses

import jax

from encoder_jax.batch import Batch, Vocabulary
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig, Network, cost
from encoder_jax.model.config import PAIR_HEAD
from encoder_jax.model.layers import Keys, take
from encoder_jax.model.network import Architecture
from encoder_jax.objectives import masking
from encoder_jax.objectives.base import Example, Objective, ObjectiveConfig
from encoder_jax.objectives.losses import Term, token_loss


class MaskedLM(Objective):
    def __init__(self, config: ObjectiveConfig, model: EncoderConfig, vocabulary: Vocabulary):
        if vocabulary.mask is None:
            raise UserError(f"objective.name={config.name} needs a tokenizer with a mask token.")
        self.has_pairs = config.pairs != "none"
        model = dataclasses.replace(model, pooler=model.pooler or self.has_pairs)
        super().__init__(config, model, vocabulary)

    @property
    def weights(self) -> dict[str, float]:
        return {"token_loss": 1.0, "pair_loss": 1.0} if self.has_pairs else {"token_loss": 1.0}

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.model, language=True, heads=(PAIR_HEAD,) if self.has_pairs else ())

    def prepare(self, batch: Batch, keys: jax.Array) -> Example:
        return masking.mask_batch(batch, keys, self.config, self.vocabulary)

    def terms(
        self, network: Network, example: Example, keys: jax.Array, dropout: Keys
    ) -> dict[str, Term]:
        hidden_BTH = network.encoder(example.inputs, dropout)
        loss_BK = token_loss(network.token_logits(take(hidden_BTH, example.slots)), example.targets)
        masked_BK = take(example.inputs.tokens, example.slots) == self.vocabulary.mask
        real_B = example.inputs.segments[:, 0] > 0
        terms = {  # Only those named in `weights` are trained on. The others are just logged.
            "token_loss": Term.over(loss_BK, example.scored),
            "mask_loss": Term.over(loss_BK, example.scored & masked_BK),
            "rows_without_targets": Term.over(~example.scored.any(-1), real_B),
        }
        if self.has_pairs:
            logits = network.label_logits("pair", hidden_BTH[:, 0])
            terms["pair_loss"] = Term.over(token_loss(logits, example.pair_labels), real_B)
            terms["pair_accuracy"] = Term.over(logits.argmax(-1) == example.pair_labels, real_B)
        return terms

    def slots(self, length: int) -> int:
        return masking.slot_count(self.config.mask_rate, length)

    def flops(self, length: int) -> int:
        return super().flops(length) + self.has_pairs * cost.label_head_flops(self.model, PAIR_HEAD)
