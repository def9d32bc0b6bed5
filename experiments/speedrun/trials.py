"""The search that chose the preset. Each trial is an earlier one with one thing changed."""

from typing import Any

from encoder_jax import validation
from encoder_jax.config import presets

START, BEST = "masked LM", "token types"
# `tiny_mlm`, with the preset's vocabulary and row lengths, at a fifteenth of its compute.
_START = validation.flatten(presets.with_defaults("tiny_mlm")) | {
    "flops": 3e13,
    "batch_size": 32,
    "seq_len": 64,
    "phases": ({"start": 0.8, "seq_len": 128, "batch_size": 16},),
    "optimizer.learning_rate": 4.5e-3,
    "tokenizer.vocab_size": 16384,
    "steps": 0,
    "eval_every": 0,
    "checkpoint_every": 0,
}
TRIALS: dict[str, tuple[str, dict[str, Any]]] = {
    "matching": (
        START,
        {"objective.name": "matching", "objective.pairs": "next_sentence"}
        | {"objective.duplicate_weight": 0.0},
    ),
    # ModernBERT has no token types and no pooler. GTE has both, with post-norm and no window.
    BEST: (
        "matching",
        {"model.family": "gte", "model.token_types": 2, "model.norm": "post", "model.bias": True}
        | {"model.unbiased": ("mlp_in",), "model.local_radius": 0, "model.rope_theta": 1000.0},
    ),
}


def settings(trial: str) -> dict[str, Any]:
    if trial == START:
        return _START
    parent, changes = TRIALS[trial]
    return settings(parent) | changes
