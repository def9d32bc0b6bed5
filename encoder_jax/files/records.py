"""Reads the records of JSON and Parquet files, within limits."""

import contextlib
import gzip
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from encoder_jax.errors import UserError
from encoder_jax.files import text

MAX_DEPTH = 100  # Of JSON. Python's own limit depends on its version and on the caller.
_MAX_ROW_BYTES = 4 * text.MAX_CHARACTERS

Lines = Iterator[tuple[int, str]]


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


def checked_text(value: object, field: str, where: str) -> str:
    if not isinstance(value, str):
        raise UserError(
            f"{where}: {field!r} is {'null' if value is None else repr(value)[:40]}, not text."
        )
    text.require_within(len(value), text.MAX_CHARACTERS, "characters", where)
    if not text.is_unicode(value):
        raise UserError(f"{where}: {field!r} holds half of a surrogate pair, such as a cut emoji.")
    return value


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
