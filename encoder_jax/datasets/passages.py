"""Streams texts with their ids, from a file or a folder, for `embed`, `index` and BEIR."""

import array
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from encoder_jax import paths
from encoder_jax.data import corpus, documents
from encoder_jax.datasets.columns import simple
from encoder_jax.datasets.delimited import read_delimited
from encoder_jax.datasets.examples import Faults
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.files.records import checked_text, json_records, parquet_records
from encoder_jax.runtime import log, progress_bar

TABLES = (".csv", ".tsv")
_ID_FIELDS = ("id", "docid", "pid", "qid")
TEXT_FIELDS = ("text", "contents", "content", "passage", "document", "body")


class Passage(NamedTuple):
    id: str
    text: str
    where: str


class Passages:
    """A file has a text in each record or line. Among several files, a plain one is one text."""

    def __init__(self, source: paths.PathLike, text_field: str = ""):
        self.name, self._root, self._field = str(source), paths.resolve(source), text_field
        if self._root.is_dir() and (self._root / "qrels").is_dir():
            self._root = beir_file(self._root, "corpus")
        self._files = [self._root]
        if self._root.is_dir():
            suffixes = (*documents.SUFFIXES, *TABLES)
            self._files = corpus.readable(list(corpus.walk(self._root)), self.name, suffixes)
        elif not self._root.exists():
            self._root, self._files = corpus.globbed(self.name)

    def __iter__(self) -> Iterator[Passage]:
        try:
            yield from itertools.chain.from_iterable(map(self._read, self._files))
        except UserError as error:
            if len({documents.suffix(file) for file in self._files}) == 1:
                raise
            hint = f"To read only one kind of file, give a glob, such as '{self._root}/**/*.md'."
            raise UserError(f"{error}\n{hint}") from None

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

    def _read(self, path: paths.Path) -> Iterator[Passage]:
        inside = str(path).removeprefix(str(self._root)).lstrip("/")
        if inside and documents.suffix(path) in documents.TEXT_SUFFIXES:
            whole = "\n".join(text.read_whole(path, total=text.MAX_CHARACTERS)).strip()
            yield Passage(checked_id(inside, str(path)), whole, str(path))
            return
        for where, record in records(path, [self._field] if self._field else []):
            # Without an id of its own, a text is known by its line or row.
            number = f"{inside}:" * bool(inside) + where.rpartition(" ")[2]
            yield self._passage(record, where, number)

    def _passage(self, record: Mapping[str, Any], where: str, number: str) -> Passage:
        names = {simple(name): name for name in record}
        wanted = (simple(self._field),) if self._field else TEXT_FIELDS
        field = next((names[key] for key in wanted if key in names), None)
        if field is None:
            raise UserError(
                f"{where} has no field {self._field or 'text'!r}; it has "
                f"{', '.join(f'{name!r:.30}' for name in [*record][:20]) or 'none'}. `embed` and "
                "`index` take another name with --text-column."
            )
        body = checked_text(record[field], field, where).strip()
        if "title" in names and not self._field and record[names["title"]]:
            title = checked_text(record[names["title"]], "title", where)
            body = f"{title.strip()} {body}".strip()
        given = next((record[names[key]] for key in _ID_FIELDS if key in names), number)
        return Passage(checked_id(given, where), body, where)


def records(path: paths.Path, named: Sequence[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Only CSV and TSV files are held in memory."""
    name, suffix = str(path), documents.suffix(path)
    if suffix in TABLES:
        faults = Faults()
        yield from read_delimited(text.read_whole(path) or [""], name, faults, named=named)
        faults.settle("Mend these rows.")
        return
    with text.open_bytes(path) as file:
        head = text.peek(file, 64)
        if head.startswith(b"PAR1") or suffix == ".parquet":
            yield from parquet_records(file, name)
        elif documents.is_json(path, head):
            yield from json_records(text.decode_lines(file, name), name)
        else:
            for number, line in text.decode_lines(file, name):
                if line.strip():
                    yield f"{name}, line {number}", {"text": line}


def checked_id(value: Any, where: str) -> str:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # A data frame may have turned 1 into 1.0.
    written = str(value).strip()
    if type(value) not in (str, int) or not written or not written.isprintable():
        raise UserError(
            f"{where}: the id is {value!r:.40}, not one line of text or a whole number."
        )
    return written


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
