"""GLUE's two averages. Both are of dev scores here; the published ones are of test scores."""

from collections.abc import Mapping
from statistics import mean
from typing import Any

from encoder_jax.datasets.benchmarks import GLUE

MISMATCHED = "mnli_mismatched"


def averages(results: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """`results` has each task's `metrics`, with the leading one first, and whether it is `partial`.

    An average is None unless every task that it covers was run on all its data.
    """
    whole = {name: dict(r["metrics"]) for name, r in results.items() if not r["partial"]}
    columns = [*(name for name in GLUE if name != "wnli"), MISMATCHED]
    found: dict[str, Any] = {"leaderboard": None, "bert_paper": None}
    if whole.keys() >= set(columns):
        found["bert_paper"] = mean(next(iter(whole[name].values())) for name in columns)
    if whole.keys() >= {*GLUE, MISMATCHED}:
        whole["mnli"]["mismatched"] = whole[MISMATCHED]["accuracy"]
        found["leaderboard"] = mean(mean(whole[name].values()) for name in GLUE)
    return found | {"incomplete": [name for name in (*GLUE, MISMATCHED) if name not in whole]}
