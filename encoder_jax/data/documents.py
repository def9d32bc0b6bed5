"""Reads the documents of a plain-text, JSON Lines or Parquet file."""

import contextlib
import dataclasses
import gzip
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, Literal

from encoder_jax import paths
from encoder_jax.data import text
from encoder_jax.errors import UserError
from encoder_jax.settings import require

TEXT_SUFFIXES = (".txt", ".text", ".md")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")
MAX_DEPTH = 100  # Of JSON. Python's own limit depends on its version and on the caller.
_LINES_TO_FIND_A_BLANK = 1000
_MAX_ROW_BYTES = 4 * text.MAX_CHARACTERS

Lines = Iterator[tuple[int, str]]


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """configs/default.py describes each field."""

    text_field: str = "text"
    documents: Literal["auto", "paragraph", "line", "file"] = "auto"
    holdout: float = 0.01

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


def find_field(names: Iterable[str], wanted: str, where: str) -> str:
    """The name that equals `wanted`, or else the only one that does apart from case and spaces."""
    names = list(names)
    matches = (
        [wanted] if wanted in names else [n for n in names if n.strip().lower() == wanted.lower()]
    )
    if len(matches) != 1:
        raise UserError(
            f"{where} has no field {wanted!r}; it has "
            f"{', '.join(map(repr, names[:20])) or 'none'}. Name the right one with "
            "--config.data.text_field=NAME."
        )
    return matches[0]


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


def parse_json(source: str, where: str) -> Any:
    """Leaves a `JSONDecodeError` to the caller, who knows what its position means."""
    too_deep = f"{where} is nested too deeply: the limit is {MAX_DEPTH} levels."
    try:
        value = json.loads(source)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise UserError(too_deep) from None
    except ValueError:
        raise UserError(f"{where} has a number with thousands of digits.") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, (dict, list))]):
            return value
        level = [item for one in level for item in (one.values() if type(one) is dict else one)]
    raise UserError(too_deep)


def json_records(lines: Lines, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's object, after words that say where it stands."""
    for number, line in lines:
        if not line.strip():
            continue
        where, rule = f"{name}, line {number}", "Each line must hold one whole JSON object."
        if line.startswith("["):
            rule += " Save an array as JSON Lines, as `jq -c '.[]'` does."
        try:
            record = parse_json(line, where)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise UserError(f"{where} is not valid JSON ({cause}). {rule}") from None
        if not isinstance(record, dict):
            raise UserError(f"{where} is not a JSON object. {rule}")
        yield where, record


def _json_lines(lines: Lines, path: paths.Path, field: str) -> Iterator[str]:
    for where, record in json_records(lines, str(path)):
        yield checked_text(record[find_field(record, field, where)], field, where)


def _parquet(file: IO[bytes], path: paths.Path, field: str) -> Iterator[str]:
    for where, record in parquet_records(file, str(path), field):
        yield checked_text(next(iter(record.values())), field, where)


def parquet_records(
    file: IO[bytes], name: str, field: str | None = None, *, held: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, or only its `field`, after words that say where it stands.

    A file that will be `held` in memory is measured first.
    """
    import pyarrow
    import pyarrow.parquet

    try:
        with _unzipped(file, name) as plain:
            table = pyarrow.parquet.ParquetFile(
                plain, buffer_size=2**22, pre_buffer=False, page_checksum_verification=True
            )
            text.require_within(len(table.schema), text.MAX_COLUMNS, "columns", name)
            columns = [find_field(table.schema_arrow.names, field, name)] if field else None
            if held:
                text.require_within(table.metadata.num_rows, text.MAX_FILE_LINES, "rows", name)
                for size in itertools.accumulate(map(_size, _batches(table, columns, name))):
                    text.require_within(size, text.MAX_FILE_CHARACTERS, "bytes, unpacked", name)
            number = 0
            for batch in _batches(table, columns, name):
                if _size(batch) > _MAX_ROW_BYTES:
                    for row in range(len(batch)):
                        where = f"{name}, row {number + row + 1}"
                        text.require_within(
                            _size(batch[row : row + 1]), _MAX_ROW_BYTES, "bytes", where
                        )
                for record in batch.to_pylist():
                    number += 1
                    yield f"{name}, row {number}", record
    except UserError:
        raise
    except MemoryError:
        raise UserError(f"{name} has rows that unpack to more than fits in memory.") from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{name} is truncated, damaged or not a Parquet file: {error}") from None


@contextlib.contextmanager
def _unzipped(file: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Parquet is read in leaps, and each leap back would unzip from the start."""
    if not isinstance(file, gzip.GzipFile):
        yield file
        return
    text.require_small(file, name)
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        yield copy


def _batches(table: Any, columns: list[str] | None, name: str) -> Iterator[Any]:
    # Not each column's figures: if they are damaged, asking for them aborts the process.
    for group in map(table.metadata.row_group, range(table.num_row_groups)):
        mean = group.total_byte_size // max(1, group.num_rows)
        text.require_within(mean, _MAX_ROW_BYTES, "bytes in a row", name)
    # Few at a time, since a huge value that is stored once can stand in every row.
    return table.iter_batches(16, columns=columns, use_threads=False)


def _size(batch: Any) -> int:
    """A categorical column counts as the values for which it stands."""
    plain = (c.dictionary_decode() if hasattr(c, "dictionary") else c for c in batch.columns)
    return sum(column.nbytes for column in plain)


def checked_text(value: object, field: str, where: str) -> str:
    if not isinstance(value, str):
        raise UserError(
            f"{where}: {field!r} is {'null' if value is None else repr(value)[:40]}, not text."
        )
    text.require_within(len(value), text.MAX_CHARACTERS, "characters", where)
    if not text.is_unicode(value):
        raise UserError(f"{where}: {field!r} holds half of a surrogate pair, such as a cut emoji.")
    return value
