"""Reads and writes the files in which sentence-transformers keeps an embedder's settings."""

import dataclasses
import json
import re
from typing import Any

from encoder_jax import paths, settings
from encoder_jax.errors import UserError
from encoder_jax.hub.pretrained import Embedder, Pretrained
from encoder_jax.runtime import log

# A cross-encoder's scores would otherwise go through a sigmoid there, which makes ties.
RAW_SCORES = {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}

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


def with_embedder(model: Pretrained, folder: paths.Path) -> Pretrained:
    """A recipe that we cannot follow spoils only `embed`, so it is refused only there."""
    has_task = any(head.kind not in ("pair", "rtd") for head in model.architecture.heads)
    if has_task or not (folder / "modules.json").exists():
        return model
    try:
        return dataclasses.replace(model, embedder=_read(model, folder))
    except UserError as error:
        reason = str(error)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"its modules.json, or a file named there, is malformed ({error})."
    return dataclasses.replace(model, cannot_embed=reason)


def _read(model: Pretrained, folder: paths.Path) -> Embedder:
    def optional(name: str) -> dict[str, Any]:
        return paths.read_json(folder / name) if (folder / name).exists() else {}

    modules = json.loads((folder / "modules.json").read_bytes())
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise UserError(
            f"its modules are {', '.join(kinds)}; Transformer, Pooling and Normalize are supported."
        )
    pooling = paths.read_json(folder / modules[1]["path"] / "config.json")
    inputs, usage = map(
        optional, ("sentence_bert_config.json", "config_sentence_transformers.json")
    )
    query, passage = _prefixes(usage, model.name, optional("config.json"))
    if (query or passage) and not pooling.get("include_prompt", True):
        raise UserError("pooling that leaves out the prompt is not supported.")
    limit = model.architecture.encoder.max_length
    length = inputs.get("max_seq_length") or optional("tokenizer_config.json").get(
        "model_max_length"
    )
    fields = {
        "max_length": min(length or limit, limit),
        "pooling": _pooling(pooling),
        "normalize": "Normalize" in kinds,
        "similarity": usage.get("similarity_fn_name") or "cosine",
        "query_prefix": query,
        "passage_prefix": passage,
        "lower_case": inputs.get("do_lower_case", False),
    }
    return settings.build(Embedder, fields)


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
        "config_sentence_transformers.json": {
            "__version__": {"encoder_jax": version},
            "prompts": {"query": embedder.query_prefix, "document": embedder.passage_prefix},
            "similarity_fn_name": embedder.similarity,
        },
    }
    paths.make_folder(folder / "1_Pooling")
    for name, content in files.items():
        paths.write_json(folder / name, content)
