"""Serves batch k of queries with their passages, as a pure function of the seed and k."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from encoder_jax.batch import Inputs
from encoder_jax.data.shuffle import shuffled
from encoder_jax.errors import UserError
from encoder_jax.runtime import log
from encoder_jax.tasks.contrastive import ABSENT, GroupBatch, GroupShape
from encoder_jax.tokenizer.inputs import Template, Tokens, place

Groups = Mapping[str, tuple[Sequence[str], Sequence[str]]]  # A query's positives and negatives.
_ROW_STEP, _SHORTEST_CROP, _BLOCK = 8, 8, 4096


class Group(NamedTuple):
    query: Tokens | None
    passages: Mapping[int, Tokens]  # By number, the positive first.
    positives: Sequence[int]


class GroupFeed(abc.ABC):
    shape: GroupShape
    most_positives = 1

    def __init__(self, count: int, batch_size: int):
        self.count, self.rows_per_step = count, min(batch_size, count)

    @abc.abstractmethod
    def group(self, index: int, rng: np.random.Generator) -> Group: ...

    @property
    def row_length(self) -> int:
        return self.shape.length

    @property
    def steps_per_epoch(self) -> float:
        return self.count / self.rows_per_step

    def training(self, phase: Any, rows: np.ndarray) -> Callable[[int], GroupBatch]:
        """Rows from `rows_per_step` on are empty: they only make a batch divide over the mesh."""
        filled, seed = rows[rows < self.rows_per_step], phase.config.seed

        def batch(step: int) -> GroupBatch:
            draws = step * self.rows_per_step + filled
            indexes = zip(shuffled(draws, self.count, seed).tolist(), draws.tolist(), strict=True)
            groups = [self.group(i, np.random.default_rng([seed, draw])) for i, draw in indexes]
            return self.collate(groups, len(rows))

        return batch

    def held_out(self, phase: Any, rows: np.ndarray) -> Iterable[GroupBatch]:
        return ()

    def collate(self, groups: Sequence[Group], rows: int) -> GroupBatch:
        shape = self.shape
        inputs = Inputs(*np.zeros((4, rows, shape.length), np.int32))
        numbers = np.full((rows, shape.size), ABSENT, np.int32)
        positives = np.full((rows, self.most_positives), ABSENT, np.int32)
        for row, group in enumerate(groups):
            if group.query:
                place(inputs, group.query, row, 0, 1)
            for part, (number, tokens) in enumerate(group.passages.items()):
                place(inputs, tokens, row, shape.query + part * shape.passage, 1)
                numbers[row, part] = number
            positives[row, : len(group.positives)] = group.positives
        return GroupBatch(inputs, numbers, positives)


class JudgedFeed(GroupFeed):
    """An epoch shows each positive once, with negatives drawn afresh from its query's."""

    def __init__(self, groups: Groups, batch_size: int, negatives: int):
        self.numbers: dict[str, int] = {}

        def numbered(texts: Sequence[str]) -> list[int]:
            return [self.numbers.setdefault(text, len(self.numbers)) for text in texts]

        self.positives = [numbered(good) for good, _ in groups.values()]
        self.negatives = [numbered(bad if negatives else ()) for _, bad in groups.values()]
        self.pairs = [(query, one) for query, own in enumerate(self.positives) for one in own]
        self.most_positives = max(map(len, self.positives))
        self.size = 1 + min(negatives, max(map(len, self.negatives)))
        super().__init__(len(self.pairs), batch_size)

    def draw(self, index: int, rng: np.random.Generator) -> tuple[int, list[int]]:
        query, positive = self.pairs[index]
        return query, [positive, *rng.permutation(self.negatives[query])[: self.size - 1].tolist()]


class BiEncoderFeed(JudgedFeed):
    def __init__(
        self,
        groups: Groups,
        batch_size: int,
        negatives: int,
        encode: Callable[[str, Sequence[str]], list[Tokens]],
    ):
        super().__init__(groups, batch_size, negatives)
        self._queries = encode("query", list(groups))
        self._passages = encode("passage", list(self.numbers))
        query, passage = (
            _row_length(max(len(one.ids) for one in own)) for own in (self._queries, self._passages)
        )
        self.shape = GroupShape(query, passage, self.size)

    def group(self, index: int, rng: np.random.Generator) -> Group:
        query, numbers = self.draw(index, rng)
        passages = {number: self._passages[number] for number in numbers}
        return Group(self._queries[query], passages, self.positives[query])


class CrossEncoderFeed(JudgedFeed):
    def __init__(self, groups: Groups, batch_size: int, negatives: int, template: Template):
        super().__init__(groups, batch_size, negatives)
        if self.size < 2:
            raise UserError(
                "A reranker learns from negatives, and there are none. Run `mine` first."
            )
        self._template = template
        self._queries, self._passages = template.ids(list(groups)), template.ids(list(self.numbers))
        sizes = np.array(
            [
                len(query) + len(self._passages[number])
                for query, good, bad in zip(
                    self._queries, self.positives, self.negatives, strict=True
                )
                for number in good + bad
            ]
        )
        excess = sizes - template.room(2)
        template.report_cuts(excess[excess > 0].tolist(), len(sizes))
        self.shape = GroupShape(
            0, _row_length(template.max_length + min(0, excess.max())), self.size
        )

    def group(self, index: int, rng: np.random.Generator) -> Group:
        query, numbers = self.draw(index, rng)
        pairs = {n: self._template.fit(self._queries[query], self._passages[n]) for n in numbers}
        return Group(None, pairs, ())


class CropFeed(GroupFeed):
    """A short and a long span of one stretch of a document. They may overlap, as in Contriever."""

    def __init__(
        self,
        documents: Sequence[str],
        batch_size: int,
        templates: Sequence[Template],
        prefixes: Sequence[str],
    ):
        self._templates = templates
        self._prefixes = templates[0].ids([prefix.rstrip() for prefix in prefixes])
        self._rooms = [t.room() - len(p) for t, p in zip(templates, self._prefixes, strict=True)]
        self._stretches: list[np.ndarray] = []
        short = 0
        for start in range(0, len(documents), _BLOCK):
            for ids in templates[0].ids(documents[start : start + _BLOCK]):
                if len(ids) < _SHORTEST_CROP:
                    short += 1
                    continue
                parts = np.array_split(
                    np.array(ids, np.int32), -(-len(ids) // (2 * self._rooms[1]))
                )
                self._stretches += parts
        if len(self._stretches) < 2:
            raise UserError(
                f"Too little text to crop: give documents of {_SHORTEST_CROP} tokens or more."
            )
        if short:
            log.warning("Left out %s documents of under %d tokens.", f"{short:,}", _SHORTEST_CROP)
        longest = max(map(len, self._stretches))
        query, passage = (
            _row_length(template.max_length - max(0, room - longest))
            for template, room in zip(templates, self._rooms, strict=True)
        )
        self.shape = GroupShape(query, passage, 1)
        super().__init__(len(self._stretches), batch_size)

    def group(self, index: int, rng: np.random.Generator) -> Group:
        ids = self._stretches[index]

        def crop(side: int, most: int) -> Tokens:
            most = max(1, min(most, self._rooms[side]))
            size = rng.integers(-(-most // 2), most + 1)
            start = rng.integers(len(ids) - size + 1)
            return self._templates[side].wrap(
                self._prefixes[side] + ids[start : start + size].tolist()
            )

        return Group(crop(0, len(ids) // 2), {index: crop(1, len(ids))}, [index])


def _row_length(longest: int) -> int:
    return _ROW_STEP * -(-int(longest) // _ROW_STEP)
