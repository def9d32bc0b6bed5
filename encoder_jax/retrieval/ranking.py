"""Ranks a corpus that is held in memory for many queries: exactly, by BM25, or again."""

import itertools
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from encoder_jax import runtime
from encoder_jax.data.sequences import counting_cuts
from encoder_jax.inference.model import Model

Ranking = list[tuple[int, float]]  # Each passage's index and score, the best first.
_BLOCK = 8192


def by_vectors(
    model: Model, queries: Sequence[str], passages: Sequence[str], depth: int
) -> list[Ranking]:
    """Each host embeds its share of the corpus, and holds one block of vectors at a time."""
    import faiss

    hosts = runtime.current_hosts()
    asked = model.comparable(model.embed(queries, kind="query"))
    best = faiss.ResultHeap(len(queries), depth, keep_max=True)
    share = np.arange(hosts.index, len(passages), hosts.count)
    with (
        runtime.progress_bar("Embedding", total=len(share), unit="text", delay=2) as bar,
        counting_cuts(),
    ):
        for block in np.split(share, range(_BLOCK, len(share), _BLOCK)) if len(share) else ():
            vectors = model.comparable(model.embed(passages[index] for index in block))
            scores, found = faiss.knn(
                asked, vectors, min(depth, len(block)), faiss.METRIC_INNER_PRODUCT
            )
            best.add_result(scores, block[found])
            bar.update(len(block))
    best.finalize()
    own = [_ranking(found, scores) for found, scores in zip(best.I, best.D, strict=True)]
    return [
        _sorted(itertools.chain(*parts))[:depth] for parts in zip(*hosts.gather(own), strict=True)
    ]


def by_words(queries: Sequence[str], passages: Sequence[str], depth: int) -> list[Ranking]:
    """BM25 with the defaults of bm25s, and English stems and stop words."""
    import bm25s
    import Stemmer

    logging.getLogger("bm25s").setLevel(logging.WARNING)

    def words(texts: Sequence[str]) -> list[list[str]]:
        stemmer = Stemmer.Stemmer("english")
        return bm25s.tokenize(list(texts), stemmer=stemmer, return_ids=False, show_progress=False)

    index, corpus = bm25s.BM25(), words(passages)
    if not any(corpus):
        return [[] for _ in queries]
    index.index(corpus, show_progress=False)
    found, scores = index.retrieve(words(queries), k=min(depth, len(passages)), show_progress=False)
    # A passage that shares no word with the query was not found, wherever it was put.
    return [
        [hit for hit in _ranking(*own) if hit[1] > 0] for own in zip(found, scores, strict=True)
    ]


def reranked(
    model: Model, queries: Sequence[str], passages: Sequence[str], rankings: Sequence[Ranking]
) -> list[Ranking]:
    def score(pairs: Sequence[tuple[str, str]]) -> list[float]:
        scores: list[float] = []
        bar = runtime.progress_bar("Reranking", total=len(pairs), unit="pair", delay=2)
        with bar, counting_cuts():
            for start in range(0, len(pairs), _BLOCK):
                scores += model.rerank_each(pairs[start : start + _BLOCK]).tolist()
                bar.update(len(scores) - bar.n)
        return scores

    pairs = [(q, passages[i]) for q, own in zip(queries, rankings, strict=True) for i, _ in own]
    logits = iter(runtime.current_hosts().map(score, pairs))
    return [_sorted((index, next(logits)) for index, _ in own) for own in rankings]


def _ranking(found: np.ndarray, scores: np.ndarray) -> Ranking:
    return _sorted(hit for hit in zip(found.tolist(), scores.tolist(), strict=True) if hit[0] >= 0)


def _sorted(hits: Iterable[tuple[int, float]]) -> Ranking:
    return sorted(hits, key=lambda hit: (-hit[1], hit[0]))
