import http.server
import json
import threading

import numpy as np
import pytest
import safetensors.numpy

import encoder_jax
from encoder_jax import UserError

from references import save_random
from support import assert_close, finish, start


@pytest.fixture
def folder(tmp_path):
    save_random(tmp_path, "bert", "ForMaskedLM")
    return tmp_path


def edit_tensors(folder, change):
    file = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load(file.read_bytes())), file)


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if v is not None})
    )


@pytest.mark.parametrize("prefix", ["", "bert."])
def test_older_spellings_and_buffers(folder, prefix, caplog):
    expected = encoder_jax.load(folder)._runner.params

    def older(name):
        name = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
            "LayerNorm.bias", "LayerNorm.beta"
        )
        return name.replace("bert.", prefix)

    buffer = {f"{prefix}embeddings.position_ids": np.arange(64)}
    edit_tensors(folder, lambda tensors: {older(name): x for name, x in tensors.items()} | buffer)
    assert_close(encoder_jax.load(folder)._runner.params, expected, 0)
    assert not caplog.text


@pytest.mark.parametrize("both", [True, False])
def test_a_tied_decoder_that_is_stored(folder, both, caplog):
    expected, table = (
        encoder_jax.load(folder)._runner.params,
        "bert.embeddings.word_embeddings.weight",
    )

    def with_decoder(tensors):
        decoder = tensors[table].copy() if both else tensors.pop(table)
        return tensors | {"cls.predictions.decoder.weight": decoder}

    edit_tensors(folder, with_decoder)
    assert_close(encoder_jax.load(folder)._runner.params, expected, 0)
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cls.seq_relationship.bias", None),
        ("qa_outputs.weight", None),
        ("linear.weight", "no part of the model.* linear.weight"),
        ("bert.encoder.layer.2.output.dense.weight", r"no part of the model.*layer\.2"),
        ("cls.predictions.decoder.weight", "decoder.weight differs from"),
    ],
)
def test_a_spare_tensor_is_refused_unless_it_is_of_a_known_head(folder, name, message):
    edit_tensors(folder, lambda tensors: tensors | {name: np.zeros((130, 16), np.float32)})
    if message:
        with pytest.raises(UserError, match=message):
            encoder_jax.load(folder)
    else:
        assert encoder_jax.load(folder).heads == ("masked_lm",)


def test_missing_and_misshapen_tensors(folder):
    name = "bert.encoder.layer.1.output.dense.weight"
    for change, message in [
        (lambda t: t | {name: t[name].astype(np.int8)}, "Quantized"),
        (
            lambda t: t | {name: t[name][:3].copy()},
            rf"{name} has shape \[3, 24\], but config.json calls for \[16, 24\]",
        ),
        (lambda t: {key: x for key, x in t.items() if key != name}, f"lacks the tensor {name}"),
    ]:
        edit_tensors(folder, change)
        with pytest.raises(UserError, match=message):
            encoder_jax.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "model_type 't5'.*bert, roberta"),
        ({"hidden_size": None}, "missing or malformed setting: 'hidden_size'"),
        ({"hidden_act": "mish"}, "hidden_act='mish' is not supported"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"vocab_size": 100}, "tokenizer .* has 130 tokens"),
        ({"architectures": ["BertForTokenClassification"]}, "lacks the tensor classifier.weight"),
    ],
    ids=str,
)
def test_unsupported_configs(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(UserError, match=message):
        encoder_jax.load(folder)


def test_truncated_pickled_and_absent_files(folder):
    file = folder / "model.safetensors"
    for change, message in [
        (lambda: file.write_bytes(file.read_bytes()[:-100]), "model.safetensors is truncated"),
        (lambda: file.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda: file.rename(folder / "pytorch_model.bin"), "Pickled weights.*never loaded"),
        (lambda: (folder / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda: (folder / "config.json").unlink(), "has no config.json"),
    ]:
        change()
        with pytest.raises(UserError, match=message):
            encoder_jax.load(folder)


def test_an_unknown_name_and_no_network(tmp_path):
    class NoSuchModel(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), NoSuchModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        assert (
            "Check the spelling"
            in finish(start("predict", "--model", "no/such", "text", **hub), 2)[1]
        )
        server.shutdown()
    assert (
        "Check the network" in finish(start("predict", "--model", "no/such", "text", **hub), 2)[1]
    )
