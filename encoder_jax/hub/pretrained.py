"""A trained model in host memory, wherever it came from."""

import dataclasses
from typing import Any, Literal

from encoder_jax.data.tokenizer import Tokenizer
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig
from encoder_jax.model.network import Architecture, Params


@dataclasses.dataclass(frozen=True)
class Embedder:
    """How a text becomes one vector."""

    max_length: int  # Tokens, with the prefix and the special ones.
    pooling: Literal["mean", "first", "last"] = "mean"
    normalize: bool = True
    similarity: Literal["cosine", "dot"] = "cosine"
    query_prefix: str = ""
    passage_prefix: str = ""
    lower_case: bool = False

    @property
    def symmetric_kind(self) -> Literal["query", "passage"]:
        """For two texts of a kind, E5 uses the query's prefix, and BGE none."""
        return "query" if self.passage_prefix else "passage"

    @classmethod
    def default(cls, encoder: EncoderConfig) -> "Embedder":
        """Behind a causal mask, only the last token has seen the whole text."""
        return cls(encoder.max_length, "last" if encoder.causal else "mean")


@dataclasses.dataclass(frozen=True)
class Pretrained:
    architecture: Architecture
    params: Params  # float32 NumPy arrays: exactly those that `architecture` has.
    tokenizer: Tokenizer
    name: str
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # About its run, if it is ours.
    embedder: Embedder | None = None
    cannot_embed: str = ""  # Why we would not give the vectors that its authors intend.

    def own_embedder(self) -> Embedder | None:
        if self.cannot_embed:
            raise UserError(f"Cannot embed with {self.name}: {self.cannot_embed}")
        return self.embedder
