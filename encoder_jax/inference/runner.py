"""Runs a network over sequences of any length with a handful of compiled shapes."""

import collections
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from encoder_jax.batch import Inputs
from encoder_jax.inference.sequences import Tokens
from encoder_jax.model.network import Architecture, Blueprint, Params
from encoder_jax.runtime import progress_bar

_SHORT_ROW, _ROW = 32, 128
_FEW_VECTORS, _VECTORS = 8, 128

Placement = tuple[int, int, int]  # A sequence's index, its row and its first column.


class Runner:
    def __init__(self, architecture: Architecture, params: Params):
        self.architecture, self.params = architecture, params
        self.blueprint = Blueprint(architecture.build)
        self._batch_tokens = 2048 if jax.default_backend() == "cpu" else 16384
        self._encode = jax.jit(self._layer_outputs, static_argnums=2)
        self._score = jax.jit(self._head_outputs, static_argnums=2)

    def encode(
        self, sequences: Sequence[Tokens], layers: tuple[int, ...] = (-1,)
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each sequence's index and [layers, tokens, width] outputs, longest first."""
        with progress_bar(
            "Encoding", total=len(sequences), unit="input", delay=2, leave=False
        ) as bar:
            for shape, placements in plan_batches(
                [len(s.ids) for s in sequences], self._batch_tokens
            ):
                inputs = Inputs(*np.zeros((4, *shape), np.int32))
                for segment, (index, row, column) in enumerate(placements, 1):
                    place(inputs, sequences[index], row, column, segment)
                outputs = np.asarray(self._encode(self.params, inputs, layers))
                for index, row, column in placements:
                    yield index, outputs[:, row, column : column + len(sequences[index].ids)]
                bar.update(len(placements))

    def vectors(
        self, sequences: Sequence[Tokens], positions: Sequence[Sequence[int]]
    ) -> np.ndarray:
        """The last layer at the given positions of each sequence, joined in input order."""
        found = {
            index: outputs[0, list(positions[index])] for index, outputs in self.encode(sequences)
        }
        none = np.zeros((0, self.architecture.encoder.width), np.float32)
        return np.concatenate([none, *(found[index] for index in range(len(sequences)))])

    def head(self, kind: str, vectors: np.ndarray) -> Iterator[np.ndarray]:
        """Each vector's logits; from the "language" head, log-probabilities."""
        size = _FEW_VECTORS if len(vectors) <= _FEW_VECTORS else _VECTORS
        for start in range(0, len(vectors), size):
            chunk = vectors[start : start + size]
            padded = np.pad(chunk, ((0, size - len(chunk)), (0, 0)))
            yield from np.asarray(self._score(self.params, padded, kind))[: len(chunk)]

    def _layer_outputs(self, params: Params, inputs: Inputs, layers: tuple[int, ...]) -> jax.Array:
        outputs = self.blueprint.assemble(params).encoder.layer_outputs(inputs)
        return jax.numpy.stack([outputs[layer] for layer in layers]).astype(np.float32)

    def _head_outputs(self, params: Params, vectors: jax.Array, kind: str) -> jax.Array:
        network = self.blueprint.assemble(params)
        if kind != "language":
            return network.label_logits(kind, vectors)
        return jax.nn.log_softmax(
            network.token_logits(vectors[None])[0, :, : self.architecture.encoder.vocab_size]
        )


def place(inputs: Inputs, sequence: Tokens, row: int, column: int, segment: int) -> None:
    length = len(sequence.ids)
    for array, values in zip(
        inputs, (sequence.ids, segment, np.arange(length), sequence.types), strict=True
    ):
        array[row, column : column + length] = values


def plan_batches(
    lengths: Sequence[int], batch_tokens: int
) -> Iterator[tuple[tuple[int, int], list[Placement]]]:
    """Packs sequences into rows whose length is a power of two: a full batch, or a single row."""
    queue = collections.deque(sorted(range(len(lengths)), key=lambda index: -lengths[index]))
    waiting = sum(lengths)
    while queue:
        length = (
            _SHORT_ROW
            if waiting <= _SHORT_ROW
            else max(_ROW, 1 << (lengths[queue[0]] - 1).bit_length())
        )
        rows = max(1, batch_tokens // length) if 2 * waiting >= batch_tokens else 1
        placements = []
        for row in range(rows):
            column = 0
            # The longest that fit, then the shortest to fill the gap.
            for end, take in (0, queue.popleft), (-1, queue.pop):
                while queue and column + lengths[queue[end]] <= length:
                    placements.append((take(), row, column))
                    column += lengths[placements[-1][0]]
            waiting -= column
        yield (rows, length), placements
