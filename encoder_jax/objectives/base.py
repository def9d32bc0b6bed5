"""What the training loop asks of an objective."""

import abc
import dataclasses
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from encoder_jax.batch import Array, Batch, Inputs, Vocabulary
from encoder_jax.model import EncoderConfig, Network, cost
from encoder_jax.model.layers import Keys
from encoder_jax.model.network import Architecture
from encoder_jax.settings import at_least, fractions, require


@dataclasses.dataclass(frozen=True)
class ObjectiveConfig:
    """configs/default.py describes each field."""

    name: str = "mlm"
    mask_rate: float = 0.15
    mask_share: float = 0.8
    random_share: float = 0.1
    selection: Literal["token", "word", "span"] = "token"
    mean_span: float = 3.8
    pairs: Literal["none", "next_sentence", "sentence_order"] = "none"
    generator_width: float = 0.25
    generator_depth: float = 1.0
    embeddings: Literal["shared", "disentangled"] = "shared"
    rtd_weight: float = 50.0
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        fractions(self, "objective.", "mask_rate", "mask_share", "random_share")
        at_least(1, self, "objective.", "mean_span")
        for name in "mask_rate", "generator_width", "generator_depth", "rtd_weight":
            require(getattr(self, name) > 0, f"objective.{name}", getattr(self, name), "above 0")
        shares = self.mask_share + self.random_share
        require(
            shares <= 1 + 1e-9, "objective.mask_share + objective.random_share", shares, "at most 1"
        )
        if self.name in ("rtd", "causal"):
            require(self.pairs == "none", "objective.pairs", self.pairs, f"none with {self.name}")


class Term(NamedTuple):
    """A mean, kept as a sum and a count so that it is exact however the batch is split."""

    total: Array
    size: Array

    @classmethod
    def over(cls, values: jax.Array, where: jax.Array) -> "Term":
        return cls(jnp.where(where, values, 0).sum(dtype=jnp.float32), where.sum(dtype=jnp.float32))


class Example(NamedTuple):
    """A batch as the model sees it, with the tokens that it must predict."""

    inputs: Inputs
    slots: jax.Array  # [B, K] The positions whose outputs are read.
    targets: jax.Array  # [B, K] The token wanted from each.
    scored: jax.Array  # [B, K] False for a spare slot.
    pair_labels: jax.Array  # [B]


class Trainable(abc.ABC):
    """What the step and the loop ask of a pretraining objective or a downstream task."""

    @property
    @abc.abstractmethod
    def weights(self) -> dict[str, float]:
        """The terms that make up the loss. The first one's size is logged as `targets`."""

    @property
    @abc.abstractmethod
    def architecture(self) -> Architecture:
        """The model that is kept when training ends."""

    def build(self, rngs: nnx.Rngs) -> Network:
        """The kept model, plus any modules that only training needs."""
        return self.architecture.build(rngs)

    def prepare(self, batch: Any, keys: jax.Array) -> Any:
        return batch

    @abc.abstractmethod
    def terms(self, network: Any, example: Any, keys: jax.Array, dropout: Keys) -> dict[str, Term]:
        """Losses and metrics by name. `dropout` is None during evaluation."""

    @abc.abstractmethod
    def flops(self, length: int) -> int:
        """The forward pass over one row."""

    def rate(self, name: str) -> float:
        """Scales the learning rate of one weight. 0 freezes it."""
        return 1.0

    def derived_metrics(self, metrics: dict[str, float]) -> dict[str, float]:
        """Figures that are functions of the terms' means."""
        return {}

    def warnings(self, metrics: dict[str, float]) -> list[str]:
        """Signs that training is not working. Asked in the second half of a phase."""
        return []


class Coupled(Trainable):
    """A loss in which rows meet each other, so that a microbatch cannot have one of its own."""

    @abc.abstractmethod
    def outputs(self, network: Any, example: Any, dropout: Keys) -> jax.Array:
        """A small array for each row, which depends on no other row."""

    @abc.abstractmethod
    def compare(self, outputs: jax.Array, example: Any) -> dict[str, Term]:
        """The terms, given the outputs of the whole batch."""

    def terms(self, network: Any, example: Any, keys: jax.Array, dropout: Keys) -> dict[str, Term]:
        return self.compare(self.outputs(network, example, dropout), example)


class Objective(Trainable):
    """Learns from plain text. Its `terms` get the `Example` that its `prepare` makes."""

    causal: ClassVar[bool] = False

    def __init__(self, config: ObjectiveConfig, model: EncoderConfig, vocabulary: Vocabulary):
        self.config, self.vocabulary = config, vocabulary
        self.model = dataclasses.replace(model, causal=self.causal)

    @property
    def weights(self) -> dict[str, float]:
        return {"token_loss": 1.0}

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.model, language=True)

    @abc.abstractmethod
    def prepare(self, batch: Batch, keys: jax.Array) -> Example:
        """Corrupts a batch on the device. `keys` has one random key per row."""

    def slots(self, length: int) -> int:
        """At how many positions of a row the vocabulary is scored."""
        return length

    def flops(self, length: int) -> int:
        head = self.slots(length) * cost.language_head_flops(self.model)
        return cost.stack_flops(self.model, length) + head


@jax.custom_vjp
def token_loss(logits_BKV: jax.Array, targets_BK: jax.Array) -> jax.Array:
    """Cross-entropy in nats at each slot."""
    return _token_loss_forward(logits_BKV, targets_BK)[0]


def _token_loss_forward(logits_BKV: jax.Array, targets_BK: jax.Array) -> tuple[jax.Array, tuple]:
    normalizer_BK = jax.nn.logsumexp(logits_BKV, axis=-1)
    chosen_BK = jnp.take_along_axis(logits_BKV, targets_BK[..., None], axis=-1)[..., 0]
    return normalizer_BK - chosen_BK, (logits_BKV, normalizer_BK, targets_BK)


def _token_loss_backward(saved: tuple, cotangent_BK: jax.Array) -> tuple[jax.Array, None]:
    """One pass over the logits, where automatic differentiation stores and makes several."""
    logits_BKV, normalizer_BK, targets_BK = saved
    is_target = jnp.arange(logits_BKV.shape[-1]) == targets_BK[..., None]
    return (jnp.exp(logits_BKV - normalizer_BK[..., None]) - is_target) * cotangent_BK[
        ..., None
    ], None


token_loss.defvjp(_token_loss_forward, _token_loss_backward)
