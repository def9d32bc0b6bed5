"""Reads a Hugging Face folder onto the one backbone."""

import dataclasses
import re
from collections.abc import Collection

from encoder_jax import paths, settings
from encoder_jax.data.tokenizer_files import load_tokenizer
from encoder_jax.errors import UserError
from encoder_jax.hub.families import FAMILIES
from encoder_jax.hub.family import Family, Json
from encoder_jax.hub.layout import layout
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.hub.sentence_transformers import with_embedder
from encoder_jax.hub.tensor_files import TensorFiles
from encoder_jax.model import EncoderConfig, HeadConfig
from encoder_jax.model.config import PAIR_HEAD, RTD_HEAD
from encoder_jax.model.network import Architecture, Params
from encoder_jax.runtime import log

PROBLEM_TYPES = {
    "softmax": "single_label_classification",
    "sigmoid": "multi_label_classification",
    "squared": "regression",
}
THRESHOLD = "null_score_diff_threshold"  # BERT's name for it. `transformers` keeps but ignores it.
_FIXED_LABELS = {
    "span": ("start", "end"),
    "choice": ("score",),
    "rtd": RTD_HEAD.labels,
    "pair": PAIR_HEAD.labels,
}
# Constants that PyTorch saves beside the weights.
_BUFFERS = re.compile(r"(position_ids|token_type_ids|inv_freq|\.attn\.(masked_)?bias)$")


def import_model(folder: paths.Path, name: str) -> Pretrained:
    config = paths.read_json(folder / "config.json")
    family = FAMILIES.get(str(config.get("model_type")))
    if family is None:
        raise UserError(
            f"{name} has model_type {config.get('model_type')!r}. These are supported: "
            f"{', '.join(FAMILIES)}."
        )
    files = TensorFiles(folder, name)
    keys = {_modern_name(key): key for key in files.shapes}
    try:
        architecture = read_architecture(config, family, keys)
    except UserError as error:
        raise UserError(f"In the config.json of {name}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"The config.json of {name} has a missing or malformed setting: {error}."
        ) from None
    tokenizer = load_tokenizer(folder)
    if tokenizer.size > architecture.encoder.vocab_size:
        raise UserError(
            f"The tokenizer of {name} has {tokenizer.size:,} tokens, but the model has only "
            f"{architecture.encoder.vocab_size:,}."
        )
    params = _read_weights(files, keys, architecture, family, config, name)
    return with_embedder(Pretrained(architecture, params, tokenizer, name), folder)


def _modern_name(key: str) -> str:
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))


def read_architecture(config: Json, family: Family, tensors: Collection[str]) -> Architecture:
    """The config's class decides the head. Pretraining heads also count if the file has them."""
    encoder = settings.build(EncoderConfig, dataclasses.asdict(family.read(config)), "model.")
    declared = (config.get("architectures") or [""])[0]

    def present(module: str) -> bool:
        return any(f"{prefix}{module}.weight" in tensors for prefix in ("", family.weight_prefix))

    kinds = [
        kind
        for kind, head in family.heads.items()
        if declared.endswith(head.suffix)
        or (kind in ("pair", "rtd") and present(head.names["output"]))
    ]
    heads = tuple(stock_head(family, config, kind, _labels(config, kind)) for kind in kinds)
    names, has_task = family.language(config), bool(set(kinds) - {"pair"})
    language = declared.endswith(("ForMaskedLM", family.causal_suffix)) or (
        not has_task and (present(names["hidden"]) if names else not declared)
    )
    if language and config.get("tie_word_embeddings") is False:
        raise UserError(
            "tie_word_embeddings=False is not supported: the language head must share the token "
            "table."
        )
    if language and family.language_activation(config) not in (None, encoder.activation):
        raise UserError(
            f"a language head with another activation than the encoder's, {encoder.activation}, "
            "is not supported."
        )
    pooler = "pooler" in family.backbone and present(family.backbone["pooler"])
    pooler = pooler or any(head.pooling == "pooler" for head in heads)
    return Architecture(dataclasses.replace(encoder, pooler=pooler), language, heads)


def stock_head(family: Family, config: Json, kind: str, labels: tuple[str, ...]) -> HeadConfig:
    loss = "sigmoid" if kind == "rtd" else "softmax"
    if kind == "classification":
        losses = {problem: loss for loss, problem in PROBLEM_TYPES.items()}
        loss = losses.get(
            config.get("problem_type", ""), "squared" if len(labels) == 1 else "softmax"
        )
    fields: dict[str, object] = {"kind": kind, "labels": labels, "loss": loss}
    if kind == "span" and THRESHOLD in config:
        fields |= {"abstains": True, "no_answer_threshold": config[THRESHOLD]}
    return settings.build(HeadConfig, fields | family.heads[kind].settings(config))


def _labels(config: Json, kind: str) -> tuple[str, ...]:
    if kind in _FIXED_LABELS:
        return _FIXED_LABELS[kind]
    names = config.get("id2label") or {
        str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))
    }
    return tuple(str(names[str(i)]) for i in range(len(names)))


def _read_weights(
    files: TensorFiles,
    keys: dict[str, str],
    architecture: Architecture,
    family: Family,
    config: Json,
    name: str,
) -> Params:
    unused, sources = dict(keys), []
    for tensor_name, tensor in layout(architecture, family, config).items():
        spellings = (
            [family.weight_prefix + tensor_name, tensor_name]
            if tensor.in_backbone
            else [tensor_name]
        )
        if tensor.parts == ("encoder/embeddings/tokens",):
            spellings += family.tied
        elif tensor.parts == ("language/bias",):
            spellings.append(tensor_name.removesuffix("bias") + "decoder.bias")
        found = [unused.pop(spelling) for spelling in spellings if spelling in unused]
        if not found:
            raise UserError(
                f"{name} lacks the tensor {spellings[0]}, which its config.json calls for."
            )
        if files.shapes[found[0]] != tensor.shape:
            raise UserError(
                f"{name}: the tensor {found[0]} has shape {list(files.shapes[found[0]])}, "
                f"but config.json calls for {list(tensor.shape)}."
            )
        sources.append((tensor, found[0]))
    if ignored := sorted(key for key in unused if not _BUFFERS.search(key)):
        log.warning(
            "%s: %d tensors are not used, such as %s.", name, len(ignored), ", ".join(ignored[:3])
        )
    params: Params = {}
    for tensor, key in sources:
        params |= tensor.split(files.read(key))
    return params
