"""Queries with the passages that answer them: a BEIR folder, or a file of pairs or triples."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from encoder_jax import paths
from encoder_jax.data import documents
from encoder_jax.datasets import cells, files
from encoder_jax.datasets.benchmarks import TASKS
from encoder_jax.datasets.columns import BOOKKEEPING, simple
from encoder_jax.datasets.delimited import read_delimited
from encoder_jax.datasets.examples import Faults, Row
from encoder_jax.datasets.holdout import held_out
from encoder_jax.datasets.overlap import Content, Overlap, Seen
from encoder_jax.datasets.passages import TABLES, TEXT_FIELDS, Passages, beir_file, by_id
from encoder_jax.datasets.source import Reading, checked_reading
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.runtime import log

KIND = "retrieval"
_TASK = TASKS[KIND]
_QUERIES = ("query", "anchor", "question", "sentence1", "text1")
_POSITIVES = (
    *("positive", "pos", "positives", "passage", "document", "answer", "context"),
    *("sentence2", "text2"),
)
_RECORDS = (*TABLES, *documents.JSON_SUFFIXES, ".parquet")
_GRADES = ("label", "relevance", "relevant", "grade")
_NEGATIVE = re.compile(r"(hard)?neg(atives?)?\d*")
_JUDGEMENT = (
    ("queryid", "qid", "query"),
    ("corpusid", "docid", "documentid", "passageid", "pid"),
    ("score", "rel", *_GRADES),
)
_ADVICE = "Mend these rows, or leave them out with --skip-bad-rows."


@dataclasses.dataclass(frozen=True)
class RetrievalData:
    """Texts by id. A grade above 0 marks a positive, and any other a known negative."""

    name: str
    passages: Mapping[str, str]
    queries: Mapping[str, str]
    grades: Mapping[str, Mapping[str, int]]
    published: bool = False  # A split of a BEIR folder.

    def texts(self, query: str, *, positive: bool) -> list[str]:
        keys = (key for key, grade in self.grades[query].items() if (grade > 0) == positive)
        return list(dict.fromkeys(self.passages[key] for key in keys if self.passages.get(key)))

    def groups(self) -> dict[str, tuple[list[str], list[str]]]:
        """Each query's positives and negatives, by text: ids can differ where texts do not."""
        found: dict[str, tuple[dict, dict]] = collections.defaultdict(lambda: ({}, {}))
        for key, query in self.queries.items():
            for texts, positive in zip(found[query], (True, False), strict=True):
                texts.update(dict.fromkeys(self.texts(key, positive=positive)))
        return {
            query: (list(good), [one for one in bad if one not in good])
            for query, (good, bad) in found.items()
            if good
        }

    @property
    def fingerprint(self) -> str:
        passages = [paths.fingerprint(one.encode()) for one in self.passages.values()]
        return paths.fingerprint([passages, self.queries, self.grades])

    @functools.cached_property
    def contents(self) -> list[Content]:
        """Of each query. A passage that answers it gives some of it away."""
        return [
            Content.of([query], self.texts(key, positive=True))
            for key, query in self.queries.items()
        ]

    def overlap(self, seen: Seen, include_seen: bool = False) -> Overlap:
        return seen.to_score(KIND, self.contents, self.name, self.published, include_seen)

    def only(self, keys: Iterable[str], name: str) -> "RetrievalData":
        queries = {key: self.queries[key] for key in keys}
        grades = {key: self.grades[key] for key in queries}
        return RetrievalData(name, self.passages, queries, grades, self.published)

    def where(self, marks: Iterable[bool]) -> "RetrievalData":
        return self.only(itertools.compress(self.queries, marks), self.name)

    def cut(self, share: float) -> tuple["RetrievalData", "RetrievalData"]:
        """The rest, and `share` of the queries: the same ones before and after `mine`."""
        groups = self.groups()
        contents = [Content.of([query], good) for query, (good, _) in groups.items()]
        chosen = held_out(contents, list(map(paths.fingerprint, groups)), share)
        if len(groups) < 3 or not chosen:
            raise UserError(f"{self.name} has too few different queries to keep some for a score.")
        held = {query for index, query in enumerate(groups) if index in chosen}
        log.info("Keeping %s queries out of training for the reported score.", f"{len(held):,}")
        rest, part = (
            self.where((query in held) == wanted for query in self.queries.values())
            for wanted in (False, True)
        )
        # A passage that training shows only as a negative would score too low.
        answers = [
            {t for key in own.queries for t in own.texts(key, positive=True)}
            for own in (part, rest)
        ]
        hidden = answers[0] - answers[1]
        grades = {
            query: {
                key: grade for key, grade in own.items() if self.passages.get(key) not in hidden
            }
            for query, own in rest.grades.items()
        }
        name = f"{self.name} (held out)"
        return dataclasses.replace(rest, grades=grades), dataclasses.replace(
            part, name=name, published=False
        )


class RetrievalSource:
    """A BEIR folder, a file of pairs, or a folder with such a file for each split."""

    def __init__(self, data: paths.PathLike, reading: Reading | None = None):
        self.name, self._path = str(data), paths.existing(data)
        self._reading = checked_reading(reading)
        if self._reading.only or self._reading.option_columns:
            raise UserError("--only and --option-column do not apply to queries and passages.")
        self._is_beir = self._path.is_dir() and (self._path / "qrels").is_dir()

    def has(self, split: str) -> bool:
        return self._path.is_dir() and bool(self._parts(split))

    @property
    def unlabelled(self) -> bool:
        """Whether this is plain text, with no queries."""
        if self._is_beir or self._reading.text_columns or not self._reading.header:
            return False
        entries = [self._path] if self._path.is_file() else paths.visible_entries(self._path)
        tables = [entry for entry in entries if documents.suffix(entry) in _RECORDS]
        if tables:
            rows = files.read_rows(tables[0], _TASK, "", Faults(), None)
            names = {simple(name) for row in itertools.islice(rows, 1) for name in row.cells}
            return bool(names & set(TEXT_FIELDS)) and not names & set(_QUERIES)
        if not self._path.is_file():
            return True
        with text.open_bytes(self._path) as file:
            lines = text.decode_lines(file, self.name)
            first = next((line for _, line in lines if line.strip()), "")
        return not re.match(rf'(\{{.*)?"?({"|".join(_QUERIES)})(\t|":)', first, re.IGNORECASE)

    def read(self, split: str | None = None) -> RetrievalData:
        """Without a split: a BEIR folder's test queries, as is the custom, and otherwise dev."""
        if self._path.is_file():
            if split not in (None, "train"):
                raise UserError(
                    f"--split chooses among the files of a folder. {self.name} is a file."
                )
            parts, name = [self._path], self.name
        else:
            usual = ("test", "dev") if self._is_beir else ("dev", "test")
            split = split or next(filter(self.has, usual), usual[0])
            parts, name = self._parts(split), f"{self.name} ({split})"
        if not parts:
            raise UserError(
                f"{self.name} has no {split} split. Give a BEIR folder, with corpus.jsonl, "
                f"queries.jsonl and qrels/{split}.tsv, or a file of pairs."
            )
        faults = Faults()
        judged = (self._beir if self._is_beir else self._pairs)(parts, name, faults)
        faults.settle(_ADVICE, self._reading.skip_bad_rows)
        answered = [key for key, grades in judged.grades.items() if max(grades.values()) > 0]
        if not answered:
            raise UserError(f"{name} holds no query with a positive passage.")
        if lacking := len(judged.grades) - len(answered):
            log.warning("Left out %s queries that have no positive passage.", f"{lacking:,}")
        log.info(
            f"Read {len(answered):,} queries and {len(judged.passages):,} passages from {name}."
        )
        return judged.only(answered, name)

    def _parts(self, split: str) -> list[paths.Path]:
        return files.find_split(_TASK, self._path / "qrels" if self._is_beir else self._path, split)

    def _beir(self, parts: Sequence[paths.Path], name: str, faults: Faults) -> RetrievalData:
        queries, passages = (
            by_id(Passages(beir_file(self._path, s))) for s in ("queries", "corpus")
        )
        grades: dict[str, dict[str, int]] = collections.defaultdict(dict)
        for where, query, passage, grade in (j for p in parts for j in _judgements(p, faults)):
            if query not in queries:
                faults.add(where, f"there is no query with the id {query!r:.60}.")
            elif grades[query].setdefault(passage, grade) != grade:
                faults.add(where, "an earlier line gives this pair another grade.")
        if absent := [key for own in grades.values() for key in own if not passages.get(key)]:
            if len(absent) == sum(map(len, grades.values())):
                raise UserError(
                    f"{name}: no judged passage, such as {absent[0]!r}, is in the corpus."
                )
            log.warning(
                "%d judged passages, such as %r, are empty or not in the corpus.",
                len(absent),
                absent[0],
            )
        return RetrievalData(name, passages, queries, grades, published=True)

    def _pairs(self, parts: Sequence[paths.Path], name: str, faults: Faults) -> RetrievalData:
        queries: dict[str, str] = {}
        passages: dict[str, str] = {}
        grades: dict[str, dict[str, int]] = collections.defaultdict(dict)
        header, columns = None if self._reading.header else (), None
        named = self._reading.columns.named
        for row in (r for p in parts for r in files.read_rows(p, _TASK, "", faults, header, named)):
            columns = columns or _Columns.detect(row, self._reading)
            try:
                query, graded = columns.read(row)
            except cells.BadRow as fault:
                faults.add(row.where, str(fault))
                continue
            own = grades[queries.setdefault(query, f"q{len(queries) + 1}")]
            for passage, grade in graded:
                key = passages.setdefault(passage, f"p{len(passages) + 1}")
                own[key] = max(grade, own.get(key, 0))
        by_key = ({key: one for one, key in texts.items()} for texts in (passages, queries))
        return RetrievalData(name, next(by_key), next(by_key), grades)


def _judgements(path: paths.Path, faults: Faults) -> Iterable[tuple[str, str, str, int]]:
    lines = text.read_whole(path) or [""]
    first = next(filter(str.strip, lines), "")
    # No header ends in a number.
    headless = re.search(r'[\t,;|] ?"?-?\d[\d.]*$', first.rstrip('" \t,;|'))
    columns = None
    for where, row in read_delimited(lines, str(path), faults, () if headless else None):
        if columns is None:  # By name if all three are known, and otherwise by place.
            names = {simple(name): name for name in row}
            known = [names[key] for usual in _JUDGEMENT for key in [*filter(names.get, usual)][:1]]
            columns = known if len(known) == 3 else list(row)
        values = [row[column].strip() for column in columns]
        if len(values) == 3 and re.fullmatch(r"-?\d{1,9}(\.0+)?", values[2]):
            yield where, values[0], values[1], int(float(values[2]))
        else:
            faults.add(where, "it should be a query's id, a passage's id and a whole number.")


@dataclasses.dataclass(frozen=True)
class _Columns:
    query: str
    positive: str
    negatives: Sequence[str]  # If they were named.
    label: str | None

    @classmethod
    def detect(cls, row: Row, reading: Reading) -> "_Columns":
        names, given = {simple(name): name for name in row.cells}, reading.columns
        texts = given.text or [
            names[key]
            for usual in (_QUERIES, _POSITIVES)
            for key in [*filter(names.get, usual)][:1]
        ]
        # Beside a column called positive, a score is something else, such as a teacher's.
        usual = _GRADES if names.keys() & set(_POSITIVES[:3]) else (*_GRADES, "score")
        labels = given.label or [names[key] for key in usual if key in names]
        if not (given.text or reading.header):
            texts = [name for name in row.cells if name not in labels]
        if len(texts) < 2 or not names.keys() >= set(map(simple, [*texts, *labels])):
            raise UserError(
                f"{row.where}: the query and its passage are not plain. The columns are "
                f"{', '.join(f'{name!r:.30}' for name in [*row.cells][:20])}.\nCall them query, "
                "positive and negative, or give --text-column for each in that order."
            )
        used = set(map(simple, [*texts, *labels[:1]]))
        for name, value in row.cells.items():
            if str(value).strip() in ("0", "1") and not (
                labels or BOOKKEEPING.fullmatch(simple(name))
            ):
                if simple(name) in used:
                    raise UserError(
                        f"{row.where}: column {name} is {value}. Is it the --label-column?"
                    )
                log.warning("Every passage is taken as a positive. Is %r the --label-column?", name)
        log.info("Query: %s. Passage: %s. Label: %s.", *texts[:2], next(iter(labels), "none"))
        return cls(texts[0], texts[1], texts[2:], next(iter(labels), None))

    def read(self, row: Row) -> tuple[str, list[tuple[str, int]]]:
        grade = cells.as_number(cells.cell_of(row, self.label), self.label) if self.label else 1.0
        if not grade.is_integer() or not 0 <= grade < 1000:
            raise cells.BadRow(f"{self.label!r} is {grade:g}, not 0 for a negative or 1 and up.")
        negatives = self.negatives or [n for n in row.cells if _NEGATIVE.fullmatch(simple(n))]
        graded = [(one, int(grade)) for one in _texts(row, self.positive)]
        if not graded:
            raise cells.BadRow(f"{self.positive!r} is empty.")
        graded += [(one, 0) for column in negatives for one in _texts(row, column)]
        return cells.as_text(cells.cell_of(row, self.query), self.query), graded


def _texts(row: Row, column: str) -> list[str]:
    """A cell holds one text, a list of them, or nothing."""
    value = cells.cell_of(row, column)
    if isinstance(value, str) and re.match(r"\s*\[\s*['\"\]]", value):
        value = cells.unwritten(value)
    values = value if isinstance(value, list) else [value] if str(value or "").strip() else []
    return [cells.as_text(one, column) for one in values]
