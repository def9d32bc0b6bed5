"""The search. Each trial is an earlier one with one thing changed."""

from typing import Any

from encoder_jax.study import standard

START = "start"
# The studies' model, masking 25%, at the learning rate that they found for this budget.
_START = standard.config("cpu") | {"model.dtype": "auto", "flops": 1.5e13}
_START |= {"objective.mask_rate": 0.25, "optimizer.learning_rate": 6e-3}

_DUPLICATES = "duplicate detection"
TRIALS: dict[str, tuple[str, dict[str, Any]]] = {
    _DUPLICATES: (START, {"objective.duplicate_weight": 1.0}),
    "another seed": (_DUPLICATES, {"seed": 1}),
    "length 64": (_DUPLICATES, {"seq_len": 64, "batch_size": 32}),
    "mask only": (_DUPLICATES, {"objective.mask_share": 1.0, "objective.random_share": 0.0}),
    "masking 40%, then 15%": (
        _DUPLICATES,
        {"objective.mask_rate": 0.4, "phases": ({"start": 0.5, "objective.mask_rate": 0.15},)},
    ),
    "causal first": (
        _DUPLICATES,
        {"objective.name": "causal", "phases": ({"start": 0.25, "objective.name": "mlm"},)},
    ),
}
CURVE = (_DUPLICATES,)


def settings(trial: str) -> dict[str, Any]:
    if trial == START:
        return _START
    parent, changes = TRIALS[trial]
    return settings(parent) | changes
