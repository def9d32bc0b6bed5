"""Tells which examples a model has seen in training, by their content."""

import collections
import dataclasses
import hashlib
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.runtime import progress_bar
from encoder_jax.words import words

_LONGEST_PHRASE = 64  # In words. A longer text is compared only as a whole.
_TELLING_PHRASE = 3  # A shorter one turns up in other texts by chance.
_ENOUGH_TO_SCORE = 100
# A published split repeats a few training examples. One that repeats more is not that split.
_MOST_IN_A_BENCHMARK = 0.2


class Content(NamedTuple):
    """An example's input, without case or punctuation."""

    whole: str  # All of it, with its parts in any order.
    texts: tuple[str, ...]  # Those that give some of it away, such as a premise or a passage.
    nests: bool = False  # Whether it is one text, of which another example may be a phrase.

    @classmethod
    def of(cls, parts: Iterable[str], texts: Iterable[str], nests: bool = False) -> "Content":
        parts, texts = (list(filter(str.strip, own)) for own in (parts, texts))
        plain = {text: " ".join(words(text)) or text.strip() for text in {*parts, *texts}}
        whole = "\t".join(sorted(plain[part] for part in parts))
        return cls(whole, tuple(plain[text] for text in texts), nests)


def nested(texts: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each text that is a run of words inside another, with that other."""
    phrases = {text for text in texts if text.count(" ") < _LONGEST_PHRASE}
    lengths = collections.defaultdict(set)  # Of the phrases that begin with some words.
    for phrase in phrases:
        lengths[tuple(phrase.split(" ", 3)[:3])].add(phrase.count(" ") + 1)
    sizes = sorted(set(map(len, lengths)))
    for outer in progress_bar("Comparing", iterable=texts, unit="text", delay=2, leave=False):
        own = outer.split(" ")
        for size in sizes:
            for start, head in enumerate(zip(*(own[i:] for i in range(size)), strict=False)):
                for length in lengths.get(head, ()):
                    if (
                        inner := " ".join(own[start : start + length])
                    ) in phrases and inner != outer:
                        yield inner, outer


@dataclasses.dataclass(frozen=True)
class Overlap:
    """Of some examples with the training data, and so which of them are scored."""

    repeated: np.ndarray  # True where the whole example was trained on.
    seen: np.ndarray  # True there, and where one of its texts was.
    scored: np.ndarray

    def summary(self) -> dict[str, int]:
        counts = {"examples": self.seen, "repeated": self.repeated, "left_out": ~self.scored}
        return {name: int(marks.sum()) for name, marks in counts.items()}

    @property
    def fingerprint(self) -> str:
        return paths.fingerprint(self.seen.tobytes() + self.scored.tobytes())

    @property
    def unseen(self) -> np.ndarray | None:
        """The examples for a second score, where the first has some that were seen."""
        return ~self.seen if (self.seen & self.scored).any() and not self.seen.all() else None


@dataclasses.dataclass(frozen=True)
class Seen:
    """Hashes of what a model was fine-tuned on. They are kept apart for each kind of task."""

    hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def load(cls, file: paths.Path) -> "Seen":
        try:
            return cls(np.load(io.BytesIO(file.read_bytes()))) if file.exists() else cls()
        except (ValueError, EOFError):
            raise UserError(f"{file} is damaged. Copy the run folder again.") from None

    def save(self, file: paths.Path) -> None:
        np.save(data := io.BytesIO(), self.hashes)
        paths.write_atomically(file, data.getvalue())

    def plus(self, kind: str, trained: Sequence[Content], others: Sequence[Content] = ()) -> "Seen":
        """Also takes in those texts of `others` that training gives away as a phrase."""
        texts = {text for content in trained for text in content.texts}
        asked = {content.whole for content in others if content.nests} - texts
        for inner, outer in nested([*texts, *asked] if asked else []):
            if (size := inner.count(" ") + 1) < _TELLING_PHRASE or (inner in asked) == (
                outer in asked
            ):
                continue
            if inner in asked or 2 * size > outer.count(" "):
                texts.add(inner if inner in asked else outer)
        wholes = _hashed(kind, "whole", [content.whole for content in trained])
        return Seen(np.union1d(self.hashes, np.concatenate([wholes, _hashed(kind, "text", texts)])))

    def overlap(self, kind: str, contents: Sequence[Content]) -> Overlap:
        """Scores the examples that share nothing with training.

        If those are very few, sharing is the nature of the data, and only repeats are left out.
        """
        repeated = np.isin(_hashed(kind, "whole", [own.whole for own in contents]), self.hashes)
        owners = np.array([i for i, own in enumerate(contents) for _ in own.texts], int)
        known = np.isin(_hashed(kind, "text", [t for c in contents for t in c.texts]), self.hashes)
        seen = repeated | np.isin(np.arange(len(contents)), owners[known])
        enough = (~seen).sum() >= min(_ENOUGH_TO_SCORE, (~repeated).sum() / 2)
        return Overlap(repeated, seen, ~(seen if enough else repeated))

    def to_score(
        self,
        kind: str,
        contents: Sequence[Content],
        name: str,
        published: bool,
        include_seen: bool = False,
    ) -> Overlap:
        """A published split is scored whole, so that its score compares with others'."""
        found = self.overlap(kind, contents)
        if include_seen or (published and found.repeated.mean() <= _MOST_IN_A_BENCHMARK):
            return dataclasses.replace(found, scored=np.ones_like(found.scored))
        if not found.scored.any():
            raise UserError(
                f"The model is trained on every example of {name}, so a score there would not "
                "show what it has learned. Give other data. To measure the fit to the training "
                "data, use `evaluate --include-seen`."
            )
        return found


def _hashed(kind: str, role: str, texts: Collection[str]) -> np.ndarray:
    prefix = f"{kind} {role} "
    digests = (hashlib.blake2b((prefix + text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
