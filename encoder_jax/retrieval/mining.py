"""Finds hard negatives: passages that rank well for a query and are not known to answer it."""

import json
import math
from typing import Any

import numpy as np

from encoder_jax import paths, runtime
from encoder_jax.datasets.passages import Passages
from encoder_jax.datasets.reading import Reading
from encoder_jax.datasets.retrieval import RetrievalSource
from encoder_jax.files.sources import Data
from encoder_jax.inference.model import Model, as_model
from encoder_jax.retrieval import extra, ranking
from encoder_jax.runtime import log
from encoder_jax.validation import require


def mine(
    model: Model | paths.PathLike,
    data: Data,
    out: paths.PathLike,
    *,
    count: int = 15,
    ranks: tuple[int, int] = (10, 210),
    corpus: Data = None,
    reranker: Model | paths.PathLike | None = None,
    margin: float = 0.0,
    seed: int = 0,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Does what `encoder-jax mine` does, and returns what it prints with `--json`."""
    first, last = ranks
    require(1 <= first <= last, "ranks", ranks, "a first and a last rank, from 1")
    require(count >= 1, "count", count, "at least 1")
    require(seed >= 0, "seed", seed, "at least 0")
    require(math.isfinite(margin), "margin", margin, "a number")
    extra.require()
    file = paths.new_file(out)
    judged = RetrievalSource(data, reading).read("train")
    encoding = Reading(encoding=reading.encoding if reading else "")
    more = () if corpus is None else (passage.text for passage in Passages(corpus, encoding))
    passages = list(filter(None, dict.fromkeys([*judged.passages.values(), *more])))
    require(first <= len(passages), "the first rank", first, f"within the {len(passages)} passages")
    groups, embedder = judged.groups(), as_model(model)
    if judge := reranker and as_model(reranker):
        judge.rerank_each([])  # A wrong model is refused before the corpus is embedded.
    queries, numbers = list(groups), {text: index for index, text in enumerate(passages)}
    found = ranking.by_vectors(embedder, queries, passages, min(last, len(passages)))
    known = [_known(*groups[q], own, passages) for q, own in zip(queries, found, strict=True)]
    rng = np.random.default_rng(seed)
    # A cross-encoder is slow, so it sees twice the number wanted and not the whole range.
    drawn = [
        rng.permutation([i for i, _ in own[first - 1 :] if i not in skip])[
            : count * (2 if judge else 1)
        ].tolist()
        for own, skip in zip(found, known, strict=True)
    ]
    candidates = sum(map(len, drawn))
    if judge:
        positives = [[numbers[text] for text in groups[query][0]] for query in queries]
        drawn = _confirmed_negatives(judge, queries, passages, positives, drawn, margin)
    lines = [
        {"query": query, "pos": good, "neg": [*bad, *(passages[i] for i in own[:count])]}
        for (query, (good, bad)), own in zip(groups.items(), drawn, strict=True)
    ]
    if short := sum(len(own) < count for own in drawn):
        log.warning("%d queries got fewer than %d negatives. Try wider --ranks.", short, count)
    if runtime.current_hosts().leads:
        paths.write_atomically(
            file, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        )
    return {
        "out": str(out),
        "queries": len(queries),
        "negatives": sum(min(count, len(own)) for own in drawn),
        "rejected": candidates - sum(map(len, drawn)),
    }


def _known(
    good: list[str], bad: list[str], found: ranking.Ranking, passages: list[str]
) -> set[int]:
    """A corpus may hold a positive with its title in front."""
    return {i for i, _ in found if passages[i] in bad or passages[i].endswith(tuple(good))}


def _confirmed_negatives(
    judge: Model,
    queries: list[str],
    passages: list[str],
    positives: list[list[int]],
    candidates: list[list[int]],
    margin: float,
) -> list[list[int]]:
    """The candidates whose logit is more than `margin` below that of the best positive."""
    pairs = list(zip(positives, candidates, strict=True))
    both = [[(index, 0.0) for index in good + own] for good, own in pairs]
    kept = []
    for (good, own), hits in zip(
        pairs, ranking.reranked(judge, queries, passages, both), strict=True
    ):
        logits = dict(hits)
        ceiling = max(logits[index] for index in good) - margin
        kept.append([index for index in own if logits[index] < ceiling])
    return kept
