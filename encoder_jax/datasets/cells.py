"""Turns the cells of one row into an example, or says what is wrong with them."""

import ast
import contextlib
import decimal
import json
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from encoder_jax.datasets.benchmarks import TaskSpec
from encoder_jax.datasets.columns import Columns, simple
from encoder_jax.datasets.examples import LabelledExample, Row
from encoder_jax.datasets.labels import MAX_LABELS, label_key
from encoder_jax.files.text import MAX_CHARACTERS, is_unicode

_SWITCHES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_STRING = r"'(?:[^'\\]|\\.)*+'" r'|"(?:[^"\\]|\\.)*+"'
_ITEM = re.compile(rf"({_STRING}|[\w.+-]++)(?:\s*+,\s*+|\s++|(?=\]))")


class BadRow(Exception):
    pass


def to_example(row: Row, task: TaskSpec, columns: Columns) -> LabelledExample:
    group = str(row.cells.get(task.group) or "")
    example = LabelledExample(row.where, (), group=group)
    return _BY_KIND.get(task.kind, _labelled_text)(example, row, task, columns)


def cell_of(row: Row, column: str) -> Any:
    if column in row.cells:
        return row.cells[column]
    for name, value in row.cells.items():
        if simple(name) == simple(column):
            return value
    raise BadRow(f"it has no {column!r}.")


def unwritten(value: Any) -> Any:
    """A list that JSON, pandas or NumPy wrote into one cell. NumPy puts no commas in it."""
    if not isinstance(value, str) or not re.fullmatch(
        r"\[\s*+(['\"\d].*)?\]", value.strip(), re.DOTALL
    ):
        return value
    items, written, start = [], value.strip()[1:].lstrip(), 0
    with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        while item := _ITEM.match(written, start):
            items.append(_literal(item[1]))
            start = item.end()
        if (
            written[start:] == "]" and ... not in items
        ):  # NumPy leaves out the middle of a long one.
            return items
    raise BadRow(f"{value!r:.40} is not a whole list of texts or numbers.")


def _literal(written: str) -> Any:
    if written[0] in "'\"" and "\\" not in written:
        return written[1:-1]
    with contextlib.suppress(ValueError):
        return json.loads(written)  # Python would leave an escaped emoji in two halves.
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(written)


def as_text(value: Any, column: str, strip: bool = True) -> str:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise BadRow(f"{column!r} is empty.")
    if not isinstance(value, str):
        raise BadRow(f"{column!r} is {value!r:.40}, not text.")
    if len(value) > MAX_CHARACTERS:
        raise BadRow(f"{column!r} is over the limit of {MAX_CHARACTERS:,} characters.")
    if not is_unicode(value):
        raise BadRow(f"{column!r} holds half of a surrogate pair, such as a cut emoji.")
    return value.strip() if strip else value


def _texts(row: Row, columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(as_text(cell_of(row, column), column) for column in columns)


def _name(value: Any, column: str) -> str:
    """A spreadsheet or a data frame may have turned 1 into 1.0."""
    if isinstance(value, int | float | decimal.Decimal):
        value = "" if value != value else str(value)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", as_text(value, column))


def as_number(value: Any, column: str) -> float:
    written = _name(value, column).replace("\N{MINUS SIGN}", "-")
    # A decimal comma, unless it could as well mark thousands.
    if re.fullmatch(r"-?\d+,\d+", written) and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", written):
        written = written.replace(",", ".")
    try:
        number = float(written)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise BadRow(f"{column!r} is {written!r:.40}, not a plain number.")
    return number


def _class(value: Any, column: str, task: TaskSpec) -> str:
    name = _name(value, column)
    if not task.labels:
        return name
    known = {label_key(label): label for label in task.labels}
    known |= {str(index): label for index, label in enumerate(task.labels)}
    if label_key(name) not in known:
        raise BadRow(f"{name!r:.40} is not a label of {task.name}: {', '.join(task.labels)}.")
    return known[label_key(name)]


def _classes(row: Row, columns: tuple[str, ...]) -> tuple[str, ...]:
    if len(columns) > 1:
        switches = {column: _name(cell_of(row, column), column).lower() for column in columns}
        if odd := [column for column, value in switches.items() if value not in _SWITCHES]:
            raise BadRow(f"{odd[0]!r} is {switches[odd[0]]!r:.40}, not 0 or 1.")
        return tuple(column for column, value in switches.items() if _SWITCHES[value])
    value = unwritten(cell_of(row, columns[0]))
    if isinstance(value, str):
        value = [part for part in re.split(r"[,;|]", value) if part.strip()]
    return tuple(_name(item, columns[0]) for item in (value if type(value) is list else [value]))


def _labelled_text(
    example: LabelledExample, row: Row, task: TaskSpec, columns: Columns
) -> LabelledExample:
    label: Any = None
    if task.kind == "multilabel":
        label = _classes(row, columns.label)
    elif columns.label:
        column = columns.label[0]
        value = cell_of(row, column)
        label = (
            as_number(value, column) if task.kind == "regression" else _class(value, column, task)
        )
    texts = _texts(row, columns.text)
    if task.kind == "last_word" and len(texts[0].split()) < 2:
        raise BadRow("the passage is a single word.")
    return example._replace(texts=texts, label=label)


def _sequence(row: Row, column: str, read: Callable[[Any, str], str]) -> tuple[str, ...]:
    value = unwritten(cell_of(row, column))
    items = value if isinstance(value, list | tuple) else as_text(value, column).split()
    if not items:
        raise BadRow(f"{column!r} is empty.")
    return tuple(read(item, column) for item in items)


def _tagged(
    example: LabelledExample, row: Row, task: TaskSpec, columns: Columns
) -> LabelledExample:
    words, tags = _sequence(row, columns.text[0], as_text), _sequence(row, columns.label[0], _name)
    if len(words) != len(tags):
        raise BadRow(f"it has {len(words)} words and {len(tags)} tags.")
    return example._replace(texts=words, label=tags)


def _answered(
    example: LabelledExample, row: Row, task: TaskSpec, columns: Columns
) -> LabelledExample:
    asked, passage = columns.text
    # Offsets count from the context's first character, even if that is a space.
    question, context = (
        as_text(cell_of(row, asked), asked),
        as_text(cell_of(row, passage), passage, False),
    )
    value = cell_of(row, columns.label[0])
    try:
        if isinstance(value, dict):
            pairs = list(zip(value["answer_start"], value["text"], strict=True))
        elif isinstance(value, list):
            pairs = [(answer["answer_start"], answer["text"]) for answer in value]
        else:
            pairs = (
                [(cell_of(row, "answer_start"), value)]
                if value or row.cells.get("answer_start") not in (None, "", -1, "-1")
                else []
            )
    except (KeyError, TypeError, ValueError):
        raise BadRow("each answer needs a 'text' and an 'answer_start'.") from None
    if not pairs and task.name == "squad":
        raise BadRow("it has no answer. For unanswerable questions, the task is squad2 or span.")
    answers = []
    for offset, text in pairs:
        start, text = int(as_number(offset, "answer_start")), as_text(text, "text", strip=False)
        if start < 0 or context[start : start + len(text)] != text:
            found = context[max(0, start) : start + len(text)]
            raise BadRow(
                f"the answer {text!r:.50} is not at offset {start}, where {found!r:.50} is."
            )
        answers.append((start + len(text) - len(text.lstrip()), text.strip()))
    return example._replace(texts=(question, context), label=tuple(answers))


def _chosen(
    example: LabelledExample, row: Row, task: TaskSpec, columns: Columns
) -> LabelledExample:
    values = [cell_of(row, column) for column in columns.options]
    if len(values) == 1 and isinstance(listed := unwritten(values[0]), list):
        values = listed
    # A few of RACE's options are blank. In a table, blanks at the end mean fewer options.
    options = ["" if value in (None, "") else _name(value, "an option") for value in values]
    while len(columns.options) > 1 and options and not options[-1]:
        options.pop()
    if len(options) < 2:
        raise BadRow("it has fewer than two options.")
    if len(options) > MAX_LABELS:
        raise BadRow(f"it is over the limit of {MAX_LABELS:,} options.")
    label = _readings(_name(cell_of(row, columns.label[0]), columns.label[0]), options)
    *context, last = parts = _texts(row, columns.text)
    if context and simple(columns.text[-1]) == "question":
        options, parts = with_question(last, options), tuple(context)
    return example._replace(texts=(" ".join(parts),), label=label, options=tuple(options))


def _readings(label: str, options: list[str]) -> dict[str, int]:
    """The option that a label names, in each scheme that can read it. `tidying` picks one."""
    places = range(len(options))
    schemes = {
        "a number from 0": [str(place) for place in places],
        "a number from 1": [str(place + 1) for place in places],
        "a letter": [chr(ord("a") + place) for place in places],
        "an option's text": [option.casefold() for option in options],
    }
    found = {
        s: names.index(label.casefold())
        for s, names in schemes.items()
        if label.casefold() in names
    }
    if not found:
        raise BadRow(f"the label {label!r:.40} names no option by number, letter or text.")
    return found


def with_question(question: str, options: Sequence[str]) -> list[str]:
    """The question goes with each option, so that cutting a long passage never loses it."""
    around = re.split(r"(?<!\w)_+(?!\w)", question)
    return [
        option.join(around) if len(around) == 2 else f"{question} {option}" for option in options
    ]


_BY_KIND = {"tagging": _tagged, "span": _answered, "choice": _chosen}
