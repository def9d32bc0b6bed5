"""What was public stays as it was, and what was stored still opens."""

import json
import shutil
import tarfile

import pytest

import encoder_jax

from released import record
from studies import schedule
from support import assert_close, weights


def test_the_public_surface_only_grows():
    """Defaults too: a study's results are filed without them."""
    pinned, now = json.loads((record.HERE / "surface.json").read_text()), record.surface()
    assert {key: now.get(key, "gone") for key in pinned} == pinned
    assert now.keys() == pinned.keys(), "Record the additions: see tests/released/record.py."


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


@pytest.mark.parametrize(
    "file", ["store/store.json", "run/config.json", "tuned/result.json", "index/manifest.json"]
)
def test_a_newer_format_is_refused_by_name(stored, file):
    content = json.loads((stored / file).read_text())
    (stored / file).write_text(json.dumps(content | {"format_version": 99}))
    with pytest.raises(encoder_jax.UserError, match=f"{file} has format version 99"):
        record.readings(stored)
