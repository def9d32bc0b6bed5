"""Resolves a SOURCE into shards of documents, without reading them."""

import dataclasses
import functools
import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from encoder_jax import paths
from encoder_jax.data.documents import SUFFIXES, DataConfig, read_documents, suffix
from encoder_jax.errors import UserError
from encoder_jax.runtime import log

# Small files are grouped until a shard holds this much.
SHARD_BYTES = 2**23
_SPLIT_NAMES = {"train": "train|training", "validation": "validation|valid|val|dev", "test": "test"}


@dataclasses.dataclass(frozen=True)
class Shard:
    split: str  # "train" or "validation"
    read: Callable[[], Iterator[str]]


@dataclasses.dataclass(frozen=True)
class Source:
    """One body of text. A corpus is a list of them, mixed in proportion to `rate`."""

    name: str
    shards: Sequence[Shard]
    identity: Any  # JSON that changes whenever the text may have.
    rate: float = 1.0


def open_corpora(names: Sequence[str], config: DataConfig) -> list[Source]:
    """Several names make one body of text, so that an epoch reads each of them once."""
    opened = [open_corpus(name, config) for name in names]
    if len(opened) == 1:
        return opened[0]
    for name, sources in zip(names, opened, strict=True):
        if len(sources) > 1:
            raise UserError(f"{name} is a Mixture, with rates. Add the other data to it as Tasks.")
    shards = [shard for (source,) in opened for shard in source.shards]
    return [Source(", ".join(names), shards, [source.identity for (source,) in opened])]


def open_corpus(name: str, config: DataConfig) -> list[Source]:
    if name.startswith(("tfds:", "seqio:")):
        from encoder_jax.data import seqio_tasks  # Loads TensorFlow.

        return seqio_tasks.open_corpus(name, config)
    files = find_files(name)
    shards = [
        Shard(split, functools.partial(read_files, group, config))
        for split, members in files.items()
        for group in _groups(members)
    ]
    return [
        Source(name, shards, {split: describe_files(members) for split, members in files.items()})
    ]


def read_files(files: Sequence[paths.Path], config: DataConfig) -> Iterator[str]:
    for file in files:
        yield from read_documents(file, config)


def describe_files(files: Sequence[paths.Path]) -> list[Any]:
    def describe(file: paths.Path) -> list[Any]:
        if paths.is_remote(file):
            stat = file.stat()
            return [str(file), stat.length, stat.mtime]
        local = os.stat(file)  # noqa: PTH116 (epath rounds the time to seconds)
        return [str(file), local.st_size, local.st_mtime_ns]

    return [describe(file) for file in files]


def find_files(name: str) -> dict[str, list[paths.Path]]:
    """The files of a file, folder or glob, by split."""
    root = paths.resolve(name)
    if root.is_file():
        return {"train": [root]}
    if root.is_dir():
        files = readable(list(walk(root)), name)
    else:
        root, files = globbed(name)
    splits = {file: _split_of(str(file).removeprefix(str(root))) for file in files}
    if "train" not in splits.values():  # Then "dev-diary.txt" is only a name.
        return {"train": files}
    _report([file for file in files if splits[file] == "test"], "as test data")
    found = {
        "train": [file for file in files if splits[file] in ("train", None)],
        "validation": [file for file in files if splits[file] == "validation"],
    }
    return {split: members for split, members in found.items() if members}


def globbed(pattern: str) -> tuple[paths.Path, list[paths.Path]]:
    """The folder above its first wildcard, and the files that match."""
    if not glob.has_magic(pattern):
        raise UserError(f"There is no file or folder {pattern}.")
    parts = str(paths.resolve(pattern)).split("/")
    fixed = next(i for i, part in enumerate(parts) if glob.has_magic(part))
    root = paths.Path("/".join(parts[:fixed]) or "/")
    if not (files := paths.matching_files(root, "/".join(parts[fixed:]))):
        raise UserError(f"No file matches {pattern}.")
    return root, files


def walk(folder: paths.Path, above: tuple[paths.Path, ...] = ()) -> Iterator[paths.Path]:
    if (real := paths.resolve(folder)) in above:
        return  # A link that leads back up would give every file many times.
    for entry in paths.visible_entries(folder):
        yield from walk(entry, (*above, real)) if entry.is_dir() else [entry]


def readable(
    files: list[paths.Path], name: str, suffixes: Sequence[str] = SUFFIXES
) -> list[paths.Path]:
    def holds_text(file: paths.Path) -> bool:
        return suffix(file) in suffixes and not re.match(
            r"(readme|licen[cs]e)\.", file.name.lower()
        )

    _report([file for file in files if not holds_text(file)], "as not corpus text")
    if not any(map(holds_text, files)):
        raise UserError(
            f"The folder {name} has no file ending in {', '.join(suffixes)}, plain or .gz. "
            f"To read others, give a glob, such as '{name.rstrip('/')}/*'."
        )
    return list(filter(holds_text, files))


def _split_of(relative_path: str) -> str | None:
    for split, names in _SPLIT_NAMES.items():
        if re.search(rf"(?<![a-z])({names})(?![a-z])", relative_path.lower()):
            return split
    return None


def _report(files: list[paths.Path], reason: str) -> None:
    if files:
        more = f" and {len(files) - 3} more" if len(files) > 3 else ""
        log.warning("Left out %s: %s%s.", reason, ", ".join(file.name for file in files[:3]), more)


def _groups(files: list[paths.Path]) -> Iterator[list[paths.Path]]:
    group, size = [], 0
    for file in files:
        group.append(file)
        size += file.stat().length
        if size >= SHARD_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
