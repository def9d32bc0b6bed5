"""Builds a FAISS index over the chunks of a corpus, and searches it."""

import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from encoder_jax import paths
from encoder_jax.datasets.passages import Passage, Passages
from encoder_jax.datasets.reading import Reading, checked_reading
from encoder_jax.errors import RunError, UserError
from encoder_jax.files.sources import Data
from encoder_jax.inference.model import Model, as_model
from encoder_jax.retrieval import extra
from encoder_jax.retrieval.vectors import MANIFEST, VECTORS, VectorFolder
from encoder_jax.runtime import progress_bar
from encoder_jax.tokenizer.inputs import checked
from encoder_jax.validation import require

MOST_EXACT = 50_000  # Chunks. A larger corpus gets an HNSW graph.
EFFORT = 128
_FORMAT, _CHUNKS, _OFFSETS, _FAISS = (
    "encoder_jax index",
    "chunks.jsonl",
    "offsets.npy",
    "index.faiss",
)
_LINKS, _BUILD_EFFORT, _BLOCK = 32, 80, 8192


@dataclasses.dataclass(frozen=True)
class Hit:
    """A document's best chunk, which begins at character `start`."""

    id: str
    score: float  # The embedder's similarity, or the reranker's logit.
    text: str
    start: int


def index(
    model: Model | paths.PathLike,
    data: Data,
    out: paths.PathLike,
    *,
    method: Literal["auto", "exact", "approximate"] = "auto",
    text_column: str = "",
    split: str | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Does what `encoder-jax index` does, and returns what it prints with `--json`."""
    require(
        method in ("auto", "exact", "approximate"), "method", method, "auto, exact or approximate"
    )
    extra.require()
    folder, passages = (
        VectorFolder(out, _FORMAT, _CHUNKS),
        Passages(data, checked_reading(reading, text_column), split),
    )
    opened = as_model(model)

    def work(block: Sequence[Passage]) -> tuple[np.ndarray, Sequence[str]]:
        chunks: list[dict[str, Any]] = [
            {"id": one.id, "start": start, "text": one.text[start:stop]}
            for one, spans in zip(block, opened.chunks(one.text for one in block), strict=True)
            for start, stop in spans
            if one.text  # An empty one is near every query.
        ]
        vectors = opened.comparable(opened.embed(chunk["text"] for chunk in chunks))
        return vectors, [json.dumps(chunk, ensure_ascii=False) for chunk in chunks]

    with folder.claimed(opened, passages, method=method) as manifest:
        if not manifest["finished"]:
            folder.fill(manifest, passages, work)
            exact = method == "exact" or (method == "auto" and manifest["rows"] <= MOST_EXACT)
            _write_search_files(folder, exact)
            manifest["exact"] = exact
            folder.finish(manifest, _OFFSETS, _FAISS)
        (folder.path / VECTORS).unlink(missing_ok=True)  # FAISS has its own copy.
    counts = {"texts": manifest["texts"], "chunks": manifest["rows"], "exact": manifest["exact"]}
    return {"folder": str(out), **counts}


def faiss_index(vectors: np.ndarray, exact: bool) -> Any:
    import faiss

    description = "Flat" if exact else f"HNSW{_LINKS}"
    built: Any = faiss.index_factory(vectors.shape[1], description, faiss.METRIC_INNER_PRODUCT)
    if not exact:
        built.hnsw.efConstruction = _BUILD_EFFORT
    with progress_bar("Indexing", total=len(vectors), unit="chunk", delay=2) as bar:
        for start in range(0, len(vectors), _BLOCK):
            built.add(np.array(vectors[start : start + _BLOCK]))
            bar.update(built.ntotal - start)
    return built


def nearest(built: Any, vectors: np.ndarray, count: int, effort: int = EFFORT) -> Any:
    """The scores and rows of each vector's neighbours. Where there are too few, the row is -1."""
    import faiss

    if not hasattr(built, "hnsw"):
        return built.search(vectors, count)
    options = faiss.SearchParametersHNSW()
    options.efSearch = max(effort, count)
    return built.search(vectors, count, params=options)


def _write_search_files(folder: VectorFolder, exact: bool) -> None:
    import faiss

    with folder.lines.open("rb") as lines:
        np.save(folder.path / _OFFSETS, np.cumsum(np.fromiter(map(len, lines), np.int64)))
    built = faiss_index(np.load(folder.path / VECTORS, mmap_mode="r"), exact)
    try:
        faiss.write_index(built, str(folder.path / _FAISS))
    except RuntimeError as error:
        raise RunError(f"Cannot write {folder.path / _FAISS}: {error}") from None
    for name in _OFFSETS, _FAISS:
        with (folder.path / name).open("ab") as file:
            os.fsync(file.fileno())


class Index:
    """An index with the model that made it. Name `model` only if that has moved."""

    def __init__(self, folder: paths.PathLike, model: Model | paths.PathLike | None = None):
        extra.require()
        self._folder = VectorFolder(folder, _FORMAT, _CHUNKS)
        manifest = self._sound_manifest()
        try:
            opened = as_model(model or manifest["model"])
        except UserError as error:
            if model:
                raise
            raise UserError(
                f"{error} That model made the index. If it has moved, give --model."
            ) from None
        if opened.fingerprint != manifest["fingerprint"]:
            raise UserError(
                f"{folder} was made with {manifest['model']}, and {opened.name} does not have the "
                "weights that it had then. Use that model, or build a new index."
            )
        self.model = opened.with_embedder(**manifest["embedder"])
        import faiss

        try:
            self._built = faiss.read_index(str(self._folder.path / _FAISS))
            self._ends = np.load(self._folder.path / _OFFSETS, mmap_mode="r")
        except (RuntimeError, ValueError):
            raise self._folder.damaged(f"{_FAISS} or {_OFFSETS}") from None

    def search(
        self,
        queries: Iterable[str],
        top_k: int = 10,
        *,
        reranker: Model | paths.PathLike | None = None,
        depth: int = 100,
        effort: int = EFFORT,
    ) -> list[list[Hit]]:
        """Each query's best documents. A reranker sees `depth` of them, or `top_k` if more."""
        for name, value in ("top_k", top_k), ("depth", depth), ("effort", effort):
            require(value >= 1, name, value, "at least 1")
        queries = checked(queries)
        require(all(map(str.strip, queries)), "a query", "", "at least one word")
        vectors = self.model.comparable(self.model.embed(queries, kind="query"))
        count = max(top_k, depth) if reranker else top_k
        found = [self._documents(vector, count, effort) for vector in vectors]
        if reranker:
            pairs = [(q, hit.text) for q, hits in zip(queries, found, strict=True) for hit in hits]
            logits = iter(as_model(reranker).rerank_each(pairs).tolist())
            found = [[dataclasses.replace(h, score=next(logits)) for h in hits] for hits in found]
        return [sorted(hits, key=lambda hit: -hit.score)[:top_k] for hits in found]

    def _documents(self, vector: np.ndarray, count: int, effort: int) -> list[Hit]:
        """Several of the nearest chunks may be of one document, so it may have to ask again."""
        total, asked = self._built.ntotal, count
        while True:
            (scores,), (rows,) = nearest(self._built, vector[None], min(asked, total), effort)
            best: dict[str, Hit] = {}
            for hit in self._hits(rows[rows >= 0], scores[rows >= 0]):
                best.setdefault(hit.id, hit)
            if len(best) >= count or asked >= total:
                return list(best.values())[:count]
            asked *= 4

    def _hits(self, rows: np.ndarray, scores: np.ndarray) -> Iterable[Hit]:
        with self._folder.lines.open("rb") as file:
            for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
                file.seek(self._ends[row - 1] if row else 0)
                try:
                    yield Hit(score=score, **json.loads(file.readline()))
                except (ValueError, TypeError):
                    raise self._folder.damaged(_CHUNKS) from None

    def _sound_manifest(self) -> dict[str, Any]:
        path, manifest = self._folder.path, self._folder.manifest()
        if not manifest:
            raise UserError(
                f"{path} is not an index: it has no {MANIFEST}. Build one with `index`."
            )
        if not manifest["finished"]:
            raise UserError(
                f"The index in {path} is unfinished, at {manifest['done']:,} of "
                f"{manifest['texts']:,} texts. Repeat the `index` command to resume it."
            )
        self._folder.require_whole(manifest)
        return manifest
