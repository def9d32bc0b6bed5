"""Finds a split's files, and hands each to the reader for its format."""

import json
import re
from collections.abc import Iterator, Sequence

from encoder_jax import paths
from encoder_jax.data import documents
from encoder_jax.datasets import race
from encoder_jax.datasets.benchmarks import TaskSpec
from encoder_jax.datasets.conll import is_conll, read_conll
from encoder_jax.datasets.delimited import read_delimited
from encoder_jax.datasets.examples import Faults, Row
from encoder_jax.datasets.squad import read_squad
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.files.records import json_records, parquet_records, parse_json

_SPLIT_WORDS = {"train": "train(ing)?", "dev": "dev|val(id(ation)?)?|testa", "test": "testb?"}
_STS_ROW = re.compile(r"main-\w+\t[^\t]+\t20\d\d")
_STS_COLUMNS = ("genre", "file", "year", "id", "score", "sentence1", "sentence2")
_SHARD = r"-\d+-of-\d+"


def split_pattern(task: TaskSpec, split: str) -> re.Pattern[str]:
    if split in task.files:
        return re.compile(rf"({task.files[split]})(\.|$)", re.IGNORECASE)
    words = _SPLIT_WORDS.get(split, re.escape(split))
    return re.compile(rf"(.*[^a-z])?({words})([^a-z]|$)", re.IGNORECASE)


def find_split(task: TaskSpec, folder: paths.Path, split: str) -> list[paths.Path]:
    """The file of a split, or its shards. Empty if there is none."""
    entries = paths.visible_entries(folder)
    inner = [entry for entry in entries if entry.name.lower() == task.folder.lower()]
    if inner and inner[0].is_dir():
        return find_split(task, inner[0], split)
    if task.kind == "minimal_pair":  # A file for each paradigm.
        return [e for e in entries if documents.suffix(e) == ".jsonl" and split == "test"]
    found = [entry for entry in entries if split_pattern(task, split).match(entry.name)]
    if split != "train":  # train_val.csv is trained on, so it cannot also be scored.
        found = [entry for entry in found if not split_pattern(task, "train").match(entry.name)]
    if task.name == "race":
        return found or [entry for entry in entries if entry.name == "RACE.tar.gz"]
    found = [entry for entry in found if entry.is_file()]
    found = [entry for entry in found if documents.suffix(entry) == ".conllu"] or found
    if len({re.sub(_SHARD, "", entry.name) for entry in found}) > 1:
        raise UserError(
            f"Several files in {folder} could be the {split} split: "
            f"{', '.join(entry.name for entry in found[:6])}. Give the one that you mean."
        )
    return found


def read_rows(
    path: paths.Path,
    task: TaskSpec,
    split: str,
    faults: Faults,
    header: Sequence[str] | None,
    named: Sequence[str] = (),
) -> Iterator[Row]:
    name, suffix = str(path), documents.suffix(path)
    if path.is_dir() or (task.kind == "choice" and name.endswith(race.ARCHIVES)):
        yield from race.read_race(path, split)
        return
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{name} is a spreadsheet. Save its sheet as CSV UTF-8.")
    with text.open_bytes(path) as file:
        head = text.peek(file, 4096)
        if head.startswith(b"PAR1") or suffix == ".parquet":
            yield from (Row(*record) for record in parquet_records(file, name, held=True))
            return
    is_json = suffix in documents.JSON_SUFFIXES or documents.opens_an_object(head)
    # All of a JSON file may be on one line.
    lines = text.read_whole(path, text.MAX_FILE_CHARACTERS if is_json else text.MAX_CHARACTERS)
    first = next((line.strip() for line in lines if line.strip()), "")
    if not first:
        raise UserError(f"{name} is empty.")
    if is_json:
        yield from _read_json(lines, name)
    elif task.kind == "tagging" and suffix != ".csv" and is_conll(lines):
        yield from read_conll(lines, name, faults)
    elif header is None and _STS_ROW.match(first):  # Some rows end in notes on their source.
        cut = ["\t".join(line.split("\t")[: len(_STS_COLUMNS)]) for line in lines]
        yield from read_delimited(cut, name, faults, _STS_COLUMNS)
    else:
        yield from read_delimited(lines, name, faults, header, named)


def _read_json(lines: list[str], name: str) -> Iterator[Row]:
    """JSON Lines, an array of objects, or SQuAD."""
    try:
        whole = parse_json("\n".join(lines), name)
    except json.JSONDecodeError as error:
        is_array = error.doc[:4096].lstrip().startswith("[")
        if is_array or (error.msg != "Extra data" and error.lineno > 1):
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise UserError(f"{name}, line {error.lineno} is not valid JSON ({cause}).") from None
        whole = None
    if isinstance(whole, dict) and isinstance(whole.get("data"), list):
        yield from read_squad(whole["data"], lines, name)
    elif isinstance(whole, list):
        for number, item in enumerate(whole, 1):
            if not isinstance(item, dict):
                raise UserError(f"{name}, item {number} is not a JSON object.")
            yield Row(f"{name}, item {number}", item)
    else:
        yield from (Row(*record) for record in json_records(enumerate(lines, 1), name))
