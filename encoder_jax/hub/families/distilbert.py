"""DistilBERT: BERT's block without token types or a pooler."""

from typing import Any

from encoder_jax.hub.family import (
    SPAN,
    TAGGING,
    Family,
    Json,
    activation,
    activation_name,
    like_bert,
    sequence_heads,
    with_usual_names,
)
from encoder_jax.model import EncoderConfig

_KEYS = {
    "vocab_size": "vocab_size",
    "layers": "n_layers",
    "width": "dim",
    "heads": "n_heads",
    "mlp_width": "hidden_dim",
    "max_length": "max_position_embeddings",
}


def _read(config: Json) -> EncoderConfig:
    config = with_usual_names(config, {k: v for k, v in _KEYS.items() if k != "mlp_width"})
    return like_bert(
        family="distilbert",
        token_types=0,
        activation=activation(config, "activation"),
        dropout=config.get("dropout", 0.1),
        dropout_sites=("embedding", "mlp"),
        **{ours: config[theirs] for ours, theirs in _KEYS.items()},
    )


def _write(config: EncoderConfig) -> dict[str, Any]:
    shape = {theirs: getattr(config, ours) for ours, theirs in _KEYS.items()}
    return shape | {
        "activation": activation_name(config.activation),
        "dropout": config.dropout,
        "attention_dropout": 0.0,
    }


DISTILBERT = Family(
    "distilbert",
    "DistilBert",
    "distilbert.",
    _read,
    _write,
    backbone={
        "embeddings/tokens": "embeddings.word_embeddings.weight",
        "embeddings/positions": "embeddings.position_embeddings.weight",
        "stack/embedding_norm": "embeddings.LayerNorm",
        "stack/blocks/{}/attention/query": "transformer.layer.{}.attention.q_lin",
        "stack/blocks/{}/attention/key": "transformer.layer.{}.attention.k_lin",
        "stack/blocks/{}/attention/value": "transformer.layer.{}.attention.v_lin",
        "stack/blocks/{}/attention/output": "transformer.layer.{}.attention.out_lin",
        "stack/blocks/{}/attention_norm": "transformer.layer.{}.sa_layer_norm",
        "stack/blocks/{}/mlp/up": "transformer.layer.{}.ffn.lin1",
        "stack/blocks/{}/mlp/down": "transformer.layer.{}.ffn.lin2",
        "stack/blocks/{}/mlp_norm": "transformer.layer.{}.output_layer_norm",
    },
    language=lambda config: {
        "hidden": "vocab_transform",
        "norm": "vocab_layer_norm",
        "bias": "vocab_projector.bias",
    },
    heads=sequence_heads(
        {"hidden": "pre_classifier", "output": "classifier"},
        lambda config: {"pooling": "first", "hidden": "relu"},
    )
    | {"tagging": TAGGING, "span": SPAN},
    tied=("vocab_projector.weight",),
)
