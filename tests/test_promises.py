"""What was public stays as it was, and what was stored still opens."""

import json
import shutil
import tarfile

import pytest

import encoder_jax

from labelled import write_splits
from released import record
from studies import schedule
from support import assert_close, documents, weights, write_jsonl


def test_every_name_that_a_release_documented_is_still_there():
    pinned = json.loads((record.HERE / "surface.json").read_text())
    assert len(pinned) > 500 and not set(pinned) - record.surface().keys()


@pytest.fixture(params=sorted(record.HERE.glob("formats-*.tar.gz")), ids=lambda file: file.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_each_format_opens_and_gives_what_it_gave(stored):
    then, now = json.loads((stored / "readings.json").read_text()), record.readings(stored)
    assert now["exact"] == then["exact"]
    assert now["close"] == pytest.approx(then["close"], abs=1e-4)
    assert not schedule(stored / "study").missing()


def test_a_stored_run_resumes_to_the_same_weights(stored):
    expected = weights(stored / "run")
    shutil.rmtree(stored / "run/checkpoints/4")
    encoder_jax.pretrain(record.pretraining(), stored / "store", stored / "run")
    assert_close(weights(stored / "run"), expected, 1e-4)


def test_a_stored_run_is_continued_on_text_that_it_has_not_read(stored):
    encoder_jax.pretrain(
        record.pretraining(), stored / "store", stored / "on", model=stored / "run"
    )
    start = json.loads((stored / "on/config.json").read_text())["run"]["history"]
    (position,) = start["positions"].values()
    assert (start["steps"], position["seed"], position["read"]) == (4, 0, [[4 * 8, 30]])


def test_finished_work_is_recognised_and_its_training_file_is_known(stored):
    text = write_jsonl(stored / "text.jsonl", documents(40))
    built = (stored / "index/index.faiss").stat().st_mtime_ns
    assert encoder_jax.index(stored / "run", text, stored / "index")["texts"] == 40
    assert (stored / "index/index.faiss").stat().st_mtime_ns == built
    if (stored / "vectors").exists():  # The first archive has none.
        written = (stored / "vectors/vectors.npy").stat().st_mtime_ns
        assert encoder_jax.embed(stored / "run", text, stored / "vectors")["texts"] == 40
        assert (stored / "vectors/vectors.npy").stat().st_mtime_ns == written
    data = write_splits(stored / "labelled", "classification")
    with pytest.raises(encoder_jax.UserError, match="trained on every example"):
        encoder_jax.evaluate(stored / "tuned", "classification", data / "train.jsonl")


@pytest.mark.parametrize(
    "file", ["store/store.json", "run/config.json", "tuned/result.json", "index/manifest.json"]
)
def test_a_newer_format_is_refused_by_name(stored, file):
    content = json.loads((stored / file).read_text())
    (stored / file).write_text(json.dumps(content | {"format_version": 99}))
    with pytest.raises(encoder_jax.UserError, match=f"{file} has format version 99"):
        record.readings(stored)
