"""Corpora, stores, runs and the compilation cache on gs://, against an emulator."""

import json

import pytest

import encoder_jax

from bucket import emulated_bucket
from support import MICRO, finish, metrics, python, start

PRELUDE = "import json, sys\nfrom encoder_jax import UserError, paths\n"


@pytest.fixture
def bucket(corpus):
    with emulated_bucket() as proxy:
        upload = "paths.resolve('gs://bucket/text/a.jsonl').write_text(open(sys.argv[1]).read())"
        python(PRELUDE + upload, corpus, **proxy.environment)
        yield proxy


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [1, 2])
def test_a_whole_run_in_a_bucket_that_is_slow_and_fails(bucket, pod, trained, hosts):
    bucket.fail_every, bucket.slow_every = 53, 31
    places = [
        "--data=gs://bucket/text",
        "--workdir=gs://bucket/run",
        "--cache=gs://bucket/run/cache",
    ]
    arguments = ["pretrain", "--config", MICRO, *places, "--config.keep_checkpoints=1", "--json"]
    processes = (
        pod(hosts, *arguments, **bucket.environment)
        if hosts > 1
        else [start(*arguments, **bucket.environment)]
    )
    outputs = [finish(process) for process in processes]
    assert json.loads(outputs[0][0])["loss"] == pytest.approx(
        metrics(trained())[-1]["loss"], rel=1e-5
    )
    assert bucket.failures >= 3

    bucket.fail_every = bucket.slow_every = 0
    script = """
import encoder_jax
from encoder_jax.checkpoint import checkpoints
run, folders = paths.resolve("gs://bucket/run"), ("unfinished", "tensorboard", "cache/compiled")
encoder_jax.load(run).export("gs://bucket/export")
steps = checkpoints.complete_steps(run / "checkpoints")
(run / "checkpoints/20/commit_success.txt").unlink()
checkpoints.Checkpoints(run / "checkpoints", 1).close()
print(json.dumps({
    "lines": len((run / "metrics.jsonl").read_text().splitlines()),
    "steps": steps,
    "locked": (run / ".lock").exists(),
    "best": encoder_jax.load("gs://bucket/export").fill_mask(["the [MASK]"])[0][0][0].probability,
    **{name: [p.name for p in paths.visible_entries(run / name)] for name in folders},
}))
"""
    report = json.loads(python(PRELUDE + script, **bucket.environment))
    assert (report["lines"], report["locked"], report["steps"]) == (5, False, [20])
    assert report["unfinished"][0].startswith("20-")  # A copy without its marker is kept.
    assert report["tensorboard"]
    assert any("train_step" in name for name in report["cache/compiled"]) == (hosts == 1)
    assert report["best"] == pytest.approx(
        encoder_jax.load(trained()).fill_mask(["the [MASK]"])[0][0][0].probability, rel=1e-3
    )


@pytest.mark.extended
def test_a_large_store_is_read_with_one_request_for_each_block(bucket):
    script = """
import numpy as np
from encoder_jax.data import loader, order, prepare
loader.SMALL_STORE, loader.BLOCK_ENTRIES, loader._ROUNDS_IN_AN_EPOCH = 0, 600, 1
settings = prepare.DataConfig.of(holdout=0.0), prepare.TokenizerConfig.of(vocab_size=160)
def batches(out):
    store = prepare.prepare("gs://bucket/**/*.jsonl", *settings, out=out)
    layout, position = loader.Layout(store, 32, 4), order.Position(0, 1200)
    read = loader.Loader(layout, position, store.tokenizer.vocabulary, np.arange(2))
    return [read(step).inputs.tokens for step in range(60)]
assert np.array_equal(batches(paths.resolve("gs://bucket/store")), batches(None))
"""
    bucket.slow_every = 5
    python(PRELUDE + script, **bucket.environment)
    reads = [span for method, path, span in bucket.requests if method == "GET" and ".bin" in path]
    assert 6 <= len(reads) <= 9 and all(reads)  # Two rows; three rounds, one ahead, and the wrap.


def test_a_lease_keeps_a_second_run_out_until_its_holder_dies(bucket):
    script = """
from encoder_jax.runtime import lock
lock.LEASE_SECONDS, folder = 2.0, paths.resolve("gs://bucket/run")
with lock.exclusive(folder):
    try:
        with lock.exclusive(folder):
            print("entered twice")
    except UserError as error:
        print(error)
(folder / ".lock").write_bytes(b"left by a host that was preempted")
with lock.exclusive(folder):
    print("taken over")
"""
    refused, taken = python(PRELUDE + script, **bucket.environment).splitlines()
    assert "in use by another run" in refused and taken == "taken over"


def test_a_run_that_waits_for_a_lease_finds_the_file_that_its_holder_wrote(bucket):
    script = """
import threading, time
from encoder_jax.runtime import lock
lock.LEASE_SECONDS, file = 1.0, paths.resolve("gs://bucket/cache/store.json")
def second():
    with lock.turn_to_write(file) as missing:
        print("second", missing)
with lock.turn_to_write(file) as missing:
    waiter = threading.Thread(target=second)
    waiter.start()
    time.sleep(1.5)
    file.write_bytes(b"{}")
    print("first", missing)
waiter.join()
"""
    printed = python(PRELUDE + script, **bucket.environment).splitlines()
    assert printed == ["first True", "second False"]


def test_of_two_runs_that_take_a_lease_over_one_wins_and_the_old_holder_stops(bucket):
    script = """
import time
from encoder_jax.runtime import lock
lock.LEASE_SECONDS, path = 2.0, paths.resolve("gs://bucket/run/.lock")
with lock.exclusive(path.parent):
    lock.check()
    while not lock._replace(path, seen := lock._generation(path), b"first"):
        pass
    assert lock._replace(path, seen, b"second") is None
    time.sleep(1.5)
    try:
        lock.check()
    except UserError as error:
        print(error)
assert path.read_bytes() == b"first"
"""
    assert "Another run has taken over" in python(PRELUDE + script, **bucket.environment)


@pytest.mark.parametrize("data", ["gs://bucket/many", "gs://bucket/many/*.jsonl"])
@pytest.mark.extended
def test_a_restart_over_ten_thousand_files_takes_few_requests(bucket, data):
    script = """
from encoder_jax.data import prepare, shards
shards.read_parts = lambda parts, config: iter(["a cat", "a dog"])  # Only their listing exists.
prepare.prepare(sys.argv[1], prepare.DataConfig.of(), prepare.TokenizerConfig.of(vocab_size=160),
    cache=paths.resolve("gs://bucket/cache"))
"""
    bucket.listing = [f"many/{number:05}.jsonl" for number in range(10_000)]
    python(PRELUDE + script, data, **bucket.environment)
    bucket.requests.clear()
    python(
        PRELUDE + script.replace('iter(["a cat", "a dog"])', "1 / 0"), data, **bucket.environment
    )
    print(len(bucket.requests), "requests")
    assert len(bucket.requests) < 150


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["metrics.jsonl", "a.jsonl"])
def test_an_outage_is_told_from_a_mistake_and_the_run_resumes_after_it(
    bucket, trained, tmp_path, victim
):
    places = "--data=gs://bucket/text", "--workdir=gs://bucket/run", f"--cache={tmp_path}/cache"
    arguments = "pretrain", "--config", MICRO, *places, "--json"
    environment = bucket.environment | {"ENCODER_JAX_SIGNS": str(tmp_path)}
    bucket.fail_when = lambda path: victim in path
    process = start(*arguments, **environment)
    assert "not answering" in process.communicate()[1] and process.returncode == 1
    assert (tmp_path / "outage").exists()
    bucket.fail_when = None
    loss = json.loads(finish(start(*arguments, **environment))[0])["loss"]
    assert loss == pytest.approx(metrics(trained())[-1]["loss"], rel=1e-5)


def test_a_checkpoint_that_cannot_be_reached_is_not_called_damaged(bucket):
    """TensorStore would go on trying for minutes."""
    script = """
import tensorstore
from encoder_jax import RunError, errors
from encoder_jax.checkpoint import checkpoints
context = {"gcs_request_retries": {"max_retries": 1, "initial_delay": "1ms"}}
store = tensorstore.KvStore.open({"driver": "gcs", "bucket": "bucket", "context": context}).result()
try:
    with checkpoints._reading("there"):
        store.read("weights").result()
except RunError as error:
    print(errors.is_outage(error), error)
"""
    bucket.fail_every = 1
    assert python(script, **bucket.environment).startswith("True Could not read there")
