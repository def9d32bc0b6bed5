"""Reads CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator, Sequence

from encoder_jax.datasets.examples import Faults, Row
from encoder_jax.files.text import MAX_COLUMNS, too_large

_UNIVERSAL = ("id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"#\s.*=|#\s*new(doc|par)\b|-DOCSTART-")
_WORD_COLUMN = re.compile(r"words?|tokens?|form|text|sentence", re.IGNORECASE)


def is_conll(lines: Sequence[str]) -> bool:
    """False for a table with a header and a sentence in each row."""
    filled = [line for line in lines[:100] if line.strip()]
    return not (_header(filled) and any(" " in cell for cell in _cells(filled[-1])))


def read_conll(lines: list[str], name: str, faults: Faults) -> Iterator[Row]:
    """A row for each sentence, with a list for each column."""
    header, blocks = _header([line for line in lines if line.strip()]), _sentences(lines)
    for number, cells in itertools.chain.from_iterable(blocks):
        if len(cells) > MAX_COLUMNS:
            raise too_large(f"{name}, line {number}", MAX_COLUMNS, "columns")
    if header:
        blocks = list(filter(None, [blocks[0][1:], *blocks[1:]]))
    first = [cells for _, cells in itertools.chain(*blocks[:1]) if cells[0][0] != "#"]
    counted = bool(first) and bool(re.fullmatch(r"1(-\d+)?", first[0][0]))
    width = len(first[0]) if first else 2
    universal = counted and width == len(_UNIVERSAL)
    columns = header or (*map(str, range(1, width)), "tags")
    if universal:
        columns = _UNIVERSAL
    elif not header:
        numbered = width > 2 and all(block[0][1][0] in ("0", "1") for block in blocks[:5])
        columns = (*columns[:numbered], "tokens", *columns[numbered + 1 :])
    for words in blocks:
        if universal:  # Comments, ranges such as 3-4 and empty nodes such as 8.1 are not words.
            words = [word for word in words if not re.match(r"#|\d+[-.]\d+$", word[1][0])]
        if odd := [(number, cells) for number, cells in words if len(cells) != len(columns)]:
            number, cells = odd[0]
            faults.add(f"{name}, line {number}", f"it has {len(cells)} of {len(columns)} columns.")
        elif words:
            by_column = zip(*(cells for _, cells in words), strict=True)
            yield Row(f"{name}, line {words[0][0]}", dict(zip(columns, by_column, strict=True)))


def _sentences(lines: list[str]) -> list[list[tuple[int, list[str]]]]:
    blocks = itertools.groupby(enumerate(lines, 1), lambda item: bool(item[1].strip()))
    sentences = (
        [(number, _cells(line)) for number, line in block if not _COMMENT.match(line)]
        for filled, block in blocks
        if filled
    )
    return list(filter(None, sentences))


def _header(lines: Sequence[str]) -> tuple[str, ...]:
    """A first line that names the words' column, and whose last cell is no tag of the file."""
    if len(lines) < 2 or lines[0][0] == "#" or _COMMENT.match(lines[0]):
        return ()
    *names, last = cells = _cells(lines[0])
    if not any(map(_WORD_COLUMN.fullmatch, names)) or re.fullmatch(r"O|.-.+", last):
        return ()
    return () if any(_cells(line)[-1] == last for line in lines[1:]) else tuple(cells)


def _cells(line: str) -> list[str]:
    line = line.strip(" \t")
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t", MAX_COLUMNS)]
    return re.split(" +", line, maxsplit=MAX_COLUMNS)
