"""A trained model in host memory, wherever it came from."""

import dataclasses
import functools
import zlib
from typing import Any, Literal

import numpy as np

from encoder_jax import paths
from encoder_jax.datasets.overlap import Seen
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig
from encoder_jax.model.network import Architecture, Params
from encoder_jax.tokenizer.core import Tokenizer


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
    dimensions: int = 0  # If set, a vector keeps only its first so many, as in a Matryoshka model.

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
    seen: Seen = dataclasses.field(default_factory=Seen)  # What it was fine-tuned on.
    cannot_embed: str = ""  # Why we would not give the vectors that its authors intend.
    longest_input: int = 0  # In tokens, where its authors allow fewer than it has positions for.
    hub_name: str = ""  # If that is where it came from.

    @property
    def max_length(self) -> int:
        positions = self.architecture.encoder.max_length
        return min(self.longest_input or positions, positions)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all the weights, and the tokenizer."""
        sums = {name: zlib.crc32(np.ascontiguousarray(x).data) for name, x in self.params.items()}
        return paths.fingerprint([sums, self.tokenizer.fingerprint])

    def own_embedder(self) -> Embedder | None:
        if self.cannot_embed:
            raise UserError(f"Cannot embed with {self.name}: {self.cannot_embed}")
        return self.embedder
