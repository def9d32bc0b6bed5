"""Reads RACE: a JSON file for each passage, in folders or in a tar archive."""

import json
import re
import tarfile
from collections.abc import Iterable, Iterator

from encoder_jax import paths
from encoder_jax.data import text
from encoder_jax.data.labelled.examples import Row
from encoder_jax.errors import UserError

ARCHIVES = (".tar", ".tar.gz", ".tgz")


def read_race(path: paths.Path, split: str) -> Iterator[Row]:
    """`path` is a split's folder, or an archive of which the passages of `split` are read."""
    if path.is_dir():
        files = paths.matching_files(path, "**/*.txt")
        passages = [(str(file), file.read_bytes()) for file in files]
    else:
        passages = sorted(_members(path))
        held = [s for s in ("train", "dev", "test") if any(f"/{s}/" in n for n, _ in passages)]
        if len(held) > 1:
            if split not in held:
                raise UserError(f"{path} has no {split} split. It has {', '.join(held)}.")
            passages = [item for item in passages if f"/{split}/" in item[0]]
    for where, content in passages:
        try:
            passage = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{where} is not valid JSON: {error}.") from None
        yield from questions_of(Row(where, passage))


def questions_of(passage: Row) -> Iterator[Row]:
    where, cells = passage
    try:
        level = re.match(r"middle|high|", cells.get("id") or cells.get("example_id", ""))
        items = zip(cells["questions"], cells["options"], cells["answers"], strict=True)
        for number, (question, options, label) in enumerate(items, 1):
            row = {"context": cells["article"], "question": question, "options": options}
            row |= {"label": label, "level": level[0] if level else ""}
            yield Row(f"{where}, question {number}", row)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(
            f"{where} needs an article, and as many questions as options and answers."
        ) from None


def _members(path: paths.Path) -> Iterable[tuple[str, bytes]]:
    total = 0
    try:
        with text.open_bytes(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                total += member.size
                if total > text.MAX_FILE_CHARACTERS:
                    raise text.too_large(path)
                if member.isfile() and re.search(r"(^|/)[^./][^/]*\.txt$", member.name):
                    content = archive.extractfile(member)
                    assert content
                    yield f"{path.name}:/{member.name}", content.read()
    except tarfile.TarError as error:
        raise UserError(f"{path} is a truncated or damaged archive: {error}.") from None
