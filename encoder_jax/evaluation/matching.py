"""Translates a model's label names into a file's."""

from collections.abc import Sequence
from typing import Any

from encoder_jax.datasets import labels
from encoder_jax.datasets.examples import Dataset, Faults
from encoder_jax.runtime import log


def labels_of(dataset: Dataset) -> dict[str, str]:
    """Each label, with where it first stands."""
    found: dict[str, str] = {}
    for example in dataset.examples:
        for name in dataset.label_names(example):
            found.setdefault(name, example.where)
    return found


def translation(known: Sequence[str], dataset: Dataset, whose: str) -> dict[str, str]:
    """By name; by number only where one side has no names. A label without a match is refused."""
    found = labels_of(dataset)
    if dataset.task.kind == "tagging" and labels.marks_entities(known):
        # Entities are compared as spans, so only their types have to match.
        types = {labels.label_key(tag[2:]): tag[2:] for tag in found}
        table = {tag: tag[:2] + types.get(labels.label_key(tag[2:]), tag[2:]) for tag in known}
        covered = {tag[2:] for tag in table.values()} | {""}
        unknown = [t for t in found if t[2:] not in covered or not labels.is_entity_tag(t)]
        _refuse(unknown, found, known, whose)
        return table
    spelling = {labels.label_key(name): name for name in [*found, *dataset.task.labels]}
    if "neutral" not in spelling and "not_entailment" in spelling:
        spelling |= dict.fromkeys(("neutral", "contradiction"), spelling["not_entailment"])
    table = {name: spelling.get(labels.label_key(name), name) for name in known}
    if not found.keys() & table.values():
        numbers = tuple(map(str, range(len(known))))
        nameless = all(
            name.lower() in (n, f"label_{n}") for name, n in zip(known, numbers, strict=True)
        )
        order = dataset.task.labels if nameless and dataset.task.labels else numbers
        if len(order) == len(known) and found.keys() <= set(order):
            table = dict(zip(known, order, strict=True))
            pairs = ", ".join(f"{ours} is {theirs}" for ours, theirs in [*table.items()][:5])
            log.warning("The labels' names do not match, so they are paired in order: %s.", pairs)
    _refuse([name for name in found if name not in table.values()], found, known, whose)
    return table


def respelt(train: Dataset, reported: Dataset) -> Dataset:
    """`train`, with its labels as `reported` spells them."""
    names = list(train.task.labels or labels_of(train))
    if not names:
        return train
    table = translation(names, reported, "the training examples'")

    def spelt(label: Any) -> Any:
        return table[label] if isinstance(label, str) else tuple(map(spelt, label))

    return train.with_examples([e._replace(label=spelt(e.label)) for e in train.examples])


def _refuse(unknown: list[str], found: dict[str, str], known: Sequence[str], whose: str) -> None:
    faults = Faults()
    for name in unknown:
        faults.add(found[name], f"the label {name!r:.60} is not among {whose} labels.")
    faults.settle(f"Those are {', '.join(known[:20])}{', ...' * (len(known) > 20)}.")
