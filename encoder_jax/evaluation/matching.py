"""Translates a model's label names into a file's."""

from collections.abc import Sequence
from typing import Any

from encoder_jax.datasets import labels
from encoder_jax.datasets.examples import Dataset
from encoder_jax.files.records import Faults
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
    outside = labels.marks_entities(found)
    if dataset.task.kind == "tagging" and (usual := labels.usual_spelling(known, outside)):
        # Entities are compared as spans, so only their types have to match.
        types = {labels.label_key(tag[2:]): tag[2:] for tag in found}
        spelt = {tag: usual.get(tag, "O") for tag in known}
        table = {t: s[:2] + types.get(labels.label_key(s[2:]), s[2:]) for t, s in spelt.items()}
        covered = {tag[2:] for tag in table.values()} | {""}
        unknown = [t for t in found if t[2:] not in covered or not labels.is_entity_tag(t)]
        _refuse(unknown, found, known, whose)
        return table
    spelling = {labels.label_key(name): name for name in [*found, *dataset.task.labels]}
    if "neutral" not in spelling and "not_entailment" in spelling:
        spelling |= dict.fromkeys(("neutral", "contradiction"), spelling["not_entailment"])
    table = {name: spelling.get(labels.label_key(name), name) for name in known}
    if not found.keys() & table.values() and (paired := _paired(known, dataset, found)):
        table = paired
        numbered = any(name[-1].isdigit() for name in (*known, *found))
        how = "in order" if numbered else "as abbreviations"
        pairs = ", ".join(f"{ours} is {theirs}" for ours, theirs in [*table.items()][:5])
        log.warning("The labels' names do not match, so they are paired %s: %s.", how, pairs)
    _refuse([name for name in found if name not in table.values()], found, known, whose)
    return table


def _paired(known: Sequence[str], dataset: Dataset, found: dict[str, str]) -> dict[str, str]:
    """By position where one side has only numbers, or by abbreviation, as neg for NEGATIVE."""
    names = dataset.task.labels
    numbers = [name.lower().removeprefix("label_") for name in known]
    if names and all(number.isdecimal() and int(number) < len(names) for number in numbers):
        return {name: names[int(number)] for name, number in zip(known, numbers, strict=True)}
    in_order = {name: str(index) for index, name in enumerate(known)}
    if found.keys() <= {*in_order.values()}:
        return in_order
    keys = {name: labels.label_key(name) for name in (*known, *found)}
    alike = [(a, b) for a in known for b in found if keys[a][:3] == keys[b][:3]]
    alike = [(a, b) for a, b in alike if keys[a].startswith(keys[b]) or keys[b].startswith(keys[a])]
    distinct = len(alike) == len(dict(alike)) == len(found) == len({b for _, b in alike})
    return {name: name for name in known} | dict(alike) if distinct else {}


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
