"""Sets approximate search beside exact, and measures the memory of `embed` as a corpus grows.

    python benchmarks/search.py --data WIKIPEDIA --model M --workdir runs/search

A passage is 40 words in a row from an article. A query is 12 words that follow one, and so are in
none. The vectors stay in the workdir, so a second run only repeats the timing.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import encoder_jax
from encoder_jax.datasets.passages import Passages
from encoder_jax.retrieval import index

WORDS, QUERY_WORDS, FROM_EACH, QUERIES = 40, 12, 30, 500


def cuts(data: str) -> Iterator[tuple[str, str]]:
    for article in Passages(data):
        words, size = article.text.split(), WORDS + QUERY_WORDS
        for start in range(0, len(words) - size, size)[:FROM_EACH]:
            part = words[start : start + size]
            yield " ".join(part[:WORDS]), " ".join(part[WORDS:])


def embedded(model: str, texts: list[str], workdir: Path) -> np.ndarray:
    """Through the command line, so that the peak is that of a user's process."""
    file, out, note = (workdir / f"{len(texts)}{end}" for end in (".txt", "", ".json"))
    if not note.exists():
        file.write_text("\n".join(texts))
        flags = ["embed", "--model", model, "--input", file, "--out", out]
        child = subprocess.Popen([sys.executable, "-m", "encoder_jax", *flags])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("`embed` failed.")
        note.write_text(json.dumps(usage.ru_maxrss // 1024))
    print(f"embed, {len(texts):,} passages: peak memory {note.read_text()} MiB", flush=True)
    return np.load(out / "vectors.npy", mmap_mode="r")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3, help="0 only embeds")
    flags = parser.parse_args()
    flags.workdir.mkdir(parents=True, exist_ok=True)
    passages, after = map(
        list, zip(*itertools.islice(cuts(flags.data), flags.passages), strict=True)
    )
    embedded(flags.model, passages[: len(passages) // 10], flags.workdir)
    vectors = embedded(flags.model, passages, flags.workdir)
    if not flags.rounds:
        return
    queries = encoder_jax.load(flags.model).embed(after[:: len(after) // QUERIES], "query")
    exact, approximate = (index.faiss_index(vectors, exact) for exact in (True, False))

    def search(built: object, batches: list[np.ndarray], effort: int) -> tuple[float, np.ndarray]:
        began = time.perf_counter()
        rows = [index.nearest(built, batch, 10, effort)[1] for batch in batches]
        return (time.perf_counter() - began) / len(queries), np.concatenate(rows)

    ways = ("one at a time", list(queries[:, None])), ("all at once", [queries])
    for (name, batches), effort in itertools.product(ways, (64, 96, index.EFFORT)):
        rounds = [
            (*search(exact, batches, effort), *search(approximate, batches, effort))
            for _ in range(flags.rounds)
        ]
        slow, wanted, fast, found = zip(*rounds, strict=True)
        ratios = np.divide(slow, fast)
        recall = (found[0][:, :, None] == wanted[0][:, None]).any(1).mean()
        print(
            f"{name}, effort {effort}: exact {1000 * statistics.median(slow):.2f} ms a query, "
            f"approximate {1000 * statistics.median(fast):.2f} ms; {np.median(ratios):.1f}× "
            f"({ratios.min():.1f} to {ratios.max():.1f}), recall@10 {recall:.3f}"
        )


if __name__ == "__main__":
    main()
