"""A pretraining objective: its settings, and what it adds to a `Trainable`."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax

from encoder_jax.batch import Batch, Inputs, Vocabulary
from encoder_jax.defaults import Section
from encoder_jax.model import EncoderConfig, cost
from encoder_jax.model.network import Architecture
from encoder_jax.objectives.trainable import Trainable
from encoder_jax.validation import at_least, fractions, require


@dataclasses.dataclass(frozen=True)
class ObjectiveConfig(Section):
    """configs/default.py describes each field."""

    section = "objective"

    name: str
    mask_rate: float
    mask_share: float
    random_share: float
    selection: Literal["token", "word", "span"]
    mean_span: float
    pairs: Literal["none", "next_sentence", "sentence_order"]
    duplicate_weight: float
    generator_width: float
    generator_depth: float
    embeddings: Literal["shared", "disentangled"]
    rtd_weight: float
    options: dict[str, Any]

    def __post_init__(self) -> None:
        fractions(self, "objective.", "mask_rate", "mask_share", "random_share")
        at_least(1, self, "objective.", "mean_span")
        at_least(0, self, "objective.", "duplicate_weight")
        for name in "mask_rate", "generator_width", "generator_depth", "rtd_weight":
            require(getattr(self, name) > 0, f"objective.{name}", getattr(self, name), "above 0")
        shares = self.mask_share + self.random_share
        require(
            shares <= 1 + 1e-9, "objective.mask_share + objective.random_share", shares, "at most 1"
        )
        if self.name in ("rtd", "causal", "diffusion", "gpt_bert"):
            require(self.pairs == "none", "objective.pairs", self.pairs, f"none with {self.name}")
        if self.name == "matching":
            wanted = "next_sentence or sentence_order with matching"
            require(self.pairs != "none", "objective.pairs", self.pairs, wanted)


class Example(NamedTuple):
    """A batch as the model sees it, with the tokens that it must predict."""

    inputs: Inputs
    slots: jax.Array  # [B, K] The positions chosen for prediction. K is the same for every row.
    targets: jax.Array  # [B, K] The token to predict at each.
    scored: jax.Array  # [B, K] False for a slot that a row does not use, which has no loss.
    pair_labels: jax.Array  # [B, P] Copied from the `Batch`.


class Objective(Trainable):
    """Learns from plain text. Its `terms` get the `Example` that its `prepare` makes."""

    causal: ClassVar[bool] = False  # Whether the encoder has a causal attention mask.
    # Whether a bidirectional model predicts each token at the position before it.
    shifted: ClassVar[bool] = False
    options: Mapping[str, Any] = {}  # The keys of `objective.options` that it reads, with defaults.

    def __init__(self, config: ObjectiveConfig, model: EncoderConfig, vocabulary: Vocabulary):
        self.config, self.vocabulary = config, vocabulary
        self.options = {
            key: config.options.get(key, default) for key, default in self.options.items()
        }
        self.model = dataclasses.replace(model, causal=self.causal)

    @property
    def weights(self) -> dict[str, float]:
        return {"token_loss": 1.0}

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.model, language=True, shifted=self.shifted)

    @abc.abstractmethod
    def prepare(self, batch: Batch, keys: jax.Array) -> Example:
        """Corrupts a batch on the device. `keys` has one random key per row."""

    def slots(self, length: int) -> int:
        """The number of positions in a row at which the vocabulary is scored: `Example`'s K."""
        return length

    def flops(self, length: int) -> int:
        head = self.slots(length) * cost.language_head_flops(self.model)
        return cost.stack_flops(self.model, length) + head
