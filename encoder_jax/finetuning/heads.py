"""Puts a task's head on a pretrained model, and runs that model once if it stays frozen."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from encoder_jax import tasks
from encoder_jax.config.tuning import TuningConfig
from encoder_jax.data.labelled.examples import Dataset
from encoder_jax.data.labelled.labels import label_key
from encoder_jax.data.sequences import Tokens
from encoder_jax.errors import UserError
from encoder_jax.hub.families import family_of
from encoder_jax.hub.importing import stock_head
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.inference.labelling import pooled_vectors
from encoder_jax.inference.runner import Runner
from encoder_jax.model import EncoderConfig, HeadConfig
from encoder_jax.model.network import Architecture, Blueprint, Params
from encoder_jax.runtime import log
from encoder_jax.settings import require
from encoder_jax.tasks import Item, Task

MAX_FEATURE_BYTES = 2**33


def create_task(base: Pretrained, train: Dataset, config: TuningConfig) -> Task:
    cls, old = tasks.BY_KIND[train.task.kind], base.architecture
    changes = dataclasses.asdict(config.model)
    causal = old.encoder.causal and not changes["lift_mask"]
    del changes["lift_mask"]
    encoder = dataclasses.replace(old.encoder, causal=causal, **changes)
    labels = train.task.labels or cls.labels(train.examples)
    head = dataclasses.replace(
        _shape_of_head(encoder, cls.head_kind, labels, config, old.heads),
        loss=cls.loss,  # type: ignore[arg-type]
        abstains=cls.head_kind == "span" and not all(e.label for e in train.examples),
    )
    for known in old.heads:  # A head that fits keeps its order of labels, and so its weights.
        if _continues(known, head):
            head = dataclasses.replace(head, labels=known.labels)
    encoder = dataclasses.replace(encoder, pooler=head.pooling == "pooler")
    architecture = Architecture(encoder, heads=(head,))
    return cls(architecture, train.examples, config.freeze, config.layer_decay)


def _shape_of_head(
    encoder: EncoderConfig,
    kind: Any,
    labels: tuple[str, ...],
    config: TuningConfig,
    present: Sequence[HeadConfig],
) -> HeadConfig:
    family, pooled = family_of(encoder), kind in ("classification", "choice")
    require(pooled or config.pooling == "auto", "pooling", config.pooling, f"auto for {kind}")
    pooling: Any = "first" if pooled else "tokens"
    head = HeadConfig(kind, labels, pooling, "gelu" if config.head == "mlp" else "none")
    if config.head == "stock" and kind in family.heads:
        head = stock_head(family, {}, kind, labels)
        head = next(
            (dataclasses.replace(h, labels=labels) for h in present if h.kind == kind), head
        )
    if config.pooling not in ("auto", "first" if head.pooling == "pooler" else head.pooling):
        return dataclasses.replace(head, pooling=config.pooling)
    # Behind a causal mask, the first token has seen nothing.
    if pooled and encoder.causal and config.pooling == "auto":
        return dataclasses.replace(head, pooling="last")
    return head


def _continues(old: HeadConfig, new: HeadConfig) -> bool:
    """A regression head always starts afresh, because its targets are standardised."""
    same = dataclasses.replace(
        old, labels=new.labels, abstains=new.abstains, no_answer_threshold=new.no_answer_threshold
    )
    names = [sorted(map(label_key, head.labels)) for head in (old, new)]
    return same == new and names[0] == names[1] and new.loss != "squared"


def inherited_weights(base: Pretrained, task: Task) -> Params:
    keeps_head = any(_continues(head, task.head) for head in base.architecture.heads)
    log.info(
        "The %s head starts from %s.",
        task.head.kind,
        "the model's own" if keeps_head else "random weights",
    )
    names = Blueprint(task.build).shapes.keys() & base.params.keys()
    return {name: base.params[name] for name in names if keeps_head or name.startswith("encoder/")}


def with_features(base: Pretrained, task: Task, items: Sequence[Item]) -> list[Item]:
    """Under a pooled head, each sequence shrinks to one position that holds its pooled vector."""
    sequences = [sequence for item in items for sequence in item.sequences]
    pooled = task.head.pooling != "tokens"
    size = 4 * task.model.width * sum(1 if pooled else len(s.ids) for s in sequences)
    if size > MAX_FEATURE_BYTES:
        raise UserError(
            f"With freeze=true the features would take {size / 2**30:.0f} GiB, over the limit of "
            f"{MAX_FEATURE_BYTES // 2**30}. Use fewer examples, or tune the whole encoder."
        )
    bare = Architecture(dataclasses.replace(task.model, pooler=False, remat="none"))
    params = {name: base.params[name] for name in Blueprint(bare.build).shapes}
    runner = Runner(bare, params, jax.local_devices(), 0)
    if pooled:
        features = iter(pooled_vectors(runner, sequences, task.head.pooling)[:, None])
        items = [i._replace(sequences=[Tokens([0], [0])] * len(i.sequences)) for i in items]
    else:
        found = {index: np.array(outputs[0]) for index, outputs in runner.encode(sequences)}
        features = (found[index] for index in range(len(sequences)))
    return [item._replace(features=[next(features) for _ in item.sequences]) for item in items]
