"""From a config and a SOURCE to a trained run folder."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from encoder_jax import objectives, paths, runtime, settings
from encoder_jax.batch import Batch
from encoder_jax.config import presets
from encoder_jax.config.schema import RunConfig
from encoder_jax.data.loader import held_out_batches
from encoder_jax.data.prepare import is_store, prepare
from encoder_jax.data.store import TokenStore
from encoder_jax.data.tokenizer import Tokenizer
from encoder_jax.data.tokenizer_files import load_tokenizer
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig, cost
from encoder_jax.model.network import Blueprint
from encoder_jax.runtime import Hosts, log
from encoder_jax.training import baseline, continuing, loop
from encoder_jax.training.mesh import create_mesh
from encoder_jax.training.phases import Phase, nominal_phases, phase_loader, plan_phases, totals
from encoder_jax.training.run_folder import RunFolder, with_dtype
from encoder_jax.training.saved import open_model

# Faster than a larger one, since more of it stays in the cache.
_CPU_MICROBATCH = 2048
_POOR_FILL = 0.6


@dataclasses.dataclass(frozen=True)
class Pretraining:
    """A config that has met its data. It feeds the loop."""

    config: RunConfig
    store: TokenStore
    tokenizer: Tokenizer
    phases: list[Phase]
    _held_out: dict[Any, list[Batch]] = dataclasses.field(default_factory=dict)

    def training(self, phase: Phase, rows: np.ndarray | None = None) -> Callable[[int], Batch]:
        return phase_loader(self.phases, phase, self.store, rows)

    def held_out(self, phase: Phase, rows: np.ndarray | None = None) -> Iterable[Batch]:
        """Read once and kept: they are the same at every evaluation."""
        key = (phase.start, None if rows is None else rows.tobytes())
        if key not in self._held_out:
            size, most = phase.config.batch_size, self.config.eval_rows
            self._held_out[key] = list(
                held_out_batches(self.store, phase.row_format, size, most, rows)
            )
        return self._held_out[key]


def bind_data(
    config: RunConfig,
    data: str,
    tokenizer: Tokenizer | None,
    cache: paths.Path | None = None,
    hosts: Hosts = runtime.ALONE,
    least_vocabulary: int = 0,
) -> Pretraining:
    """Prepares `data` if need be. Without `tokenizer`, uses a store's own, or else the config's."""
    store = prepare(data, config.data, tokenizer or config.tokenizer, cache=cache, hosts=hosts)
    if tokenizer and tokenizer.fingerprint != store.tokenizer_fingerprint:
        raise UserError(
            f"The token store {data} was made with another tokenizer. Prepare it again with this "
            "one."
        )
    masks = not all(objectives.find(own.objective.name).causal for _, own in config.by_phase())
    tokenizer = (tokenizer or store.tokenizer).completed(mask=masks).opening_documents()
    model = dataclasses.replace(config.model, vocab_size=max(tokenizer.size, least_vocabulary))
    config = dataclasses.replace(config, model=model)
    phases = plan_phases(config, tokenizer.vocabulary)
    return Pretraining(dataclasses.replace(config, steps=phases[-1].stop), store, tokenizer, phases)


def pretrain(
    config: RunConfig | presets.Given,
    data: paths.PathLike,
    workdir: paths.PathLike,
    *,
    tokenizer: paths.PathLike | None = None,
    model: paths.PathLike | None = None,
    cache: paths.PathLike | None = None,
) -> dict[str, Any]:
    """Does what `encoder-jax pretrain` does, and returns the last line of metrics."""
    if tokenizer and model:
        raise UserError("--model brings its own tokenizer. Leave out --tokenizer.")
    config, folder, hosts = RunConfig.of(config), RunFolder(workdir), runtime.current_hosts()
    cache = folder.use_cache(cache, hosts)
    mesh = create_mesh(config.mesh)
    with folder.claimed(hosts, tuning=False) as record:
        origin = continuing.origin_name(model)
        if record and record["run"]["origin"] != origin:
            folder.refuse_if([f"--model was {record['run']['origin']} and is now {origin}"])
        base = functools.cache(lambda: open_model(model or ""))
        shape = None
        if model:
            shape = (
                settings.build(EncoderConfig, record["model"])
                if record
                else base().architecture.encoder
            )
            config = continuing.with_shape(config, shape)
        config = with_dtype(config, record)
        if not config.microbatch_tokens and jax.default_backend() == "cpu":
            config = dataclasses.replace(config, microbatch_tokens=_CPU_MICROBATCH)
        # Preparation can take hours, so whatever can be refused without it is refused first.
        for phase in nominal_phases(config, config.model.vocab_size):
            phase.passes(mesh)
        if record:
            folder.require_same_settings(record, config)

        chosen = _choose_tokenizer(config, str(data), tokenizer, folder, record)
        chosen = chosen or (base().tokenizer if model else None)
        job = bind_data(config, str(data), chosen, cache, hosts, shape.vocab_size if shape else 0)
        facts = {
            "origin": origin,
            "source": str(data),
            "data": job.store.summary(),
            "tokenizer": job.tokenizer.fingerprint,
        }
        if record:
            folder.refuse_if(_changed_inputs(record["run"], facts))
        if hosts.leads:
            folder.write(job.config, facts, job.tokenizer)
        _describe(job, mesh)

        def initial() -> dict[str, Any]:
            params = continuing.inherited_weights(base(), job.phases[0].objective) if model else {}
            base.cache_clear()
            return params

        line = loop.train(job.phases, job, folder, mesh, initial)
    last, comparable = job.phases[-1], (objectives.MaskedLM, objectives.CausalLM)
    # Not on a pod, where one host would read every row while the others wait to exit.
    if hosts.count == 1 and "eval/loss" in line and type(last.objective) in comparable:
        line = line | {
            "eval/unigram_loss": baseline.unigram_loss(
                job.store, last.objective, job.held_out(last)
            )
        }
    return line


def _choose_tokenizer(
    config: RunConfig,
    data: str,
    given: paths.PathLike | None,
    folder: RunFolder,
    record: dict[str, Any] | None,
) -> Tokenizer | None:
    """A resumed run uses its own copy, unless a file is named that might differ from it."""
    name = config.tokenizer.name
    if given or (
        record
        and name
        and not is_store(data)
        and (name != record["tokenizer"]["name"] or paths.resolve(name).exists())
    ):
        return load_tokenizer(given or name)
    return (
        load_tokenizer(folder.path)
        if record and (folder.path / "tokenizer.json").exists()
        else None
    )


def _changed_inputs(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    if before["tokenizer"] != now["tokenizer"]:
        return ["the tokenizer is not the one it was trained with"]
    if before["data"]["fingerprint"] != now["data"]["fingerprint"]:
        return [
            f"the data in {now['source']} is not the text that it was trained on, from "
            f"{before['source']}"
        ]
    return []


def _describe(job: Pretraining, mesh: jax.sharding.Mesh) -> None:
    data, architecture = job.store.summary(), job.phases[-1].objective.architecture
    parameters = cost.parameter_count(Blueprint(architecture.build), architecture.encoder)
    tokens, flops = totals(job.phases)
    log.info(
        f"Data: {data['train_tokens']:,} tokens in {data['train_documents']:,} documents; "
        f"{data['validation_tokens']:,} more in {data['validation_documents']:,} are held out.\n"
        f"Model: {parameters:,} parameters, vocabulary {job.tokenizer.size:,}, "
        f"{job.config.model.dtype}, on {mesh.size} × {mesh.devices.flat[0].device_kind}.\n"
        f"Budget: {job.config.steps:,} steps, {tokens:,} tokens "
        f"({tokens / data['train_tokens']:.2f} epochs), {flops:.3g} FLOPs."
    )
    if not data["validation_tokens"] and job.config.data.holdout:
        log.warning("There is only one document, so nothing is held out or evaluated.")
    for phase in job.phases:
        if phase.config.objective.pairs != "none" and (fill := _fill(job, phase)) < _POOR_FILL:
            log.warning(
                f"At seq_len {phase.config.seq_len}, about {1 - fill:.0%} of a row is padding: a "
                "row of pairs holds one document, and these are short. Set objective.pairs=none, "
                "which packs them, or a smaller seq_len."
            )


def _fill(job: Pretraining, phase: Phase) -> float:
    rows = np.arange(min(phase.config.batch_size, 32))
    return float(np.mean(job.training(phase, rows)(0).inputs.segments > 0))
