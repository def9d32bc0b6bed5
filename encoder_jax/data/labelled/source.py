"""Opens what `--data` names, and reads its splits."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

from encoder_jax import paths
from encoder_jax.data.labelled import files, labels
from encoder_jax.data.labelled.benchmarks import TaskSpec
from encoder_jax.data.labelled.cells import BadRow, to_example
from encoder_jax.data.labelled.columns import Columns, detect
from encoder_jax.data.labelled.examples import Dataset, Example, Faults, Row
from encoder_jax.errors import UserError
from encoder_jax.runtime import log


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read labelled files. Columns that are not named are detected."""

    text_columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()
    option_columns: Sequence[str] = ()
    header: bool = True
    skip_bad_rows: bool = False
    only: Literal["first", "second"] | None = None  # Blanks the other text, or the context.

    @property
    def columns(self) -> Columns:
        given = self.text_columns, self.label_columns, self.option_columns
        return Columns(*((names,) if isinstance(names, str) else tuple(names) for names in given))


class Source:
    """A file, a folder of splits, or `tfds:NAME`."""

    def __init__(self, task: TaskSpec, data: paths.PathLike, reading: Reading | None = None):
        self.task, self.name, self.reading = task, str(data), reading or Reading()
        self._tfds = self.name.removeprefix("tfds:") if self.name.startswith("tfds:") else None
        self._path = paths.resolve(data)
        if not self._tfds and not self._path.exists():
            raise UserError(f"There is no file or folder {data}.")
        self.is_file = not self._tfds and self._path.is_file()

    def has(self, split: str) -> bool:
        return not self.is_file and bool(self._parts(split))

    def reported_split(self) -> str | None:
        """The split that is scored unless another is asked for."""
        return next((split for split in ("dev", "test") if self.has(split)), None)

    def read(self, split: str | None = None) -> Dataset:
        """A file is read whole, whatever `split` is."""
        if self.is_file:
            named = [s for s in self.task.sizes if self._is_named(s)]
            parts, split = [self._path], next(iter(named), split or "dev")
            size = self.task.sizes.get(split) if named else None
        else:
            split = split or self.reported_split() or "dev"
            parts, size = self._parts(split), self.task.sizes.get(split)
        if not parts:
            raise UserError(
                f"{self.name} has no {split} split for {self.task.name}: nothing in it has such a "
                "name. Give the file itself."
            )
        name = str(parts[0]) if len(parts) == 1 and not self._tfds else f"{self.name} ({split})"
        faults = Faults()
        task, examples = self._examples(self._rows(parts, split, faults), faults)
        advice = "Mend these rows, or leave them out with --skip-bad-rows."
        faults.settle(advice, self.reading.skip_bad_rows)
        if not examples:
            raise UserError(f"{name} holds no examples.")
        dataset = Dataset(task, name, _tidied(examples, task), size)
        of_published = f", of the {size:,} that are published" if dataset.partial else ""
        log.info("Read %s examples from %s%s.", f"{len(examples):,}", name, of_published)
        return partial_input(dataset, self.reading.only) if self.reading.only else dataset

    def _is_named(self, split: str) -> bool:
        return bool(files.split_pattern(self.task, split).match(self._path.name))

    def _parts(self, split: str) -> list:
        if not self._tfds:
            return files.find_split(self.task, self._path, split)
        from encoder_jax.data.labelled import tfds  # Loads TensorFlow.

        return list(filter(None, [tfds.find_split(self.task, self._tfds, split)]))

    def _rows(self, parts: list, split: str, faults: Faults) -> Iterator[Row]:
        header = (self.task.header or None) if self.reading.header else ()
        for part in parts:
            if self._tfds:
                from encoder_jax.data.labelled import tfds

                yield from tfds.read_rows(self._tfds, part)
            else:
                yield from files.read_rows(part, self.task, split, faults, header)

    def _examples(self, rows: Iterator[Row], faults: Faults) -> tuple[TaskSpec, list[Example]]:
        task, columns, examples = self.task, None, []
        for row in rows:
            if columns is None:
                columns = detect(row.cells, task.kind, self.reading.columns, row.where)
                if task.name == task.kind:
                    log.info("Text: %s. Label: %s.", *map(", ".join, (columns.text, columns.label)))
                if task.name == "classification" and (
                    len(columns.label) > 1 or isinstance(row.cells[columns.label[0]], list)
                ):
                    task = TaskSpec("multilabel", "multilabel")
            try:
                examples.append(to_example(row, task, columns))
            except BadRow as fault:
                faults.add(row.where, str(fault))
        return task, examples


def _tidied(examples: list[Example], task: TaskSpec) -> list[Example]:
    """Each label in one spelling, and IOB1 as IOB2."""
    if task.kind not in ("classification", "multilabel", "tagging"):
        return examples
    single = task.kind == "classification"
    names = dict.fromkeys(n for e in examples for n in ([e.label] if single else e.label))
    if len(names) > labels.MAX_LABELS:
        raise UserError(
            f"{examples[0].where}: there are {len(names):,} different labels, over the limit of "
            f"{labels.MAX_LABELS:,}. Is the right column the label, and the task not regression?"
        )
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(labels.label_key(name), name) for name in names}
    for name in [name for name in names if spelling[name] != name][:5]:
        log.warning("Taking the label %r to be %r.", name, spelling[name])
    if single:
        return [example._replace(label=spelling[example.label]) for example in examples]
    spelt = [e._replace(label=tuple(spelling[name] for name in e.label)) for e in examples]
    iob = labels.marks_entities(names) and all(name[0] in "BIObio" for name in names)
    if task.kind == "tagging" and iob:
        return [example._replace(label=labels.to_iob2(example.label)) for example in spelt]
    return spelt


def partial_input(dataset: Dataset, only: str) -> Dataset:
    """Keeps one text of each pair. For a choice, the second is the option."""
    kind, examples = dataset.task.kind, dataset.examples
    if kind == "choice" and only == "second":
        return dataset.with_examples([example._replace(texts=("",)) for example in examples])
    pairs = kind in ("classification", "multilabel", "regression") and len(examples[0].texts) == 2
    if not (pairs and only in ("first", "second")) and (kind, only) != ("span", "second"):
        raise UserError(f"--only {only} leaves nothing to predict from in {dataset.name}.")
    return dataset.with_examples(
        [
            e._replace(texts=(e.texts[0], "") if only == "first" else ("", e.texts[1]))
            for e in examples
        ]
    )


def cut(dataset: Dataset, share: float, purpose: str) -> tuple[Dataset, Dataset]:
    """The rest, and about `share` of the examples. Those that share a text stay together."""
    groups: dict[str, list[int]] = {}
    for index, example in enumerate(dataset.examples):
        texts = example.texts[1:] if dataset.task.kind == "span" else example.texts
        shared = texts if any(texts) else sorted(example.options)
        groups.setdefault(paths.fingerprint([purpose, shared]), []).append(index)
    if len(groups) < 2:
        raise UserError(f"{dataset.name} has too few different texts to keep some for {purpose}.")
    held: set[int] = set()
    for key in sorted(groups)[:-1]:
        held.update(groups[key])
        if len(held) >= share * len(dataset.examples):
            break
    rest = [example for i, example in enumerate(dataset.examples) if i not in held]
    part = [dataset.examples[i] for i in sorted(held)]
    log.info("Keeping %s examples out of training for %s.", f"{len(part):,}", purpose)
    return (
        Dataset(dataset.task, dataset.name, rest),
        Dataset(dataset.task, f"{dataset.name} (held out)", part),
    )
