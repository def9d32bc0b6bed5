import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoder_jax.data import packing

from support import VOCABULARY, entries


def windows(stream, width):
    return np.pad(stream, (0, -len(stream) % width)).reshape(-1, width)


# As in RoBERTa, id 0 opens a document and is not padding.
@given(
    st.lists(st.lists(st.integers(5, 49), min_size=1, max_size=30), min_size=1, max_size=12),
    st.integers(8, 40),
)
def test_every_token_appears_once_inside_a_whole_example(docs, length):
    batch = packing.pack(windows(entries(*docs), length - 2), VOCABULARY._replace(start=0, pad=1))
    rebuilt, open_document = [], False
    for tokens, segments, positions, continues in zip(
        *batch.inputs[:3], batch.continues, strict=True
    ):
        assert (tokens[segments == 0] == 1).all()
        for segment in range(1, segments.max() + 1):
            piece = tokens[segments == segment].tolist()
            assert (piece[0], piece[-1]) == (0, 3) and len(piece) > 2
            assert positions[segments == segment].tolist() == list(range(len(piece)))
            rebuilt += piece[1:-1]
            open_document = continues
    assert rebuilt == [token for doc in docs for token in doc]
    assert not open_document or len(entries(*docs)) % (length - 2) == 1
    assert np.array_equal(batch.word_starts, batch.inputs.tokens >= 5)


def test_short_documents_fill_long_rows():
    batch = packing.pack(windows(entries(*[[7] * 40] * 500), 510), VOCABULARY)
    assert (batch.inputs.segments[:-1] > 0).mean() > 0.99


@pytest.mark.parametrize("kind", ["next_sentence", "sentence_order"])
def test_pair_labels_tell_the_truth(kind):
    # Ids count upwards through each document, with a full stop after every fourth.
    def stream(first):
        docs = np.arange(first, first + 12_000).reshape(-1, 100, 4)
        return entries(*(np.pad(doc, ((0, 0), (0, 1)), constant_values=5).ravel() for doc in docs))

    own = windows(stream(10), 37)[:-1]
    others = (
        windows(np.tile(stream(15_000), 2), 74)[: len(own)] if kind == "next_sentence" else None
    )
    batch = packing.pack_pairs(own, others, np.arange(len(own))[:, None], VOCABULARY)
    assert batch.pair_labels.mean() == pytest.approx(0.5, abs=0.07)
    clean = []
    for tokens, types, label in zip(
        batch.inputs.tokens, batch.inputs.types, batch.pair_labels, strict=True
    ):
        first, second = tokens[(types == 0) & (tokens > 5)], tokens[(types == 1) & (tokens > 5)]
        assert tokens[0] == 2 and tokens[types.argmax() - 1] == 3 and tokens[types == 1][-1] == 3
        if len(first) and len(second):
            assert (second[0] == first[-1] + 1) == (label == 0)
            if label:
                assert second[0] >= 15_000 if others is not None else first[0] == second[-1] + 1
            clean.append(tokens[types.argmax() - 2] == 5)
    # The first text ends with a sentence whatever the label, so that gives nothing away.
    assert np.mean(clean) > 0.95


@given(
    st.lists(st.lists(st.integers(5, 8), min_size=1, max_size=20), min_size=1, max_size=8),
    st.booleans(),
)
def test_pairs_from_any_documents_are_well_formed(docs, next_sentence):
    own = windows(entries(*docs, word_length=2), 9)
    batch = packing.pack_pairs(
        own, own[::-1] if next_sentence else None, np.arange(len(own))[:, None], VOCABULARY
    )
    for tokens, window in zip(batch.inputs.tokens.tolist(), own, strict=True):
        assert (tokens.count(2), tokens.count(3)) == ((1, 2) if (window > 3).any() else (0, 0))
