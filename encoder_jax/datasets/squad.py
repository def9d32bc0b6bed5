"""Reads SQuAD's nested JSON."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from encoder_jax.datasets.examples import Row
from encoder_jax.errors import UserError


def read_squad(articles: Any, lines: list[str], name: str) -> Iterator[Row]:
    # The parser keeps no positions, but questions come in the order of their keys in the file.
    key = re.compile(r'(?<!\\)"question"\s*:')
    numbers = (number for number, line in enumerate(lines, 1) for _ in key.finditer(line))
    counter = itertools.count(1)
    try:
        for article in articles:
            for paragraph in article["paragraphs"]:
                for item in paragraph["qas"]:
                    where = f"{name}, line {next(numbers, 1)}"
                    cells = {"question": item["question"], "context": paragraph["context"]}
                    answers = [] if item.get("is_impossible") else item["answers"]
                    question = item.get("id", next(counter))
                    yield Row(f"{where}, question {question}", cells | {"answers": answers})
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{name} is not in SQuAD's layout of data, paragraphs and qas: "
            f"{type(error).__name__} {error}."
        ) from None
