"""Reads the documents of a plain-text, JSON Lines or Parquet file."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import IO, Literal

from encoder_jax import paths
from encoder_jax.defaults import Section
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.files.records import Lines, checked_text, find_field, json_records, parquet_records
from encoder_jax.validation import require

TEXT_SUFFIXES = (".txt", ".text", ".md")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")
_LINES_TO_FIND_A_BLANK = 1000


@dataclasses.dataclass(frozen=True)
class DataConfig(Section):
    """configs/default.py describes each field."""

    section = "data"

    text_field: str
    documents: Literal["auto", "paragraph", "line", "file"]
    holdout: float

    def __post_init__(self) -> None:
        require(0 <= self.holdout <= 0.5, "data.holdout", self.holdout, "between 0 and 0.5")


def suffix(path: paths.Path) -> str:
    return paths.Path(path.name.lower().removesuffix(".gz")).suffix


def read_documents(path: paths.Path, config: DataConfig) -> Iterator[str]:
    """Yields empty documents too, so that the caller can count them."""
    if suffix(path) in (".csv", ".tsv"):
        raise UserError(
            f"{path} is a table. Save its text column as JSON Lines, Parquet or plain text."
        )
    with text.open_bytes(path) as file:
        head = text.peek(file, 64)
        lines = text.decode_lines(file, str(path))
        if head.startswith(b"PAR1") or (head and suffix(path) == ".parquet"):
            documents = _parquet(file, path, config.text_field)
        elif is_json(path, head):
            documents = _json_lines(lines, path, config.text_field)
        else:
            documents = _plain_text(lines, path, config.documents)
        found = False
        for document in documents:
            document = document.replace("\r\n", "\n").strip()
            found = found or bool(document)
            yield document
    if not found:
        raise UserError(f"{path} is empty: it holds no text.")


def is_json(path: paths.Path, head: bytes) -> bool:
    """By its name, or failing that by its first bytes."""
    if suffix(path) in (*JSON_SUFFIXES, *TEXT_SUFFIXES):
        return suffix(path) in JSON_SUFFIXES
    return opens_an_object(head)


def opens_an_object(head: bytes) -> bool:
    return head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b'{"')


def _plain_text(lines: Lines, path: paths.Path, unit: str) -> Iterator[str]:
    if unit == "auto":
        head = _first_lines(lines)
        has_gap = "\n\n" in "\n".join(line.strip()[:1] for _, line in head).strip()
        unit, lines = "paragraph" if has_gap else "line", itertools.chain(head, lines)
    if unit == "line":
        yield from (line for _, line in lines if line.strip())
        return
    held: list[str] = []
    size = 0
    for number, line in lines:
        if unit == "paragraph" and not line.strip():
            if held:
                yield "\n".join(held)
            held, size = [], 0
            continue
        held.append(line.rstrip())
        size += len(line) + 1
        if size > text.MAX_CHARACTERS:
            raise UserError(
                f"{path}, line {number}: the document is over the limit of {text.MAX_CHARACTERS:,} "
                "characters. Separate documents with blank lines, or use "
                "--config.data.documents=line."
            )
    if held:
        yield "\n".join(held)


def _first_lines(lines: Lines) -> list[tuple[int, str]]:
    head, size = [], 0
    for numbered in lines:
        head.append(numbered)
        size += len(numbered[1])
        if len(head) == _LINES_TO_FIND_A_BLANK or size > text.MAX_CHARACTERS:
            break
    return head


def _json_lines(lines: Lines, path: paths.Path, field: str) -> Iterator[str]:
    for where, record in json_records(lines, str(path)):
        yield checked_text(record[find_field(record, field, where)], field, where)


def _parquet(file: IO[bytes], path: paths.Path, field: str) -> Iterator[str]:
    for where, record in parquet_records(file, str(path), field):
        yield checked_text(next(iter(record.values())), field, where)
