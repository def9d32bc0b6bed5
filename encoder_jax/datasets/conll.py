"""Reads CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

from encoder_jax.files import limits
from encoder_jax.files.records import Faults, Record

_UNIVERSAL = ("id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"#\s.*=|#\s*new(doc|par)\b|-DOCSTART-")
_WORD_COLUMN = re.compile(r"words?|tokens?|form|text|sentence", re.IGNORECASE)

Sentence = list[tuple[int, list[str]]]  # Each word's line number and cells.


def is_conll(top: Sequence[str]) -> bool:
    """From its first filled lines. False for a table with a header and a sentence in each row."""
    return not (_header(top) and any(" " in cell for cell in _cells(top[-1])))


def read_conll(content: str, name: str, faults: Faults) -> Iterator[Record]:
    """A record for each sentence, with a list for each column, by its name and by its number."""
    lines = content.split("\n")
    header, blocks = _header([line for line in lines if line.strip()]), _sentences(lines)
    for number, cells in itertools.chain.from_iterable(blocks):
        limits.require_within(len(cells), limits.MAX_COLUMNS, "columns", f"{name}, line {number}")
    if header:
        blocks = list(filter(None, [blocks[0][1:], *blocks[1:]]))
    bodies = [[word for word in block if word[1][0][:1] != "#"] for block in blocks[:20]]
    widths = collections.Counter(len(cells) for body in bodies for _, cells in body)
    width = len(header) or max(widths, key=lambda own: (widths[own], own), default=2)
    numbered = width > 2 and all(re.fullmatch(r"[01](-\d+)?", b[0][1][0]) for b in bodies if b)
    if numbered:  # Comments, ranges such as 3-4 and empty nodes such as 8.1 are not words.
        other = re.compile(r"#|\d+[-.]\d+$" if width == len(_UNIVERSAL) else "#")
        blocks = [[word for word in block if not other.match(word[1][0])] for block in blocks]
    columns = dict(zip(header or _UNIVERSAL, range(width), strict=False))
    if not header and not (numbered and width == len(_UNIVERSAL)):
        columns = {"tokens": int(numbered), "tags": width - 1 - _ends_in_nested_tags(blocks, width)}
    columns |= {str(index + 1): index for index in range(width)}
    for words in filter(None, blocks):
        for number, cells in words:
            if len(cells) == width - 1 and lines[number - 1][0] in " \t":
                cells.insert(0, " ")  # The word is white space.
        if odd := [(number, cells) for number, cells in words if len(cells) != width or width < 2]:
            number, cells = odd[0]
            faults.add(f"{name}, line {number}", f"it has {len(cells)} of {max(2, width)} columns.")
        else:
            by_name = {key: [cells[index] for _, cells in words] for key, index in columns.items()}
            yield Record(f"{name}, line {words[0][0]}", by_name)


def _ends_in_nested_tags(blocks: Sequence[Sentence], width: int) -> bool:
    """As in GermEval, whose last column has only the entities that lie inside other ones."""
    pairs = [cells[-2:] for block in blocks for _, cells in block if len(cells) == width > 2]
    outer, inner = ({pair[side][2:] for pair in pairs} for side in (0, 1))
    are_tags = all(re.fullmatch(r"O|[BI]-\S+", tag) for pair in pairs for tag in pair)
    inside = all(first != "O" for first, last in pairs if last != "O")
    return are_tags and inside and len(outer) > 1 and (len(inner) == 1 or len(inner & outer) > 1)


def _sentences(lines: list[str]) -> list[Sentence]:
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
        return [cell.strip(" ") for cell in line.split("\t", limits.MAX_COLUMNS)]
    return re.split(" +", line, maxsplit=limits.MAX_COLUMNS)
