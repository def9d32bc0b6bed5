"""Reads the inputs of `predict` and `search`: a text per line, JSON Lines, or a table."""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from encoder_jax import paths
from encoder_jax.data.documents import JSON_SUFFIXES, suffix
from encoder_jax.datasets import passages
from encoder_jax.datasets.columns import simple
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.files.records import checked_text, json_records

_TEXT_FIELDS = ("text", "context", "query")


def read_prompts(name: str, columns: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Records with `text` and, where given, `text_pair`, `question` and `options`.

    `columns` names the text, and then any second one.
    """
    if len(columns) > 2:
        raise UserError("Give --text-column once, or twice for a pair.")
    prompts = [_prompt(record, where, columns) for where, record in _records(name, columns)]
    if not prompts:
        raise UserError(f"{name} is empty: it holds no text.")
    return prompts


def _records(name: str, columns: Sequence[str]) -> Iterable[tuple[str, Mapping[str, Any]]]:
    path = paths.resolve(name)
    if suffix(path) in (*passages.TABLES, ".parquet"):
        return passages.records(path, columns)
    lines = _standard_input() if name == "-" else text.read_lines(path)
    filled = [(number, line.strip()) for number, line in lines if line.strip()]
    if suffix(path) in JSON_SUFFIXES or (filled and filled[0][1].startswith('{"')):
        return json_records(iter(filled), name)
    return [(f"{name}, line {number}", {"text": line}) for number, line in filled]


def _standard_input() -> Iterable[tuple[int, str]]:
    name, data = "Standard input", io.BytesIO()
    while block := sys.stdin.buffer.read(2**20):
        data.write(block)
        text.require_within(data.tell(), text.MAX_FILE_CHARACTERS, "bytes", name)
    data.seek(0)
    return text.decode_lines(data, name)


def _prompt(record: Mapping[str, Any], where: str, columns: Sequence[str]) -> dict[str, Any]:
    fields = {simple(key): value for key, value in record.items()}
    columns = columns or [next((key for key in _TEXT_FIELDS if key in fields), "text")]
    for column in columns:
        if simple(column) not in fields:
            raise UserError(
                f"{where} has no field {column!r}; it has "
                f"{', '.join(f'{key!r:.30}' for key in [*record][:20]) or 'none'}. Name it with "
                "--text-column."
            )
    sources = dict(zip(("text", "text_pair"), map(simple, columns), strict=False))
    for key in "text_pair", "question":
        if simple(key) in fields.keys() - sources.values():
            sources.setdefault(key, simple(key))
    prompt: dict[str, Any] = {
        key: checked_text(fields[own], key, where) for key, own in sources.items()
    }
    if "options" in fields:
        if not isinstance(fields["options"], list):
            raise UserError(f"{where}: 'options' is not a list of texts.")
        prompt["options"] = [checked_text(option, "options", where) for option in fields["options"]]
    return prompt
