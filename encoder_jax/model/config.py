"""The settings of the backbone and its heads. The defaults are BERT-base's."""

import dataclasses
from typing import Literal

from encoder_jax.settings import at_least, require

Activation = Literal["gelu", "gelu_tanh", "relu", "silu", "tanh"]
Family = Literal[
    "bert", "roberta", "xlm-roberta", "distilbert", "electra", "deberta-v2", "modernbert", "gpt2"
]

# The token table is padded to whole tiles of a TPU's matrix unit, which also lets it shard evenly.
VOCABULARY_TILE = 128


@dataclasses.dataclass(frozen=True)
class EncoderConfig:
    """configs/default.py describes each field."""

    family: Family = "bert"
    vocab_size: int = 30522
    layers: int = 12
    width: int = 768
    heads: int = 12
    mlp_width: int = 3072
    embedding_width: int = 0
    max_length: int = 512
    causal: bool = False

    positions: Literal["learned", "rotary", "relative"] = "learned"
    position_offset: int = 0
    rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    relative_buckets: int = 256
    local_radius: int = 0
    global_every: int = 3
    token_types: int = 2

    norm: Literal["pre", "post"] = "post"
    norm_eps: float = 1e-12
    embedding_norm: bool = True
    bias: bool = True
    activation: Activation = "gelu"
    gated: bool = False
    conv_kernel: int = 0
    pooler: bool = False
    lm_transform: bool = True

    dropout: float = 0.1
    dropout_sites: tuple[Literal["embedding", "attention", "mlp"], ...] = (
        "embedding",
        "attention",
        "mlp",
    )
    init_std: float = 0.02

    dtype: Literal["auto", "float32", "bfloat16"] = "float32"
    remat: Literal["none", "dots", "full"] = "none"
    attention: Literal["auto", "xla", "splash"] = "auto"

    def __post_init__(self) -> None:
        at_least(1, self, "model.", "vocab_size", "layers", "width", "heads", "mlp_width")
        at_least(1, self, "model.", "max_length", "global_every", "rope_theta", "local_rope_theta")
        at_least(0, self, "model.", "embedding_width", "position_offset", "local_radius")
        at_least(0, self, "model.", "token_types", "conv_kernel", "init_std")
        at_least(4, self, "model.", "relative_buckets")
        require(self.norm_eps > 0, "model.norm_eps", self.norm_eps, "above 0")
        require(0 <= self.dropout < 1, "model.dropout", self.dropout, "from 0 to below 1")
        require(
            self.width % self.heads == 0,
            "model.heads",
            self.heads,
            f"a divisor of model.width ({self.width})",
        )
        if self.positions == "rotary":
            require(self.head_size % 2 == 0, "model.width / model.heads", self.head_size, "even")
        if self.conv_kernel:
            valid = self.conv_kernel % 2 == 1 and not self.causal
            require(valid, "model.conv_kernel", self.conv_kernel, "odd, and 0 in a causal model")

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def table_width(self) -> int:
        return self.embedding_width or self.width

    @property
    def table_rows(self) -> int:
        return -(-self.vocab_size // VOCABULARY_TILE) * VOCABULARY_TILE

    def radius(self, layer: int) -> int | None:
        """How many positions to either side a layer sees. None is no limit."""
        return self.local_radius if self.local_radius and layer % self.global_every else None


@dataclasses.dataclass(frozen=True)
class HeadConfig:
    """A head that scores vectors: an optional hidden layer, then a linear map to the labels."""

    kind: Literal["classification", "tagging", "span", "choice", "rtd", "pair", "duplicate"]
    labels: tuple[str, ...]
    # "tokens" scores every position. "pooler" is the class token through the encoder's pooler.
    pooling: Literal["tokens", "first", "pooler", "mean", "last"] = "tokens"
    hidden: Literal["none", "gelu", "gelu_tanh", "relu", "silu", "tanh"] = "none"
    hidden_norm: bool = False
    output_bias: bool = True
    loss: Literal["softmax", "sigmoid", "squared"] = "softmax"
    abstains: bool = False  # A span head that has learned to give no answer.
    no_answer_threshold: float = 0.0
    # How a head was trained to read its input. The defaults are BERT's.
    word_piece: Literal["first", "last"] = "first"  # The one at which a tagger reads a word.
    window: int = 384  # The tokens that a span head sees at once.
    longest_answer: int = 30  # In tokens.


RTD_HEAD = HeadConfig("rtd", ("replaced",), hidden="gelu", loss="sigmoid")
PAIR_HEAD = HeadConfig("pair", ("follows", "does not follow"), pooling="pooler")
DUPLICATE_HEAD = HeadConfig("duplicate", ("occurs again",), loss="sigmoid")
