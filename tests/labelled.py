"""Small labelled files that a two-layer model can learn in a hundred steps."""

import json
import random

from encoder_jax.datasets.benchmarks import find_task
from encoder_jax.datasets.reading import Reading
from encoder_jax.datasets.source import LabelledSource

ANIMALS = ["cat", "dog", "cow", "owl"]
PLACES = ["garden", "forest", "village", "meadow"]
MOODS = ["happy", "hungry", "quiet", "jumpy", "lazy"]


def records(kind, count, seed=0):
    rng = random.Random(seed)
    return [_record(kind, rng) for _ in range(count)]


def _record(kind, rng):
    animal, place, moods = rng.choice(ANIMALS), rng.choice(PLACES), rng.choices(MOODS, k=3)
    words = ["the", *moods[: rng.randint(0, 3)], animal, "in", "the", place]
    text = " ".join(words)
    match kind:
        case "classification":
            return {"text": text, "label": animal}
        case "multilabel":
            return {"text": text, "label": [name for name in ("cat", "garden") if name in words]}
        case "regression":
            return {"text": text, "label": 5000 + 1000 * ANIMALS.index(animal)}
        case "tagging":
            tags = [{animal: "B-ANIMAL", place: "B-PLACE"}.get(word, "O") for word in words]
            return {"tokens": words, "tags": tags}
        case "span":
            answers = [{"text": animal, "answer_start": text.index(animal)}]
            if rng.random() < 0.3:
                text, answers = text.replace(animal, "café"), []
            return {"question": "the cat dog", "context": text, "answers": answers}
        case "choice":
            options = [*rng.sample(MOODS, rng.randint(1, 2)), animal]
            rng.shuffle(options)
            return {"context": text, "options": options, "label": options.index(animal)}


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_splits(folder, kind):
    write(folder / "train.jsonl", records(kind, 300))
    write(folder / "dev.jsonl", unseen(kind, 61))
    return folder


def unseen(kind, count, seed=1):
    """Records whose text is in no training file of `write_splits`."""

    def text(record):
        return str(record.get("context") or record.get("text") or record["tokens"])

    known = set(map(text, records(kind, 300)))
    return [row for row in records(kind, 20 * count, seed) if text(row) not in known][:count]


def read(path, task="classification", split=None, **reading):
    return LabelledSource(find_task(task), path, Reading(**reading)).read(split)


def contents(path, task="classification", split=None, **reading):
    return [(e.texts, e.label) for e in read(path, task, split, **reading).examples]


def quick(**changes):
    settings = {"steps": 300, "batch_size": 16, "log_every": 40, "optimizer.learning_rate": 5e-3}
    settings |= {"model.dtype": "float32", "model.dropout": 0.0}
    return settings | {key.replace("__", "."): value for key, value in changes.items()}
