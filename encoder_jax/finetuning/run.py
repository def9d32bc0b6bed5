"""One seed on one task: train, choose on a cut of the training data, score once."""

import dataclasses
import functools
import math
from typing import Any

from jax.sharding import Mesh

from encoder_jax import paths, runtime
from encoder_jax.config.tuning import TuningConfig
from encoder_jax.data.sequences import Template
from encoder_jax.evaluation import evaluating, metrics
from encoder_jax.finetuning import heads
from encoder_jax.finetuning.feed import Packed
from encoder_jax.finetuning.splits import Splits
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.inference.model import Model
from encoder_jax.runtime import log
from encoder_jax.settings import require
from encoder_jax.tasks.classification import Regression
from encoder_jax.training import checkpoints, continuing, loop
from encoder_jax.training.mesh import create_mesh
from encoder_jax.training.phases import Stage
from encoder_jax.training.run_folder import RunFolder
from encoder_jax.training.saved import open_model, open_run

_LONGEST_INPUT = 512
_EPOCHS, _MOST_EPOCHS, _ENOUGH_STEPS = 4, 20, 400


class Tuning:
    """What the seeds of a task share. Each part is made when a run first needs it."""

    def __init__(self, model: paths.PathLike, splits: Splits, config: TuningConfig):
        self.origin, self.splits, self.given = continuing.origin_name(model), splits, config
        self.mesh = create_mesh(config.mesh)
        self.base: Pretrained = open_model(model)
        self._packed: dict[str, Packed] = {}

    def run(self, workdir: paths.PathLike, seed: int) -> dict[str, Any]:
        folder, hosts = RunFolder(workdir), runtime.current_hosts()
        with folder.claimed(hosts, tuning=True) as record:
            dtype: Any = self.given.model.dtype
            if dtype == "auto":
                dtype = record["model"]["dtype"] if record else runtime.fastest_dtype()
            model = dataclasses.replace(self.given.model, dtype=dtype)
            config = dataclasses.replace(self.given, seed=seed, model=model)
            facts = {"origin": self.origin, **self.splits.facts()}
            if record:
                folder.refuse_if(_changed_inputs(record["run"], facts))
            packed = self._pack(config)
            config = self._resolved(config, packed)
            if record:
                folder.require_same_settings(record, config)
            if isinstance(packed.task, Regression):
                facts["target_scale"] = packed.task.scale(self.splits.train.examples)
            if hosts.leads:
                folder.write(config, facts, self.base.tokenizer)
            result = folder.result()
            if result and result["fingerprint"] == self.splits.reported_fingerprint:
                log.info("The run in %s has already finished.", folder.path)
                return {key: value for key, value in result.items() if "format" not in key}
            initial = functools.partial(heads.inherited_weights, self.base, packed.task)
            loop.train([_stage(config, packed, self.mesh)], packed, folder, self.mesh, initial)
            result = self._scored(folder, config)
            if hosts.leads:
                folder.write_result(result)
                if config.keep == "best":
                    checkpoints.keep_only(
                        folder.checkpoints, {config.steps, result["chosen"]["step"]}
                    )
            hosts.agree("scored")
            return result

    def _pack(self, config: TuningConfig) -> Packed:
        if config.model.dtype not in self._packed:
            train, limit = self.splits.train, self.base.architecture.encoder.max_length
            length = config.seq_len or min(limit, train.task.seq_len or _LONGEST_INPUT)
            require(8 <= length <= limit, "seq_len", length, f"from 8 to the model's {limit}")
            task = heads.create_task(self.base, train, config)
            items = task.encode(train.examples, Template(self.base.tokenizer, length))
            items = heads.with_features(self.base, task, items) if config.freeze else items
            self._packed[config.model.dtype] = Packed.of(task, items, config.batch_size)
        return self._packed[config.model.dtype]

    def _resolved(self, config: TuningConfig, packed: Packed) -> TuningConfig:
        per_epoch = packed.steps_per_epoch
        usual = self.splits.train.task.epochs or _EPOCHS
        epochs = config.epochs or min(
            _MOST_EPOCHS, max(usual, math.ceil(_ENOUGH_STEPS / per_epoch))
        )
        steps = config.steps or math.ceil(epochs * per_epoch)
        # Through the rates published for BERT-Tiny, at width 128, and BERT-base, at 768.
        rate = (
            3e-3
            if config.freeze
            else float(f"{3e-4 * (128 / packed.task.model.width) ** 1.25:.2g}")
        )
        optimizer = dataclasses.replace(
            config.optimizer, learning_rate=config.optimizer.learning_rate or rate
        )
        config = dataclasses.replace(config, steps=steps, optimizer=optimizer)
        log.info(
            f"Seed {config.seed}: {steps:,} steps ({steps / per_epoch:.1f} epochs) of "
            f"{len(packed.items) / per_epoch:.0f} inputs, learning rate "
            f"{optimizer.learning_rate:g}, {config.model.dtype}."
        )
        if config.keep == "best":
            every = math.ceil(per_epoch)
            return dataclasses.replace(config, checkpoint_every=every, keep_checkpoints=0)
        return config

    def _scored(self, folder: RunFolder, config: TuningConfig) -> dict[str, Any]:
        def opened(chosen: dict[str, Any]) -> Model:
            return Model(open_run(folder.path, chosen), devices=self.mesh.local_devices)

        def tried(step: int) -> dict[str, Any]:
            assert cut
            model = opened({"step": step})
            if self.splits.abstains:
                threshold, f1 = evaluating.best_threshold(model, cut)
                return {"step": step, "no_answer_threshold": threshold, "score": f1}
            scores = metrics.score(cut, evaluating.predict(model, cut))
            return {"step": step, "score": next(iter(scores.values()))}

        cut, steps = self.splits.choosing, [config.steps]
        if config.keep == "best":  # Not those saved by the clock, which differ between runs.
            saved = checkpoints.complete_steps(folder.checkpoints)
            steps += [step for step in saved[-2::-1] if step % config.checkpoint_every == 0]
        candidates = list(map(tried, steps)) if cut else []
        chosen = max(candidates, key=lambda one: one["score"], default={"step": config.steps})
        model = opened(chosen)
        reports = {
            name: evaluating.report(model, dataset, evaluating.predict(model, dataset))
            for name, dataset in self.splits.reported.items()
        }
        return reports.pop("") | {
            "others": reports,
            "seed": config.seed,
            "chosen": chosen,
            "candidates": candidates[::-1],
            "fingerprint": self.splits.reported_fingerprint,
        }


def _stage(config: TuningConfig, packed: Packed, mesh: Mesh) -> Stage:
    """The loop counts rows, and each device and microbatch needs a whole number of them."""
    length, shards = packed.task.parts * packed.length, mesh.shape["data"] * mesh.shape["fsdp"]
    rows = math.ceil(packed.rows_per_step / shards)
    if config.microbatch_tokens:
        passes = math.ceil(rows / max(1, config.microbatch_tokens // length))
        rows = passes * math.ceil(rows / passes)
    shaped = dataclasses.replace(config, batch_size=rows * shards, seq_len=length)
    return Stage(0, config.steps, shaped, packed.task)


def _changed_inputs(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = [
        f"--{flag} was {before[key]} and is now {now[key]}"
        for key, flag in (("origin", "model"), ("task", "task"))
        if before[key] != now[key]
    ]
    if before["data"]["fingerprint"] != now["data"]["fingerprint"]:
        changed.append(f"the examples of {now['source']} are not those that it was trained on")
    return changed
