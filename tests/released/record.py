"""Records what later versions must keep. Run it from tests/, as `python -m released.record WHAT`.

`surface` adds the names that the user docs show to surface.json; run it for a release. `formats`
makes a new archive of stored things, after a format's version has risen. An archive that exists is
never changed.
"""

import argparse
import contextlib
import dataclasses
import inspect
import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import encoder_jax
from encoder_jax import objectives, paths, study, validation
from encoder_jax.cli import main
from encoder_jax.config import presets
from encoder_jax.data.loader import Layout, Loader
from encoder_jax.data.store import TokenStore
from encoder_jax.hub.pretrained import Embedder
from encoder_jax.inference.labelling import Answer, Prediction
from encoder_jax.inference.language import Candidate
from encoder_jax.retrieval.index import Hit
from encoder_jax.study import standard
from encoder_jax.training.feed import History

HERE = Path(__file__).parent
# These share a name with something that the docs offer, and are not offered themselves.
INTERNAL = (
    r"\.Model(\(|\.head\b)|\.Reading\.columns|\.Study\.\w"
    r"|\.(Probe|Finetune|ZeroShot|Copying)\.(read|score|settings|source)"
)


def surface():
    """Each name that a program could use, with the word by which the docs would show it.

    Defaults are not among them: they are free to improve.
    """
    found = {f"preset {name}": name for name in [*presets.names(), *presets.TUNING]}
    for name in "default", "finetune":  # The docs refer to these files for the settings.
        found |= {
            f"{name} {key}": name for key in validation.flatten(presets.with_defaults({}, name))
        }
    parser = main.build_parser()
    commands = next(a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for action in command._actions:
            for flag in action.option_strings:
                found[f"{name} {flag}"] = flag
                found |= {f"{name} {flag} {choice}": flag for choice in action.choices or ()}
    for module in encoder_jax, objectives, study, standard:
        for name in module.__all__:
            found |= _members(f"{module.__name__}.{name}", getattr(module, name))
    from encoder_jax.data.seqio_tasks import add_file_task  # It loads TensorFlow.

    found |= _members("add_file_task", add_file_task)
    for record in Answer, Candidate, Embedder, Hit, Prediction:
        found |= {f"{record.__name__}.{f.name}": f.name for f in dataclasses.fields(record)}
    return found


def _members(name, thing):
    word = name.rpartition(".")[2]
    found = {name: word}
    if inspect.isclass(thing):
        for base in (
            cls for cls in thing.__mro__[::-1] if cls.__module__.startswith("encoder_jax")
        ):
            fields = dict.fromkeys(getattr(base, "__dataclass_fields__", ()))
            for member, value in (fields | vars(base)).items():
                if not member.startswith("_"):
                    found |= _members(f"{name}.{member}", value)
    if inspect.isfunction(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        for place, given in enumerate(inspect.signature(thing).parameters.values()):
            where = "keyword" if given.kind >= given.KEYWORD_ONLY else place
            found[f"{name}({where}: {given.name})"] = word
    return {key: entry for key, entry in found.items() if not re.search(INTERNAL, key)}


def documented(root):
    pages = [root / "README.md", *root.glob("docs/*.md")]
    code = re.findall(r"```.*?```|`[^`]+`", "".join(p.read_text() for p in pages), re.DOTALL)
    shown = {"default", *re.findall(r"--[\w-]+|\w+", " ".join(code))}
    return {key for key, word in surface().items() if word in shown}


def readings(folder):
    """What each stored thing gives when it is opened."""
    store, model = TokenStore(folder / "store"), encoder_jax.load(folder / "run")
    position = History.at_start(model.record).positions[store.fingerprint]
    batch = Loader(Layout(store, 16, 2), position, store.tokenizer.vocabulary)(3)
    (hits,) = encoder_jax.Index(folder / "index", model).search(["the owl hoots"], top_k=3)
    (tuned,) = encoder_jax.load(folder / "tuned").classify(["the cat in the garden"])
    return {
        "exact": [store.summary(), batch.inputs.tokens.tolist(), [hit.text for hit in hits]],
        "close": [*model.score(["The cat purrs."]).tolist(), hits[0].score, *tuned.scores.values()],
    }


def pretraining():
    from support import config

    return config(model__width=8, model__mlp_width=8, model__layers=1, steps=4, checkpoint_every=2)


def formats(archive):
    from labelled import quick, write_splits
    from studies import pretend, schedule
    from support import MICRO, documents, write_jsonl

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        text = write_jsonl(Path("text.jsonl"), documents(40))
        assert main.run(["prepare", f"--config={MICRO}", f"--data={text}", "--out=store"]) == 0
        encoder_jax.pretrain(pretraining(), "store", "run")
        labelled = write_splits(Path("labelled"), "classification")
        encoder_jax.finetune("run", "classification", labelled, "tuned", quick(steps=2))
        encoder_jax.index("run", text, "index")
        encoder_jax.embed("run", text, "vectors")
        pretend(schedule("study"), lambda run: 0.5)
        paths.write_json(paths.resolve("readings.json"), readings(Path()))
        with tarfile.open(archive, "x:gz") as packed:
            for name in "store", "run", "tuned", "index", "vectors", "study", "readings.json":
                packed.add(name, filter=lambda e: None if "tensorboard" in e.name else e)


if __name__ == "__main__":
    if sys.argv[1] == "surface":
        names = {*json.loads((HERE / "surface.json").read_text()), *documented(Path.cwd().parent)}
        (HERE / "surface.json").write_text(json.dumps(sorted(names), indent=0) + "\n")
    else:
        formats(HERE / f"formats-{len(list(HERE.glob('formats-*'))) + 1}.tar.gz")
