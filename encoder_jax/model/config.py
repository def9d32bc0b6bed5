"""The settings of the backbone and its heads."""

import dataclasses
from typing import Literal

from encoder_jax.defaults import Section
from encoder_jax.validation import at_least, require

Activation = Literal["gelu", "gelu_tanh", "relu", "silu", "tanh"]
Family = Literal[
    "bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert", "electra", "deberta-v2",
    "modernbert", "nomic_bert", "gte", "eurobert", "gpt2", "llama", "mistral", "qwen2", "qwen3",
]  # fmt: skip
LinearSite = Literal["qkv", "attention_out", "mlp_in", "mlp_out"]

# The embedding matrix is padded to whole tiles of a TPU's matrix unit. It then shards evenly too.
VOCABULARY_TILE = 128


@dataclasses.dataclass(frozen=True)
class EncoderConfig(Section):
    """configs/default.py describes each field."""

    section = "model"

    family: Family
    layers: int
    width: int
    heads: int
    key_heads: int
    head_width: int
    mlp_width: int
    embedding_width: int
    max_length: int
    block: str

    positions: Literal["learned", "rotary", "relative"]
    position_offset: int
    rope_theta: float
    local_rope_theta: float
    rope_scaling: Literal["none", "linear", "llama3", "yarn"]
    rope_factor: float
    rope_length: int
    relative_buckets: int
    distance_bias: bool
    local_radius: int
    global_every: int
    token_types: int

    norm: Literal["pre", "post"]
    rms_norm: bool
    qk_norm: bool
    norm_eps: float
    embedding_norm: bool
    bias: bool
    unbiased: tuple[LinearSite, ...]
    activation: Activation
    gated: bool
    conv_kernel: int
    pooler: bool
    lm_transform: bool
    tied: bool

    dropout: float
    dropout_sites: tuple[Literal["embedding", "attention", "mlp"], ...]
    init_std: float

    dtype: Literal["auto", "float32", "bfloat16"]
    remat: Literal["none", "dots", "full"]
    attention: Literal["auto", "xla", "splash"]

    # The tokenizer and the objective decide these.
    vocab_size: int = 30522
    causal: bool = False

    def __post_init__(self) -> None:
        at_least(1, self, "model.", "vocab_size", "layers", "width", "heads", "mlp_width")
        at_least(1, self, "model.", "max_length", "rope_theta", "local_rope_theta", "rope_factor")
        at_least(0, self, "model.", "key_heads", "head_width", "global_every", "rope_length")
        at_least(0, self, "model.", "embedding_width", "position_offset", "local_radius")
        at_least(0, self, "model.", "token_types", "conv_kernel", "init_std")
        at_least(4, self, "model.", "relative_buckets")
        require(self.norm_eps > 0, "model.norm_eps", self.norm_eps, "above 0")
        require(0 <= self.dropout < 1, "model.dropout", self.dropout, "from 0 to below 1")
        require(
            bool(self.head_width) or self.width % self.heads == 0,
            "model.heads",
            self.heads,
            f"a divisor of model.width ({self.width})",
        )
        rule = f"a divisor of model.heads ({self.heads})"
        require(self.heads % (self.key_heads or 1) == 0, "model.key_heads", self.key_heads, rule)
        if self.positions == "rotary":
            name = "model.head_width" if self.head_width else "model.width / model.heads"
            require(self.head_size % 2 == 0, name, self.head_size, "even")
        if self.rope_scaling in ("llama3", "yarn"):
            rule = f"above 0 with model.rope_scaling={self.rope_scaling}"
            require(self.rope_length > 0, "model.rope_length", self.rope_length, rule)
        if self.positions == "relative":
            require(
                not self.distance_bias, "model.distance_bias", True, "false with relative positions"
            )
        if self.conv_kernel:
            valid = self.conv_kernel % 2 == 1 and not self.causal
            require(valid, "model.conv_kernel", self.conv_kernel, "odd, and 0 in a causal model")

    @property
    def head_size(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def key_width(self) -> int:
        return (self.key_heads or self.heads) * self.head_size

    def has_bias(self, site: LinearSite) -> bool:
        return self.bias and site not in self.unbiased

    @property
    def table_width(self) -> int:
        """The width of the embedding matrix."""
        return self.embedding_width or self.width

    @property
    def table_rows(self) -> int:
        """The rows of the embedding matrix: the vocabulary, padded to whole tiles."""
        return -(-self.vocab_size // VOCABULARY_TILE) * VOCABULARY_TILE

    def radius(self, layer: int) -> int | None:
        """How many positions to either side a layer attends to. None means global attention."""
        if self.global_every and layer % self.global_every == 0:
            return None
        return self.local_radius or None


@dataclasses.dataclass(frozen=True)
class HeadConfig:
    """A head that scores vectors: an optional hidden layer, then a linear map to the labels."""

    kind: Literal[
        "classification", "tagging", "span", "choice",
        "rtd", "pair", "duplicate", "match", "coverage",
    ]  # fmt: skip
    labels: tuple[str, ...]
    # "tokens" scores every position. "pooler" is the class token through the encoder's pooler.
    # "late" scores every position and averages the scores.
    pooling: Literal["tokens", "first", "pooler", "mean", "last", "late"] = "tokens"
    hidden: Literal["none", "gelu", "gelu_tanh", "relu", "silu", "tanh"] = "none"
    hidden_norm: bool = False
    hidden_bias: bool = False  # Gives the hidden layer a bias even if the model has none.
    output_bias: bool = True
    loss: Literal["softmax", "sigmoid", "squared"] = "softmax"
    abstains: bool = False  # A span head that has learned to give no answer.
    no_answer_threshold: float = 0.0
    # How a head was trained to read its input. The defaults are BERT's.
    word_piece: Literal["first", "last"] = "first"  # The piece of a word that a tagger reads.
    well_formed: bool = False  # Whether a tagger may give I-X only after B-X or I-X.
    window: int = 384  # The number of tokens that a span head sees at once.
    longest_answer: int = 30  # In tokens.


@dataclasses.dataclass(frozen=True)
class DenseConfig:
    """A layer after an embedder's pooling: sentence-transformers' Dense module."""

    inputs: int
    outputs: int
    bias: bool
    activation: Literal["none", "gelu", "relu", "silu", "tanh"]


RTD_HEAD = HeadConfig("rtd", ("replaced",), hidden="gelu", loss="sigmoid")
PAIR_HEAD = HeadConfig("pair", ("follows", "does not follow"), pooling="pooler")
DUPLICATE_HEAD = HeadConfig("duplicate", ("occurs again",), loss="sigmoid")
MATCH_HEAD = HeadConfig("match", ("in the other text", "in the second text"), loss="sigmoid")
COVERAGE_HEAD = HeadConfig("coverage", ("first", "second"), pooling="pooler", loss="sigmoid")
