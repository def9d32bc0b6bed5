"""Which text each step reads. In these corpora, no word occurs twice."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import encoder_jax
from encoder_jax import paths
from encoder_jax.config.pretrain import RunConfig
from encoder_jax.data import loader
from encoder_jax.data.documents import DataConfig
from encoder_jax.data.loader import Layout, Loader, held_out_batches
from encoder_jax.data.order import Position, _apportion, _integer_weights
from encoder_jax.data.prepare import prepare
from encoder_jax.data.store import TokenStore
from encoder_jax.training import loop
from encoder_jax.training.job import plan_job

from support import config, numbers, write_jsonl

WORDS = 200_000
NUMBERS = numbers(5 + WORDS)
VOCABULARY = NUMBERS.vocabulary


@pytest.fixture(scope="session")
def store_of(tmp_path_factory):
    """Builds a store whose documents have about `length` words."""
    stores = {}

    def build(length):
        if length not in stores:
            folder, rng = tmp_path_factory.mktemp("text"), np.random.default_rng(0)
            borders = np.unique(rng.integers(1, WORDS, WORDS // length))
            docs = [" ".join(map(str, doc)) for doc in np.split(5 + np.arange(WORDS), borders)]
            text, out = write_jsonl(folder / "a.jsonl", docs), paths.Path(folder / "store")
            stores[length] = prepare(str(text), DataConfig.of(holdout=0.0), NUMBERS, out=out)
        return stores[length]

    return build


@pytest.fixture
def in_blocks(monkeypatch):
    monkeypatch.setattr(loader, "SMALL_STORE", 0)


def words_of(batches):
    tokens = np.concatenate([batch.inputs.tokens.ravel() for batch in batches])
    return tokens[tokens >= 5] - 5


def load(store, rows=None, seed=0, length=16, **options):
    layout = Layout(store, length, 8)
    return Loader(layout, Position.start(seed, layout.block_size()), VOCABULARY, rows, **options)


def job_of(store, **settings):
    run_config = config(model__max_length=128, **settings)
    return plan_job(RunConfig.of(run_config), [str(store.folder)], None)


def words_read(job):
    loaders = [(job.feed().training(phase), phase.steps) for phase in job.phases]
    return words_of(batch_at(step) for batch_at, steps in loaders for step in range(steps))


@pytest.mark.parametrize(
    ("length", "pairs", "small"),
    [
        (500, "none", True),
        (500, "none", False),
        *((n, kind, True) for n in (8, 500) for kind in ("next_sentence", "sentence_order")),
    ],
)
@pytest.mark.extended
def test_an_epoch_that_phases_divide_covers_the_corpus_once(
    store_of, monkeypatch, length, pairs, small
):
    monkeypatch.setattr(loader, "SMALL_STORE", 10**9 if small else 0)
    phases = ({"start": 0.5, "batch_size": 4}, {"start": 0.9, "seq_len": 128})
    store = store_of(length)
    per_step = 0.5 * 8, 0.4 * 4, 0.1 * 4
    widths = [Layout(store, size, 1, pairs).width for size in (32, 32, 128)]
    steps = round(store.entries / np.dot(per_step, widths))
    job = job_of(store, steps=steps, phases=phases, objective__pairs=pairs)
    counts = np.bincount(words_read(job), minlength=WORDS)
    assert (counts == 0).mean() < 0.02 and (counts > 1).mean() < 0.02


def test_later_epochs_cover_it_too_in_other_batches(store_of):
    store = store_of(500)
    batch_at, steps = load(store, length=128), round(store.entries / (8 * 126))
    epochs = [words_of(map(batch_at, range(n * steps, (n + 1) * steps))) for n in range(3)]
    for words in epochs:
        assert len(set(words)) > 0.98 * WORDS
    assert len(np.intersect1d(epochs[0][:1000], epochs[1][:1000])) < 300


def test_a_batch_is_drawn_from_all_over_the_corpus_and_depends_on_the_seed(store_of):
    first, other = (words_of(map(load(store_of(500), seed=s), range(50))) for s in (0, 1))
    assert np.bincount(first * 10 // WORDS) / len(first) == pytest.approx(0.1, abs=0.03)
    assert len(np.intersect1d(first, other)) < 0.1 * len(first)


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("pairs", ["none", "next_sentence"])
@pytest.mark.parametrize("hosts", [2, 8])
def test_batches_are_the_same_on_any_number_of_hosts(store_of, request, hosts, pairs, blocks):
    if blocks:
        request.getfixturevalue("in_blocks")
    layout, position = Layout(store_of(500), 16, 8, pairs), Position(1, 5000)
    alone, *parts = (
        Loader(layout, position, VOCABULARY, rows)
        for rows in [None, *np.split(np.arange(8), hosts)]
    )
    for step in 0, 1, 40:
        assert np.array_equal(words_of([alone(step)]), words_of(part(step) for part in parts))


def test_a_host_reads_a_large_store_in_its_own_blocks(store_of, in_blocks, monkeypatch):
    store = TokenStore(store_of(500).folder)  # Other tests' loaders may still be prefetching.
    host, reads = load(store, np.array([2, 3])), []
    stream, windows = store.train[0], host.layout.windows_per_block()
    read = stream.read
    monkeypatch.setattr(stream, "read", lambda *where: reads.append(where) or read(*where))
    for step in range(3 * windows, 4 * windows):
        host(step)
    # This round and the next.
    assert windows > 10 and {where[1] for where in reads} == {14 * windows} and len(reads) <= 4


@pytest.mark.parametrize("blocks", [False, True])
def test_repeats_draw_the_first_batches_again_in_new_orders(store_of, request, blocks):
    if blocks:
        request.getfixturevalue("in_blocks")
    fresh = load(store_of(500))
    steps = 2 * fresh.layout.windows_per_block()
    repeated = load(store_of(500), fresh_steps=steps)
    epochs = [words_of(map(repeated, range(n * steps, (n + 1) * steps))) for n in range(3)]
    assert all(sorted(epoch) == sorted(words_of(map(fresh, range(steps)))) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3


def test_a_late_batch_takes_the_same_reads_as_an_early_one(store_of, monkeypatch):
    store = TokenStore(store_of(500).folder)  # Other tests' loaders may still be prefetching.
    stream, reads = store.train[0], []
    read = stream._read_from_piece
    monkeypatch.setattr(
        stream, "_read_from_piece", lambda *where: reads.append(where) or read(*where)
    )
    for step in 10, 1_000_000, 2_000_000_000:
        reads.clear()
        assert len(words_of([load(store)(step)])) > 100 and len(reads) == 8


def test_a_corpus_shorter_than_a_row_fills_it(tmp_path):
    store = prepare(str(write_jsonl(tmp_path / "a.jsonl", ["5 6 7"])), DataConfig.of(), NUMBERS)
    assert np.bincount(words_of([load(store, length=32)(0)])).tolist() == [48] * 3


@given(st.lists(st.floats(1e-3, 1e3), min_size=2, max_size=5), st.integers(0, 2**45))
def test_a_mixture_keeps_to_its_rates_and_each_block_has_one_source(rates, total):
    before, after = _apportion(_integer_weights(rates), np.array([total, total + 1])).T
    assert sorted(after - before) == [0] * (len(rates) - 1) + [1]
    assert before == pytest.approx(total * np.array(rates) / sum(rates), rel=0.011, abs=5)


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.extended
def test_a_continued_run_reads_new_text(store_of, tmp_path, monkeypatch, exported):
    """With other rows and another seed, and again after that. An export keeps no position."""
    batches, keys, train = [], [], loop.train

    def watched(phases, feed, *rest):
        batches.append(words_of(map(feed.training(phases[0]), range(2))))
        keys.append(phases[0].steps_before)
        return train(phases, feed, *rest)

    monkeypatch.setattr(loop, "train", watched)
    model, small = None, {"model__layers": 1, "model__width": 4, "steps": 2, "eval_rows": 0}
    for number, more in enumerate([{}, {}] if exported else [{}, {}, {"seq_len": 16, "seed": 1}]):
        run = tmp_path / str(number)
        encoder_jax.pretrain(config(**small | more), store_of(500).folder, run, model=model)
        model = tmp_path / f"{number}.hf" if exported else run
        if exported:
            encoder_jax.load(run).export(model)
    words = np.concatenate(batches)
    assert len(set(words)) >= (0.95 if exported else 1) * len(words)
    assert keys == ([0, 0] if exported else [0, 2, 4])


@pytest.mark.parametrize(("count", "batch_size"), [(277, 64), (3, 4)])
def test_held_out_rows_count_once_and_hosts_take_equal_steps(tmp_path, count, batch_size):
    write_jsonl(tmp_path / "text/train.jsonl", ["5 6"])
    write_jsonl(tmp_path / "text/validation.jsonl", [f"{10 + i} " * 4 for i in range(count)])
    layout = Layout(prepare(str(tmp_path / "text"), DataConfig.of(), NUMBERS), 8, batch_size)
    hosts = [
        list(held_out_batches(layout, VOCABULARY, 1000, rows))
        for rows in np.split(np.arange(batch_size), 4)
    ]
    assert len({len(batches) for batches in hosts}) == 1
    seen = np.concatenate([batch.inputs.tokens[:, 1] for batches in hosts for batch in batches])
    assert sorted(seen[seen > 0]) == list(range(10, 10 + count))
