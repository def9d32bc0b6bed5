"""Ranks a corpus that is held in memory for many queries: exactly, by BM25, or again."""

import itertools
import logging
from collections.abc import Iterable, Sequence

import numpy as np
import regex

from encoder_jax import runtime, words
from encoder_jax.inference.model import Model
from encoder_jax.tokenizer.inputs import counting_losses

Ranking = list[tuple[int, float]]  # Each passage's index and score, the best first.
_BLOCK = 8192
# Korean has spaces, but writes particles as part of the word.
_JOINED = rf"[{words.UNSPACED}\p{{Hangul}}]"
_RUN = regex.compile(rf"{_JOINED}+", regex.V1)
_WORD = regex.compile(rf"[{words.LETTER}--{_JOINED}]{{2,}}", regex.V1)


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
        counting_losses(),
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
    """BM25 with the defaults of bm25s."""
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)
    index, corpus = bm25s.BM25(), _terms(passages)
    if not any(corpus):
        return [[] for _ in queries]
    index.index(corpus, show_progress=False)
    found, scores = index.retrieve(
        _terms(queries), k=min(depth, len(passages)), show_progress=False
    )
    # A passage that shares no word with the query was not found, wherever it was put.
    return [
        [hit for hit in _ranking(*own) if hit[1] > 0] for own in zip(found, scores, strict=True)
    ]


def _terms(texts: Sequence[str]) -> list[list[str]]:
    """Words, with English stems and stop words. Where words are not set apart, character pairs."""
    import bm25s.stopwords
    import Stemmer

    stem, common = Stemmer.Stemmer("english").stemWords, set(bm25s.stopwords.STOPWORDS_EN)

    def terms(text: str) -> list[str]:
        found = stem([word for word in _WORD.findall(text) if word not in common])
        for run in () if text.isascii() else _RUN.findall(text):
            characters = regex.findall(r"\X", run)
            found += [a + b for a, b in itertools.pairwise(characters)] or characters
            found += regex.findall(r"\p{Han}", run)  # Each has a meaning of its own.
        return found

    return [terms(words.folded(text)) for text in texts]


def reranked(
    model: Model, queries: Sequence[str], passages: Sequence[str], rankings: Sequence[Ranking]
) -> list[Ranking]:
    def score(pairs: Sequence[tuple[str, str]]) -> list[float]:
        scores: list[float] = []
        bar = runtime.progress_bar("Reranking", total=len(pairs), unit="pair", delay=2)
        with bar, counting_losses():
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
