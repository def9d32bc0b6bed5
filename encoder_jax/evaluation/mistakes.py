"""Lists what a model got wrong, with the most confident mistake first."""

import csv
import io
import json
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from encoder_jax import paths, runtime, words
from encoder_jax.datasets.benchmarks import KINDS, TaskSpec
from encoder_jax.datasets.examples import Dataset, LabelledExample
from encoder_jax.errors import UserError
from encoder_jax.evaluation.metrics import answer_scores
from encoder_jax.evaluation.tally import NOTHING, Classes, gold_and_predicted
from encoder_jax.runtime import log

Row = dict[str, Any]
# Where a spreadsheet could start a formula. Some split a CSV file at semicolons, tabs or lines.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
# What a spreadsheet would turn into a number, a date, a time, a truth value or an error.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = re.compile(
    rf"(?=.*\d)([\W\de]|{_MONTH}|[ap]m?){{1,40}}|true|false|#[\w/]+[!?]?", re.IGNORECASE
)
_INTEGER = re.compile(r"0|-?[1-9]\d{0,8}")  # A short integer survives that conversion.


def new_mistakes_file(path: paths.PathLike | None, task: TaskSpec) -> paths.Path | None:
    """Checks the path of `--mistakes` up front, so that a bad one does not waste the work."""
    if path is None:
        return None
    if task.kind not in KINDS or task.name == "sts":
        raise UserError(f"--mistakes is for a task with a trained head, not {task.name}.")
    if paths.resolve(path).suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"--mistakes is {path}, but must end in .csv or .jsonl.")
    return paths.new_file(path)


def write_mistakes(
    file: paths.Path, dataset: Dataset, predictions: Sequence[Any], confidences: Sequence[Any]
) -> None:
    """Writes them as CSV or JSON lines, on the leading host only."""
    if not runtime.current_hosts().is_leader:
        return
    key = "error" if dataset.task.kind == "regression" else "confidence"
    rows = sorted(_mistakes(dataset, predictions, confidences), key=lambda row: -row[key])
    rows = [row | {key: float(f"{row[key]:.6g}")} for row in rows]  # The rest is float32's noise.
    if file.suffix.lower() == ".jsonl":
        content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        table = io.StringIO()
        header = list(rows[0]) if rows else [key, "expected", "predicted", "text", "where"]
        csv.writer(table).writerows([header, *(map(_as_csv_cell, row.values()) for row in rows)])
        content = "\N{BYTE ORDER MARK}" + table.getvalue()  # Excel needs it to detect UTF-8.
    paths.write_atomically(file, content.encode())
    log.info("Wrote %s mistakes to %s.", f"{len(rows):,}", file)


def _as_csv_cell(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from reading text as anything else."""
    cell = " | ".join(cell) if isinstance(cell, list) else cell
    if not isinstance(cell, str) or _INTEGER.fullmatch(cell):
        return cell
    escaped = _FORMULA.sub("'", cell)
    return f"'{escaped}" if escaped[:1] != "'" and _VALUE.fullmatch(cell) else escaped


def _mistakes(
    dataset: Dataset, predictions: Sequence[Any], confidences: Sequence[Any]
) -> Iterator[Row]:
    kind = dataset.task.kind
    if kind == "tagging":
        pairs = gold_and_predicted(dataset, predictions)
        for example, pair, probabilities in zip(dataset.examples, pairs, confidences, strict=True):
            yield from _wrong_spans(example, *pair, probabilities)
        return
    for example, predicted, confidence in zip(
        dataset.examples, predictions, confidences, strict=True
    ):
        expected = example.label
        wrong = expected != predicted
        severity = {"confidence": confidence}
        match kind:
            case "regression":
                severity = {"error": abs(predicted - expected)}
            case "multilabel":
                expected, predicted = sorted(expected), sorted(predicted)
                errors = [
                    max(p, 1 - p)
                    for name, p in confidence.items()
                    if (name in predicted) != (name in expected)
                ]
                wrong = bool(errors)
                severity = {"confidence": max(errors, default=0)}
            case "span":
                wrong = not answer_scores(expected, predicted, dataset.task.name != "span")[1]
                expected = list(dict.fromkeys(text for _, text in expected))
            case "choice":
                expected, predicted = example.options[expected], example.options[predicted]
        if wrong:
            names = ("question", "text") if kind == "span" else ("text", "text_pair")
            texts = dict(zip(names, example.texts, strict=False))
            labels = {"expected": expected, "predicted": predicted}
            yield severity | labels | texts | {"where": example.where}


def _wrong_spans(
    example: LabelledExample, gold: Classes, predicted: Classes, probabilities: Sequence[float]
) -> Iterator[Row]:
    """A row for each entity that is missed, invented or of the wrong type, or each wrong tag."""
    text = example.source or " ".join(example.texts)
    offsets = words.word_offsets(text) if example.source else words.joined_offsets(example.texts)
    for first, stop in sorted({position for position, _ in gold.items() ^ predicted.items()}):
        start, end = offsets[first][0], offsets[stop - 1][1]
        yield {
            "confidence": statistics.fmean(probabilities[first:stop]),
            "expected": gold.get((first, stop), NOTHING),
            "predicted": predicted.get((first, stop), NOTHING),
            "span": text[start:end],
            "start": start,
            "end": end,
            "text": _excerpt(text, start, end),
            "where": example.where,
        }


def _excerpt(text: str, start: int, end: int, context: int = 200) -> str:
    before = "…" if start > context else ""
    after = "…" if end + context < len(text) else ""
    return before + text[max(0, start - context) : end + context] + after
