"""Tells from the names of files and folders which split they belong to."""

import collections
import re
from collections.abc import Iterable, Sequence

from encoder_jax.files.reader import Part

_WORDS = {
    "train": "train(ing)?",
    "dev": "dev(el)?|val(id(ation)?)?|testa",
    "test": "test(b|ing)?",
    "eval": "eval(uation)?|h(e|o)ldout",
}
_FILLER = re.compile("(data)?(set)?|split|part|shard")
SHARD = re.compile(r"[-.](\d+)-of-(\d+)(-[0-9a-f]{8,})?")


def named_split(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a name mentions, and its other words. `train_val` is for training."""
    words = re.findall(r"[^\W\d_]+", SHARD.sub("", name).lower())
    said = {
        word: split
        for split, pattern in _WORDS.items()
        for word in words
        if re.fullmatch(f"({pattern})(set|data)?", word)
    }
    rest = tuple(word for word in words if word not in said and not _FILLER.fullmatch(word))
    both = {"train", "test"} <= {*said.values()}  # As in train_test_split, which holds either.
    return None if both else next(iter(said.values()), None), rest


def corpus_splits(paths: Sequence[Sequence[str]]) -> list[str]:
    """The split of each file, from its folders' names and then its own, without its suffix.

    A name is evidence if it says nothing else, as test.txt does, or if a neighbour differs only
    in that word, as wiki.train and wiki.test do. Otherwise strength-training.md is just a name.
    """
    names = {name: named_split(name) for path in paths for name in path}
    neighbours = collections.defaultdict(set)
    for split, rest in names.values():
        neighbours[rest].add(split)
    evident = {
        name: split
        for name, (split, rest) in names.items()
        if split and (not rest or len(neighbours[rest]) > 1)
    }
    if "train" in evident.values():  # The folder is arranged by split, so every mention counts.
        evident = {name: split for name, (split, _) in names.items() if split}
    else:
        evident.pop("dev", None)  # As likely to mean development.
        if any(re.search(r"(?<![a-z])train$", name.lower()) for name in names):
            evident |= {name: "test" for name, (split, _) in names.items() if split == "test"}
    mentioned = ([evident[name] for name in path if name in evident] for path in paths)
    # Whatever lies in a folder of test data is test data. Otherwise the innermost name decides.
    return ["test" if {"test", "eval"} & {*own} else [*own[::-1], "train"][0] for own in mentioned]


def missing_shards(parts: Iterable[Part]) -> str:
    """Says so if the parts are only some of a numbered set."""
    sets = collections.defaultdict(set)
    for part in parts:
        if shard := SHARD.search(part.name):
            sets[SHARD.sub("-*", part.name), int(shard[2])].add(int(shard[1]))
    lacking = [(name, len(own), count) for (name, count), own in sets.items() if len(own) < count]
    return "; ".join(f"only {own} of the {count} shards of {name}" for name, own, count in lacking)


def matching_names(names: Iterable[str], split: str, pattern: str = "") -> list[str]:
    """Those that mention the split, or that match a benchmark's own `pattern` for it."""
    if pattern:
        return [name for name in names if re.match(rf"({pattern})(\.|$)", name, re.IGNORECASE)]
    wanted, words = named_split(split)
    said = {name: named_split(name) for name in names}
    return [name for name, (own, rest) in said.items() if own == wanted and {*words} <= {*rest}]
