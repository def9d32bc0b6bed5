"""From a config and a SOURCE to a trained run folder."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax

from encoder_jax import objectives, paths, runtime, validation
from encoder_jax.checkpoint.run_folder import RunFolder, with_dtype
from encoder_jax.config import presets
from encoder_jax.config.pretrain import RunConfig
from encoder_jax.data import segmentation
from encoder_jax.data.corpus import Corpus
from encoder_jax.data.prepare import is_store, prepare
from encoder_jax.data.store import TokenStore
from encoder_jax.errors import UserError
from encoder_jax.files.sources import Data
from encoder_jax.model import EncoderConfig, cost
from encoder_jax.model.network import Blueprint, Params
from encoder_jax.runtime import Hosts, log
from encoder_jax.tokenizer.core import Tokenizer
from encoder_jax.tokenizer.loading import load_tokenizer
from encoder_jax.training import baseline, continuing, loop
from encoder_jax.training.branching import Trunk
from encoder_jax.training.continuing import Origin
from encoder_jax.training.feed import CorpusFeed, History
from encoder_jax.training.mesh import create_mesh
from encoder_jax.training.optimizer import warmup_steps
from encoder_jax.training.phases import Phase, nominal_phases, plan_phases, totals

# Faster than a larger one, since more of it stays in the cache.
_CPU_MICROBATCH = 2048
_FEW_WARMUP_STEPS = 10


@dataclasses.dataclass(frozen=True)
class Job:
    """A run's settings, with the vocabulary and the number of steps that its data gives it."""

    config: RunConfig
    store: TokenStore
    tokenizer: Tokenizer
    phases: list[Phase]

    def feed(self, history: History | None = None) -> CorpusFeed:
        history = history or History().ready_for(self.config, self.store, self.config.seed)
        return CorpusFeed(self.config, self.store, history)


def plan_job(
    config: RunConfig,
    data: Any,
    tokenizer: Tokenizer | None,
    cache: paths.Path | None = None,
    hosts: Hosts = runtime.ALONE,
    least_vocabulary: int = 0,
    steps: int = 0,
    whole_documents: bool = False,
) -> Job:
    """Prepares `data` if need be. Without `tokenizer`, uses a store's own, or else the config's."""
    options: Any = {"cache": cache, "hosts": hosts, "whole_documents": whole_documents}
    store = prepare(data, config.data, tokenizer or config.tokenizer, **options)
    if tokenizer and tokenizer.fingerprint != store.tokenizer_fingerprint:
        raise UserError(
            f"The token store {store.folder} was made with another tokenizer. Prepare it again "
            "with this one."
        )
    chosen = [own.objective for _, own in config.by_phase()]
    masking = [own for own in chosen if not objectives.find(own.name).causal]
    if any(own.selection != "token" for own in masking):
        segmentation.require_words(store)
    tokenizer = (tokenizer or store.tokenizer).completed(mask=bool(masking)).opening_documents()
    model = dataclasses.replace(config.model, vocab_size=max(tokenizer.size, least_vocabulary))
    config = dataclasses.replace(config, model=model)
    phases = plan_phases(config, tokenizer.vocabulary, steps)
    return Job(dataclasses.replace(config, steps=phases[-1].stop), store, tokenizer, phases)


def pretrain(
    config: RunConfig | presets.Given,
    data: Data,
    workdir: paths.PathLike,
    *,
    tokenizer: paths.PathLike | None = None,
    model: paths.PathLike | None = None,
    resume_from: paths.PathLike | None = None,
    cache: paths.PathLike | None = None,
) -> dict[str, Any]:
    """Does what `encoder-jax pretrain` does, and returns the last line of metrics."""
    if model and resume_from:
        raise UserError("Give --model, for its weights, or --resume-from, but not both.")
    origin, model = Trunk(resume_from) if resume_from else Origin(model), model or resume_from
    if tokenizer and model:
        raise UserError(f"{origin.flag} brings its own tokenizer. Leave out --tokenizer.")
    config, folder, hosts = RunConfig.of(config), RunFolder(workdir), runtime.current_hosts()
    cache, corpus = folder.use_cache(cache, hosts), Corpus.of(data)
    mesh = create_mesh(config.mesh)
    with folder.claimed(hosts, tuning=False) as record:
        facts = origin.facts(folder, record) | {"objectives": _objectives_code(config)}
        if record and record["run"].get("is_branch", False) != bool(resume_from):
            folder.refuse_if([f"it was begun with{'out' * bool(resume_from)} --resume-from"])
        # The record of a run whose precision and store this one must keep.
        earlier = record or (origin.record if isinstance(origin, Trunk) else None)
        if record:  # Leaving a milestone out of a later command must not delete it.
            kept = sorted({*config.milestones, *record.get("milestones", ())})
            config = dataclasses.replace(config, milestones=tuple(kept))
        if model:
            shape = record and validation.build(EncoderConfig, record["model"])
            config = continuing.with_shape(config, shape or origin.model.architecture.encoder)
        config = _for_this_machine(config, earlier)
        # Preparation can take hours, so whatever can be refused without it is refused first.
        for phase in nominal_phases(config, config.model.vocab_size):
            phase.passes(mesh)
        if record:
            folder.require_same_settings(record, config)

        chosen = _choose_tokenizer(config, corpus.names, tokenizer, folder, record)
        chosen = chosen or (origin.model.tokenizer if model else None)
        fixed = config.model.vocab_size if model else 0, record["steps"] if record else 0
        whole = bool(earlier and earlier["run"].get("whole_documents", True))
        job = plan_job(config, corpus, chosen, cache, hosts, *fixed, whole)
        facts |= {"whole_documents": whole, "is_branch": bool(resume_from)}
        facts |= {"source": corpus.name, "data": job.store.summary()}
        facts["tokenizer"] = job.tokenizer.fingerprint
        if record:
            folder.refuse_if(_changed_inputs(record["run"], facts))
        feed = job.feed(_history(job, origin, record))
        if hosts.leads:
            facts["history"] = dataclasses.asdict(feed.history)
            folder.write(job.config, facts, job.tokenizer)
        _describe(job, mesh)
        phases = [dataclasses.replace(p, steps_before=feed.history.steps) for p in job.phases]
        line = _train(phases, feed, folder, mesh, origin)
    last, comparable = job.phases[-1], (objectives.MaskedLM, objectives.CausalLM)
    # Not on a pod, where one host would read every row while the others wait to exit.
    if hosts.count == 1 and "eval/loss" in line and type(last.objective) in comparable:
        line = line | {
            "eval/unigram_loss": baseline.unigram_loss(
                job.store, last.objective, feed.held_out(last)
            )
        }
    return line


def _train(
    phases: list[Phase], feed: CorpusFeed, folder: RunFolder, mesh: Any, origin: Origin
) -> dict[str, Any]:
    def initial() -> Params:
        step = origin.record["progress"]["step"] if isinstance(origin, Trunk) else 0
        return origin.take_weights(next(own for own in phases if step < own.stop).objective)

    branch = functools.partial(origin.state, folder) if isinstance(origin, Trunk) else None
    return loop.train(phases, feed, folder, mesh, initial, feed.notes, branch)


def _objectives_code(config: RunConfig) -> list[str]:
    return [objectives.code_fingerprint(own.objective.name) for _, own in config.by_phase()]


def _for_this_machine(config: RunConfig, record: dict[str, Any] | None) -> RunConfig:
    if not config.microbatch_tokens and jax.default_backend() == "cpu":
        config = dataclasses.replace(config, microbatch_tokens=_CPU_MICROBATCH)
    return with_dtype(config, record)


def _history(job: Job, origin: Origin, record: dict[str, Any] | None) -> History | None:
    if record:
        return History.at_start(record)
    return origin.history(job.config, job.store) if origin.name else None


def _choose_tokenizer(
    config: RunConfig,
    data: Sequence[str],
    given: paths.PathLike | None,
    folder: RunFolder,
    record: dict[str, Any] | None,
) -> Tokenizer | None:
    """A resumed run uses its own copy, unless a file is named that might differ from it."""
    name = config.tokenizer.name
    if given or (
        record
        and name
        and not any(map(is_store, data))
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
    if before.get("objectives", now["objectives"]) != now["objectives"]:
        return ["the code of its objective has been edited"]
    if before["data"]["fingerprint"] != now["data"]["fingerprint"]:
        return [
            f"the data in {now['source']} is not the text that it was trained on, from "
            f"{before['source']}"
        ]
    return []


def _describe(job: Job, mesh: jax.sharding.Mesh) -> None:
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
    optimizer, steps = job.config.optimizer, job.config.steps
    few = warmup_steps(optimizer, steps) < _FEW_WARMUP_STEPS <= steps / 10
    if few and optimizer.warmup and not optimizer.warmup_steps:
        log.warning(
            f"This budget leaves only {warmup_steps(optimizer, steps)} steps of warm-up. To keep "
            "more, set optimizer.warmup_steps."
        )
    if not data["validation_tokens"] and job.config.data.holdout:
        log.warning("There is only one short document, so nothing is held out or evaluated.")
