"""Reads Parquet and Arrow, with the class names that the `datasets` package stores in them."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.files import limits, text
from encoder_jax.files.records import ClassName, Options, Record


def read_arrow(path: paths.Path, options: Options) -> Iterator[Record]:
    batches = _parquet_batches if text.suffix(path) == ".parquet" else _arrow_batches
    try:
        if path.suffix.lower() in text.COMPRESSIONS:  # It is read in leaps, so it has to be held.
            text.require_small(path)
        with text.open_bytes(path) as opened:
            file = opened if path.suffix.lower() not in text.COMPRESSIONS else _held(opened)
            if options.held:
                for size in itertools.accumulate(map(_size, batches(file, options, path))):
                    limits.require_within(size, limits.MAX_FILE_BYTES, "bytes, decompressed", path)
            for number, row in enumerate(rows_of(batches(file, options, path), str(path)), 1):
                yield Record(f"{path}, row {number}", row)
    except UserError:
        raise
    except MemoryError:
        raise UserError(f"{path} has rows that unpack to more than fits in memory.") from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is truncated, damaged or in another format: {error}") from None


def _held(file: IO[bytes]) -> Any:
    return pyarrow.BufferReader(file.read())


def _parquet_batches(file: IO[bytes], options: Options, path: paths.Path) -> Iterator[Any]:
    table = pyarrow.parquet.ParquetFile(
        file, buffer_size=2**22, pre_buffer=False, page_checksum_verification=True
    )
    limits.require_within(len(table.schema), limits.MAX_COLUMNS, "columns", path)
    if options.held:
        limits.require_within(table.metadata.num_rows, limits.MAX_FILE_LINES, "rows", path)
    # Not each column's figures: if they are damaged, asking for them aborts the process.
    for group in map(table.metadata.row_group, range(table.num_row_groups)):
        mean = group.total_byte_size // max(1, group.num_rows)
        limits.require_within(mean, limits.MAX_ROW_BYTES, "bytes in a row", path)
    wanted = [name for name in table.schema_arrow.names if options.count_expected([name])]
    columns = wanted if options.only_expected and wanted else None
    # Few at a time, since a huge value that is stored once can stand in every row.
    for batch in table.iter_batches(16, columns=columns, use_threads=False):
        yield batch.replace_schema_metadata(table.schema_arrow.metadata)


def _arrow_batches(file: IO[bytes], _: Options, __: paths.Path) -> Iterator[Any]:
    """`datasets` writes Arrow's stream format, and Feather is its file format."""
    file.seek(0)
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        return iter(pyarrow.ipc.open_stream(file))
    reader = pyarrow.ipc.open_file(file)
    return map(reader.get_batch, range(reader.num_record_batches))


def rows_of(batches: Iterable[Any], name: str, features: Any = None) -> Iterator[dict[str, Any]]:
    """`features` are those of `datasets`, as plain values. The default is the batches' own."""
    count, classes = 0, None
    for whole in batches:
        if classes is None:
            stored = json.loads((whole.schema.metadata or {}).get(b"huggingface", "{}"))
            features = features or stored.get("info", {}).get("features") or {}
            classes = {key: own for key in features if (own := _class_names(features[key]))}
        for batch in (whole.slice(start, 256) for start in range(0, len(whole), 256)):
            for row in range(len(batch)) if _size(batch) > limits.MAX_ROW_BYTES else ():
                where = f"{name}, row {count + row + 1}"
                limits.require_within(
                    _size(batch.slice(row, 1)), limits.MAX_ROW_BYTES, "bytes", where
                )
            count += len(batch)
            for cells in batch.to_pylist():
                yield cells | {k: _named(cells[k], classes[k]) for k in classes if k in cells}


def _class_names(feature: Any) -> tuple[str, ...]:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return ()
    own = feature.get("names") if feature.get("_type") == "ClassLabel" else None
    return tuple(own or _class_names(feature.get("feature")))


def _named(value: Any, names: tuple[str, ...]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return ClassName.of(value, names) if type(value) is int else value


def _size(batch: Any) -> int:
    """A categorical column counts as the values for which it stands."""
    plain = (c.dictionary_decode() if hasattr(c, "dictionary") else c for c in batch.columns)
    return sum(column.nbytes for column in plain)
