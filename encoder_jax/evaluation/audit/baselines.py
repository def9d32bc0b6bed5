"""What can be scored without understanding: linear models over n-grams, and a word list."""

import collections
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from encoder_jax.datasets.examples import Dataset
from encoder_jax.evaluation.audit.cues import grams

_VECTORIZER = HashingVectorizer(analyzer=grams, n_features=2**18, binary=True, alternate_sign=False)


def ngram_predictions(train: Dataset, reported: Dataset) -> list[Any]:
    """From ridge regression on each text's words and word pairs; in tagging, the word alone."""
    kind, gold = train.task.kind, [example.label for example in train.examples]
    if kind == "tagging":
        return _commonest_tags(train, reported)
    if kind == "choice":
        return _best_options(train, reported)
    x, asked = _features(train), _features(reported)
    if kind == "multilabel":
        encoder = MultiLabelBinarizer()
        scores = Ridge().fit(x, encoder.fit_transform(gold)).predict(asked)
        return encoder.inverse_transform(scores.reshape(asked.shape[0], -1) > 0.5)
    return (
        (Ridge() if kind == "regression" else RidgeClassifier())
        .fit(x, gold)
        .predict(asked)
        .tolist()
    )


def _features(dataset: Dataset) -> Any:
    columns = zip(*(example.texts for example in dataset.examples), strict=True)
    return scipy.sparse.hstack([_VECTORIZER.transform(texts) for texts in columns], "csr")


def _best_options(train: Dataset, reported: Dataset) -> list[int]:
    def centred(dataset: Dataset) -> Any:
        """What tells each option from its rivals."""
        sizes = [len(example.options) for example in dataset.examples]
        blocks = [scipy.sparse.coo_array(np.eye(size) - 1 / size) for size in sizes]
        centring = scipy.sparse.block_diag(blocks, "csr")
        return centring @ _VECTORIZER.transform(o for e in dataset.examples for o in e.options)

    right = [index == e.label for e in train.examples for index in range(len(e.options))]
    scores = iter(Ridge().fit(centred(train), right).predict(centred(reported)))
    return [int(np.fromiter(scores, float, len(e.options)).argmax()) for e in reported.examples]


def _commonest_tags(train: Dataset, reported: Dataset) -> list[list[str]]:
    counts = collections.Counter(
        pair
        for example in train.examples
        for pair in zip(example.texts, example.label, strict=True)
    )
    tags = dict(pair for pair, _ in reversed(counts.most_common()))
    usual = collections.Counter(tag for _, tag in counts.elements()).most_common(1)[0][0]
    return [[tags.get(word, usual) for word in example.texts] for example in reported.examples]
