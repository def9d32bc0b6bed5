"""The search. Each trial is an earlier one with one thing changed."""

from typing import Any

from encoder_jax.study import standard

START = "start"
# The studies' model, masking 25%, at the learning rate that they found for this budget.
_START = standard.config("cpu") | {"model.dtype": "auto", "flops": 1.5e13}
_START |= {"objective.mask_rate": 0.25, "optimizer.learning_rate": 6e-3}

_DUPLICATES, _SHORT, _LONGER = "duplicate detection", "length 64", "3× the compute"
_MORE_WORDS, _MASK = "vocabulary 16,384", "objective.mask_rate"
TRIALS: dict[str, tuple[str, dict[str, Any]]] = {
    _DUPLICATES: (START, {"objective.duplicate_weight": 1.0}),
    "mask only": (_DUPLICATES, {"objective.mask_share": 1.0, "objective.random_share": 0.0}),
    _SHORT: (_DUPLICATES, {"seq_len": 64, "batch_size": 32}),
    "another seed": (_SHORT, {"seed": 1}),
    "masking 40%, then 15%": (_SHORT, {_MASK: 0.4, "phases": ({"start": 0.5, _MASK: 0.15},)}),
    "causal first": (
        _SHORT,
        {"objective.name": "causal", "phases": ({"start": 0.25, "objective.name": "mlm"},)},
    ),
    # The second half of the tokens, in steps twice as large.
    "batch ramp": (_SHORT, {"phases": ({"start": 2 / 3, "batch_size": 64},)}),
    "no weight decay": (_SHORT, {"optimizer.weight_decay": 0.0}),
    "AdamW": (_SHORT, {"optimizer.name": "adamw", "optimizer.learning_rate": 2e-3}),
    # The rate falls with compute as it does in the studies.
    _LONGER: (_SHORT, {"flops": 4.5e13, "optimizer.learning_rate": 4.2e-3}),
    _MORE_WORDS: (_LONGER, {"tokenizer.vocab_size": 16384}),
    "6 layers × 160": (
        _MORE_WORDS,
        {"model.layers": 6, "model.width": 160, "model.heads": 5, "model.mlp_width": 320},
    ),
}
BEST = _MORE_WORDS  # What the preset scales up.
# The figure's lines. The preset's own run ends the last.
CURVES = {"vocabulary 4,096": (_SHORT, _LONGER), _MORE_WORDS: (_MORE_WORDS,)}


def settings(trial: str) -> dict[str, Any]:
    if trial == START:
        return _START
    parent, changes = TRIALS[trial]
    return settings(parent) | changes


# The search for a model that compares two texts. It starts from the preset, at a small budget.
SMALL_PRESET, _MATCHING, _TYPES = "the preset at 3e13 FLOPs", "matching", "token types"
_SMALL = {"flops": 3e13, "batch_size": 32, "optimizer.learning_rate": 4.5e-3}
_SMALL |= {"phases": ({"start": 0.8, "seq_len": 128, "batch_size": 16},)}
_SMALL |= {"eval_every": 0, "checkpoint_every": 0}
PAIR_TRIALS: dict[str, tuple[str, dict[str, Any]]] = {
    _MATCHING: (
        SMALL_PRESET,
        {"objective.name": "matching:Matching", "objective.pairs": "next_sentence"}
        | {"objective.duplicate_weight": 0.0},
    ),
    # ModernBERT has no token types and no pooler. GTE has both, with post-norm and no window.
    _TYPES: (
        _MATCHING,
        {"model.family": "gte", "model.token_types": 2, "model.norm": "post", "model.bias": True}
        | {"model.unbiased": ("mlp_in",), "model.local_radius": 0, "model.rope_theta": 1000.0},
    ),
}


def pair_settings(preset: dict[str, Any]) -> dict[str, dict[str, Any]]:
    found = {SMALL_PRESET: preset | _SMALL}
    for name, (parent, changes) in PAIR_TRIALS.items():
        found[name] = found[parent] | changes
    return found
