"""Reads and writes the files in which sentence-transformers keeps an embedder's settings."""

import dataclasses
import json
import re
from typing import Any

from encoder_jax import paths, validation
from encoder_jax.errors import UserError
from encoder_jax.hub.family import expect
from encoder_jax.hub.pretrained import Embedder, Pretrained
from encoder_jax.runtime import log

# A cross-encoder's scores would otherwise go through a sigmoid there, which makes ties.
RAW_SCORES = {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}

_USAGE = "config_sentence_transformers.json"
# Each pooling's present name, and the switch that older releases use for it.
_POOLINGS = {
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "first": ("cls", "pooling_mode_cls_token"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
# These were trained with prefixes that only their model cards mention.
_PREFIXES_BY_NAME = {
    r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)": ("query: ", "passage: "),
    r"(?<![a-z0-9])bge-(small|base|large)-en": (
        "Represent this sentence for searching relevant passages: ",
        "",
    ),
}


def with_usage(model: Pretrained, folder: paths.Path) -> Pretrained:
    """Adds how the folder says that its model is to be used.

    An embedder's recipe that we cannot follow spoils only `embed`, so it is refused only there.
    """
    has_task = any(head.kind not in ("pair", "rtd") for head in model.architecture.heads)
    limit = _optional(folder, "tokenizer_config.json").get("model_max_length") or 0
    model = dataclasses.replace(model, longest_input=int(limit))
    if not (folder / "modules.json").exists():
        return model
    try:
        return (_cross_encoder if has_task else _embedder)(model, folder)
    except UserError as error:
        reason = str(error)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"its modules.json, or a file named there, is malformed ({error})."
    if has_task:
        raise UserError(f"Cannot use {model.name}: {reason}")
    return dataclasses.replace(model, cannot_embed=reason)


def _optional(folder: paths.Path, name: str) -> dict[str, Any]:
    return paths.read_json(folder / name) if (folder / name).exists() else {}


def _modules(folder: paths.Path, *supported: list[str]) -> dict[str, paths.Path]:
    modules = json.loads((folder / "modules.json").read_bytes())
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in supported:
        raise UserError(
            f"its modules are {', '.join(kinds)}; {', '.join(supported[-1])} are supported."
        )
    return {kind: folder / module["path"] for kind, module in zip(kinds, modules, strict=True)}


def _inputs(folder: paths.Path, task: str, read: str, written: str) -> dict[str, Any]:
    """The settings of the Transformer module. One that is not known here is refused."""
    file = next(iter(sorted(folder.glob("sentence_*_config.json"))), None)
    given = paths.read_json(file) if file else {}
    usual = {
        "transformer_task": task,
        "modality_config": {"text": {"method": "forward", "method_output_name": read}},
        "module_output_name": written,
    }
    for key in given.keys() - {"max_seq_length", "do_lower_case", "unpad_inputs"}:
        if given[key] and given[key] != usual.get(key):
            raise UserError(f"{key}={given[key]!r} is not supported.")
    return given


def _cross_encoder(model: Pretrained, folder: paths.Path) -> Pretrained:
    """Its activation is left out, since `rerank` gives logits."""
    _modules(folder, ["Transformer"])
    inputs = _inputs(folder, "sequence-classification", "logits", "scores")
    expect(inputs, do_lower_case=False)
    expect(_optional(folder, _USAGE), default_prompt_name=None)
    limit = inputs.get("max_seq_length") or model.longest_input
    return dataclasses.replace(model, longest_input=limit)


def _embedder(model: Pretrained, folder: paths.Path) -> Pretrained:
    modules = _modules(folder, ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
    inputs = _inputs(folder, "feature-extraction", "last_hidden_state", "token_embeddings")
    pooling, usage = paths.read_json(modules["Pooling"] / "config.json"), _optional(folder, _USAGE)
    query, passage = _prefixes(usage, model.name, _optional(folder, "config.json"))
    if (query or passage) and not pooling.get("include_prompt", True):
        raise UserError("include_prompt=False, which leaves the prompt out, is not supported.")
    if "Normalize" in modules:
        names = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
        expect(_optional(modules["Normalize"], "config.json"), **names)
    encoder = model.architecture.encoder
    fields = {
        "max_length": min(inputs.get("max_seq_length") or model.max_length, encoder.max_length),
        "pooling": _pooling(pooling),
        "normalize": "Normalize" in modules,
        "similarity": usage.get("similarity_fn_name") or "cosine",
        "query_prefix": query,
        "passage_prefix": passage,
        "lower_case": inputs.get("do_lower_case", False),
        "dimensions": min(usage.get("truncate_dim") or 0, encoder.width),
    }
    return dataclasses.replace(model, embedder=validation.build(Embedder, fields))


def _pooling(config: dict[str, Any]) -> str:
    named = config.get("pooling_mode") or [
        key for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    modes = [named] if isinstance(named, str) else named
    for ours, theirs in _POOLINGS.items():
        if len(modes) == 1 and modes[0] in theirs:
            return ours
    raise UserError(f"its pooling is {' and '.join(modes)}; mean, cls and lasttoken are supported.")


def _prefixes(usage: dict[str, Any], name: str, config: dict[str, Any]) -> tuple[str, str]:
    prompts = usage.get("prompts") or {}
    usual = prompts.get(usage.get("default_prompt_name"), "")
    passage = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), usual)
    found = prompts.get("query") or usual, passage
    if any(found) or "encoder_jax" in usage.get("__version__", {}):
        return found
    # In the hub's cache, the repository's name is two folders up.
    own_name = re.sub(r"/snapshots/\w+$", "", name.rstrip("/")).rpartition("/")[2]
    for pattern, prefixes in _PREFIXES_BY_NAME.items():
        if re.search(pattern, f"{own_name} {config.get('_name_or_path', '')}".lower()):
            log.info("Going by its name, %s takes the prefixes %r and %r.", name, *prefixes)
            return prefixes
    return found


def write_embedder(embedder: Embedder, width: int, folder: paths.Path, version: str) -> None:
    """In the older spelling, which every release reads."""
    modules = {"Transformer": "", "Pooling": "1_Pooling"}
    modules |= {"Normalize": "2_Normalize"} if embedder.normalize else {}
    files: dict[str, Any] = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(modules.items())
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": width}
        | {switch: ours == embedder.pooling for ours, (_, switch) in _POOLINGS.items()},
        "sentence_bert_config.json": {
            "max_seq_length": embedder.max_length,
            "do_lower_case": embedder.lower_case,
        },
        _USAGE: {
            "__version__": {"encoder_jax": version},
            "prompts": {"query": embedder.query_prefix, "document": embedder.passage_prefix},
            "similarity_fn_name": embedder.similarity,
        }
        | ({"truncate_dim": embedder.dimensions} if embedder.dimensions else {}),
    }
    paths.make_folder(folder / "1_Pooling")
    for name, content in files.items():
        paths.write_json(folder / name, content)
