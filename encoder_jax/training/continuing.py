"""Starts a pretraining run from a trained model."""

import dataclasses

import numpy as np

from encoder_jax import paths
from encoder_jax.config.schema import RunConfig
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.model import EncoderConfig
from encoder_jax.model.network import Blueprint, Params
from encoder_jax.objectives import Objective
from encoder_jax.runtime import log

# All other model settings describe the weights, and so come from the model.
SET_BY_CONFIG = ("dropout", "dtype", "remat", "attention")


def origin_name(model: paths.PathLike | None) -> str | None:
    if model is None:
        return None
    return str(paths.resolve(model)) if paths.resolve(model).exists() else str(model)


def with_shape(config: RunConfig, shape: EncoderConfig) -> RunConfig:
    changes = {name: getattr(config.model, name) for name in SET_BY_CONFIG}
    if shape.positions == "rotary":  # No table limits its length.
        changes["max_length"] = max(
            shape.max_length, *(own.seq_len for _, own in config.by_phase())
        )
    # The model's tokenizer is used, whatever the config names.
    tokenizer = dataclasses.replace(config.tokenizer, name="")
    return dataclasses.replace(
        config, model=dataclasses.replace(shape, **changes), tokenizer=tokenizer
    )


def inherited_weights(base: Pretrained, objective: Objective) -> Params:
    """The weights of `base` that `objective` can use. Says which parts it cannot supply."""
    blueprint, old = Blueprint(objective.build), base.architecture.encoder
    params = {}
    for name in blueprint.shapes.keys() & base.params.keys():
        params[name] = base.params[name]
        if blueprint.axes[name][0] == "vocab" and objective.model.vocab_size > old.vocab_size:
            # A new token, such as GPT-2's mask, starts as the average one.
            known = params[name][: old.vocab_size]
            added = np.broadcast_to(
                known.mean(0), (objective.model.table_rows - len(known), *known.shape[1:])
            )
            params[name] = np.concatenate([known, added])
    parts = {_part(name) for name in blueprint.shapes.keys() - params.keys()} - {"delta"}
    if parts:
        log.warning(
            "%s has no %s: starting from random weights there.",
            base.name,
            " or ".join(sorted(parts)),
        )
    if old.causal != objective.causal:
        log.info(
            "Training %s %s the causal mask.", base.name, "with" if objective.causal else "without"
        )
    return params


def _part(name: str) -> str:
    first, second, *_ = name.split("/")
    known = {
        "language": "language head",
        "heads": f"{second} head",
        "encoder": second,
        "generator_head": "generator",
    }
    return known.get(first, first)
