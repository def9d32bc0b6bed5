"""Tokenizes a corpus into a store: shard by shard, in bounded memory, and resumably."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from encoder_jax import paths
from encoder_jax.data import balancing, budget, store
from encoder_jax.data.corpus import SEQIO_SCHEMES, Corpus
from encoder_jax.data.documents import DataConfig
from encoder_jax.data.sampling import sample
from encoder_jax.data.shards import Source, first_tokenizer, total_rate
from encoder_jax.data.store import TokenStore
from encoder_jax.data.tokenizing import Runner, ShardWriter, on_this_host
from encoder_jax.errors import UserError
from encoder_jax.runtime import SINGLE_HOST, Hosts, lock, log, wait_for_file
from encoder_jax.tokenizer.adapting import Extension, extended
from encoder_jax.tokenizer.core import Readability, Tokenizer
from encoder_jax.tokenizer.learning import TokenizerConfig, sample_characters, train_tokenizer
from encoder_jax.tokenizer.loading import load_tokenizer

# A folder of the cache. Raise its number if the same text comes to give another vocabulary.
_LEARNED_TOKENIZERS = "tokenizers-2"
_PLAN = "plan.json"  # Written first. It says which data and settings a store's folder is for.
_VALIDATION_BUDGET = 0.01  # What a validation split adds to `data.max_tokens`, as a share of it.


def prepare(
    data: Any,
    config: DataConfig,
    tokenizer: Tokenizer | TokenizerConfig | Extension,
    *,
    out: paths.Path | None = None,
    cache: paths.Path | None = None,
    hosts: Hosts = SINGLE_HOST,
    whole_documents: bool = False,
    runner: Runner = on_this_host,
) -> TokenStore:
    """Opens `data` if it is a store. Otherwise builds one in `out`, or else in the cache.

    With `whole_documents`, no document is divided to meet `data.holdout`. A run of format 1 needs
    such a store in order to resume.
    """
    corpus = Corpus.of(data)
    stores = list(filter(is_store, corpus.names))
    if not stores:
        cache = cache or paths.cache_folder()
        sources = corpus.open(config)
        token_store = _open_or_build(
            sources, config, tokenizer, out, cache, hosts, whole_documents, runner
        )
    elif isinstance(tokenizer, Extension):
        raise UserError(f"adapt.tokenizer=extend learns from text, and {stores[0]} has only ids.")
    elif len(corpus.names) == 1:
        token_store = TokenStore(stores[0])
    else:
        raise UserError(
            f"{stores[0]} is a token store, which cannot be joined to other data. Give `prepare` "
            "all the text at once."
        )
    for source in token_store.sources:
        Readability(**source.get("readability", {})).report(f" of {source['name']}")
    return token_store


def _open_or_build(
    corpus: Sequence[Source],
    config: DataConfig,
    tokenizer: Tokenizer | TokenizerConfig | Extension,
    out: paths.Path | None,
    cache: paths.Path,
    hosts: Hosts,
    whole_documents: bool,
    runner: Runner,
) -> TokenStore:
    if out and paths.visible_entries(out) and not (out / _PLAN).exists():
        raise UserError(f"{out} is not empty. Choose a new folder for the token store.")
    identity = [
        [[source.identity, source.rate] for source in corpus],
        config.identity,
        store.FORMAT_VERSION,
    ]
    hosts.require_shared(out or cache)
    if not hosts.agree(paths.fingerprint(identity)):
        raise UserError(
            f"The hosts do not see the same files in {corpus[0].name}: their names, sizes or times "
            "differ. Keep the text in a bucket or on a shared disk, or give each host a copy of a "
            "token store."
        )
    if isinstance(tokenizer, TokenizerConfig):
        existing = load_tokenizer(tokenizer.name) if tokenizer.name else first_tokenizer(corpus)
        tokenizer = existing or tokenizer
    if not isinstance(tokenizer, Tokenizer):
        name = paths.fingerprint([identity, tokenizer.identity])
        parent = out / ".tokenizers" if out else cache / _LEARNED_TOKENIZERS
        tokenizer = _learn_tokenizer(corpus, config, tokenizer, parent / name, hosts)
    key = paths.fingerprint([identity, tokenizer.fingerprint])
    folder = out or cache / ("stores" if whole_documents else "stores-2") / key
    with _turn_to_write(folder / store.MANIFEST, hosts) as missing:
        _claim(folder, key, hosts)
        if missing:
            _build(corpus, config, tokenizer, folder, hosts, whole_documents, runner)
    return TokenStore(folder)


@contextlib.contextmanager
def _turn_to_write(file: paths.Path, hosts: Hosts) -> Iterator[bool]:
    """The leader waits for its turn, and tells every host whether `file` is still missing."""
    with lock.turn_to_write(file) if hosts.is_leader else contextlib.nullcontext(False) as missing:
        yield hosts.gather(missing)[0]


def is_store(source: str) -> bool:
    """Whether `source` is the folder of a token store. Refuses one that is unfinished."""
    if source.startswith((*SEQIO_SCHEMES, "hf://")):
        return False
    folder = paths.resolve(source)
    if (folder / store.MANIFEST).exists():
        return True
    if (folder / _PLAN).exists() and (folder / "parts").exists():
        raise UserError(
            f"{source} is an unfinished token store. Run the same `prepare` again to finish it."
        )
    return False


def _claim(folder: paths.Path, key: str, hosts: Hosts) -> None:
    """Marks the folder as the store with this key, and refuses one that has another key."""
    if hosts.is_leader and not (folder / _PLAN).exists():
        paths.write_json(folder / _PLAN, {"key": key})
    wait_for_file(folder / _PLAN)
    if paths.read_json(folder / _PLAN).get("key") != key:
        raise UserError(
            f"{folder} holds a store of other data, settings or tokenizer. Choose a new folder."
        )


def _holdout(source: Source, config: DataConfig) -> float:
    """The share of documents to hold out: none if the source has a validation split."""
    return 0.0 if any(shard.split == "validation" for shard in source.shards) else config.holdout


def _learn_tokenizer(
    corpus: Sequence[Source],
    config: DataConfig,
    recipe: TokenizerConfig | Extension,
    folder: paths.Path,
    hosts: Hosts,
) -> Tokenizer:
    with _turn_to_write(folder / "tokenizer.json", hosts) as missing:
        if missing and hosts.is_leader:
            _tokenizer_from_sample(corpus, config, recipe).save(folder)
    wait_for_file(folder / "tokenizer.json")
    return load_tokenizer(folder)


def _tokenizer_from_sample(
    corpus: Sequence[Source], config: DataConfig, recipe: TokenizerConfig | Extension
) -> Tokenizer:
    if isinstance(recipe, Extension):
        log.info("Learning up to %s new tokens.", f"{recipe.count:,}")
    else:
        log.info("Learning a vocabulary of %s tokens.", f"{recipe.vocab_size:,}")
    characters = sample_characters(recipe.vocab_size) / total_rate(corpus)
    texts = [
        text
        for source in corpus
        for text in sample(source, _holdout(source, config), int(characters * source.rate))
    ]
    if isinstance(recipe, Extension):
        tokenizer = extended(recipe.old, texts, recipe.count)
    else:
        tokenizer = train_tokenizer(texts, recipe)
    if tokenizer.size < recipe.vocab_size:
        log.warning("The text is enough for only %s tokens of vocabulary.", f"{tokenizer.size:,}")
    return tokenizer


def _build(
    corpus: Sequence[Source],
    config: DataConfig,
    tokenizer: Tokenizer,
    folder: paths.Path,
    hosts: Hosts,
    whole_documents: bool,
    runner: Runner,
) -> None:
    paths.make_folder(folder / "parts")
    writers = [
        [
            ShardWriter(folder, f"parts/{i:03}-{j:05}", shard, _holdout(source, config), tokenizer)
            for j, shard in enumerate(source.shards)
        ]
        for i, source in enumerate(corpus)
    ]

    def run(chosen: Sequence[ShardWriter]) -> None:
        runner(chosen[hosts.index :: hosts.count])

    if config.max_tokens:
        shares = [source.rate / total_rate(corpus) for source in corpus]
        writers = [
            _write_within_budget(source_writers, config.max_tokens * share, run)
            for source_writers, share in zip(writers, shares, strict=True)
        ]
    else:
        run(list(itertools.chain(*writers)))
    if not hosts.is_leader:
        wait_for_file(folder / store.MANIFEST)
        return
    dtype = store.entry_type(tokenizer.size)
    sources = [
        _finish_source(source, source_writers, config, folder, dtype, whole_documents)
        for source, source_writers in zip(corpus, writers, strict=True)
    ]
    # A killed worker can leave a temporary file, or the progress file of a finished shard.
    for pattern in ".*", "*.partial.json":
        for leftover in paths.matching_files(folder / "parts", pattern):
            leftover.unlink(missing_ok=True)
    tokenizer.save(folder)
    manifest = {
        "format": store.FORMAT,
        "format_version": store.FORMAT_VERSION,
        "entry_type": dtype,
        "tokenizer": tokenizer.fingerprint,
        "sources": sources,
    }
    paths.write_json(folder / store.MANIFEST, manifest)


def _write_within_budget(
    writers: Sequence[ShardWriter], tokens: float, run: Runner
) -> list[ShardWriter]:
    used = []
    for split, share in ("train", 1), ("validation", _VALIDATION_BUDGET):
        in_split = [writer for writer in writers if writer.shard.split == split]
        used += budget.write_sample(in_split, share * tokens, run)
    return used


def _finish_source(
    source: Source,
    writers: Sequence[ShardWriter],
    config: DataConfig,
    folder: paths.Path,
    dtype: str,
    whole_documents: bool,
) -> dict[str, Any]:
    """Waits for the shards, balances the held-out split, and returns the manifest entry."""
    results = [writer.result() for writer in writers]
    train = [piece for result in results for piece in result["train"]]
    validation = [piece for result in results for piece in result["validation"]]
    empty = sum(result["empty"] for result in results)
    readability: collections.Counter[str] = collections.Counter()
    for result in results:
        readability.update(result.get("readability", {}))
    if _holdout(source, config):
        train, validation = balancing.ensure_held_out_document(train, validation, folder, dtype)
        if not whole_documents:
            train, validation = balancing.match_held_out_share(
                train, validation, config.holdout, folder, dtype
            )
    if not train:
        raise UserError(f"{source.name} is empty: it holds no text that the tokenizer keeps.")
    if empty:
        log.warning(
            "%s: %s documents or files hold no text and were left out.", source.name, f"{empty:,}"
        )
    return {
        "name": source.name,
        "rate": source.rate,
        "empty_documents": empty,
        "readability": readability,
        "train": train,
        "validation": validation,
    }
