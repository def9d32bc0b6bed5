"""Scores from 0 to 1, given a prediction for each example. The first of each kind leads."""

import collections
import re
import string
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import regex
import scipy.stats
import sklearn.metrics
from sklearn.preprocessing import MultiLabelBinarizer

from encoder_jax import words
from encoder_jax.datasets import labels
from encoder_jax.datasets.examples import Dataset

Scores = dict[str, float]
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)


def score(dataset: Dataset, predictions: Sequence[Any]) -> Scores:
    task, gold = dataset.task, [example.label for example in dataset.examples]
    assert len(gold) == len(predictions)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # One class, or a constant: the score is then 0.
        is_squad = task.kind == "span" and task.name != "span"
        scores = (
            _span(gold, predictions, True) if is_squad else _BY_KIND[task.kind](gold, predictions)
        )
        if "f1" in task.metrics:  # GLUE's is that of the second class.
            scores["f1"] = sklearn.metrics.f1_score(gold, predictions, pos_label=task.labels[1])
    return {name: float(np.nan_to_num(scores[name])) for name in task.metrics or scores}


def by_group(dataset: Dataset, predictions: Sequence[Any]) -> dict[str, dict[str, float]]:
    """Accuracy in each group; in classification, for each of its labels."""
    right = collections.defaultdict(list)
    for example, correct in zip(dataset.examples, credit(dataset, predictions), strict=True):
        label = f", {example.label}" if dataset.task.kind == "classification" else ""
        if example.group:
            right[example.group + label].append(correct)
    return {
        group: {"examples": len(marks), "accuracy": float(np.mean(marks))}
        for group, marks in sorted(right.items())
    }


def credit(dataset: Dataset, predictions: Sequence[Any]) -> list[bool]:
    pairs = zip(dataset.examples, predictions, strict=True)
    return [p is True if e.label is None else p == e.label for e, p in pairs]


def majority_baseline(train: Dataset, reported: Dataset) -> Scores:
    """The scores of always giving the commonest answer in `train`."""
    gold, kind = [example.label for example in train.examples], reported.task.kind

    def commonest(values: Any) -> Any:
        return collections.Counter(values).most_common(1)[0][0]

    if kind == "tagging":
        tag = commonest(tag for tags in gold for tag in tags)
        return score(reported, [[tag] * len(example.texts) for example in reported.examples])
    guess = "" if kind == "span" else np.mean(gold) if kind == "regression" else commonest(gold)
    return score(reported, [guess] * len(reported.examples))


def _classification(gold: Sequence[str], predicted: Sequence[str]) -> Scores:
    return {
        "accuracy": sklearn.metrics.accuracy_score(gold, predicted),
        "macro_f1": sklearn.metrics.f1_score(gold, predicted, average="macro"),
        "matthews": sklearn.metrics.matthews_corrcoef(gold, predicted),
    }


def _multilabel(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Scores:
    # scikit-learn takes a single column for one binary target, so there are two to spare.
    encoder = MultiLabelBinarizer(sparse_output=True).fit([*gold, *predicted, ["", " "]])
    tables = encoder.transform(gold), encoder.transform(predicted)
    used = range(2, len(encoder.classes_)) or None
    return {
        "f1": sklearn.metrics.f1_score(*tables, average="micro"),
        "macro_f1": sklearn.metrics.f1_score(*tables, labels=used, average="macro"),
        "exact_match": sklearn.metrics.accuracy_score(*tables),
    }


def _regression(gold: Sequence[float], predicted: Sequence[float]) -> Scores:
    enough = len(gold) > 1
    return {
        "spearman": scipy.stats.spearmanr(gold, predicted).statistic if enough else 0,
        "pearson": scipy.stats.pearsonr(gold, predicted).statistic if enough else 0,
        "rmse": sklearn.metrics.root_mean_squared_error(gold, predicted),
    }


def _tagging(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Scores:
    """Entities are exact spans with a type, as in conlleval."""
    scores = {}
    tags = {tag for sentence in gold for tag in sentence}
    if labels.marks_entities(tags) or tags == {"O"}:
        true, found = (
            {(number, *entity) for number, tags in enumerate(x) for entity in labels.entities(tags)}
            for x in (gold, predicted)
        )
        hits = len(true & found)
        scores = {
            "f1": 2 * hits / max(1, len(true) + len(found)),
            "precision": hits / max(1, len(found)),
            "recall": hits / max(1, len(true)),
        }
        gold, predicted = [*map(labels.to_iob2, gold)], [*map(labels.to_iob2, predicted)]
    return scores | {"accuracy": np.mean(np.concatenate(gold) == np.concatenate(predicted))}


def answer_scores(
    answers: Sequence[tuple[int, str]], predicted: str, official: bool = False
) -> tuple[float, float]:
    """SQuAD's F1 and exact match, against the closest of the gold answers.

    As in MLQA, any script's punctuation is ignored, and text without spaces counts by character.
    With `official`, answers in the Latin alphabet are compared exactly as SQuAD's script does.
    """
    texts = predicted, *(text for _, text in answers)
    official = official and not any(map(_OTHER_SCRIPT.search, texts))

    def tokens(text: str) -> list[str]:
        text = text.lower() if official else regex.sub(r"\p{P}", "", words.folded(text))
        return words.split(re.sub(r"\b(a|an|the)\b", " ", text.translate(_NO_PUNCTUATION)))

    def f1(true: list[str]) -> float:
        shared = (collections.Counter(true) & collections.Counter(given)).total()
        return 2 * shared / (len(true) + len(given)) if true or given else 1.0

    given, gold = tokens(predicted), [*filter(None, (tokens(text) for _, text in answers))] or [[]]
    return max(map(f1, gold)), float(given in gold)


def _span(gold: Sequence[Any], predicted: Sequence[str], official: bool = False) -> Scores:
    f1, exact = np.array(
        [answer_scores(*one, official) for one in zip(gold, predicted, strict=True)]
    ).T
    scores = {"f1": f1.mean(), "exact_match": exact.mean()}
    answerable = np.array(list(map(bool, gold)))
    if 0 < answerable.sum() < len(gold):
        scores |= {"has_answer_f1": f1[answerable].mean(), "no_answer_f1": f1[~answerable].mean()}
    return scores


def _last_word(_: Any, ranks: Sequence[Sequence[int]]) -> Scores:
    """A word ranks as its worst piece does. Only a word of one piece gets a single mask."""
    worst, pieces = np.array(list(map(max, ranks))), np.array(list(map(len, ranks)))
    return {
        "accuracy": np.mean(worst == 1),
        "mrr": np.mean(1 / worst),
        "median_rank": np.median(worst),
        "mean_pieces": pieces.mean(),
        "one_piece_accuracy": np.mean(worst[pieces == 1] == 1),
    }


_BY_KIND: dict[str, Callable[[Any, Any], dict[str, Any]]] = {
    "classification": _classification,
    "multilabel": _multilabel,
    "regression": _regression,
    "tagging": _tagging,
    "span": _span,
    "choice": lambda gold, predicted: {"accuracy": sklearn.metrics.accuracy_score(gold, predicted)},
    "minimal_pair": lambda _, preferred: {"accuracy": np.mean(preferred)},
    "last_word": _last_word,
}
