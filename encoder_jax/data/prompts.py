"""Reads the inputs of `predict`: a text per line, or a JSON object per line."""

import io
import sys
from typing import Any

from encoder_jax import paths
from encoder_jax.data import text
from encoder_jax.data.documents import JSON_SUFFIXES, checked_text, json_records, suffix
from encoder_jax.errors import UserError


def read_prompts(name: str) -> list[dict[str, Any]]:
    """Records with `text` and, where given, `text_pair`, `question` and `options`."""
    path = paths.resolve(name)
    if suffix(path) in (".csv", ".tsv", ".parquet"):
        raise UserError(f"{name} is a table. Give a text per line, or JSON Lines.")
    lines = (
        text.decode_lines(io.BytesIO(sys.stdin.buffer.read()), "Standard input")
        if name == "-"
        else text.read_lines(path)
    )
    filled = [(number, line.strip()) for number, line in lines if line.strip()]
    if not filled:
        raise UserError(f"{name} is empty: it holds no text.")
    if suffix(path) not in JSON_SUFFIXES and not filled[0][1].startswith('{"'):
        return [{"text": line} for _, line in filled]
    return [_prompt(record, where) for where, record in json_records(iter(filled), name)]


def _prompt(record: dict[str, Any], where: str) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in record.items()}
    if "context" in fields:
        fields.setdefault("text", fields["context"])
    if "text" not in fields:
        raise UserError(
            f"{where} has no field 'text'; it has {', '.join(map(repr, record)) or 'none'}."
        )
    prompt: dict[str, Any] = {
        key: checked_text(fields[key], key, where)
        for key in ("text", "text_pair", "question")
        if key in fields
    }
    if "options" in fields:
        if not isinstance(fields["options"], list):
            raise UserError(f"{where}: 'options' is not a list of texts.")
        prompt["options"] = [checked_text(option, "options", where) for option in fields["options"]]
    return prompt
