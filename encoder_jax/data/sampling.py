"""Chooses the documents that are held out, and the text from which a vocabulary is learned."""

import heapq
import math
import random
import re
import zlib
from collections.abc import Iterator

import numpy as np

from encoder_jax.data.shards import Source
from encoder_jax.runtime import progress_bar

# Up to so many shards are read whole. Of more, the beginnings of up to _MOST_SHARDS are read.
_WHOLE_SHARDS, _MOST_SHARDS, _MOST_CHARACTERS = 64, 1024, 2**31
_STRETCH = re.compile(r".{1,2048}(?=\s|\Z)|.{1,2048}", re.DOTALL)


def is_held_out(document: str | np.ndarray, share: float) -> bool:
    """Decided by content, so that copies of a document fall on the same side."""
    if not share:
        return False
    content = document.encode() if isinstance(document, str) else document.tobytes()
    return zlib.crc32(content) / 2**32 > 1 - share


def sample(source: Source, holdout: float, characters: int) -> list[str]:
    """Stretches of training text, drawn evenly from all of it, and the same every time."""
    draw, size = random.Random(0).random, 0
    kept: list[tuple[float, str]] = []  # Those with the highest draws.
    for document in _documents(source):
        for stretch in () if is_held_out(document, holdout) else _STRETCH.findall(document):
            heapq.heappush(kept, (draw(), stretch))
            size += len(stretch)
            while size > characters and len(kept) > 1:
                size -= len(heapq.heappop(kept)[1])
    # A corpus of one or two documents can lose them all to the held-out side.
    return [text for _, text in kept] if kept or not holdout else sample(source, 0.0, characters)


def _documents(source: Source) -> Iterator[str]:
    shards = [shard for shard in source.shards if shard.split == "train"]
    shards = shards[:: -(-len(shards) // _MOST_SHARDS)]
    with progress_bar("Sampling", unit=" characters", unit_scale=True, delay=2, leave=False) as bar:
        for shard in shards:
            left = _MOST_CHARACTERS / len(shards) if len(shards) > _WHOLE_SHARDS else math.inf
            for document in shard.read():
                yield document
                bar.update(len(document))
                if (left := left - len(document)) <= 0:
                    break
