"""Reads the rows of a TFDS dataset that is already built."""

from collections.abc import Iterator
from typing import Any

from encoder_jax.data.seqio_tasks import built_dataset, tfds
from encoder_jax.datasets import race
from encoder_jax.datasets.benchmarks import TaskSpec
from encoder_jax.datasets.examples import Row
from encoder_jax.datasets.files import split_pattern


def find_split(task: TaskSpec, name: str, split: str) -> str | None:
    splits = list(built_dataset(name).info.splits)
    usual = split_pattern(TaskSpec("", ""), split)
    for pattern in split_pattern(task, split), usual:
        if len(found := [own for own in splits if pattern.match(own)]) == 1:
            return found[0]
    return None


def read_rows(name: str, split: str) -> Iterator[Row]:
    builder = built_dataset(name)
    for number, example in enumerate(tfds.as_numpy(builder.as_dataset(split=split)), 1):
        row = Row(f"tfds:{name}, {split} example {number}", _plain(example, builder.info.features))
        if row.cells.get("is_impossible"):
            row.cells["answers"] = []
        yield from race.questions_of(row) if "questions" in row.cells else [row]


def _plain(value: Any, feature: Any) -> Any:
    """Python's own types, with names in place of class numbers."""
    if isinstance(value, dict):
        return {key: _plain(item, feature[key]) for key, item in value.items()}
    if hasattr(value, "to_list"):  # Ragged.
        value = value.to_list()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_plain(item, feature) for item in value]
    if names := getattr(feature, "names", None):
        return names[value] if value >= 0 else None
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
