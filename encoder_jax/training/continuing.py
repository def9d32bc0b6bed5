"""Starts a run from a trained model."""

import dataclasses
import functools
from typing import Any

import numpy as np

from encoder_jax import downloads, paths, validation
from encoder_jax.checkpoint import checkpoints
from encoder_jax.checkpoint.loading import open_model, origin_name
from encoder_jax.checkpoint.run_folder import RunFolder, is_tuned
from encoder_jax.config import presets
from encoder_jax.config.pretrain import RunConfig
from encoder_jax.data.store import TokenStore
from encoder_jax.errors import UserError
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.model import EncoderConfig
from encoder_jax.model.network import Blueprint, Params
from encoder_jax.objectives import Objective
from encoder_jax.runtime import log
from encoder_jax.training.feed import History

# All other model settings describe the weights, and so come from the model.
SET_BY_CONFIG = ("dropout", "dtype", "remat", "attention")


class Origin:
    """What `--model` names, if anything."""

    flag = "--model"

    def __init__(self, given: paths.PathLike | None):
        self._given, self.name = given, origin_name(given) if given else None

    @functools.cached_property
    def model(self) -> Pretrained:
        return open_model(self._given or "")

    def facts(self, folder: RunFolder, record: dict[str, Any] | None) -> dict[str, Any]:
        """For the run's record. Refuses to resume one that began from another model."""
        before = record["run"] if record else {}
        if record and before["origin"] != self.name:
            folder.refuse_if([f"{self.flag} was {before['origin']} and is now {self.name}"])
        if not self.name:
            return {"origin": None}
        try:
            weights: str | None = self.model.fingerprint
        except UserError:
            if not checkpoints.complete_steps(folder.checkpoints):
                raise
            weights = before.get("origin_weights")  # The run has its own by now.
        if before.get("origin_weights") not in (None, weights):
            folder.refuse_if([f"{self.name} no longer has the weights that the run began with"])
        return {"origin": self.name, "origin_weights": weights}

    def history(self, config: RunConfig, store: TokenStore) -> History:
        """Where the model stopped reading, or if that is not known, an order of its own."""
        facts, history = self.model.facts, History()
        if facts.get("history"):
            history = History.of(facts["history"])
        elif self._pretrained_here and facts["run"]["data"]["fingerprint"] == store.fingerprint:
            history = History.at_start(facts).after(self.config, store, facts["progress"]["step"])
        seed = int(paths.fingerprint([config.seed, self.model.fingerprint])[:8], 16)
        return history.ready_for(config, store, seed)

    def take_weights(self, objective: Objective) -> Params:
        """Those that `objective` can start from. The model is then let go, to free its memory."""
        if not self.name:
            return {}
        base, trained = self.model, {}
        if self._pretrained_here:  # It has the modules that only training needs, too.
            trained = checkpoints.read_params(
                self.folder.checkpoints, base.facts["progress"]["step"]
            )
        del self.model
        return _inherited_weights(base, trained, objective)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(downloads.split_version(self._given or "")[0])

    @property
    def config(self) -> RunConfig:
        """Of the run that pretrained it."""
        names = {field.name for field in dataclasses.fields(RunConfig)}
        stored = {key: own for key, own in self.model.facts.items() if key in names}
        stored |= {"tokens": 0.0, "flops": 0.0}  # Its budget is known in steps.
        defaults = presets.with_defaults({})
        defaults["model"] = stored.pop("model")
        return validation.build(RunConfig, presets.changed(defaults, validation.flatten(stored)))

    @property
    def _pretrained_here(self) -> bool:
        return bool(self.model.facts) and not is_tuned(self.model.facts)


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


def _inherited_weights(base: Pretrained, trained: Params, objective: Objective) -> Params:
    """Says which parts start from random weights."""
    blueprint, old = Blueprint(objective.build), base.architecture.encoder
    # `base` has RTD's two embedding matrices merged, which suits only a model that has one.
    disentangled = any(name.startswith("delta/") for name in blueprint.shapes)
    given = base.params | trained if disentangled else trained | base.params
    params = {}
    for name in blueprint.shapes.keys() & given.keys():
        params[name] = given[name]
        if blueprint.axes[name][0] == "vocab" and objective.model.vocab_size > old.vocab_size:
            # A new token, such as GPT-2's mask, starts as the average one.
            known = params[name][: old.vocab_size]
            added = np.broadcast_to(
                known.mean(0), (objective.model.table_rows - len(known), *known.shape[1:])
            )
            params[name] = np.concatenate([known, added])
    lacking = {
        name
        for name, wanted in blueprint.shapes.items()
        if name not in params or params[name].shape != wanted.shape
    }
    parts = set(map(_part, lacking)) - {"delta"}
    # Some layers of a generator of another size would be no use.
    params = {
        n: own
        for n, own in params.items()
        if n not in lacking and _part(n) not in parts & {"generator"}
    }
    if parts:
        log.warning(
            "%s has no %s that fits: starting from random weights there.",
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
