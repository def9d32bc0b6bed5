"""Reads CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator

from encoder_jax.data.labelled.examples import Faults, Row

_UNIVERSAL = ("id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"#\s*([\w.:-]+( \w+)?\s*=|new(doc|par))")
_HEADER = re.compile(r"(word|token|form)\s.*\b(\w*tag|label|ner|u?pos)\s*", re.IGNORECASE)


def read_conll(lines: list[str], name: str, faults: Faults) -> Iterator[Row]:
    """A row for each sentence, with a list for each column."""
    numbered = list(enumerate(lines, 1))
    if _HEADER.fullmatch(lines[0]):
        numbered = numbered[1:]
    first = next((line for _, line in numbered if _is_word(line) and line[0] != "#"), "")
    universal = bool(re.match(r"1(-\d+)?(\t[^\t]*){9}$", first.rstrip()))
    width = len(_cells(first))
    columns = _UNIVERSAL if universal else ("tokens", *map(str, range(2, width)), "tags")
    for filled, block in itertools.groupby(numbered, lambda item: bool(item[1].strip())):
        words = [
            (number, _cells(line))
            for number, line in block
            if _is_word(line) and not (universal and line[0] == "#")
        ]
        if universal:  # Ranges such as 3-4 and empty nodes such as 8.1 are not words.
            words = [word for word in words if not re.fullmatch(r"\d+[-.]\d+", word[1][0])]
        if not filled or not words:
            continue
        if odd := [(number, cells) for number, cells in words if len(cells) != len(columns)]:
            number, cells = odd[0]
            faults.add(f"{name}, line {number}", f"it has {len(cells)} of {len(columns)} columns.")
            continue
        by_column = zip(*(cells for _, cells in words), strict=True)
        yield Row(f"{name}, line {words[0][0]}", dict(zip(columns, by_column, strict=True)))


def _is_word(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("-DOCSTART-") and not _COMMENT.match(line)


def _cells(line: str) -> list[str]:
    line = line.strip(" \t")
    return re.split(r" *\t *" if "\t" in line else " +", line)
