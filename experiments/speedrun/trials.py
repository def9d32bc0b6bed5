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
}


def settings(trial: str) -> dict[str, Any]:
    if trial == START:
        return _START
    parent, changes = TRIALS[trial]
    return settings(parent) | changes
