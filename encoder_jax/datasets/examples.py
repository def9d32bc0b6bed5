"""Labelled examples, and the faults found while reading them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from encoder_jax import paths
from encoder_jax.datasets.benchmarks import TaskSpec
from encoder_jax.datasets.overlap import Content, Overlap, Seen
from encoder_jax.errors import UserError
from encoder_jax.runtime import log

_FAULTS_SHOWN = 5


class Row(NamedTuple):
    where: str  # The file and line.
    cells: dict[str, Any]


class LabelledExample(NamedTuple):
    """What the fields hold depends on the kind of task.

    kind             texts                  label
    classification   a text or a pair       a name
    multilabel       a text or a pair       a tuple of names
    regression       a text or a pair       a number
    tagging          the words              a tuple of tags
    span             question, context      a tuple of (start, text), empty if unanswerable
    choice           the context            the index of the right option
    minimal_pair     good, bad              None
    last_word        the passage            None
    """

    where: str
    texts: tuple[str, ...]
    label: Any = None
    options: tuple[str, ...] = ()
    group: str = ""  # Scores are also given by group, such as HANS's heuristic.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One split."""

    task: TaskSpec
    name: str
    examples: Sequence[LabelledExample]
    published_size: int | None = None
    blanked: bool = False  # Whether part of each input is hidden.

    @property
    def partial(self) -> bool:
        return self.blanked or len(self.examples) < (self.published_size or 0)

    @property
    def has_unanswerable(self) -> bool:
        return self.task.kind == "span" and not all(example.label for example in self.examples)

    @property
    def fingerprint(self) -> str:
        return paths.fingerprint([example[1:4] for example in self.examples])

    @functools.cached_property
    def contents(self) -> list[Content]:
        kind = self.task.kind

        def content(example: LabelledExample) -> Content:
            texts = [" ".join(example.texts)] if kind == "tagging" else example.texts
            # Many questions are worded alike, whatever their context.
            shared = texts[1:] if kind == "span" else texts
            nests = len(texts) == 1 and kind not in ("tagging", "choice")
            return Content.of([*texts, *example.options], shared, nests)

        return list(map(content, self.examples))

    def overlap(self, seen: Seen, include_seen: bool = False) -> Overlap:
        published = len(self.examples) == self.published_size
        return seen.to_score(self.task.kind, self.contents, self.name, published, include_seen)

    def label_names(self, example: LabelledExample) -> Sequence[str]:
        if self.task.kind == "classification":
            return [example.label]
        return example.label if self.task.kind in ("multilabel", "tagging") else ()

    def summary(self) -> dict[str, Any]:
        return {"data": self.name, "examples": len(self.examples), "partial": self.partial}

    def with_examples(self, examples: Sequence[LabelledExample]) -> "Dataset":
        return dataclasses.replace(self, examples=examples)

    def where(self, marks: Iterable[bool]) -> "Dataset":
        return self.with_examples(list(itertools.compress(self.examples, marks)))


class Faults:
    """Collects bad rows, so that one message can name several."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, where: str, fault: str) -> None:
        self.found.append(f"{where}: {fault}")

    def settle(self, advice: str, skip: bool = False) -> None:
        if not self.found:
            return
        more = len(self.found) - _FAULTS_SHOWN
        listed = "\n".join(self.found[:_FAULTS_SHOWN] + [f"and {more:,} more."] * (more > 0))
        if not skip:
            raise UserError(f"{listed}\n{advice}")
        log.warning("Left out %s bad rows.\n%s", f"{len(self.found):,}", listed)
