"""Loads a tokenizer from `tokenizer.json`, `vocab.txt`, BPE merges, SentencePiece or the hub."""

import contextlib
from collections.abc import Mapping
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from encoder_jax import downloads, paths
from encoder_jax.data import text
from encoder_jax.data.tokenizer import SPELLINGS, Tokenizer
from encoder_jax.errors import UserError

# In order of preference. XLM-RoBERTa's sentencepiece.bpe.model is not here: its ids are shifted.
_FILE_NAMES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spm.model",
    "spiece.model",
    "tokenizer.model",
)


def load_tokenizer(name: paths.PathLike) -> Tokenizer:
    path = downloads.locate(name, weights=False)
    settings: dict[str, Any] = {}
    if path.is_dir():
        found = [path / file for file in _FILE_NAMES if (path / file).exists()]
        if not found:
            raise UserError(f"{name} holds no tokenizer: none of {', '.join(_FILE_NAMES)}.")
        path = found[0]
    for file in "special_tokens_map.json", "tokenizer_config.json":
        if path.name in _FILE_NAMES and (path.parent / file).exists():
            settings |= paths.read_json(path.parent / file)
    if path.name == "vocab.json":
        return _byte_pairs(path, settings)
    if path.suffix.lower() == ".json":
        return Tokenizer(_parse(path), _roles(settings))
    if path.suffix.lower() == ".txt":
        return _word_pieces(path, settings)
    return _sentence_pieces(path, settings)


def word_piece_backend(
    vocabulary: Mapping[str, int], lowercase: bool, **options: Any
) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(dict(vocabulary), unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase, **options)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def byte_pair_backend(model: models.BPE, add_prefix_space: bool = False) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    backend.decoder = decoders.ByteLevel()
    return backend


def _roles(settings: Mapping[str, Any]) -> dict[str, str]:
    fallback = {"cls": "bos", "sep": "eos"}
    found = {
        r: settings.get(f"{r}_token") or settings.get(f"{fallback.get(r)}_token") for r in SPELLINGS
    }
    return {
        role: token["content"] if isinstance(token, dict) else token
        for role, token in found.items()
        if token
    }


def _parse(path: paths.Path) -> tokenizers.Tokenizer:
    content = "\n".join(line for _, line in text.read_lines(path, limit=2**28))
    try:
        return tokenizers.Tokenizer.from_str(content)
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{path} is not a tokenizer.json file, or is truncated: {error}.") from None


def _add_listed_tokens(backend: tokenizers.Tokenizer, folder: paths.Path) -> None:
    """Tokens that were added to a published vocabulary are kept in a file of their own."""
    if (folder / "added_tokens.json").exists():
        added = paths.read_json(folder / "added_tokens.json")
        backend.add_tokens(
            [
                token
                for token in sorted(added, key=added.__getitem__)
                if backend.token_to_id(token) is None
            ]
        )


def _word_pieces(path: paths.Path, settings: Mapping[str, Any]) -> Tokenizer:
    tokens = [line.strip(" \t") for _, line in text.read_lines(path)]
    while tokens and not tokens[-1]:
        tokens.pop()
    if "" in tokens:
        raise UserError(
            f"{path}, line {tokens.index('') + 1} is blank, which would shift every later id."
        )
    missing = [token for token in ("[UNK]", "[CLS]", "[SEP]") if token not in tokens]
    if missing:
        raise UserError(
            f"{path} is not a WordPiece vocabulary: no line holds {' or '.join(missing)}."
        )
    has_capitals = any(
        token.isascii() and token.isalpha() and not token.islower() for token in tokens
    )
    backend = word_piece_backend(
        {token: i for i, token in enumerate(tokens)},
        settings.get("do_lower_case", not has_capitals),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    _add_listed_tokens(backend, path.parent)
    tokenizer = Tokenizer(backend, _roles(settings))
    tokenizer.wrap_documents()
    return tokenizer


def _byte_pairs(path: paths.Path, settings: Mapping[str, Any]) -> Tokenizer:
    lines = (line for _, line in text.read_lines(path.parent / "merges.txt"))
    merges = [
        line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")
    ]
    try:
        model = models.BPE(paths.read_json(path), merges)
    except Exception as error:
        raise UserError(
            f"{path} and the merges.txt beside it do not make a BPE model: {error}"
        ) from None
    prefix = settings.get("add_prefix_space", False)
    backend = byte_pair_backend(model, prefix)
    start, end = backend.token_to_id("<s>"), backend.token_to_id("</s>")
    if start is not None and end is not None:
        backend.post_processor = processors.RobertaProcessing(
            ("</s>", end), ("<s>", start), add_prefix_space=prefix
        )
    _add_listed_tokens(backend, path.parent)
    return Tokenizer(backend, _roles(settings))


def _sentence_pieces(path: paths.Path, settings: Mapping[str, Any]) -> Tokenizer:
    """Converts the model, so that exports need only `tokenizer.json`."""
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    proto = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    with contextlib.suppress(DecodeError):
        proto.ParseFromString(path.read_bytes())
    if not proto.pieces or not proto.HasField("trainer_spec"):
        raise UserError(
            f"{path} is not a tokenizer.json, a vocab.txt or a whole SentencePiece model."
        )
    trainer, normal = proto.trainer_spec, proto.normalizer_spec
    if trainer.model_type == trainer.UNIGRAM:
        scored = [(piece.piece, piece.score) for piece in proto.pieces]
        backend = tokenizers.Tokenizer(
            models.Unigram(scored, trainer.unk_id, trainer.byte_fallback)
        )
    elif trainer.model_type == trainer.BPE:
        backend = tokenizers.Tokenizer(_merged_pieces(proto))
    else:
        raise UserError(
            f"{path} is a word or character SentencePiece model. Use a unigram or BPE one."
        )
    steps: list[Any] = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
    if normal.precompiled_charsmap:
        steps.append(normalizers.Precompiled(normal.precompiled_charsmap))
    if normal.remove_extra_whitespaces:
        steps += [normalizers.Strip(), normalizers.Replace(tokenizers.Regex(" {2,}"), " ")]
    backend.normalizer = normalizers.Sequence(steps)
    scheme = "always" if normal.add_dummy_prefix else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace(
        prepend_scheme=scheme, split=trainer.split_by_whitespace
    )
    backend.decoder = decoders.Sequence(
        [decoders.ByteFallback(), decoders.Metaspace(prepend_scheme=scheme)]
    )
    backend.add_special_tokens([p.piece for p in proto.pieces if p.type in (p.CONTROL, p.UNKNOWN)])
    backend.add_tokens([p.piece for p in proto.pieces if p.type == p.USER_DEFINED])
    _add_listed_tokens(backend, path.parent)
    return Tokenizer(backend, _roles(settings)).completed(mask=True)


def _merged_pieces(proto: Any) -> models.BPE:
    """SentencePiece stores no merges. It joins whichever pair makes the best-scored piece."""
    ids = {piece.piece: i for i, piece in enumerate(proto.pieces)}
    ranked = sorted((p for p in proto.pieces if p.type == p.NORMAL), key=lambda piece: -piece.score)
    cuts = ((p.piece[:i], p.piece[i:]) for p in ranked for i in range(1, len(p.piece)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    trainer = proto.trainer_spec
    return models.BPE(
        ids, merges, unk_token=trainer.unk_piece, fuse_unk=True, byte_fallback=trainer.byte_fallback
    )
