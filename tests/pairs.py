"""A small retrieval problem in which a query and its passage share no word."""

import json
import random

from labelled import MOODS, write

SOUNDS = {"cat": "purrs", "dog": "barks", "cow": "grazes", "owl": "hoots"}
SOUNDS |= {"frog": "croaks", "wolf": "howls", "horse": "gallops", "duck": "quacks"}
PASSAGES = {animal: f"{sound} in a garden" for animal, sound in SOUNDS.items()}


def queries(count, seed=0):
    """Pairs of a query and the id of its passage."""
    rng = random.Random(seed)
    animals = rng.choices(list(SOUNDS), k=count)
    return [(" ".join([*rng.choices(MOODS, k=2), animal]), animal) for animal in animals]


def write_beir(folder):
    distinct = list(dict(queries(300)).items())
    write(
        folder / "corpus.jsonl", [{"_id": k, "title": "", "text": v} for k, v in PASSAGES.items()]
    )
    write(folder / "queries.jsonl", [{"_id": i, "text": q} for i, (q, _) in enumerate(distinct)])
    (folder / "qrels").mkdir()
    lines = [f"{i}\t{animal}\t1\n" for i, (_, animal) in enumerate(distinct)]
    for split, judged in ("test", lines[:20]), ("train", lines[20:]):
        (folder / "qrels" / f"{split}.tsv").write_text(
            "query-id\tcorpus-id\tscore\n" + "".join(judged)
        )
    return folder


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
