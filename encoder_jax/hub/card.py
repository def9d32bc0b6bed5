"""The model card of an export."""

import json
import re

import encoder_jax
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.model import cost
from encoder_jax.model.network import Architecture, Blueprint

_PIPELINES = {
    "classification": "text-classification",
    "tagging": "token-classification",
    "span": "question-answering",
}
_PLAIN = """from transformers import AutoTokenizer, {0}

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = {0}.from_pretrained("path/to/this/folder")"""
_EMBEDDER = """from sentence_transformers import SentenceTransformer

model = SentenceTransformer("path/to/this/folder")
vectors = model.encode_query(["A question."]), model.encode_document(["A passage."])"""


def model_card(model: Pretrained, architecture: Architecture, class_name: str) -> str:
    encoder, facts = architecture.encoder, model.facts
    language = "text-generation" if encoder.causal else "fill-mask"
    tasks = [_PIPELINES[head.kind] for head in architecture.heads if head.kind in _PIPELINES]
    pipeline = tasks[0] if tasks else language if architecture.language else "feature-extraction"
    pipeline = "sentence-similarity" if model.embedder else pipeline
    rows = {
        "Class": class_name,
        "Parameters": f"{cost.parameter_count(Blueprint(architecture.build), encoder):,}",
        "Shape": f"{encoder.layers} layers, width {encoder.width}, {encoder.heads} heads",
        "Vocabulary": f"{encoder.vocab_size:,}",
        "Longest input": f"{encoder.max_length:,} tokens",
    }
    if embedder := model.embedder:
        prefixes = [json.dumps(embedder.query_prefix), json.dumps(embedder.passage_prefix)]
        rows["Pooling"] = f"{embedder.pooling}, over at most {embedder.max_length} tokens"
        rows["Query and passage prefixes"] = ", ".join(map(_code, prefixes))
    if facts and "task" in facts["run"]:
        run, result = facts["run"], facts["result"]
        rows |= {
            "Started from": _code(run["origin"]),
            "Task": f"{run['task']}, {run['data']['examples']:,} of {_code(run['source'])}",
            "Training": f"{facts['progress']['step']:,} steps, peak learning rate "
            f"{facts['optimizer']['learning_rate']:g}, seed {facts['seed']}",
        }
        if result and result["metrics"]:
            scores = ", ".join(f"{name} {value:.4f}" for name, value in result["metrics"].items())
            rows["Scores"] = f"{scores}, on {result['examples']:,} of {_code(result['data'])}"
    elif facts:
        run, progress = facts["run"], facts["progress"]
        later = [phase["objective.name"] for phase in facts["phases"] if "objective.name" in phase]
        rows |= {
            "Started from": _code(run["origin"]) if run["origin"] else "random weights",
            "Objective": ", then ".join(map(_code, [facts["objective"]["name"], *later])),
            "Data": f"{_code(run['source'])}: {run['data']['train_tokens']:,} tokens, fingerprint "
            f"{run['data']['fingerprint']}",
            "Training": f"{progress['step']:,} of {facts['steps']:,} steps, "
            f"{progress['tokens']:,} tokens, {progress['flops']:.3g} FLOPs",
            "Optimizer": f"{facts['optimizer']['name']}, peak learning rate "
            f"{facts['optimizer']['learning_rate']:g}, seed {facts['seed']}",
        }
        if held_out := facts["evaluation"]:
            rows["Held-out loss"] = f"{held_out['eval/loss']:.4f} at step {held_out['step']:,}"
    else:
        rows["Converted from"] = f"{_code(model.name)}, whose licence applies"
    table = "\n".join(f"| {name} | {value} |" for name, value in rows.items())
    return f"""---
library_name: transformers
pipeline_tag: {pipeline}
tags:
- encoder_jax
---

# {class_name}

Exported by encoder_jax {encoder_jax.__version__}.

| | |
| --- | --- |
{table}

```python
{_EMBEDDER if model.embedder else _PLAIN.format(class_name)}
```
"""


def _code(name: str) -> str:
    """A name as inert text. A card is for sharing, so a path loses its folders."""
    name = (
        name.rstrip("/").rpartition("/")[2] if name.startswith(("/", "~", ".", "gs://")) else name
    )
    return "`" + re.sub(r"[`|\s]", " ", name) + "`"
