"""Tests whether a score rests on shortcuts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from encoder_jax import paths
from encoder_jax.datasets.benchmarks import KINDS, find_task
from encoder_jax.datasets.examples import Dataset
from encoder_jax.datasets.reading import Reading
from encoder_jax.datasets.source import LabelledSource, cut, partial_input
from encoder_jax.errors import UserError
from encoder_jax.evaluation import evaluating, matching, metrics
from encoder_jax.evaluation.audit import baselines
from encoder_jax.evaluation.audit.conclusions import conclude
from encoder_jax.evaluation.audit.cues import Cue, CueTable, words
from encoder_jax.files.sources import Data
from encoder_jax.inference.model import Model, as_model

_CUES_OF_EACH_LENGTH = 5


def audit(
    model: Model | paths.PathLike,
    task: str,
    data: Data,
    *,
    train_data: Data = None,
    split: str | None = None,
    reading: Reading | None = None,
    cue: Sequence[str] = (),
    hans: Data = None,
    adversarial: Data = None,
) -> dict[str, Any]:
    """Does what `encoder-jax audit` does, and returns what it prints with `--json`."""
    spec = find_task(task)
    if spec.kind not in KINDS:
        raise UserError(f"{spec.name} has no labels to audit. Use `evaluate`.")
    if cue and spec.kind not in ("classification", "choice"):
        raise UserError("--cue applies to classification and choice tasks.")
    if any(not 1 <= len(words(phrase)) <= 2 for phrase in cue):
        raise UserError("Each --cue must be one or two words; n't counts as a word.")
    source = LabelledSource(spec, data, reading)
    model = as_model(model)
    source.task = spec = evaluating.as_predicted(spec, model)
    source.roles = model.roles
    reported = source.read(split)
    trained_on = evaluating.was_trained_on(model, reported)
    trainable = source if train_data is None else LabelledSource(spec, train_data, reading)
    trainable.roles = model.roles
    has_train = train_data is not None or source.has("train")
    # Without training data, the baselines learn from one half and all is scored on the other.
    train, reported = (
        (trainable.read("train"), reported) if has_train else cut(reported, 0.5, "the audit")
    )
    train = matching.respelt(train, reported)
    challenges = {} if hans is None else {"hans": LabelledSource(find_task("hans"), hans).read()}
    if (adversarial := _beside_arct(source) if adversarial is None else adversarial) is not None:
        harder = LabelledSource(
            dataclasses.replace(spec, sizes={}, folder=""), adversarial, reading
        )
        name = (split or source.reported_split()) if harder.data.has_splits else None
        challenges["adversarial"] = harder.read(name)

    predictions = evaluating.predict(model, reported)
    result = evaluating.report(model, reported, predictions)
    result |= {"train": train.summary(), "majority": metrics.majority_baseline(train, reported)}
    result["trained_on"] = trained_on
    result["baselines"] = _baselines(model, train, reported)
    if reported.task.kind in ("classification", "choice"):
        result |= _cues(train, reported, predictions, cue)
    seen = evaluating.seen_by(model, reported)
    if has_train:
        seen = seen.plus(reported.task.kind, train.contents, reported.contents)
    if len(seen.hashes):
        overlap = reported.overlap(seen, include_seen=True)
        result["overlap"] = evaluating.describe_overlap(reported, overlap, predictions)
    for name, dataset in challenges.items():
        result[name] = evaluating.report(model, dataset, evaluating.predict(model, dataset))
    return result | {"conclusion": conclude(result)}


def _beside_arct(source: LabelledSource) -> paths.Path | None:
    if source.task.name != "arct" or not source.data.is_folder:
        return None
    path = paths.resolve(source.name)
    folders = [path / "adversarial", *[path.parent / "adversarial"] * (path.name == "original")]
    return next((folder for folder in folders if folder.is_dir()), None)


def _baselines(model: Model, train: Dataset, reported: Dataset) -> dict[str, metrics.Scores]:
    kind, found = reported.task.kind, {}
    views = {"choice": {"second": "options"}, "span": {"second": "context"}, "tagging": {}}
    is_pair = len(reported.examples[0].texts) == 2
    parts = views.get(kind, {"first": "first text", "second": "second text"} if is_pair else {})
    if kind not in ("span", "choice"):
        name = "each word's commonest tag" if kind == "tagging" else "n-grams, whole input"
        found[name] = metrics.score(reported, baselines.ngram_predictions(train, reported))
    for only, name in parts.items():
        seen, asked = partial_input(train, only), partial_input(reported, only)
        if kind != "span":
            guesses = baselines.ngram_predictions(seen, asked)
            found[f"n-grams, {name} only"] = metrics.score(asked, guesses)
        found[f"the model, {name} only"] = metrics.score(asked, evaluating.predict(model, asked))
    return found


def _cues(
    train: Dataset, reported: Dataset, predictions: Sequence[Any], phrases: Sequence[str]
) -> dict[str, Any]:
    """Cues are found in the training data, and then tried on the reported split."""
    seen, asked = CueTable(train.examples), CueTable(reported.examples)
    cues: list[Cue] = [seen.given(phrases)] if phrases else []
    cues += seen.strongest(_CUES_OF_EACH_LENGTH)
    rows = [
        {"cue": " | ".join(sorted(cue.grams)), "label": cue.label}
        | {"train": seen.figures(cue), "reported": asked.figures(cue)}
        for cue in cues
    ]
    marks: dict[str, list[bool]] = {"helps": [], "misleads": [], "absent": []}
    right = metrics.credit(reported, predictions)
    for example, label, correct in zip(
        reported.examples, asked.suggestions(cues), right, strict=True
    ):
        case = "absent" if label is None else "helps" if label == example.label else "misleads"
        marks[case].append(correct)
    return {
        "cues": rows,
        "where_a_cue": {
            case: {"examples": len(found), "accuracy": sum(found) / len(found)}
            for case, found in marks.items()
            if found
        },
    }
