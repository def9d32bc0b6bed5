"""Opens what `--data` names, and reads its splits."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

from encoder_jax import paths
from encoder_jax.datasets import files, race
from encoder_jax.datasets.benchmarks import RANKING, TaskSpec
from encoder_jax.datasets.cells import BadRow, to_example
from encoder_jax.datasets.columns import Columns, detect
from encoder_jax.datasets.examples import Dataset, Faults, LabelledExample, Row
from encoder_jax.datasets.holdout import held_out
from encoder_jax.datasets.tidying import tidied
from encoder_jax.errors import UserError
from encoder_jax.runtime import log
from encoder_jax.validation import require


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


def checked_reading(reading: Reading | None) -> Reading:
    valid = reading is None or isinstance(reading, Reading)
    require(valid, "reading", reading, "an encoder_jax.Reading")
    return reading or Reading()


class LabelledSource:
    """A file, a folder of splits, or `tfds:NAME`."""

    def __init__(self, task: TaskSpec, data: paths.PathLike, reading: Reading | None = None):
        self.task, self.name, self.reading = task, str(data), checked_reading(reading)
        self._tfds = self.name.removeprefix("tfds:") if self.name.startswith("tfds:") else None
        self._path = paths.resolve(data) if self._tfds else paths.existing(data)
        if task.kind in RANKING:
            raise UserError(f"{task.name} is a task for `finetune` and `evaluate` only.")
        self.is_file = not self._tfds and self._path.is_file()

    def has(self, split: str) -> bool:
        return not self.is_file and bool(self._parts(split))

    def reported_split(self) -> str | None:
        """The split that is scored unless another is asked for."""
        return next((split for split in ("dev", "test") if self.has(split)), None)

    def read(self, split: str | None = None) -> Dataset:
        """A file is read whole."""
        if self.is_file:
            if split not in (None, "train") and not self.name.endswith(race.ARCHIVES):
                raise UserError(
                    f"--split chooses among the files of a folder, and {self.name} is a file."
                )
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
        examples = tidied(examples, task, faults)
        advice = "Mend these rows, or leave them out with --skip-bad-rows."
        faults.settle(advice, self.reading.skip_bad_rows)
        if not examples:
            raise UserError(f"{name} holds no examples.")
        dataset = Dataset(task, name, examples, size)
        of_published = f", of the {size:,} that are published" if dataset.partial else ""
        log.info("Read %s examples from %s%s.", f"{len(examples):,}", name, of_published)
        return partial_input(dataset, self.reading.only) if self.reading.only else dataset

    def _is_named(self, split: str) -> bool:
        return bool(files.split_pattern(self.task, split).match(self._path.name))

    def _parts(self, split: str) -> list:
        if not self._tfds:
            return files.find_split(self.task, self._path, split)
        from encoder_jax.datasets import tfds  # Loads TensorFlow.

        return list(filter(None, [tfds.find_split(self.task, self._tfds, split)]))

    def _rows(self, parts: list, split: str, faults: Faults) -> Iterator[Row]:
        header = (self.task.header or None) if self.reading.header else ()
        for part in parts:
            if self._tfds:
                from encoder_jax.datasets import tfds

                yield from tfds.read_rows(self._tfds, part)
            else:
                yield from files.read_rows(
                    part, self.task, split, faults, header, self.reading.columns.named
                )

    def _examples(
        self, rows: Iterator[Row], faults: Faults
    ) -> tuple[TaskSpec, list[LabelledExample]]:
        task, columns, examples = self.task, None, []
        for row in rows:
            if columns is None:
                columns = detect(row.cells, task.kind, self.reading.columns, row.where)
                if task.name == task.kind:
                    log.info("Text: %s. Label: %s.", *map(", ".join, (columns.text, columns.label)))
                if task.pairs and len(columns.text) < 2:
                    raise UserError(
                        f"{row.where}: {task.name} needs two texts. Give --text-column twice."
                    )
                if task.name == "classification" and (
                    len(columns.label) > 1 or isinstance(row.cells[columns.label[0]], list)
                ):
                    task = TaskSpec("multilabel", "multilabel")
            try:
                examples.append(to_example(row, task, columns))
            except BadRow as fault:
                faults.add(row.where, str(fault))
        return task, examples


def partial_input(dataset: Dataset, only: str) -> Dataset:
    """Keeps one text of each pair. For a choice, the second is the option."""
    kind, examples = dataset.task.kind, dataset.examples
    dataset = dataclasses.replace(dataset, name=f"{dataset.name} (--only {only})", blanked=True)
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
    span, examples = dataset.task.kind == "span", dataset.examples
    inputs = ((e.texts[1:] if span else e.texts, sorted(e.options)) for e in examples)
    ranks = [paths.fingerprint([purpose, texts if any(texts) else own]) for texts, own in inputs]
    held = held_out(dataset.contents, ranks, share, list(map(dataset.label_names, examples)))
    if not held:
        raise UserError(f"{dataset.name} has too few different texts to keep some for {purpose}.")
    rest = [example for i, example in enumerate(dataset.examples) if i not in held]
    part = [dataset.examples[i] for i in sorted(held)]
    log.info("Keeping %s examples out of training for %s.", f"{len(part):,}", purpose)
    kept = dataclasses.replace(dataset, examples=rest, published_size=None)
    return kept, dataclasses.replace(kept, name=f"{dataset.name} (held out)", examples=part)
