"""One seed on one task, in one run folder."""

import dataclasses
import functools
from typing import Any

from encoder_jax import paths, runtime
from encoder_jax.config.tuning import TuningConfig
from encoder_jax.data.sequences import Template
from encoder_jax.finetuning import heads, recipe
from encoder_jax.finetuning.feed import Packed
from encoder_jax.finetuning.scoring import score_run
from encoder_jax.finetuning.splits import Splits
from encoder_jax.runtime import Hosts, log
from encoder_jax.tasks.classification import Regression
from encoder_jax.training import checkpoints, continuing, loop
from encoder_jax.training.mesh import create_mesh
from encoder_jax.training.run_folder import RunFolder, with_dtype
from encoder_jax.training.saved import open_model


class Tuning:
    """What the seeds of a task share: the model, and the examples once they are packed."""

    def __init__(self, model: paths.PathLike, splits: Splits, config: TuningConfig):
        self.origin, self.splits, self.given = continuing.origin_name(model), splits, config
        self.mesh, self.base = create_mesh(config.mesh), open_model(model)
        self._packed: dict[str, Packed] = {}

    def run(self, workdir: paths.PathLike, seed: int) -> dict[str, Any]:
        folder, hosts = RunFolder(workdir), runtime.current_hosts()
        with folder.claimed(hosts, tuning=True) as record:
            facts = {"origin": self.origin, **self.splits.facts()}
            if record:
                folder.refuse_if(_changed_inputs(record["run"], facts))
            config = with_dtype(dataclasses.replace(self.given, seed=seed), record)
            packed = self._pack(config)
            config = recipe.resolved(config, self.splits.train.task, packed)
            if record:
                folder.require_same_settings(record, config)
            if isinstance(packed.task, Regression):
                facts["target_scale"] = packed.task.scale(self.splits.train.examples)
            if hosts.leads:
                folder.write(config, facts, self.base.tokenizer)
            _describe(config, packed)
            initial = functools.partial(heads.inherited_weights, self.base, packed.task)
            stages = [recipe.stage(config, packed, self.mesh)]
            loop.train(stages, packed, folder, self.mesh, initial)
            return self._result(folder, config, hosts)

    def _pack(self, config: TuningConfig) -> Packed:
        if config.model.dtype not in self._packed:
            train, limit = self.splits.train, self.base.architecture.encoder.max_length
            template = Template(self.base.tokenizer, recipe.input_length(config, train.task, limit))
            task = heads.create_task(self.base, train, config)
            items = task.encode(train.examples, template)
            items = heads.with_features(self.base, task, items) if config.freeze else items
            self._packed[config.model.dtype] = Packed.of(task, items, config.batch_size)
        return self._packed[config.model.dtype]

    def _result(self, folder: RunFolder, config: TuningConfig, hosts: Hosts) -> dict[str, Any]:
        result = folder.result()
        if result and result["fingerprint"] == self.splits.reported_fingerprint:
            return result
        result = score_run(folder, config, self.splits, self.mesh.local_devices)
        if hosts.leads:
            folder.write_result(result)
            if config.keep == "best":
                checkpoints.keep_only(folder.checkpoints, {config.steps, result["chosen"]["step"]})
        hosts.agree("scored")
        return result


def _describe(config: TuningConfig, packed: Packed) -> None:
    log.info(
        f"Seed {config.seed}: {config.steps:,} steps ({config.steps / packed.steps_per_epoch:.1f} "
        f"epochs) of {len(packed.items) / packed.steps_per_epoch:.0f} inputs, learning rate "
        f"{config.optimizer.learning_rate:g}, {config.model.dtype}."
    )


def _changed_inputs(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = [
        f"--{flag} was {before[key]} and is now {now[key]}"
        for key, flag in (("origin", "model"), ("task", "task"))
        if before[key] != now[key]
    ]
    if before["data"]["fingerprint"] != now["data"]["fingerprint"]:
        changed.append(f"the examples of {now['source']} are not those that it was trained on")
    return changed
