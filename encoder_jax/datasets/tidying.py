"""Settles what a label means where that takes the whole file: its spelling, scheme or numbering."""

import collections
import re
from collections.abc import Collection, Iterable, Sequence

from encoder_jax.datasets import labels
from encoder_jax.datasets.benchmarks import TaskSpec
from encoder_jax.datasets.examples import LabelledExample
from encoder_jax.datasets.values import SWITCHES
from encoder_jax.errors import UserError
from encoder_jax.files.records import Faults
from encoder_jax.runtime import log

_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"}
_MOST_UNLABELLED = 0.15  # A larger share of -1 among other numbers may as well be a class.

Examples = list[LabelledExample]


def tidied(
    examples: Examples,
    task: TaskSpec,
    faults: Faults,
    unlabelled: Sequence[str] | None,
    classes: Collection[str],
) -> Examples:
    """`classes` are those that the source declares, or that training has had."""
    if not examples or task.kind not in ("classification", "multilabel", "tagging", "choice"):
        return examples
    if task.kind == "choice":
        return _with_one_numbering(examples, faults)
    if task.kind == "tagging":
        return _with_one_scheme(examples, task, faults)
    where, examples = examples[0].where, _labelled(examples, task, faults, unlabelled, classes)
    if task.kind == "multilabel":
        return _respelt(_from_switches(examples)) if examples else []
    spelling = _spellings((example.label for example in examples), where)
    return [example._replace(label=spelling[example.label]) for example in examples]


def _labelled(
    examples: Examples,
    task: TaskSpec,
    faults: Faults,
    unlabelled: Sequence[str] | None,
    classes: Collection[str],
) -> Examples:
    """Without the rows that are marked as having no label. A missing value is a fault."""
    names = [e.label if task.kind == "classification" else ",".join(e.label) for e in examples]
    counts, missing, kept = collections.Counter(names), set[str](), []
    if unlabelled is None:
        missing = _MISSING - {*classes}
        marks = ("-1", "-") if task.kind == "classification" else ()
        unlabelled = [mark for mark in marks if _means_none(mark, counts, classes, examples[0])]
    for name in filter(counts.get, unlabelled):
        log.warning(
            f"Left out {counts[name]:,} unlabelled rows, whose label is {name!r}. If that is a "
            "class, add --unlabelled=''."
        )
    for example, name in zip(examples, names, strict=True):
        if name in unlabelled:
            continue
        if name in missing:
            faults.add(example.where, f"the label is missing: {name}. --unlabelled='' keeps it.")
        elif task.labels and task.kind == "classification" and name not in task.labels:
            known = ", ".join(task.labels[:20])
            faults.add(example.where, f"{name!r:.40} is not a label of {task.name}: {known}.", name)
        else:
            kept.append(example)
    return kept


def _means_none(
    mark: str, counts: collections.Counter[str], classes: Collection[str], first: LabelledExample
) -> bool:
    """The `datasets` package writes -1 for no label, and SNLI writes a dash."""
    others = counts.keys() - {mark} - _MISSING
    if mark not in counts or mark in classes or any(re.fullmatch(r"-[\d-]+", n) for n in others):
        return False
    if others and others <= {"0", "1", "+1", "+", "+/-"} and not (classes and "0" in others):
        return False  # Negative and positive, with or without neutral.
    if classes or not all(map(str.isdigit, others)) or not others or mark == "-":
        return True
    if (share := counts[mark] / counts.total()) > _MOST_UNLABELLED:
        raise UserError(
            f"{first.where}: {share:.0%} of the labels from here on are -1. If those rows have no "
            "label, add --unlabelled=-1. If -1 is a class, add --unlabelled=''."
        )
    return True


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


def _respelt(examples: Examples) -> Examples:
    spelling = _spellings((name for e in examples for name in e.label), examples[0].where)
    return [e._replace(label=tuple(spelling[name] for name in e.label)) for e in examples]


def _from_switches(examples: Examples) -> Examples:
    """Lists of 0 and 1, or of true and false, all as long, have a place for each class."""
    sizes = {len(example.label) for example in examples}
    names = {name.lower() for example in examples for name in example.label}
    if len(sizes) == 1 and min(sizes) > 1 and names <= SWITCHES.keys():
        log.info("Each label is a list of 0 and 1, so the classes are named by position, from 0.")
        on = ([SWITCHES[name.lower()] for name in example.label] for example in examples)
        places = (tuple(str(place) for place, own in enumerate(row) if own) for row in on)
        return [e._replace(label=label) for e, label in zip(examples, places, strict=True)]
    repeats = any(len(set(example.label)) < len(example.label) for example in examples)
    uneven = names <= SWITCHES.keys() and (repeats or names & {"true", "false"})
    if uneven or any(re.fullmatch(r"0?\.\d+(e-\d+)?", name) for name in names):
        odd = next((e for e in examples if len(e.label) != len(examples[0].label)), examples[0])
        raise UserError(
            f"{odd.where}: the labels are {', '.join(odd.label):.60}. Give the names of the "
            "classes, or lists of 0 and 1 that are all as long."
        )
    return examples


def _with_one_scheme(examples: Examples, task: TaskSpec, faults: Faults) -> Examples:
    """Every spelling becomes B-PER, and IOB1 becomes IOB2."""
    where, counts = examples[0].where, collections.Counter(t for e in examples for t in e.label)
    if len(examples) > 2 and all(len(example.texts) == 1 for example in examples):
        raise UserError(
            f"{where}: every sentence is a single word. Give a word on each line with a blank line "
            "after each sentence, in a file not named .csv; or a whole sentence in each row."
        )
    if not (usual := labels.usual_spelling(counts, 2 * counts["O"] > counts.total())):
        if task.name == "conll2003":
            raise UserError(
                f"{where}: the tags should be names such as B-PER, not {[*counts][:5]}."
            )
        if all(map(str.isdigit, counts)):
            log.warning("The tags are numbers. Entity F1 needs their names, such as B-PER.")
        return _respelt(examples)
    kept = []
    types = _spellings((tag[2:] for tag in usual.values()), where)
    two_sided = any(tag[0] in "ESLU" for tag in usual.values())
    for example in examples:
        if odd := [tag for tag in example.label if tag not in usual]:
            faults.add(example.where, f"{odd[0]!r:.40} is not O or a tag such as B-PER.", odd[0])
            continue
        own = tuple(usual[tag][:2] + types[usual[tag][2:]] for tag in example.label)
        kept.append(example._replace(label=own if two_sided else labels.to_iob2(own)))
    return kept


def _with_one_numbering(examples: Examples, faults: Faults) -> Examples:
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
