"""GPT-2."""

from typing import Any

from encoder_jax.hub.family import (
    SPAN,
    TAGGING,
    Family,
    Json,
    StockHead,
    activation,
    activation_name,
    expect,
    like_bert,
    with_usual_names,
)
from encoder_jax.model import EncoderConfig

_KEYS = {
    "vocab_size": "vocab_size",
    "layers": "n_layer",
    "width": "n_embd",
    "heads": "n_head",
    "max_length": "n_positions",
}


def _read(config: Json) -> EncoderConfig:
    config = with_usual_names(config, _KEYS)
    expect(
        config,
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
    )
    return like_bert(
        family="gpt2",
        causal=True,
        mlp_width=config.get("n_inner") or 4 * config["n_embd"],
        token_types=0,
        norm="pre",
        norm_eps=config.get("layer_norm_epsilon", 1e-5),
        embedding_norm=False,
        activation=activation(config, "activation_function", "gelu_new"),
        lm_transform=False,
        dropout=config.get("resid_pdrop", 0.1),
        **{ours: config[theirs] for ours, theirs in _KEYS.items()},
    )


def _write(config: EncoderConfig) -> dict[str, Any]:
    return {theirs: getattr(config, ours) for ours, theirs in _KEYS.items()} | {
        "n_inner": config.mlp_width,
        "layer_norm_epsilon": config.norm_eps,
        "activation_function": activation_name(config.activation),
        "resid_pdrop": config.dropout,
        "embd_pdrop": config.dropout,
        "attn_pdrop": 0.0,
    }


GPT2 = Family(
    "gpt2",
    "GPT2",
    "transformer.",
    _read,
    _write,
    backbone={
        "embeddings/tokens": "wte.weight",
        "embeddings/positions": "wpe.weight",
        "stack/blocks/{}/attention_norm": "h.{}.ln_1",
        "stack/blocks/{}/attention/query": "h.{}.attn.c_attn",
        "stack/blocks/{}/attention/key": "h.{}.attn.c_attn",
        "stack/blocks/{}/attention/value": "h.{}.attn.c_attn",
        "stack/blocks/{}/attention/output": "h.{}.attn.c_proj",
        "stack/blocks/{}/mlp_norm": "h.{}.ln_2",
        "stack/blocks/{}/mlp/up": "h.{}.mlp.c_fc",
        "stack/blocks/{}/mlp/down": "h.{}.mlp.c_proj",
        "stack/final_norm": "ln_f",
    },
    language=lambda config: {},
    heads={
        "classification": StockHead(
            "ForSequenceClassification",
            {"output": "score"},
            lambda config: {"pooling": "last", "output_bias": False},
        ),
        "tagging": TAGGING,
        "span": SPAN,
    },
    tied=("lm_head.weight",),
    causal_suffix="LMHeadModel",
    transposed=False,
)
