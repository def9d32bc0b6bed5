import json
import shutil
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoder_jax import paths
from encoder_jax.data import shards, store, tokenizing
from encoder_jax.data.documents import DataConfig
from encoder_jax.data.prepare import prepare
from encoder_jax.data.shuffle import shuffled
from encoder_jax.data.store import TokenStore
from encoder_jax.errors import UserError
from encoder_jax.tokenizer.learning import TokenizerConfig

from support import MICRO, cli, documents, numbers, write_jsonl

NUMBERS = numbers()


def build(folder, docs, holdout=0.0, files=1, tokenizer=NUMBERS):
    for i in range(files):
        write_jsonl(
            folder / "text" / f"{i}.jsonl", [" ".join(map(str, doc)) for doc in docs[i::files]]
        )
    return prepare(
        str(folder / "text"),
        DataConfig.of(holdout=holdout),
        tokenizer,
        out=paths.Path(folder / "store"),
    )


def rows_of(count):
    """Documents that each fill a row of 8."""
    return [[10 + i] * 4 for i in range(count)]


def ids(stream):
    return [i for i in store.token_ids(stream.read(0, stream.length)).tolist() if i >= 0]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(tokenizing, "PART_ENTRIES", 50)
    monkeypatch.setattr(tokenizing, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)


def test_runs_that_start_together_tokenize_once(tmp_path, caplog):
    text, builds = write_jsonl(tmp_path / "text.jsonl", documents(200)), []

    def slowly(writers):
        builds.append(writers)
        time.sleep(0.5)  # Long enough for the others to arrive.
        tokenizing.on_this_host(writers)

    def run(_):
        settings = DataConfig.of(), TokenizerConfig.of(name="", vocab_size=100)
        return prepare(str(text), *settings, cache=paths.Path(tmp_path / "cache"), runner=slowly)

    with caplog.at_level("INFO", "encoder_jax"), ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(run, range(3)))
    assert len(builds) == caplog.text.count("Learning a vocabulary") == 1
    assert ids(stores[0].train[0]) == ids(stores[1].train[0]) == ids(stores[2].train[0]) != []


@pytest.mark.parametrize("size", [32_766, 32_767])
def test_the_largest_id_survives_in_either_width(tmp_path, size):
    assert ids(build(tmp_path, [[5, size - 1]], tokenizer=numbers(size)).train[0]) == [5, size - 1]


@given(st.integers(1, 3000), st.integers(0, 2**33), st.integers(0, 10**9))
def test_each_epoch_is_a_permutation(count, seed, epoch):
    assert sorted(shuffled(epoch * count + np.arange(count), count, seed)) == list(range(count))


def test_the_shuffle_is_even_and_never_changes():
    orders = shuffled(np.arange(20_000 * 20), 20, 0).reshape(-1, 20)
    assert np.bincount(orders[:, 0]) / 20_000 == pytest.approx(1 / 20, abs=0.007)
    assert abs(np.corrcoef(*shuffled(np.arange(100_000), 10**6, 1).reshape(-1, 2).T)[0, 1]) < 0.02
    # Stored runs resume on these numbers.
    assert shuffled(np.arange(4), 1000, 7).tolist() == [943, 729, 500, 389]


@pytest.mark.parametrize(
    ("count", "held"), [(1, 0), (2, 1), (5, 1), (2000, pytest.approx(20, abs=12))]
)
def test_held_out_documents_are_apart_from_training(tmp_path, count, held):
    tokens = build(tmp_path, rows_of(count), holdout=0.01)
    train, validation = ids(tokens.train[0]), ids(tokens.validation[0])
    assert tokens.validation[0].documents == held
    assert not set(train) & set(validation)
    assert len(train) + len(validation) == 4 * count


@pytest.mark.parametrize("docs", [[[5], [6] * 99], [[6] * 99, [5]]], ids=["title", "footer"])
def test_the_bulk_of_a_two_document_corpus_is_trained_on(tmp_path, docs):
    tokens = build(tmp_path, docs, holdout=0.01)
    assert (ids(tokens.train[0]), ids(tokens.validation[0])) == ([6] * 99, [5])


def test_an_interrupted_preparation_goes_on_from_its_last_part(tmp_path, small_parts, monkeypatch):
    whole = build(tmp_path / "whole", rows_of(300))
    encode, encoded = NUMBERS.encode_documents, []

    def failing(texts):
        if 200 <= len(encoded) < 210:
            encoded.extend([None] * 10)
            raise OSError("The disk went away.")
        encoded.extend(texts)
        return encode(texts)

    monkeypatch.setattr(NUMBERS, "encode_documents", failing)
    with pytest.raises(OSError, match="went away"):
        build(tmp_path, rows_of(300))
    with pytest.raises(UserError, match="unfinished"):
        prepare(str(tmp_path / "store"), DataConfig.of(), NUMBERS)
    again = prepare(
        str(tmp_path / "text"),
        DataConfig.of(holdout=0.0),
        NUMBERS,
        out=paths.Path(tmp_path / "store"),
    )
    assert again.fingerprint == whole.fingerprint
    assert len(encoded) < 330


def test_the_cache_is_reused_until_the_text_or_a_setting_changes(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", documents(20))
    learn = TokenizerConfig.of(vocab_size=100)
    first = prepare(str(file), DataConfig.of(), learn)
    written = (first.folder / "store.json").stat().mtime, first.folder
    again = prepare(str(file), DataConfig.of(), learn)
    assert ((again.folder / "store.json").stat().mtime, again.folder) == written
    assert (
        prepare(str(shutil.copy(file, tmp_path / "b.jsonl")), DataConfig.of(), learn).fingerprint
        == first.fingerprint
    )
    assert (
        prepare(str(file), DataConfig.of(), TokenizerConfig.of(vocab_size=99)).fingerprint
        != first.fingerprint
    )
    assert (
        prepare(str(write_jsonl(file, documents(20, seed=1))), DataConfig.of(), learn).fingerprint
        != first.fingerprint
    )


def test_preparation_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizing, "PART_ENTRIES", 20_000)
    monkeypatch.setattr(tokenizing, "CHUNK_CHARACTERS", 10_000)
    tokenizer, peaks = numbers(20), []
    for count in 100, 200, 2000:
        file = write_jsonl(tmp_path / f"{count}.jsonl", ["5 6 7 8 " * 50] * count)
        tracemalloc.start()
        prepare(str(file), DataConfig.of(holdout=0.0), tokenizer)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_empty_documents_and_unreadable_text_are_counted(tmp_path, caplog):
    prepare(
        str(write_jsonl(tmp_path / "a.jsonl", ["5 6", "", " ", "what is this"])),
        DataConfig.of(),
        NUMBERS,
    )
    assert "2 documents or files hold no text" in caplog.text
    assert "cannot read 66.7% of the characters" in caplog.text


def test_several_sources_are_read_as_one(tmp_path, capsys):
    for name, docs in ("a", ["5 6"] * 3), ("b", ["7"] * 2):
        write_jsonl(tmp_path / f"{name}.jsonl", docs)
    both = [f"--data={tmp_path / name}.jsonl" for name in "ab"]
    flags = "--config", MICRO, "--config.data.holdout=0", "--json", "--out", tmp_path / "store"
    assert json.loads(cli(capsys, "prepare", *both, *flags)[1])["train_tokens"] == 8
    status, _, err = cli(capsys, "inspect", *both, "--data", tmp_path / "store", "--config", MICRO)
    assert status == 2 and "cannot be joined" in err
    status, _, err = cli(capsys, "evaluate", "--model=m", "--task=sst2", *both)
    assert status == 2 and "--data takes one value" in err


def test_a_store_is_never_written_over_and_is_checked_when_opened(tmp_path):
    folder = build(tmp_path, rows_of(9)).folder
    with pytest.raises(UserError, match="other data"):
        build(tmp_path, rows_of(8))
    with pytest.raises(UserError, match="not empty"):
        prepare(str(tmp_path / "text"), DataConfig.of(), NUMBERS, out=paths.Path(tmp_path))
    part = next(folder.glob("parts/*.bin"))
    part.write_bytes(part.read_bytes()[:-2])
    with pytest.raises(UserError, match=f"{part.name} is missing or truncated"):
        TokenStore(folder)
    manifest = json.loads((folder / "store.json").read_text())
    (folder / "store.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        TokenStore(folder)


@pytest.mark.parametrize("files", [1, 3])
def test_a_host_with_many_cores_writes_the_same_store(tmp_path, monkeypatch, files):
    """One file is tokenized by several threads, and several files by processes."""
    monkeypatch.setattr(tokenizing, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    stores = []
    for cores in 1, 16:
        monkeypatch.setattr(tokenizing.joblib, "cpu_count", lambda cores=cores: cores)
        stores.append(build(tmp_path / str(cores), rows_of(300), holdout=0.1, files=files))
    assert stores[0].fingerprint == stores[1].fingerprint
    assert ids(stores[0].train[0]) == ids(stores[1].train[0]) != []

    (tmp_path / "16/text/0.jsonl").write_text('{"text": "5"}\n{"text": ')
    with pytest.raises(UserError, match="line 2"):
        prepare(str(tmp_path / "16/text"), DataConfig.of(), NUMBERS, cache=paths.Path(tmp_path))
