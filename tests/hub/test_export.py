"""What is pretrained here gives the same outputs in `transformers`."""

import dataclasses
import json

import pytest
import tokenizers

import encoder_jax
from encoder_jax import UserError, paths
from encoder_jax.checkpoint.loading import open_model
from encoder_jax.config import presets
from encoder_jax.config.pretrain import RunConfig
from encoder_jax.hub.card import model_card
from encoder_jax.hub.exporting import export_model
from encoder_jax.hub.pretrained import Pretrained
from encoder_jax.tokenizer.core import Tokenizer
from encoder_jax.tokenizer.loading import load_tokenizer
from encoder_jax.training.phases import plan_phases

from references import TEXTS, TOKENIZER, save_random, token_logits, torch, transformers, unpadded
from support import assert_close, cli, config, random_network, weights


@torch.no_grad()
def assert_same_in_transformers(ours, folder):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    theirs, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    if name == "GteForMaskedLM" and ours.config.pooler:
        # That class has no pooler, but the export must keep it for those that fine-tune.
        unused = set(report.pop("unexpected_keys"))
        assert unused == {"gte.pooler.dense.weight", "gte.pooler.dense.bias"}
        _, tuning = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, output_loading_info=True
        )
        assert set(tuning["missing_keys"]) == {"classifier.weight", "classifier.bias"}
    assert not any(report.values()), report
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    out, mask = theirs(**inputs, output_hidden_states=True), inputs["attention_mask"]
    assert_close(ours.features(TEXTS), unpadded(out.hidden_states[-1], mask), 1e-5)
    if ours.heads[0].endswith("_lm"):
        assert_close(token_logits(ours, TEXTS), unpadded(out[0], mask), 1e-5)


def shrunk(name, **changes):
    """A preset's model at a small size, with random weights."""
    run = RunConfig.of(name)
    size = {"layers": 2, "width": 24, "heads": 2, "mlp_width": 16, "vocab_size": TOKENIZER.size}
    size |= {
        "embedding_width": min(run.model.embedding_width, 8),
        "local_radius": min(run.model.local_radius, 5),
    }
    model = dataclasses.replace(run.model, **size | {"dtype": "float32"} | changes)
    architecture = plan_phases(dataclasses.replace(run, model=model), TOKENIZER.vocabulary)[
        -1
    ].objective.architecture
    return Pretrained(architecture, random_network(architecture.build)[1], TOKENIZER, name)


@pytest.mark.parametrize("name", presets.names())
@pytest.mark.extended
def test_every_preset_is_exportable(tmp_path, name):
    model = encoder_jax.Model(shrunk(name))
    model.export(tmp_path)
    assert_same_in_transformers(model, tmp_path)


@pytest.mark.parametrize(
    ("settings", "class_name"),
    [
        ({}, "ModernBertForMaskedLM"),
        ({"objective__name": "causal"}, "ModernBertDecoderForCausalLM"),
        ({"objective__name": "rtd", "objective__embeddings": "disentangled"}, "ModernBertModel"),
    ],
    ids=["mlm", "causal", "rtd"],
)
@pytest.mark.extended
def test_a_run_of_each_objective(trained, tmp_path, capsys, settings, class_name):
    run = trained(**settings)
    status, out, err = cli(capsys, "export", "--model", run, "--out", tmp_path, "--json")
    assert (status, json.loads(out)["class"]) == (0, class_name)
    assert ("rtd head, so it is left out" in err) == (class_name == "ModernBertModel")
    assert_same_in_transformers(encoder_jax.load(run), tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "20 of 20 steps" in card and "Held-out loss" in card and "corpus" not in card
    assert cli(capsys, "export", "--model", run, "--out", tmp_path)[0] == 2


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("bert_base", {"norm": "pre"}, "model.norm is 'pre'"),
        ("bert_base", {"embedding_width": 8}, "model.embedding_width is 8"),
        ("bert_base", {"token_types": 0}, "model.token_types is 0"),
        ("tiny_mlm", {"gated": False}, "model.gated is False"),
        ("causal_base", {"family": "distilbert", "token_types": 0}, "model.causal is True"),
        ("roberta_base", {"activation": "relu"}, "another activation"),
    ],
    ids=str,
)
def test_a_setting_with_no_equivalent_is_refused_by_name(tmp_path, name, changes, message):
    with pytest.raises(UserError, match=message):
        export_model(shrunk(name, **changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("family", "suffix", "objective", "announced"),
    [
        ("modernbert-decoder", "ForCausalLM", "mlm", None),
        ("bert", "Model", "causal", "has no language head"),
        pytest.param(
            "deberta-v3",
            "ForMaskedLM",
            "rtd",
            "has no generator or rtd head",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.extended
def test_continuing_with_any_objective(
    corpus, tmp_path, caplog, family, suffix, objective, announced
):
    save_random(tmp_path / "base", family, suffix)
    settings = config(steps=2, objective__name=objective, optimizer__learning_rate=1e-4)
    encoder_jax.pretrain(settings, corpus, tmp_path / "run", model=tmp_path / "base")
    assert announced in caplog.text if announced else "random weights" not in caplog.text
    before, after = encoder_jax.load(tmp_path / "base")._runner.params, weights(tmp_path / "run")
    shared = {name: before[name] for name in before if name in after}
    assert_close({name: after[name] for name in shared}, shared, 1e-3)
    assert any((after[name] != shared[name]).any() for name in shared)
    model = encoder_jax.load(tmp_path / "run")
    assert model.config.causal == (objective == "causal")
    if family != "bert":  # Its pooler has no place in a causal class.
        model.export(tmp_path / "out")
        assert_same_in_transformers(model, tmp_path / "out")


def test_a_card_names_public_models_and_data_and_nothing_local(trained):
    model = open_model(trained())
    for origin, source, shown in [
        ("/home/acme/base", "acme/mail", []),
        ("gs://acme/base", "seqio:acme/tasks.py:mine", []),
        ("org/model", "tfds:c4/en", ["`org/model`", "`tfds:c4/en`"]),
    ]:
        model.facts["run"] |= {"origin": origin, "source": source}
        model.facts["objective"]["name"] = "/home/acme/own.py:Own"
        card = model_card(model, model.architecture, "Class")
        assert "acme" not in card and all(name in card for name in ["`Own`", *shown])


def test_a_model_without_a_mask_token_is_given_one(corpus, tmp_path):
    save_random(tmp_path / "base", "gpt2", "LMHeadModel", vocab_size=128)
    words = ["<|endoftext|>", "[UNK]", "the", *(f"w{i}" for i in range(125))]
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]")
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    Tokenizer(backend).save(paths.Path(tmp_path / "base"))
    causal = load_tokenizer(tmp_path / "base").completed(mask=False).opening_documents()
    assert (causal.size, causal.backend.encode("the").ids) == (128, [0, 2])
    encoder_jax.pretrain(config(steps=2), corpus, tmp_path / "run", model=tmp_path / "base")
    model = encoder_jax.load(tmp_path / "run")
    assert model.tokenize(["the [MASK]"]).tokens.tolist() == [[0, 2, 129, 0]]
    assert sum(c.probability for c in model.fill_mask(["the [MASK]"], 200)[0][0]) == pytest.approx(
        1
    )
    with pytest.raises(UserError, match=r"model\.causal is False"):
        model.export(tmp_path / "out")
