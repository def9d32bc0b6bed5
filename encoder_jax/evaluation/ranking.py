"""Scores an embedder, a reranker or both on judged queries, beside BM25."""

import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

from encoder_jax import paths, runtime
from encoder_jax.datasets.overlap import Overlap
from encoder_jax.datasets.retrieval import RetrievalData
from encoder_jax.inference.model import Model
from encoder_jax.retrieval import ranking
from encoder_jax.retrieval.ranking import Ranking

_MEASURES = {"ndcg@10": "nDCG@10", "recall@100": "R@100", "mrr@10": "RR@10"}
_KEPT = 100

Run = Mapping[str, Mapping[str, float]]  # For each query's id, each passage's score, in order.


def report(
    judged: RetrievalData,
    embedder: Model | None,
    reranker: Model | None,
    depth: int,
    run_file: paths.Path | None = None,
    overlap: Overlap | None = None,
) -> dict[str, Any]:
    """Without an embedder, it is BM25's results that are reranked."""
    given, judged = judged, judged.where(overlap.scored) if overlap else judged
    queries, passages = list(judged.queries.values()), list(judged.passages.values())
    kept = max(_KEPT, depth)
    if reranker:
        reranker.rerank_each([])  # A wrong model is refused before the corpus is embedded.
    found = _without_itself(judged, ranking.by_words(queries, passages, kept + 1), kept)
    result: dict[str, Any] = {"data": judged.name, "examples": len(queries), "partial": False}
    result |= {"passages": len(passages), "bm25": scores(judged, _as_run(judged, found))}
    if embedder:
        found = ranking.by_vectors(embedder, queries, passages, kept + 1)
        found = _without_itself(judged, found, kept)
    if reranker:
        result |= {"before_reranking": scores(judged, _as_run(judged, found)), "depth": depth}
        heads = ranking.reranked(reranker, queries, passages, [own[:depth] for own in found])
        found = [_joined(head, own[depth:]) for head, own in zip(heads, found, strict=True)]
    run = _as_run(judged, found)
    if run_file and runtime.current_hosts().leads:
        paths.write_atomically(run_file, _trec(run))
    if overlap:
        result["overlap"] = overlap.summary()
        if (unseen := overlap.unseen) is not None:
            result["overlap"]["metrics_without"] = scores(given.where(unseen), run)
    return result | {"metrics": scores(judged, run)}


def scores(judged: RetrievalData, run: Run) -> dict[str, float]:
    """A query for which nothing was found scores 0."""
    import ir_measures

    measures = {name: ir_measures.parse_measure(theirs) for name, theirs in _MEASURES.items()}
    own = {query: run.get(query, {}) for query in judged.grades}
    values = ir_measures.calc_aggregate(measures.values(), dict(judged.grades), own)
    return {name: float(values[measure]) for name, measure in measures.items()}


def _without_itself(judged: RetrievalData, rankings: Sequence[Ranking], kept: int) -> list[Ranking]:
    """In ArguAna and Quora, each query is also in the corpus, under the same id."""
    keys = list(judged.passages)
    return [
        [h for h in own if keys[h[0]] != key or query not in judged.passages[key]][:kept]
        for (key, query), own in zip(judged.queries.items(), rankings, strict=True)
    ]


def _joined(head: Ranking, tail: Ranking) -> Ranking:
    """Scores of two models do not compare, so the rest is counted down from the lowest logit."""
    return head + [(index, head[-1][1] - place) for place, (index, _) in enumerate(tail, 1)]


def _as_run(judged: RetrievalData, rankings: Sequence[Ranking]) -> Run:
    keys = list(judged.passages)
    return {
        query: {keys[index]: score for index, score in own}
        for query, own in zip(judged.queries, rankings, strict=True)
    }


def _trec(run: Run) -> str:
    def word(key: str) -> str:
        return "".join(urllib.parse.quote(c) if c.isspace() else c for c in key)

    return "".join(
        f"{word(query)} Q0 {word(passage)} {rank} {score!r} encoder_jax\n"
        for query, own in run.items()
        for rank, (passage, score) in enumerate(own.items(), 1)
    )
