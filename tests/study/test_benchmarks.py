"""Downloads, from a server on loopback."""

import functools
import gzip
import hashlib
import http.server
import threading

import pytest

from encoder_jax import UserError
from encoder_jax.study import Syntax, ZeroShot, benchmarks

from labelled import write
from studies import write_treebank


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that stands for UD's repository at its pinned commit."""
    folder = write_treebank(tmp_path.joinpath("site", *benchmarks._FOLDERS["ud_english_ewt"]))
    sums = (
        f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n"
        for f in sorted(folder.iterdir())
    )
    (tmp_path / "ud_english_ewt.sha256").write_text("".join(sums))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(benchmarks, "GITHUB", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(benchmarks, "CHECKSUMS", tmp_path)
        monkeypatch.setenv("ENCODER_JAX_CACHE", str(tmp_path / "cache"))
        yield folder
        server.shutdown()


def test_a_dataset_is_downloaded_once_unless_it_is_given(served, tmp_path):
    assert [len(split.examples) for split in Syntax().read(None)] == [40] * 3
    for file in served.iterdir():
        file.unlink()
    assert len(Syntax().read(str(tmp_path))[0].examples) == 40
    write_treebank(tmp_path / "ud_english_ewt", 12)
    assert len(Syntax().read(str(tmp_path))[0].examples) == 12


def test_a_changed_or_missing_file_is_refused_and_not_kept(served, tmp_path):
    file = served / "en-ud-train.conllu"
    content = file.read_bytes()
    file.write_bytes(content[:-1])
    with pytest.raises(UserError, match=r"train\.conllu did not arrive with the checksum"):
        Syntax().read(None)
    file.unlink()
    with pytest.raises(UserError, match=r"Could not download .* 404.*--benchmarks DATA"):
        Syntax().read(None)
    assert not list(tmp_path.glob("cache/**/*train*"))
    file.write_bytes(content)
    assert len(Syntax().read(None)[0].examples) == 40


def test_a_subset_does_not_depend_on_how_much_the_files_hold(tmp_path):
    found = []
    for size in 3, 9:
        for name in "ab":
            rows = [{"sentence_good": f"{name} {i}", "sentence_bad": "no"} for i in range(size)]
            write(tmp_path / f"{size}/blimp/{name}.jsonl", rows)
        (pairs,) = ZeroShot("blimp", "blimp", first=2).read(str(tmp_path / str(size)))
        found.append([example.texts[0] for example in pairs.examples])
    assert found == [["a 0", "a 1", "b 0", "b 1"]] * 2


def test_the_pinned_checksums_are_those_of_the_real_treebank(datasets):
    for line in (benchmarks.CHECKSUMS / "ud_english_ewt.sha256").read_text().splitlines():
        digest, name = line.split()
        file = next((datasets / "ud_english_ewt").glob(f"{name}*"))
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert hashlib.sha256(content).hexdigest() == digest
