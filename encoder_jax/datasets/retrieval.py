"""Queries with the passages that answer them: a BEIR folder, or a file of pairs or triples."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from encoder_jax import paths
from encoder_jax.datasets.benchmarks import TASKS
from encoder_jax.datasets.holdout import held_out
from encoder_jax.datasets.overlap import Content, Overlap, Seen
from encoder_jax.datasets.pairs import GRADES, PAIR_NAMES, QUERIES, PairColumns
from encoder_jax.datasets.passages import TEXT_FIELDS, Passages, beir_file, by_id
from encoder_jax.datasets.reading import Reading, checked_reading
from encoder_jax.datasets.source import find_split, split_parts
from encoder_jax.datasets.values import BadRow
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.files.reader import FORMATS, Part, by_line, read_records
from encoder_jax.files.records import Faults, Options, simple
from encoder_jax.files.sources import Data, DataSource
from encoder_jax.runtime import log

KIND = "retrieval"
_TASK = TASKS[KIND]
_JUDGEMENT = (
    ("queryid", "qid", "query"),
    ("corpusid", "docid", "documentid", "passageid", "pid"),
    ("score", "rel", *GRADES),
)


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
    """A BEIR folder, a table of pairs, or a folder with such a table for each split."""

    def __init__(self, data: Data, reading: Reading | None = None):
        self._reading = checked_reading(reading)
        if self._reading.only or self._reading.option_columns:
            raise UserError("--only and --option-column do not apply to queries and passages.")
        self.data = DataSource.of(data, self._reading.subset)
        self.name, root = self.data.name, self.data.root
        is_beir = root and self.data.is_folder and (root / "qrels").is_dir()
        self._beir_root = root if is_beir else None
        self._tables = DataSource(self._beir_root / "qrels") if self._beir_root else self.data

    def has(self, split: str) -> bool:
        return bool(find_split(self._tables, _TASK, split))

    @property
    def unlabelled(self) -> bool:
        """Whether this is plain text, with no queries."""
        if self._beir_root or len(self._reading.text_columns) > 1 or not self._reading.header:
            return False
        parts = self.data.parts
        tables = (p for p in parts if FORMATS.get(text.suffix(p)) != "text")
        options = self._reading.options((*PAIR_NAMES, *TEXT_FIELDS), prose=by_line)
        rows = read_records(next(tables, parts[0]), options, Faults())
        names = {simple(name) for row in itertools.islice(rows, 1) for name in row.cells}
        plain = names & set(TEXT_FIELDS) and not names & set(QUERIES)
        return bool(plain or self._reading.text_columns)

    def read(self, split: str | None = None) -> RetrievalData:
        """Without a split: a BEIR folder's test queries, as is the custom, and otherwise dev."""
        name = self.name
        if self._tables.has_splits:
            usual = ("test", "dev") if self._beir_root else ("dev", "test")
            split = split or next(filter(self.has, usual), usual[0])
            name += f" ({split})"
            if not self.has(split):
                raise UserError(
                    f"{self.name} has no {split} split. Give a BEIR folder, with corpus.jsonl, "
                    f"queries.jsonl and qrels/{split}.tsv, or a file of pairs."
                )
        parts = split_parts(self._tables, _TASK, split)
        faults = Faults()
        judged = (self._beir if self._beir_root else self._pairs)(parts, name, faults)
        faults.settle_rows(self._reading.skip_bad_rows, sum(map(len, judged.grades.values())))
        answered = [key for key, grades in judged.grades.items() if max(grades.values()) > 0]
        if not answered:
            raise UserError(f"{name} holds no query with a positive passage.")
        if lacking := len(judged.grades) - len(answered):
            log.warning("Left out %s queries that have no positive passage.", f"{lacking:,}")
        log.info(
            f"Read {len(answered):,} queries and {len(judged.passages):,} passages from {name}."
        )
        return judged.only(answered, name)

    def _beir(self, parts: Sequence[Part], name: str, faults: Faults) -> RetrievalData:
        assert self._beir_root
        root, reading = self._beir_root, Reading(encoding=self._reading.encoding)
        queries, passages = (
            by_id(Passages(beir_file(root, s), reading)) for s in ("queries", "corpus")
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

    def _pairs(self, parts: Sequence[Part], name: str, faults: Faults) -> RetrievalData:
        queries: dict[str, str] = {}
        passages: dict[str, str] = {}
        grades: dict[str, dict[str, int]] = collections.defaultdict(dict)
        options = self._reading.options(PAIR_NAMES, held=True)
        rows = [row for part in parts for row in read_records(part, options, faults)]
        if not rows:
            faults.settle()
            raise UserError(f"{name} is empty.")
        columns = PairColumns.detect(rows, self._reading)
        for row in rows:
            try:
                query, graded = columns.read(row)
            except BadRow as fault:
                faults.add(row.where, str(fault))
                continue
            if not graded:
                continue
            own = grades[queries.setdefault(query, f"q{len(queries) + 1}")]
            for passage, grade in graded:
                key = passages.setdefault(passage, f"p{len(passages) + 1}")
                own[key] = max(grade, own.get(key, 0))
        by_key = ({key: one for one, key in texts.items()} for texts in (passages, queries))
        return RetrievalData(name, next(by_key), next(by_key), grades)


def _judgements(part: Part, faults: Faults) -> Iterable[tuple[str, str, str, int]]:
    options, columns = Options(expected=sum(_JUDGEMENT, ()), held=True), None
    numbered = dataclasses.replace(options, header=())
    for _, first in itertools.islice(read_records(part, numbered, Faults()), 1):
        if re.fullmatch(r"-?\d[\d.]*", str([*first.values()][-1]).strip()):  # No header ends so.
            options = numbered
    for where, row in read_records(part, options, faults):
        if columns is None:  # By name if all three are known, and otherwise by place.
            names = {simple(name): name for name in row}
            known = [names[key] for usual in _JUDGEMENT for key in [*filter(names.get, usual)][:1]]
            columns = known if len(known) == 3 else list(row)
        values = [str(row.get(column)).strip() for column in columns]
        if len(values) == 3 and re.fullmatch(r"-?\d{1,9}(\.0+)?", values[2]):
            yield where, values[0], values[1], int(float(values[2]))
        else:
            faults.add(where, "it should be a query's id, a passage's id and a whole number.")
