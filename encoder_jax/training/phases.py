"""Divides a run's budget among its phases."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from jax.sharding import Mesh

from encoder_jax import objectives
from encoder_jax.batch import Vocabulary
from encoder_jax.config.schema import LoopConfig, RunConfig
from encoder_jax.data.loader import Loader, RowFormat
from encoder_jax.data.store import TokenStore
from encoder_jax.errors import UserError
from encoder_jax.model.attention import choose_kernel
from encoder_jax.objectives.base import Objective
from encoder_jax.objectives.trainable import Trainable
from encoder_jax.settings import require
from encoder_jax.training.mesh import count_passes
from encoder_jax.training.optimizer import create_optimizer
from encoder_jax.training.step import Trainer


@dataclasses.dataclass(frozen=True)
class Stage:
    """Steps `start` to `stop`, with the settings in force during them."""

    start: int
    stop: int
    config: LoopConfig
    objective: Trainable

    @property
    def steps(self) -> int:
        return self.stop - self.start

    @property
    def step_tokens(self) -> int:
        """Padding included."""
        return self.config.batch_size * self.config.seq_len

    @property
    def step_flops(self) -> int:
        """A backward pass costs two forward ones."""
        return 3 * self.config.batch_size * self.objective.flops(self.config.seq_len)

    def passes(self, mesh: Any) -> int:
        """The microbatches in a step. Refuses a batch that does not divide over the mesh."""
        config = self.config
        return count_passes(mesh, config.batch_size, config.seq_len, config.microbatch_tokens)

    def trainer(self, mesh: Mesh) -> Trainer:
        optimizer = create_optimizer(self.config.optimizer)
        return Trainer(self.objective, optimizer, mesh, self.passes(mesh))


@dataclasses.dataclass(frozen=True)
class Phase(Stage):
    """A stage of pretraining."""

    config: RunConfig
    objective: Objective

    @property
    def row_format(self) -> RowFormat:
        return RowFormat(
            self.config.seq_len, self.objective.vocabulary, self.config.objective.pairs
        )


def plan_phases(config: RunConfig, vocabulary: Vocabulary) -> list[Phase]:
    """The phases that get at least one step. The last one's `stop` is the length of the run."""
    starts, configs = zip(*config.by_phase(), strict=True)
    # A pooler that any phase needs is kept by all, so that the encoder has one shape.
    pooler = config.model.pooler or any(c.objective.pairs != "none" for c in configs)
    model = dataclasses.replace(config.model, pooler=pooler)
    for own in configs:
        require(
            own.seq_len <= model.max_length,
            "seq_len",
            own.seq_len,
            f"at most model.max_length, {model.max_length}",
        )
        choose_kernel(model, own.seq_len)  # Refuses one that cannot take this length.
    phases = [Phase(0, 0, c, objectives.create(c.objective, model, vocabulary)) for c in configs]
    _refuse_unread_options(phases)
    steps = config.steps
    if config.tokens or config.flops:
        costs = [float(phase.step_flops if config.flops else phase.step_tokens) for phase in phases]
        name, budget = ("flops", config.flops) if config.flops else ("tokens", config.tokens)
        steps = round(budget / np.dot(np.diff([*starts, 1]), costs))
        require(
            1 <= steps < 2**31,
            name,
            budget,
            f"enough for 1 to {2**31 - 1:,} steps of {costs[0]:.3g}",
        )
    bounds = itertools.pairwise(round(share * steps) for share in [*starts, 1])
    return [
        dataclasses.replace(p, start=a, stop=b)
        for p, (a, b) in zip(phases, bounds, strict=True)
        if b > a
    ]


def _refuse_unread_options(phases: list[Phase]) -> None:
    """An option stays set in later phases, whose objectives may have no use for it."""
    declared = {key for phase in phases for key in phase.objective.options}
    for phase in phases:
        for key in phase.config.objective.options.keys() - declared:
            raise UserError(
                f"Nothing reads objective.options.{key}. The `options` of "
                f"{phase.config.objective.name} are: {', '.join(declared) or 'none'}."
            )


def phase_loader(
    phases: list[Phase], phase: Phase, store: TokenStore, rows: np.ndarray | None = None
) -> Loader:
    """Goes on from where the earlier phases stopped. Rows of a new width have a new shuffle."""
    first_block = 0
    for earlier in phases[: phases.index(phase) + 1]:
        steps, repeats = earlier.steps, earlier.config.repeats
        loader = Loader(
            store,
            earlier.row_format,
            earlier.config.batch_size,
            earlier.config.seed,
            rows,
            first_block,
            fresh_steps=-(-steps // repeats) if repeats > 1 else 0,
        )
        first_block += loader.lanes.blocks_used(steps)
    return loader


def nominal_phases(config: RunConfig, vocab_size: int) -> list[Phase]:
    """For shapes, costs and checks, before there is a tokenizer."""
    model = dataclasses.replace(config.model, vocab_size=vocab_size)
    vocabulary = Vocabulary(vocab_size, pad=0, start=2, end=3, mask=4, special=(0, 1, 2, 3, 4))
    return plan_phases(dataclasses.replace(config, model=model), vocabulary)


def totals(phases: list[Phase]) -> tuple[int, int]:
    """The tokens, padding included, and the FLOPs of a whole run."""
    tokens = sum(phase.steps * phase.step_tokens for phase in phases)
    return tokens, sum(phase.steps * phase.step_flops for phase in phases)
