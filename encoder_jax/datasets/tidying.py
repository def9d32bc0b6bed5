"""Settles what a label means where that takes the whole file: its spelling, scheme or numbering."""

import collections
from collections.abc import Iterable

from encoder_jax.datasets import labels
from encoder_jax.datasets.benchmarks import TaskSpec
from encoder_jax.datasets.examples import Faults, LabelledExample
from encoder_jax.errors import UserError
from encoder_jax.runtime import log


def tidied(
    examples: list[LabelledExample], task: TaskSpec, faults: Faults
) -> list[LabelledExample]:
    if not examples or task.kind not in ("classification", "multilabel", "tagging", "choice"):
        return examples
    if task.kind == "choice":
        return _with_one_numbering(examples, faults)
    if task.kind == "classification":
        spelling = _spellings((example.label for example in examples), examples[0].where)
        return [example._replace(label=spelling[example.label]) for example in examples]
    if task.kind == "tagging":
        return _with_one_scheme(examples, task, faults)
    return _respelt(_from_switches(examples))


def _spellings(names: Iterable[str], where: str) -> dict[str, str]:
    """The first spelling of each name stands for the others."""
    first: dict[str, str] = {}
    spelling = {n: first.setdefault(labels.label_key(n), n) for n in dict.fromkeys(names)}
    if len(first) > labels.MAX_LABELS:
        raise UserError(
            f"{where}: there are {len(first):,} different labels, over the limit of "
            f"{labels.MAX_LABELS:,}. Is the right column the label, and the task not regression?"
        )
    for name in [name for name, usual in spelling.items() if usual != name][:5]:
        log.warning("Taking the label %r to be %r.", name, spelling[name])
    return spelling


def _respelt(examples: list[LabelledExample]) -> list[LabelledExample]:
    spelling = _spellings((name for e in examples for name in e.label), examples[0].where)
    return [e._replace(label=tuple(spelling[name] for name in e.label)) for e in examples]


def _from_switches(examples: list[LabelledExample]) -> list[LabelledExample]:
    """Lists of 0 and 1, all as long, have a place for each class."""
    sizes = {len(example.label) for example in examples}
    if len(sizes) > 1 or min(sizes) < 2 or not all(set(e.label) <= {"0", "1"} for e in examples):
        return examples
    log.info("Each label is a list of 0 and 1, so the classes are named by place, from 0.")
    return [
        e._replace(label=tuple(str(place) for place, on in enumerate(e.label) if on == "1"))
        for e in examples
    ]


def _with_one_scheme(
    examples: list[LabelledExample], task: TaskSpec, faults: Faults
) -> list[LabelledExample]:
    """IOB1 becomes IOB2."""
    where, tags = examples[0].where, dict.fromkeys(tag for e in examples for tag in e.label)
    if len(examples) > 2 and all(len(example.texts) == 1 for example in examples):
        raise UserError(
            f"{where}: every sentence is a single word. Give a word on each line with a blank line "
            "after each sentence, in a file not named .csv; or a whole sentence in each row."
        )
    stray = {tag for tag in tags if not labels.is_entity_tag(tag)}
    if not labels.marks_entities(tags.keys() - stray) or 2 * len(stray) > len(tags):
        if task.name == "conll2003":
            raise UserError(f"{where}: the tags should be names such as B-PER, not {[*tags][:5]}.")
        return _respelt(examples)
    kept = []
    types = _spellings((tag[2:] for tag in tags if tag not in stray), where)
    two_sided = any(tag[0].upper() in "ESLU" for tag in tags.keys() - stray)
    for example in examples:
        if odd := stray.intersection(example.label):
            faults.add(example.where, f"{min(odd)!r:.40} is not O or a tag such as B-PER.")
            continue
        own = tuple(tag[:2].upper() + types[tag[2:]] for tag in example.label)
        kept.append(example._replace(label=own if two_sided else labels.to_iob2(own)))
    return kept


def _with_one_numbering(examples: list[LabelledExample], faults: Faults) -> list[LabelledExample]:
    """Each label arrives as the option that it names under each scheme that can read it."""
    fits = collections.Counter(scheme for example in examples for scheme in example.label)
    best = [scheme for scheme, count in fits.items() if count == max(fits.values())]
    if "a number from 0" in best and "a number from 1" in best:
        best.remove("a number from 1")
    for example in examples:
        if len({example.label.get(scheme) for scheme in best}) > 1:
            raise UserError(
                f"{example.where}: the labels could each be {best[0]} or {best[1]}, and that "
                "changes this one. Write them in a form that cannot be mistaken."
            )
    log.info("Each label is read as %s.", best[0])
    for example in examples:
        if best[0] not in example.label:
            faults.add(example.where, f"the label is not {best[0]}, as the others are.")
    return [e._replace(label=e.label[best[0]]) for e in examples if best[0] in e.label]
