"""Reads a table of queries and passages: which column is which, and which passages match."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from encoder_jax.datasets.columns import BOOKKEEPING
from encoder_jax.datasets.labels import label_key
from encoder_jax.datasets.reading import Reading
from encoder_jax.datasets.values import (
    SWITCHES,
    BadRow,
    as_name,
    as_number,
    as_text,
    cell_of,
    is_blank,
    unwritten,
)
from encoder_jax.errors import UserError
from encoder_jax.files.records import Record, listed, simple
from encoder_jax.runtime import log

QUERIES = ("query", "anchor", "question", "sentence1", "text1", "question1", "premise")
_PLAINLY_POSITIVE = ("positive", "pos", "positives", "positivepassage", "positivepassages")
_SECOND_TEXTS = ("sentence2", "text2", "question2", "hypothesis")
_POSITIVES = (*_PLAINLY_POSITIVE, "passage", "document", "answer", "context", *_SECOND_TEXTS)
GRADES = ("goldlabel", "label", "relevance", "relevant", "grade", "isduplicate")
PAIR_NAMES = (*QUERIES, *_POSITIVES, *GRADES, "negative")
_NEGATIVE = re.compile(r"(hard|bm25)?neg(atives?|s)?(passage|doc(ument)?|text|ctx|answer)?s?\d*")
# None marks a pair that is neither a match nor a safe negative.
_MEANINGS: dict[str, int | None] = {
    **{name: int(on) for name, on in SWITCHES.items() if name.isalpha()},
    **dict.fromkeys(("entailment", "duplicate", "equivalent", "relevant", "positive"), 1),
    **dict.fromkeys(("not_entailment", "not_duplicate", "not_equivalent", "not_relevant"), 0),
    **dict.fromkeys(("contradiction", "irrelevant", "negative"), 0),
    **dict.fromkeys(("neutral", "-", "-1")),
}


@dataclasses.dataclass(frozen=True)
class PairColumns:
    query: str
    positive: str
    negatives: Sequence[str]  # If they were named.
    label: str | None
    grades: Mapping[str, int | None]  # By label. Any other must be a number.

    @classmethod
    def detect(cls, rows: Sequence[Record], reading: Reading) -> "PairColumns":
        (where, first), given = rows[0], reading.columns
        names = {simple(name): name for name in first}
        texts = given.text or [
            names[key] for usual in (QUERIES, _POSITIVES) for key in [*filter(names.get, usual)][:1]
        ]
        # Beside a column called positive, a score is something else, such as a teacher's.
        usual = GRADES if names.keys() & set(_PLAINLY_POSITIVE) else (*GRADES, "score")
        labels = given.label or [names[key] for key in usual if key in names]
        if not (given.text or reading.header):
            texts = [name for name in first if name not in labels]
        if len(texts) < 2 or not names.keys() >= set(map(simple, [*texts, *labels])):
            raise UserError(
                f"{where}: the query and its passage are not plain. The columns are "
                f"{listed(first)}.\nCall them query, positive and negative, or give --text-column "
                "for each in that order."
            )
        label = names[simple(labels[0])] if labels else None
        for name in () if label or given.text else first:
            values = _values(rows, name)
            if (
                name not in texts[:2]
                and values & {"0", "false", "no", "contradiction"}
                and _may_be_labels(name, values)
            ):
                raise UserError(
                    f"{where}: the column {name!r} looks like labels. If it is, give it as "
                    "--label-column. If every row is a match, name the texts with --text-column."
                )
        grades = _grades(_values(rows, label), texts, reading, where) if label else {}
        negatives = texts[2:] or [name for key, name in names.items() if _NEGATIVE.fullmatch(key)]
        said = f" Negatives: {', '.join(negatives)}." * bool(negatives)
        log.info("Query: %s. Passage: %s. Label: %s.%s", *texts[:2], label or "none", said)
        return cls(texts[0], texts[1], texts[2:], label, grades)

    def read(self, row: Record) -> tuple[str, list[tuple[str, int]]]:
        """The query, and its passages with their grades."""
        grade: Any = 1
        if self.label:
            value = cell_of(row, self.label)
            key = label_key(as_name(value, self.label))
            grade = self.grades[key] if key in self.grades else as_number(value, self.label)
            if grade is not None and (grade % 1 or not 0 <= grade < 1000):
                raise BadRow(f"{self.label!r} is {grade:g}, not 0 for a negative or 1 and up.")
        if not (passages := _texts(row, self.positive)):
            raise BadRow(f"{self.positive!r} is empty.")
        graded = [(one, int(grade)) for one in passages if grade is not None]
        negatives = self.negatives or [n for n in row.cells if _NEGATIVE.fullmatch(simple(n))]
        graded += [(one, 0) for column in negatives for one in _texts(row, column)]
        return as_text(cell_of(row, self.query), self.query), graded


def _values(rows: Sequence[Record], column: str) -> set[str]:
    written = {
        str(row.cells.get(column))[:40] for row in rows if not is_blank(row.cells.get(column))
    }
    return {label_key(re.sub(r"\.0*$", "", value)) for value in written}


def _may_be_labels(column: str, values: set[str]) -> bool:
    counts = BOOKKEEPING.fullmatch(simple(column)) or simple(column).endswith(("id", "index"))
    return not counts and values <= {"0", "1", "2", *_MEANINGS}


def _grades(
    values: set[str], texts: Sequence[str], reading: Reading, where: str
) -> dict[str, int | None]:
    """What each label means, unless it is a number that is its own grade."""
    unlabelled = dict.fromkeys(map(label_key, reading.unlabelled or ()))
    if positives := set(map(label_key, reading.positive_labels)):
        if not positives <= values:
            raise UserError(f"{where}: --positive-label must be among {listed(sorted(values))}.")
        return {v: int(v in positives) for v in values} | {"-1": None, "-": None} | unlabelled
    numbers = {value for value in values if re.fullmatch(r"-?[\d.,]+(e-?\d+)?", value)}
    # Entailment is 0 in most NLI files, where a grade of 0 is a negative.
    is_nli = simple(texts[0]) == "premise" or (simple(texts[0]) == "sentence1" and "2" in values)
    signs = numbers == {"-1", "1"}
    unknown = values - numbers - _MEANINGS.keys() - unlabelled.keys() - {"na", "nan", "n/a"}
    if unknown or (numbers - {"-1"} and is_nli and values <= {"-1", "0", "1", "2"}):
        raise UserError(
            f"{where}: the labels are {listed(sorted(values))}. Say which of them mark a matching "
            "pair, with --positive-label for each."
        )
    grades = _MEANINGS | ({"-1": 0} if signs else {}) | unlabelled
    if skipped := sorted(value for value in values if grades.get(value, 0) is None):
        log.warning(
            "Left out the pairs labelled %s, as neither match nor negative.", listed(skipped)
        )
    return grades


def _texts(row: Record, column: str) -> list[str]:
    """A cell holds one text, a list of them, or nothing. Some lists hold records with a text."""
    value = cell_of(row, column)
    if isinstance(value, str) and re.match(r"\s*\[\s*['\"\]]", value):
        value = unwritten(value)
    values = value if isinstance(value, list) else [] if is_blank(value) else [value]
    return [as_text(one.get("text") if isinstance(one, dict) else one, column) for one in values]
