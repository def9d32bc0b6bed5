"""Reads CSV and TSV as spreadsheets and benchmark authors write them."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from encoder_jax.datasets.columns import simple
from encoder_jax.datasets.examples import Faults, Row
from encoder_jax.errors import UserError
from encoder_jax.files.text import MAX_CHARACTERS, MAX_COLUMNS, too_large
from encoder_jax.runtime import log

_SEPARATORS = "\t;,|"
_ROWS_TO_FIND_THE_SEPARATOR = 50
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_TEXT_HEADER = re.compile(r',?"?text"?', re.IGNORECASE)  # Alone, or after pandas's nameless index.

Record = tuple[int, list[str]]  # The line on which it starts, and its cells.


def read_delimited(
    lines: list[str],
    name: str,
    faults: Faults,
    header: Sequence[str] | None = None,
    named: Sequence[str] = (),
) -> Iterator[Row]:
    """`header` names the columns of a file that does not; an empty one numbers them from 1.

    `named` are columns that the user asked for, which tell the header from a title.
    """
    csv.field_size_limit(MAX_CHARACTERS)
    if declared := re.fullmatch(r'"?sep=([^"])"?\s*', lines[0]):  # A hint that Excel understands.
        separator, lines = declared[1], ["", *lines[1:]]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _fit(lines, candidate))
        if header is None and _TEXT_HEADER.fullmatch(lines[0]):
            separator = ","
    records = _tabbed(lines, name) if separator == "\t" else list(_quoted(lines, separator, name))
    numbered = header is not None and not header
    if header is None or (records and "label" in records[0][1]):
        records = _without_title(records, name, named)
        header, records = [cell.strip() for cell in records[0][1]], records[1:]
    elif numbered and records:
        header = [str(number + 1) for number in range(len(records[0][1]))]
    counts = collections.Counter(filter(None, header))
    if repeated := [column for column, count in counts.items() if count > 1]:
        raise UserError(f"{name} has more than one column named {repeated[0]!r}.")
    warned = False
    for number, cells in records:
        where = f"{name}, line {number}"
        spare = cells[len(header) :] if separator != "\t" or not numbered else ()
        if not warned and any("\n" in c and c.count(separator) >= len(header) for c in cells):
            warned = True
            log.warning(
                "%s: a quoted cell, and perhaps later ones, runs over what look like rows.", where
            )
        if len(cells) < len(header) or any(cell.strip() for cell in spare):
            faults.add(where, f"the row has {len(cells)} cells, and the header {len(header)}.")
        else:
            yield Row(where, {key: cell for key, cell in zip(header, cells, strict=False) if key})


def _fit(lines: list[str], separator: str) -> float:
    """The share of the first rows that `separator` cuts into the same number of cells.

    A count would favour a wrong one, which breaks a cell of several lines into several rows.
    """
    best = 0.0
    quotings: list[Any] = [csv.QUOTE_MINIMAL, *[csv.QUOTE_NONE] * (separator == "\t")]
    for quoting in quotings:
        rows = csv.reader(filter(str.strip, lines), delimiter=separator, quoting=quoting)
        widths: collections.Counter[int] = collections.Counter()
        with contextlib.suppress(csv.Error):  # If it is the separator, reading will name the line.
            widths.update(map(len, itertools.islice(rows, _ROWS_TO_FIND_THE_SEPARATOR)))
        best = max([best, *(n / widths.total() for width, n in widths.items() if width > 1)])
    return best


def _quoted(lines: list[str], separator: str, name: str) -> Iterator[Record]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, strict=True)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in _narrow(cells, name, start)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_large(f"{name}, line {start}: a quoted cell", MAX_CHARACTERS) from None
        raise UserError(
            f"{name}, line {start}: a cell that opens with a quotation mark is not closed "
            f'properly ({error}). Inside such a cell, write "" for a quotation mark.'
        ) from None


def _narrow(cells: list[str], name: str, number: int) -> list[str]:
    if len(cells) > MAX_COLUMNS:
        raise too_large(f"{name}, line {number}", MAX_COLUMNS, "columns")
    return cells


def _tabbed(lines: list[str], name: str) -> list[Record]:
    """Quotation marks are text, as in GLUE, unless all stand as a spreadsheet would put them."""
    literal = [
        (number, _narrow(line.split("\t", MAX_COLUMNS), name, number))
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]
    marked = [cell for _, cells in literal for cell in cells if '"' in cell]
    if not marked:
        return literal
    if _even(literal):
        # A writer quotes every text, its header too, or else only the cells that need it.
        needed = all(re.search(r'[",;]', cell[1:-1]) for cell in marked)
        if not all(map(_QUOTED.fullmatch, marked)) or not (needed or marked[0] in literal[0][1]):
            return literal
    try:
        quoted = list(_quoted(lines, "\t", name))
    except UserError:
        return literal
    swallowed = any("\t" in cell and "\n" in cell for _, cells in quoted for cell in cells)
    return quoted if _even(quoted) and not swallowed else literal


def _even(records: list[Record]) -> bool:
    """Whether all rows are as wide as each other, but for a title."""
    body = itertools.dropwhile(lambda record: len(record[1]) == 1, records)
    return len({len(cells) for _, cells in body}) == 1


def _without_title(records: list[Record], name: str, named: Sequence[str]) -> list[Record]:
    if not records:
        raise UserError(f"{name} is empty.")
    if _TEXT_HEADER.fullmatch(",".join(records[0][1])):
        return records
    top, wanted = [cells for _, cells in records[:5]], set(map(simple, named))
    holding = (i for i, cells in enumerate(top) if wanted and wanted <= set(map(simple, cells)))
    wide = (i for i, cells in enumerate(top) if sum(bool(cell.strip()) for cell in cells) > 1)
    first = next(itertools.chain(holding, wide), 0)
    if first:
        log.info("%s: taking line %d as the header, below a title.", name, records[first][0])
    return records[first:]
