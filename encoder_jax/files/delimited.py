"""Reads CSV and TSV files, and the sheets of a workbook."""

import collections
import csv
import functools
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.files import limits, text
from encoder_jax.files.records import Faults, Options, Record, listed
from encoder_jax.runtime import log

TOP_ROWS = 5  # The header is among these.
_SEPARATORS, _NO_SEPARATOR = "\t;|,", "\0"  # In order of preference.
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.


def read_delimited(path: paths.Path, options: Options, faults: Faults) -> Iterator[Record]:
    csv.field_size_limit(limits.MAX_CHARACTERS)
    start, separator = _dialect(path, options)

    def lines() -> text.Lines:
        return itertools.islice(text.lines(path, options.encoding), start - 1, None)

    rows = _watched(_parsed(lines(), separator, str(path)), separator, str(path))
    if separator == "\t" and not _uses_quotes(lines()):
        rows = ((number, line.split("\t", limits.MAX_COLUMNS)) for number, line in lines())
    return _records(rows, f"{path}, line", options, faults, ragged=separator == "\t")


def _dialect(path: paths.Path, options: Options) -> tuple[int, str]:
    """The line on which the table starts, and its separator."""
    filled = (item for item in text.lines(path, options.encoding) if item[1].strip(" \t,;|"))
    top = [(number, line[:4096]) for number, line in itertools.islice(filled, 4 * TOP_ROWS)]
    declared = re.fullmatch(r'"?sep=([^"])"? *', top[0][1]) if top else None  # As Excel reads it.
    if not (top := top[bool(declared) :]):
        return 1, ","
    given = declared[1] if declared else ""
    if options.header is not None:
        usual = "\t" if "\t" in top[0][1] else ""
        return top[0][0], given or usual or _separator("\n".join(line for _, line in top))
    separators = [given or _separator(line) for _, line in top[:TOP_ROWS]]
    cells = [
        next(csv.reader([own[1]], delimiter=s)) for own, s in zip(top, separators, strict=False)
    ]
    index = _header_index(cells, options, f"{path}, line", [number for number, _ in top])
    return top[index][0], separators[index]


def _separator(sample: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:  # What stands in quotation marks says nothing about the separator.
        return sniffer.sniff(re.sub(rf"{_QUOTED.pattern}|'", "x", sample), _SEPARATORS).delimiter
    except csv.Error:
        return _NO_SEPARATOR


def _header_index(top: list[list[str]], options: Options, place: str, numbers: list[int]) -> int:
    """The row with the most expected names, or else the first with several cells."""
    marks = [(options.count_expected(row), sum(map(bool, map(str.strip, row))) > 1) for row in top]
    if marks[0][0]:  # Then a later row with as many is data.
        marks = [mark if mark[0] > marks[0][0] else marks[0] for mark in marks]
    elif marks[0][1] and max(marks)[0] < min(2, len(options.expected)):
        return 0
    if index := marks.index(max(marks)):
        log.info("%s %d is taken as the header, below a title.", place, numbers[index])
    return index


def _parsed(lines: text.Lines, separator: str, name: str) -> Iterator[Row]:
    numbers: list[int] = []  # Of the lines that the current row has taken.

    def feed() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    try:
        for cells in csv.reader(feed(), delimiter=separator, strict=True):
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        where = f"{name}, line {numbers[0]}"
        if "field limit" in str(error):
            raise limits.too_large(
                f"{where}: a cell", limits.MAX_CHARACTERS, "characters"
            ) from None
        raise UserError(
            f"{where}: a cell that opens with a quotation mark is not closed properly ({error}). "
            'Inside such a cell, write "" for a quotation mark.'
        ) from None


def _watched(rows: Iterator[Row], separator: str, name: str) -> Iterator[Row]:
    """Two stray quotation marks can join the rows between them into one cell."""
    for number, cells in rows:
        yield number, cells
        lines = (cell.split("\n") for cell in cells if cell.count(separator) >= len(cells) > 1)
        if any(
            len(own) > 1 and all(n.count(separator) == len(cells) - 1 for n in own[:-1])
            for own in lines
        ):
            log.warning("%s, line %d: a quoted cell runs over what look like rows.", name, number)
            break
    yield from rows


def _uses_quotes(lines: text.Lines) -> bool:
    """In a TSV file quotation marks are text, as in GLUE, unless they stand as a writer's do."""
    ours, theirs = itertools.tee(lines)
    width, quotes_all, spans, stray = 0, False, False, False
    try:
        for _, cells in _parsed(theirs, "\t", ""):
            breaks = sum(cell.count("\n") for cell in cells)
            written = "\n".join(line for _, line in itertools.islice(ours, breaks + 1))
            if not width:
                width, quotes_all = len(cells), '"' in written
            if breaks or written.count("\t") >= len(cells) > 0:
                if len(cells) != width or any("\t" in cell and "\n" in cell for cell in cells):
                    return False  # A lone quotation mark has swallowed rows.
                spans = True
            elif '"' in written:
                # A writer quotes every text, its header too, or else only the cells that need it.
                stray |= not all(
                    _QUOTED.fullmatch(cell) and (quotes_all or re.search(r'[",;]', cell[1:-1]))
                    for cell in written.split("\t")
                    if '"' in cell
                )
    except UserError:
        return False
    return spans or not stray


def read_sheet(path: paths.Path, options: Options, faults: Faults) -> Iterator[Record]:
    import python_calamine as calamine

    text.require_small(path)
    with text.open_bytes(path) as file:
        content = io.BytesIO(file.read())
    try:
        if zipfile.is_zipfile(content):
            size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
            limits.require_within(size, limits.MAX_FILE_BYTES, "bytes, decompressed", path)
        content.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(content)
        sheet = functools.partial(book.get_sheet_by_name, load_merged_cells=False)
        visible = calamine.SheetVisibleEnum.Visible
        names = [own.name for own in book.sheets_metadata if own.visible == visible]
        names = [name for name in names if sheet(name).height] or names[:1]
        if options.subset not in book.sheet_names and (options.subset or len(names) != 1):
            raise UserError(f"{path} has the sheets {listed(names)}. Choose one with --subset.")
        grid = sheet(options.subset or names[0]).to_python(skip_empty_area=False)
    except (UserError, KeyboardInterrupt):
        raise
    except BaseException as error:  # On some damage the library panics.
        raise UserError(f"{path} cannot be read as a spreadsheet: {error}.") from None
    rows = [(number, list(map(_as_in_csv, row))) for number, row in enumerate(grid, 1)]
    rows = [row for row in rows if any(map(str.strip, row[1]))]
    if rows and options.header is None:
        numbers, top = map(list, zip(*rows[:TOP_ROWS], strict=True))
        rows = rows[_header_index(top, options, f"{path}, row", numbers) :]
    return _records(rows, f"{path}, row", options, faults)


def _as_in_csv(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _records(
    rows: Iterable[Row], place: str, options: Options, faults: Faults, ragged: bool = False
) -> Iterator[Record]:
    """With `ragged`, a row of a table whose columns are numbered may have more than the first."""
    header: Sequence[str] | None = None
    for number, cells in rows:
        where = f"{place} {number}"
        limits.require_within(len(cells), limits.MAX_COLUMNS, "columns", where)
        # In a table of one column, "" is an empty text and not a blank line.
        if not any(map(str.strip, cells)) and (cells != [""] or ragged or len(header or ()) != 1):
            continue
        if header is None:
            if options.header is None or "label" in cells:
                header = _checked_header(cells, where)
                continue
            header = options.header or [str(column + 1) for column in range(len(cells))]
        spare = () if ragged and options.header is not None else cells[len(header) :]
        if len(cells) < len(header) or any(map(str.strip, spare)):
            faults.add(where, f"the row has {len(cells)} cells, and the header {len(header)}.")
        else:
            yield Record(
                where, {key: cell for key, cell in zip(header, cells, strict=False) if key}
            )


def _checked_header(cells: list[str], where: str) -> list[str]:
    header = [cell.strip() for cell in cells]
    for name, count in collections.Counter(filter(None, header)).items():
        if count > 1:
            raise UserError(
                f"{where} has more than one column named {name!r}. If it is not a header, add "
                "--no-header."
            )
    return header
