"""Streams texts with their ids, for `embed`, `index` and BEIR."""

import array
import hashlib
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from encoder_jax import paths
from encoder_jax.datasets.reading import Reading
from encoder_jax.datasets.values import BadRow, as_text, is_blank
from encoder_jax.errors import UserError
from encoder_jax.files import limits, text
from encoder_jax.files.reader import by_line, read_records, tables_with_text
from encoder_jax.files.records import Faults, Record, find_column, simple
from encoder_jax.files.sources import Data, DataSource
from encoder_jax.files.text import Lines
from encoder_jax.runtime import log, progress_bar

_ID_FIELDS = ("id", "docid", "pid", "qid")
TEXT_FIELDS = ("text", "contents", "content", "passage", "document", "body", "sentence")
_USUAL_NAMES = (*TEXT_FIELDS, *_ID_FIELDS, "title")
_WHOLE_FILE = "whole file"


class Passage(NamedTuple):
    id: str
    text: str
    where: str


class Passages:
    """A file has a text in each record or line. Among several files, a plain one is one text."""

    def __init__(self, data: Data, reading: Reading | None = None, split: str | None = None):
        self._reading = reading or Reading()
        source = DataSource.of(data, self._reading.subset)
        self.name, self.folder = source.name, source.root if source.is_folder else None
        if source.root and not source.declared and (source.root / "qrels").is_dir():
            source = DataSource(beir_file(source.root, "corpus"))
        self._source, self._fields = source, tuple(self._reading.text_columns) or TEXT_FIELDS
        options = self._reading.options(_USUAL_NAMES)
        self._parts = tables_with_text(source.split(split) if split else source.parts, options)
        if not self._parts:
            raise UserError(f"{self.name} has no {split} split.")

    def __iter__(self) -> Iterator[Passage]:
        try:
            yield from self._read()
        except UserError as error:
            if len({text.suffix(part) for part in self._parts}) == 1:
                raise
            hint = f"To read only one kind of file, give a glob, such as '{self.name}/**/*.md'."
            raise UserError(f"{error}\n{hint}") from None

    def _read(self) -> Iterator[Passage]:
        for part in self._parts:
            inside, faults = _printable(self._source.inside(part)), Faults()
            whole = inside and not self._source.declared
            prose = _whole_file if whole else by_line
            options = self._reading.options(_USUAL_NAMES, prose=prose)
            for record in read_records(part, options, faults):
                if _WHOLE_FILE in record.cells:
                    yield Passage(inside, record.cells[_WHOLE_FILE], record.where)
                else:  # Without an id of its own, a text is known by its line or row.
                    number = f"{inside}:" * bool(inside) + record.where.rpartition(" ")[2]
                    yield self._passage(record, number)
            faults.settle()

    def check(self) -> tuple[int, str]:
        """Reads everything once, so a fault shows before any work. Gives a count and a digest."""
        digest, hashes, empty = hashlib.sha256(), array.array("q"), 0
        first_empty = ""
        for passage in progress_bar("Checking", iterable=self, unit="text", delay=2, leave=False):
            digest.update(f"{passage.id}\0{passage.text}\0".encode())
            hashes.append(hash(passage.id))  # Eight bytes each, where a set would take a hundred.
            if not passage.text:
                empty, first_empty = empty + 1, first_empty or passage.where
        if empty == len(hashes):
            raise UserError(f"{self.name} is empty: it holds no text.")
        if empty:
            log.warning("%s of the texts are empty, such as %s.", f"{empty:,}", first_empty)
        ordered = np.sort(hashes)
        if suspects := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
            by_id(passage for passage in self if hash(passage.id) in suspects)
        return len(hashes), digest.hexdigest()[:20]

    def _passage(self, record: Record, number: str) -> Passage:
        where, cells = record
        names = [find_column(cells, self._fields, where, "--text-column")]
        if not self._reading.text_columns:
            names[:0] = [name for name in cells if simple(name) == "title"][:1]
        try:
            texts = [as_text(cells[name], name) for name in names if not is_blank(cells[name])]
        except BadRow as fault:
            raise UserError(f"{where}: {fault}") from None
        written = str(given := own_id(cells, number, _ID_FIELDS)).strip()
        if type(given) not in (str, int) or not written or not written.isprintable():
            raise UserError(
                f"{where}: the id is {given!r:.40}, not one line of text or a whole number."
            )
        return Passage(written, " ".join(texts), where)


def _whole_file(lines: Lines, name: str) -> Iterator[Record]:
    kept, size = [], 0
    for _, line in lines:
        kept.append(line)
        limits.require_within(
            size := size + len(line) + 1, limits.MAX_CHARACTERS, "characters", name
        )
    yield Record(name, {_WHOLE_FILE: "\n".join(kept).strip()})


def _printable(name: str) -> str:
    """A file's name may hold any byte but the slash, and an id must fit on one line of text."""
    return re.sub(
        r"^ +| +$|[^ -~]",
        lambda found: (
            found[0]
            if found[0].isprintable() and found[0][0] != " "
            else urllib.parse.quote(found[0], errors="surrogateescape")
        ),
        name,
    )


def own_id(
    cells: Mapping[str, Any],
    default: Any,
    usual: tuple[str, ...] = (*_ID_FIELDS, "idx", "index", "uid", "pairid", "queryid"),
) -> Any:
    names = {simple(name): name for name in cells}
    value = next((cells[names[key]] for key in usual if key in names), default)
    # A data frame may have turned 1 into 1.0.
    return (
        int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value
    )


def by_id(passages: Iterator[Passage] | Passages) -> dict[str, str]:
    seen: dict[str, Passage] = {}
    for passage in passages:
        if (first := seen.setdefault(passage.id, passage)) is not passage:
            raise UserError(
                f"{passage.where}: the id {passage.id!r:.60} is already that of {first.where}. "
                "Give each text an id of its own."
            )
    return {key: passage.text for key, passage in seen.items()}


def beir_file(folder: paths.Path, stem: str) -> paths.Path:
    found = [e for e in paths.visible_entries(folder) if e.name.lower().split(".")[0] == stem]
    if len(found) != 1:
        raise UserError(
            f"{folder} should hold one file named {stem}, as a BEIR folder does, and has "
            f"{', '.join(entry.name for entry in found) or 'none'}."
        )
    return found[0]
